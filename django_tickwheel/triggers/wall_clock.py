"""The daylight-saving rule that cron, rrule and calendars share.

Patterns search wall time, which has no gaps and no repeats; this module maps what they find to instants.
In Berlin, 02:30 is skipped in March and comes twice in October:

                    March          October
    fixed time      03:00          first 02:30
    wildcard        not at all     both
"""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Protocol, TypeAlias
from zoneinfo import ZoneInfo

from django_tickwheel.instants import SECOND, Micros

from .moments import LAST_YEAR
from .series import Series

Wall: TypeAlias = int  # What a local clock shows, in seconds since it showed 1970-01-01 00:00.
Day: TypeAlias = int  # Days since 1970-01-01.

DAY_SECONDS = 86_400
LEAP_YEAR = 2000  # Dates without a year are placed in this one, so that 29 February exists.
_WALL_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _WALL_EPOCH.toordinal()
_ONE_SECOND = timedelta(seconds=1)
# A pattern that meets this many gaps in a row only ever names times that are skipped.
_MOST_GAPS = 50


def to_day(day: date) -> Day:
    return day.toordinal() - _EPOCH_ORDINAL


def to_date(day: Day) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def new_year(year: int) -> Day:
    return to_day(date(year, 1, 1))


def to_wall(moment: datetime) -> Wall:
    return to_day(moment) * DAY_SECONDS + moment.hour * 3600 + moment.minute * 60 + moment.second


def from_wall(wall: Wall) -> datetime:
    return _WALL_EPOCH + timedelta(0, wall)


LAST_DAY: Day = to_day(date(LAST_YEAR, 12, 31))


def wall_at(second: int, zone: ZoneInfo) -> Wall:
    return to_wall(datetime.fromtimestamp(second, zone))


def passes(wall: Wall, zone: ZoneInfo) -> tuple[int, int]:
    """The Unix seconds of the first and last pass of `wall`: mostly equal, and reversed in a gap."""
    moment = from_wall(wall)
    before, after = zone.utcoffset(moment), zone.utcoffset(moment.replace(fold=1))
    assert before is not None and after is not None
    return wall - before // _ONE_SECOND, wall - after // _ONE_SECOND


def clock_change(one: int, other: int, zone: ZoneInfo) -> int:
    """The first Unix second of the new offset, given a second on either side of the change."""
    low, high = sorted((one, other))
    offset = wall_at(high, zone) - high
    return low + bisect_left(range(low, high), True, key=lambda at: wall_at(at, zone) - at == offset)


def place(wall: Wall, zone: ZoneInfo) -> int:
    """The Unix second of a fixed time: its first pass, or the end of the gap that holds it."""
    first, last = passes(wall, zone)
    return first if first <= last else clock_change(first, last, zone)


def furthest_wall(second: int, zone: ZoneInfo) -> Wall:
    """The latest time that the clock has shown. In a repeated hour's second pass, that is the hour's end."""
    moment = datetime.fromtimestamp(second, zone)
    shown = to_wall(moment)
    return wall_at(clock_change(*passes(shown, zone), zone) - 1, zone) if moment.fold else shown


class TimesOfDay:
    """Every combination of some hours, minutes and seconds, as a sorted sequence of seconds."""

    __slots__ = ("hours", "minutes", "seconds")

    def __init__(self, hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> None:
        self.hours, self.minutes, self.seconds = hours, minutes, seconds

    def __len__(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def __getitem__(self, index: int) -> int:
        index, second = divmod(index, len(self.seconds))
        hour, minute = divmod(index, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]

    def count_before(self, time: int) -> int:
        """How many of the times are earlier. It is `bisect_left`, done field by field for speed."""
        count, same_so_far = 0, True
        parts = (self.hours, time // 3600), (self.minutes, time // 60 % 60), (self.seconds, time % 60)
        for values, value in parts:
            index = bisect_left(values, value) if same_so_far else 0
            count = count * len(values) + index
            same_so_far = same_so_far and index < len(values) and values[index] == value
        return count


class Days(Protocol):
    def first_from(self, day: Day) -> Day | None: ...


def first_match(days: Days, times: TimesOfDay, wall: Wall) -> Wall | None:
    """The first wall time from `wall` on that is one of `times` on one of `days`."""
    today, time = divmod(wall, DAY_SECONDS)
    index = times.count_before(time)
    day = days.first_from(today if index < len(times) else today + 1)
    if day is None:
        return None
    return day * DAY_SECONDS + times[index if day == today else 0]


class Pattern(Protocol):
    @property
    def fixed_time(self) -> bool: ...

    def first_from(self, wall: Wall) -> Wall | None: ...


class WallSeries(Series):
    """A pattern read in a zone. Tasks with the same schedule share one, and so share its answers."""

    __slots__ = ("pattern", "zone")

    def __init__(self, pattern: Pattern, zone: ZoneInfo) -> None:
        self.pattern = pattern
        self.zone = zone

    def next_after(self, instant: Micros) -> Micros | None:
        return _cached_search(self, instant // SECOND)

    def search(self, after: int) -> Micros | None:
        if after // DAY_SECONDS > LAST_DAY:
            return None
        found = self._once_each(after) if self.pattern.fixed_time else self._every_pass(after)
        return None if found is None else found * SECOND

    def _once_each(self, after: int) -> int | None:
        wall = self.pattern.first_from(furthest_wall(after, self.zone) + 1)
        return None if wall is None else place(wall, self.zone)

    def _every_pass(self, after: int) -> int | None:
        zone = self.zone
        shown = wall_at(after, zone)
        wall = self.pattern.first_from(shown + 1)
        last = passes(shown, zone)[1]
        if last > after:  # The clock will go back and show these times again.
            if wall is not None and passes(wall, zone)[0] < last:
                return passes(wall, zone)[0]
            wall = self.pattern.first_from(wall_at(clock_change(after, last, zone), zone))
        for _ in range(_MOST_GAPS):
            if wall is None:
                break
            first, last = passes(wall, zone)
            if first <= last:
                return first if first > after else last
            wall = self.pattern.first_from(wall_at(clock_change(first, last, zone), zone))
        return None


_cached_search = lru_cache(maxsize=32_768)(WallSeries.search)
