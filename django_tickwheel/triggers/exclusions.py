"""Whether calendars leave out an instant, and until when."""

from bisect import bisect_right
from calendar import isleap
from collections.abc import Iterable
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

from django_tickwheel.instants import SECOND, Micros

from .calendars import CalendarRules
from .public_holidays import holidays_in_any
from .stretches import CalendarStretches, JoinedStretches, Ranges, events_in, merged
from .wall_clock import DAY_SECONDS, Day, Wall, clock_change, new_year, passes, to_date, wall_at


class Blackouts:
    """The wall times that some calendars leave out between them."""

    def __init__(
        self, calendars: Iterable[CalendarRules | CalendarStretches], zone: ZoneInfo | None = None
    ) -> None:
        """Events with a zone of their own are read on the clock of `zone`, if it is given."""
        parts = [each.stretches if isinstance(each, CalendarRules) else each for each in calendars]
        self._regions = frozenset(region for part in parts for region in part.regions)
        self._zone = zone
        self._with_events = [part for part in parts if part.events]
        self._once = JoinedStretches(part.once for part in parts)
        self._daily = JoinedStretches(part.daily for part in parts)
        self._leap_year = JoinedStretches(part.leap_year for part in parts)
        self._common_year = JoinedStretches(part.common_year for part in parts)

    def remaining(self, wall: Wall) -> int:
        """For how many seconds from `wall` on everything is left out. Another blackout may then begin."""
        day, time = divmod(wall, DAY_SECONDS)
        year = to_date(day).year
        yearly = self._leap_year if isleap(year) else self._common_year
        return max(
            self._once.remaining(wall),
            self._daily.remaining(time),
            yearly.remaining(wall - new_year(year) * DAY_SECONDS),
            DAY_SECONDS - time if self._regions and day in holidays_in_any(self._regions, year) else 0,
            *(events_in(part, year, self._zone).remaining(wall) for part in self._with_events),
        )

    def dated_on(self, day: Day) -> Ranges:
        """The times of that day that are left out, other than by daily windows."""
        year = to_date(day).year
        if self._regions and day in holidays_in_any(self._regions, year):
            return [(0, DAY_SECONDS)]
        yearly = self._leap_year if isleap(year) else self._common_year
        into_year = (day - new_year(year)) * DAY_SECONDS
        ranges = self._once.on_day(day * DAY_SECONDS) + yearly.on_day(into_year)
        for part in self._with_events:
            ranges += events_in(part, year, self._zone).on_day(day * DAY_SECONDS)
        return merged(ranges)

    def clear_for(self, wall: Wall) -> int:
        """For how many seconds after `wall` nothing begins to be left out, up to midnight at most."""
        day, time = divmod(wall, DAY_SECONDS)
        starts = [DAY_SECONDS]
        for ranges in self.dated_on(day), self._daily_ranges:
            index = bisect_right(ranges, (time, DAY_SECONDS))
            starts += [start for start, _end in ranges[index : index + 1]]
        return min(starts) - time

    @cached_property
    def _daily_ranges(self) -> Ranges:
        return self._daily.on_day(0)


class Exclusions:
    """The instants that blackouts leave out in one zone."""

    def __init__(self, blackouts: Blackouts, zone: ZoneInfo) -> None:
        self.blackouts = blackouts
        self.zone = zone

    def until(self, instant: Micros) -> Micros | None:
        """None if `instant` is allowed. Otherwise it is the next time that might be allowed."""
        second, zone = instant // SECOND, self.zone
        wall = wall_at(second, zone)
        remaining = self.blackouts.remaining(wall)
        return self._after(second, wall, remaining) if remaining else None

    def allowed_until(self, instant: Micros) -> Micros:
        """The next time after an allowed `instant` that may be left out."""
        second = instant // SECOND
        wall = wall_at(second, self.zone)
        return self._after(second, wall, self.blackouts.clear_for(wall))

    def _after(self, second: int, wall: Wall, remaining: int) -> Micros:
        """When the clock, which shows `wall` at `second`, has gone `remaining` seconds on or is put back."""
        zone = self.zone
        first, last = passes(wall + remaining, zone)
        end = clock_change(first, last, zone) if first > last else first if first > second else last
        again = passes(wall, zone)[1]
        if again > second:  # The clock will go back, perhaps to before this stretch began.
            end = min(end, clock_change(second, again, zone))
        return end * SECOND


def exclusions_for(calendars: Iterable[CalendarRules], zone: ZoneInfo) -> Exclusions:
    # The cache's key is the stretches, which hash by identity. Hashing the rules would read every entry.
    parts = frozenset(each.stretches for each in calendars)
    return _shared_exclusions(
        _shared_blackouts(parts, zone if any(part.zoned for part in parts) else None), zone
    )


_shared_blackouts = lru_cache(maxsize=1024)(Blackouts)
_shared_exclusions = lru_cache(maxsize=4096)(Exclusions)
