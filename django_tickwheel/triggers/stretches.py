"""A calendar's entries as ranges of wall time that can be searched."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from functools import lru_cache
from typing import TypeAlias
from zoneinfo import ZoneInfo

from .calendar_events import Event
from .calendar_lists import Entry
from .calendar_syntax import Point, Window
from .public_holidays import parse_region
from .wall_clock import DAY_SECONDS, LEAP_YEAR, Wall, new_year, to_day

Ranges: TypeAlias = list[tuple[int, int]]  # The ranges are half-open and sorted, and do not touch.

_NEW_YEAR: Wall = new_year(LEAP_YEAR) * DAY_SECONDS
_LEAP_DAY = (31 + 28) * DAY_SECONDS


class Stretches:
    """Half-open ranges, merged into one sorted list of edges: an odd position is inside."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._edges: list[int] = []
        for start, end in sorted(ranges):
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], end)
            elif start < end:
                self._edges += start, end

    def __bool__(self) -> bool:
        return bool(self._edges)

    def remaining(self, point: int) -> int:
        """How far it is to the end of the stretch around `point`; 0 outside."""
        index = bisect_right(self._edges, point)
        return self._edges[index] - point if index % 2 else 0

    def on_day(self, midnight: int) -> Ranges:
        """The parts within one day, in seconds from its start."""
        low, high = bisect_right(self._edges, midnight), bisect_left(self._edges, midnight + DAY_SECONDS)
        edges = (
            [0] * (low % 2) + [edge - midnight for edge in self._edges[low:high]] + [DAY_SECONDS] * (high % 2)
        )
        return list(zip(edges[::2], edges[1::2], strict=True))


def merged(ranges: Ranges) -> Ranges:
    return Stretches(ranges).on_day(0) if len(ranges) > 1 else ranges


def overlap(one: Ranges, other: Ranges) -> Ranges:
    found, i, j = [], 0, 0
    while i < len(one) and j < len(other):
        start, end = max(one[i][0], other[j][0]), min(one[i][1], other[j][1])
        if start < end:
            found.append((start, end))
        i, j = i + (one[i][1] == end), j + (other[j][1] == end)
    return found


class JoinedStretches:
    """Answers as if the parts were merged. Really merging them would cost their size for each combination."""

    def __init__(self, parts: Iterable[Stretches]) -> None:
        self._parts = [part for part in parts if part]
        # One stretch can be thousands of pieces from different parts, so the last one found is kept.
        self._last = range(0)

    def remaining(self, point: int) -> int:
        last, end = self._last, point
        while end not in last:
            reached = end
            for part in self._parts:
                end += part.remaining(end)
            if end == reached:
                break
        else:
            end = last.stop
        if end > point and point not in last:
            self._last = range(point, end)
        return end - point

    def on_day(self, midnight: int) -> Ranges:
        return merged([each for part in self._parts for each in part.on_day(midnight)])


class CalendarStretches:
    """What one calendar leaves out. Every combination of calendars, in every zone, shares it."""

    def __init__(self, holidays: Sequence[str], entries: Collection[Entry]) -> None:
        windows = [Window(each, each) for each in entries if isinstance(each, Point)]
        windows += [each for each in entries if isinstance(each, Window)]
        self.events = [each for each in entries if isinstance(each, Event)]
        self.zoned = any(event.zone for event in self.events)
        self.regions = frozenset(map(parse_region, holidays))
        self.once = Stretches(each.walls() for each in windows if each.start.repeats == "never")
        self.daily = Stretches(_within_cycle(windows, "daily", DAY_SECONDS))
        yearly = _within_cycle(windows, "yearly", 366 * DAY_SECONDS)
        self.leap_year = Stretches(yearly)
        self.common_year = Stretches((_without_leap_day(a), _without_leap_day(b)) for a, b in yearly)


@lru_cache(maxsize=1024)
def events_in(calendar: CalendarStretches, year: int, zone: ZoneInfo | None) -> Stretches:
    """A calendar's events have no end, so they are worked out a year at a time, and cut off at its edges."""
    low = new_year(year) * DAY_SECONDS
    high = (to_day(date(year, 12, 31)) + 1) * DAY_SECONDS
    walls = (each for event in calendar.events for each in event.walls(low, high, zone))
    return Stretches((max(start, low), min(end, high)) for start, end in walls if start < high and end > low)


def _within_cycle(windows: list[Window], repeats: str, length: int) -> list[tuple[int, int]]:
    """Seconds from midnight or New Year. A window that runs over the cycle's end is cut in two."""
    ranges = []
    for window in windows:
        if window.start.repeats == repeats:
            start, end = (wall - _NEW_YEAR for wall in window.walls())
            ranges += [(start, end)] if start < end else [(start, length), (0, end)]
    return ranges


def _without_leap_day(second: int) -> int:
    return second if second <= _LEAP_DAY else max(_LEAP_DAY, second - DAY_SECONDS)
