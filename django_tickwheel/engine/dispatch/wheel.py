"""A hierarchical timing wheel. It owns no thread and reads no clock: time is an argument.

Each level is a ring of `size` buckets, and a bucket of one level spans a whole turn of the level below.
With a tick of 1 ms and a size of 10, at time 0, a timer for 7 ms goes into bucket 7 of level 0. One for
345 ms goes into level 2's bucket for 300 to 399. At 300 that bucket is emptied and the timer is placed
again, in level 1's bucket for 340 to 349; at 340 it moves to level 0, and at 345 it fires. Adding and
cancelling take constant time. Only occupied buckets are on the heap, so idle time costs nothing.
"""

from heapq import heappop, heappush
from typing import Generic, TypeVar

from django_tickwheel.instants import Micros

T = TypeVar("T")


class Timer(Generic[T]):
    __slots__ = ("bucket", "item", "ticks")
    bucket: "dict[Timer[T], None]"

    def __init__(self, ticks: int, item: T) -> None:
        self.ticks = ticks
        self.item = item


class TimingWheel(Generic[T]):
    def __init__(self, tick: Micros, size: int, now: Micros) -> None:
        if tick < 1 or size < 2:
            raise ValueError("A wheel needs a positive tick and at least two buckets.")
        self._tick = tick
        self._size = size
        self._current = now // tick
        self._levels: list[list[dict[Timer[T], None] | None]] = [[None] * size]
        self._occupied: list[tuple[int, int, int]] = []  # An entry is a bucket's first tick, level and slot.
        self._expired: dict[Timer[T], None] = {}

    def add(self, deadline: Micros, item: T) -> Timer[T]:
        timer = Timer(-(-deadline // self._tick), item)  # Rounding up keeps it from firing early.
        self._place(timer)
        return timer

    def cancel(self, timer: Timer[T]) -> None:
        timer.bucket.pop(timer, None)

    def advance(self, now: Micros) -> list[T]:
        """Remove and return the items whose tick has come."""
        target = now // self._tick
        fired = self._take(self._expired)
        while self._occupied and self._occupied[0][0] <= target:
            self._current, level, slot = heappop(self._occupied)
            bucket, self._levels[level][slot] = self._levels[level][slot] or {}, None
            if level:
                for timer in bucket:
                    self._place(timer)
                bucket.clear()
            fired += self._take(self._expired if level else bucket)
        self._current = max(self._current, target)
        return fired

    def next_wake(self) -> Micros | None:
        """The next time at which `advance` has something to do."""
        if self._expired:
            return self._current * self._tick
        while self._occupied:
            first_tick, level, slot = self._occupied[0]
            if self._levels[level][slot]:
                return first_tick * self._tick
            heappop(self._occupied)
            self._levels[level][slot] = None
        return None

    def next_count(self) -> int:
        """How many timers are concerned at the time that `next_wake` just gave."""
        if self._expired or not self._occupied:
            return len(self._expired)
        _, level, slot = self._occupied[0]
        return len(self._levels[level][slot] or ())

    def _take(self, bucket: dict[Timer[T], None]) -> list[T]:
        items = [timer.item for timer in bucket]
        bucket.clear()
        return items

    def _place(self, timer: Timer[T]) -> None:
        size, index, current = self._size, timer.ticks, self._current
        if index <= current:
            bucket = self._expired
        else:
            level = 0
            while index - current >= size:
                level, index, current = level + 1, index // size, current // size
            while level >= len(self._levels):
                self._levels.append([None] * size)
            ring, slot = self._levels[level], index % size
            if (found := ring[slot]) is None:
                found = ring[slot] = {}
                heappush(self._occupied, (index * size**level, level, slot))
            bucket = found
        bucket[timer] = None
        timer.bucket = bucket
