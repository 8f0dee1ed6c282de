"""Whether calendars leave out an instant, and until when."""

from bisect import bisect_right
from calendar import isleap
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_tickwheel.instants import SECOND, Micros

from .calendar_syntax import LEAP_YEAR, Window, parse_date, parse_window
from .calendars import CalendarRules
from .public_holidays import holidays_in, parse_region
from .wall_clock import DAY_SECONDS, Wall, clock_change, passes, to_date, to_day, wall_at

_NEW_YEAR: Wall = to_day(date(LEAP_YEAR, 1, 1)) * DAY_SECONDS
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

    def remaining(self, point: int) -> int:
        """How far it is to the end of the stretch around `point`; 0 outside."""
        index = bisect_right(self._edges, point)
        return self._edges[index] - point if index % 2 else 0


class Blackouts:
    """Some calendars together, in wall time."""

    def __init__(self, calendars: tuple[CalendarRules, ...]) -> None:
        days = (parse_date(text) for calendar in calendars for text in calendar.dates)
        windows = [Window(day, day) for day in days]
        windows += (parse_window(text) for calendar in calendars for text in calendar.windows)
        self._regions = {parse_region(text) for calendar in calendars for text in calendar.holidays}
        self._once = Stretches(window.walls() for window in windows if window.start.repeats == "never")
        self._daily = Stretches(_within_cycle(windows, "daily", DAY_SECONDS))
        yearly = _within_cycle(windows, "yearly", 366 * DAY_SECONDS)
        self._leap_year = Stretches(yearly)
        self._common_year = Stretches((_without_leap_day(a), _without_leap_day(b)) for a, b in yearly)

    def remaining(self, wall: Wall) -> int:
        """For how many seconds from `wall` on everything is left out. More may follow at once."""
        day, time = divmod(wall, DAY_SECONDS)
        year = to_date(day).year
        yearly = self._leap_year if isleap(year) else self._common_year
        return max(
            self._once.remaining(wall),
            self._daily.remaining(time),
            yearly.remaining(wall - to_day(date(year, 1, 1)) * DAY_SECONDS),
            DAY_SECONDS - time if any(day in holidays_in(region, year) for region in self._regions) else 0,
        )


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


class Exclusions:
    """Blackouts read in a zone."""

    def __init__(self, calendars: tuple[CalendarRules, ...], zone: ZoneInfo) -> None:
        self._blackouts = _shared_blackouts(calendars)
        self._zone = zone

    def until(self, instant: Micros) -> Micros | None:
        """None if `instant` is allowed; otherwise the next time that may be."""
        second, zone = instant // SECOND, self._zone
        wall = wall_at(second, zone)
        remaining = self._blackouts.remaining(wall)
        if not remaining:
            return None
        first, last = passes(wall + remaining, zone)
        end = clock_change(first, last, zone) if first > last else first if first > second else last
        again = passes(wall, zone)[1]
        if again > second:  # The clock will go back, perhaps to before this stretch began.
            end = min(end, clock_change(second, again, zone))
        return end * SECOND


_shared_blackouts = lru_cache(maxsize=256)(Blackouts)
exclusions_for = lru_cache(maxsize=1024)(Exclusions)
