"""Waiting is measured on a monotonic clock; the time of day is that clock plus an offset."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NewType

from django_tickwheel.instants import Micros

# A reading of the monotonic clock. Its own type keeps it from being taken for a time of day.
Monotonic = NewType("Monotonic", int)
LONG_AGO = Monotonic(-(10**15))


def system_time() -> Micros:
    return time.time_ns() // 1000


class Clock:
    def __init__(self) -> None:
        self.offset: Micros = system_time() - self.monotonic()

    def monotonic(self) -> Monotonic:
        return Monotonic(time.monotonic_ns() // 1000)

    def after(self, span: Micros) -> Monotonic:
        return Monotonic(self.monotonic() + span)

    def since(self, moment: Monotonic) -> Micros:
        return self.monotonic() - moment

    def until(self, moment: Monotonic) -> Micros:
        return moment - self.monotonic()

    def now(self) -> Micros:
        return time.monotonic_ns() // 1000 + self.offset

    def follow(self, read_time: Callable[[], Micros]) -> None:
        """Agree with a time source that takes a while to answer. In doubt, the clock is set behind it."""
        asked = self.monotonic()
        answer = read_time()
        earliest, latest = answer - self.monotonic(), answer - asked
        if not earliest <= self.offset <= latest:
            self.offset = earliest


class SettableClock(Clock):
    """Moves only when told to."""

    def __init__(self, now: Micros) -> None:
        self._elapsed: Micros = 0
        self.offset = now

    def monotonic(self) -> Monotonic:
        return Monotonic(self._elapsed)

    def now(self) -> Micros:
        return self._elapsed + self.offset

    def follow(self, read_time: Callable[[], Micros]) -> None:
        pass

    def advance(self, span: Micros) -> None:
        self._elapsed += span

    def step(self, span: Micros) -> None:
        """Change the time of day, in either direction, while no time passes."""
        self.offset += span


_substitutes: list[Clock] = []


@contextmanager
def substitute_clock(clock: Clock) -> Iterator[None]:
    """Make every storage in this process, and every report, tell the time by this clock."""
    _substitutes.append(clock)
    try:
        yield
    finally:
        _substitutes.remove(clock)


def clock_or_substitute(clock: Clock) -> Clock:
    return _substitutes[-1] if _substitutes else clock


def current_time() -> Micros:
    return _substitutes[-1].now() if _substitutes else system_time()
