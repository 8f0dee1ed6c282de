"""How spans of time are distributed, in a form that is small to store and quick to add up."""

from binascii import a2b_base64, b2a_base64
from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate
from struct import unpack

from django_tickwheel.instants import Micros

# Bucket n ends at 10 ** (n / 24) microseconds, so its middle is within 5% of all that it holds.
PER_DECADE = 24
_COUNT_BYTES = 8


class Histogram:
    """Counts by bucket, kept as text. Joining two texts with a space adds their histograms.

    A report therefore adds thousands of them without decoding one, until a percentile is asked for.
    Each word of the text is base64: a position in the array of counts, and one byte each for the counts
    from there on. Counts above 255 take a further word for each higher byte.
    """

    __slots__ = ("_counts", "_text")

    def __init__(self, text: str = "") -> None:
        self._text = text
        self._counts: tuple[int, ...] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Histogram) and self.counts() == other.counts()

    def __hash__(self) -> int:
        return hash(self.counts())

    def __repr__(self) -> str:
        return f"<Histogram of {sum(self.counts())}>"

    def counts(self) -> tuple[int, ...]:
        if self._counts is None:
            array = _decode(self._text)
            self._counts = unpack(f"<{len(array) // _COUNT_BYTES}Q", array)
        return self._counts

    def percentile(self, percent: int) -> Micros:
        """The middle of the first bucket by which that share of the spans has been counted."""
        up_to = list(accumulate(self.counts()))
        bucket = bisect_left(up_to, up_to[-1] * percent / 100) if up_to else 0
        return round(10 ** ((bucket - 0.5) / PER_DECADE)) if bucket else 0


@lru_cache(maxsize=4096)
def in_bucket(bucket: int | None, count: int) -> str:
    """The text of a histogram that has all its spans in one bucket."""
    return _encode(bytes(_COUNT_BYTES * max(bucket or 0, 0)) + count.to_bytes(_COUNT_BYTES, "little"))


def shortest(text: str) -> str:
    """The same histogram in as few words as it can have, for storing."""
    return _encode(_decode(text)) if " " in text else text


def _decode(text: str) -> bytes:
    """The array of counts. It is summed as one large integer, which adds all buckets in one step."""
    total = 0
    for word in map(a2b_base64, text.split()):
        widened = bytearray(_COUNT_BYTES * (len(word) - 2))
        widened[::_COUNT_BYTES] = word[2:]
        total += int.from_bytes(widened, "little") << 8 * int.from_bytes(word[:2])
    buckets = -(-total.bit_length() // (8 * _COUNT_BYTES))
    return total.to_bytes(buckets * _COUNT_BYTES, "little")


def _encode(array: bytes) -> str:
    words = []
    for place in range(_COUNT_BYTES):
        digits = array[place::_COUNT_BYTES].rstrip(b"\0")
        if kept := digits.lstrip(b"\0"):
            position = place + _COUNT_BYTES * (len(digits) - len(kept))
            words.append(b2a_base64(position.to_bytes(2) + kept, newline=False).decode())
    return " ".join(words)
