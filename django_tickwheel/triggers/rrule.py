"""A recurrence rule as a wall-clock pattern, searched from the time in question and not from its start.

Time is cut into numbered periods of the rule's frequency. The search moves in turn to the next period
that INTERVAL allows and to the next time that the BY parts allow, until both agree.
"""

from bisect import bisect_left, bisect_right
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Protocol
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_tickwheel.instants import SECOND, Micros, to_micros

from .moments import LAST_INSTANT, LAST_YEAR
from .rrule_days import days_of
from .rrule_syntax import WEEKDAYS, Rule, parse_rule
from .series import MOST_DAYS, MOST_YEARS, NEVER_ALLOWED, BrokenTrigger
from .wall_clock import (
    DAY_SECONDS,
    LAST_DAY,
    Day,
    TimesOfDay,
    Wall,
    WallSeries,
    first_match,
    from_wall,
    to_date,
    to_day,
    to_wall,
    wall_at,
)

_SECONDS = {"WEEKLY": 7 * DAY_SECONDS, "DAILY": DAY_SECONDS, "HOURLY": 3600, "MINUTELY": 60, "SECONDLY": 1}
_MONTHS = {"YEARLY": 12, "MONTHLY": 1}
_END: Wall = (LAST_DAY + 1) * DAY_SECONDS
_MOST_STEPS = 5000
_MOST_STEPS_FOR_COUNT = 30_000
_TOO_RARE = gettext_lazy("This rule never fires, or so rarely that its next time cannot be found quickly.")
# A rule with no start time yet is tried from these. They differ in every field, and include a 31st.
_SAMPLE_STARTS = [
    to_wall(datetime(2028, 1, 31) + turn * timedelta(days=397, hours=1, minutes=1, seconds=1))
    for turn in range(12)
]


class Uncounted(Protocol):
    """The calendars of a rule with `on_excluded="recount"`."""

    def remaining(self, wall: Wall) -> int:
        """For how many seconds from `wall` on everything is left out."""


