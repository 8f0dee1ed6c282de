"""Whether calendars leave out an instant, and until when."""

from calendar import isleap
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_tickwheel.instants import SECOND, Micros

from .calendars import CalendarRules
from .public_holidays import holidays_in_any
from .stretches import CalendarStretches, JoinedStretches
from .wall_clock import DAY_SECONDS, Wall, clock_change, passes, to_date, to_day, wall_at


class Blackouts:
    """Some calendars together, in wall time."""

    def __init__(self, calendars: Iterable[CalendarRules | CalendarStretches]) -> None:
        parts = [each.stretches if isinstance(each, CalendarRules) else each for each in calendars]
        self._regions = frozenset(region for part in parts for region in part.regions)
        self._once = JoinedStretches(part.once for part in parts)
        self._daily = JoinedStretches(part.daily for part in parts)
        self._leap_year = JoinedStretches(part.leap_year for part in parts)
        self._common_year = JoinedStretches(part.common_year for part in parts)

    def remaining(self, wall: Wall) -> int:
        """For how many seconds from `wall` on everything is left out. More may follow at once."""
        day, time = divmod(wall, DAY_SECONDS)
        year = to_date(day).year
        yearly = self._leap_year if isleap(year) else self._common_year
        return max(
            self._once.remaining(wall),
            self._daily.remaining(time),
            yearly.remaining(wall - to_day(date(year, 1, 1)) * DAY_SECONDS),
            DAY_SECONDS - time if self._regions and day in holidays_in_any(self._regions, year) else 0,
        )


class Exclusions:
    """Blackouts read in a zone."""

    def __init__(self, blackouts: Blackouts, zone: ZoneInfo) -> None:
        self._blackouts = blackouts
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


def exclusions_for(calendars: Iterable[CalendarRules], zone: ZoneInfo) -> Exclusions:
    # Stretches are looked up by identity. Looking up the rules would read every entry for every task.
    return _shared_exclusions(_shared_blackouts(frozenset(each.stretches for each in calendars)), zone)


_shared_blackouts = lru_cache(maxsize=1024)(Blackouts)
_shared_exclusions = lru_cache(maxsize=4096)(Exclusions)
