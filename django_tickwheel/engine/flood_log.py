"""Keeps thousands of like events from each taking a line of the log."""

from collections import Counter
from threading import Lock

_IN_FULL = 10


class FloodLog:
    """Lets the first few of a kind through, and counts the rest until the flood is over."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._seen: Counter[tuple[str, int]] = Counter()

    def lets_through(self, name: str, level: int) -> bool:
        with self._lock:
            self._seen[name, level] += 1
            return self._seen[name, level] <= _IN_FULL

    def take_counts(self) -> dict[tuple[str, int], int]:
        """How many of each kind were held back since the last call."""
        with self._lock:
            counts = {kind: seen - _IN_FULL for kind, seen in self._seen.items() if seen > _IN_FULL}
            self._seen = Counter(dict.fromkeys(counts, _IN_FULL))
            return counts