class Recurrence:
    def __init__(self, rule: Rule, start: Wall, uncounted: Uncounted | None = None) -> None:
        """BYSETPOS does not count the days that `uncounted` leaves out."""
        self._rule = rule
        self._uncounted = uncounted
        self._months = _MONTHS.get(rule.freq, 0)
        self._length = length = _SECONDS.get(rule.freq, _END)
        # 1 January 1970 was a Thursday.
        self._shift = (WEEKDAYS.index(rule.wkst) - 3) * DAY_SECONDS if rule.freq == "WEEKLY" else 0
        self._first_period = self._period(start)
        moment = from_wall(start)
        self._days = days_of(rule, moment)
        self._times = TimesOfDay(
            rule.byhour or (range(24) if length <= 3600 else (moment.hour,)),
            rule.byminute or (range(60) if length <= 60 else (moment.minute,)),
            rule.bysecond or (range(60) if length == 1 else (moment.second,)),
        )
        self._positions = lru_cache(maxsize=2)(self._find_positions) if rule.bysetpos else None
        self.steps = 0
        self.fixed_time = bool((rule.byhour or length > 3600) and (rule.byminute or length > 60))

    def first_from(self, wall: Wall) -> Wall | None:
        since = wall
        for step in range(_MOST_STEPS):
            self.steps += 1
            if self._uncounted and step > 2 * MOST_YEARS and wall - since > MOST_DAYS * DAY_SECONDS:
                raise BrokenTrigger(NEVER_ALLOWED)
            match = first_match(self._days, self._times, wall)
            if match is None:
                return None
            period = self._period(match)
            if ahead := (self._first_period - period) % self._rule.interval:
                wall = self._start_of(period + ahead)
            elif self._positions is None:
                return match
            elif (chosen := self._positions(period)) and chosen[-1] >= match:
                return chosen[bisect_left(chosen, match)]
            else:
                wall = self._start_of(period + 1)
        raise BrokenTrigger(_TOO_RARE)

    def picks_around(self, wall: Wall) -> dict[int, Wall]:
        """What each BYSETPOS position picks in the period that holds `wall`."""
        return self._find_picks(self._period(wall))

    def _period(self, wall: Wall) -> int:
        if not self._months:
            return (wall - self._shift) // self._length
        day = to_date(wall // DAY_SECONDS)
        return (day.year * 12 + day.month - 1) // self._months

    def _start_of(self, period: int) -> Wall:
        if not self._months:
            return min(period * self._length + self._shift, _END)
        year, month = divmod(period * self._months, 12)
        return to_day(date(year, month + 1, 1)) * DAY_SECONDS if year <= LAST_YEAR else _END

    def _find_positions(self, period: int) -> list[Wall]:
        return sorted(self._find_picks(period).values())

    def _find_picks(self, period: int) -> dict[int, Wall]:
        """What BYSETPOS picks from all the matches of one period."""
        first_day, time = divmod(self._start_of(period), DAY_SECONDS)
        times, skipped, per_day = self._times, 0, len(self._times)
        if self._length < DAY_SECONDS:
            days, skipped = [first_day], times.count_before(time)
            per_day = times.count_before(time + self._length) - skipped
        else:
            days = self._days.between(first_day, self._start_of(period + 1) // DAY_SECONDS)
            if self._uncounted:
                days = [day for day in days if self._is_counted(day, self._uncounted)]
        total, wanted = len(days) * per_day, self._rule.bysetpos
        reachable = wanted[bisect_left(wanted, -total) : bisect_right(wanted, total)]
        picks = {position: divmod(position - (position > 0), per_day) for position in reachable}
        return {
            position: days[day] * DAY_SECONDS + times[skipped + index]
            for position, (day, index) in picks.items()
        }

    def _is_counted(self, day: Day, uncounted: Uncounted) -> bool:
        """A day counts if the calendars allow any of the rule's times on it."""
        index = 0
        while index < len(self._times):
            time = self._times[index]
            if not (remaining := uncounted.remaining(day * DAY_SECONDS + time)):
                return True
            index = self._times.count_before(min(time + remaining, DAY_SECONDS))
        return False


class RuleSeries(WallSeries):
    """A recurrence that ends where COUNT or UNTIL says."""

    __slots__ = ("last", "recurrence")

    def __init__(
        self, rule: Rule, zone: ZoneInfo, start: int, start_is_due: bool, uncounted: Uncounted | None
    ) -> None:
        wall = wall_at(start, zone)
        # BYHOUR=9 means nine sharp, whatever the clock showed when the task was added.
        if not start_is_due and (rule.byhour or rule.byminute):
            wall -= wall % min(3600 if rule.byhour else 60, _SECONDS.get(rule.freq, _END))
        self.recurrence = recurrence = Recurrence(rule, wall, uncounted)
        super().__init__(recurrence, zone)
        self.last = LAST_INSTANT
        if rule.until:
            until = rule.until_moment()
            self.last = to_micros(until if until.tzinfo else until.replace(tzinfo=zone))
        elif rule.count:
            self.last = self._nth_after(recurrence, start - start_is_due, rule.count)

    def next_after(self, instant: Micros) -> Micros | None:
        found = super().next_after(instant) if instant < self.last else None
        return found if found is not None and found <= self.last else None

    def _nth_after(self, recurrence: Recurrence, second: int, count: int) -> Micros:
        for _turn in range(count):
            found = self.search(second)
            if found is None:
                break
            if recurrence.steps > _MOST_STEPS_FOR_COUNT:
                raise ValueError(_("This rule is too sparse to COUNT that far quickly: use UNTIL instead."))
            second = found // SECOND
        return second * SECOND


@lru_cache(maxsize=8192)
def rrule_series(
    text: str, zone: ZoneInfo, start: int, start_is_due: bool, uncounted: Uncounted | None
) -> RuleSeries:
    """`start` is in Unix seconds. Unless `start_is_due`, it is the time of adding, which COUNT leaves out."""
    return RuleSeries(parse_rule(text), zone, start, start_is_due, uncounted)


@lru_cache(maxsize=4096)
def check_rrule(text: str, zone: ZoneInfo, start: Micros | None) -> str:
    """The stored spelling of a rule that is sure to fire."""
    rule = parse_rule(text)
    if start is not None:
        if not _fires(rule, zone, start // SECOND):
            raise ValueError(_TOO_RARE)
        return str(rule)
    endless = rule._replace(count=0, until="")
    if not all(_fires(endless, zone, sample) for sample in _SAMPLE_STARTS):
        if any(_fires(endless._replace(interval=1), zone, sample) for sample in _SAMPLE_STARTS[:2]):
            raise ValueError(_("This rule never fires from some starting points: give it a start time."))
        raise ValueError(_TOO_RARE)
    if rule.count and not _fires(rule, zone, _SAMPLE_STARTS[0]):
        raise ValueError(_TOO_RARE)
    return str(rule)


def _fires(rule: Rule, zone: ZoneInfo, start: int) -> bool:
    try:
        series = rrule_series(str(rule), zone, start, True, None)
        first = series.first_from(start * SECOND)
        # A rule that matches its own start may still be too sparse to search from there on.
        if first is not None:
            series.next_after(first)
    except BrokenTrigger:
        return False
    return first is not None
