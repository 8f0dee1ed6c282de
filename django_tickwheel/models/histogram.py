"""How spans of time are distributed, in a form that can be added up."""

import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator
from functools import lru_cache

from django_tickwheel.instants import Micros

# Bucket n ends at 10 ** (n / 24) microseconds, so its middle is within 5% of all that it holds.
PER_DECADE = 24
_BYTES = 5
_BITS = 8 * _BYTES
_NO_HEADER = -9


class Histogram(int):
    """Each bucket's count has its own 40 bits, so that adding two numbers adds all their buckets."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Histogram of {sum(self.counts())}>"

    def counts(self) -> Iterator[int]:
        data = _as_bytes(self)
        return (int.from_bytes(data[at : at + _BYTES], "little") for at in range(0, len(data), _BYTES))

    def percentile(self, percent: int) -> Micros:
        """The middle of the bucket that has the first span which that share of them do not exceed."""
        counts = list(self.counts())
        left = sum(counts) * percent
        for bucket, count in enumerate(counts):
            left -= count * 100
            if left <= 0:
                return round(10 ** ((bucket - 0.5) / PER_DECADE)) if bucket else 0
        return 0


def in_bucket(bucket: int | None, count: int) -> int:
    return count << _BITS * max(bucket or 0, 0)


@lru_cache(maxsize=1024)
def pack(histogram: int) -> str:
    if not histogram:
        return ""
    return b2a_base64(zlib.compress(_as_bytes(histogram), wbits=_NO_HEADER), newline=False).decode()


@lru_cache(maxsize=1024)
def unpack(text: str) -> int:
    return int.from_bytes(zlib.decompress(a2b_base64(text), _NO_HEADER, 2048), "little") if text else 0


def _as_bytes(histogram: int) -> bytes:
    return histogram.to_bytes((histogram.bit_length() + 7) // 8, "little")
