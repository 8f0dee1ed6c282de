"""The days that a rule's BY parts allow. dateutil expands one year at a time, so it always returns."""

from bisect import bisect_left
from calendar import isleap
from datetime import date, datetime
from functools import lru_cache

from dateutil import rrule

from .moments import LAST_YEAR
from .rrule_syntax import WEEKDAYS, Rule
from .wall_clock import LAST_DAY, Day, new_year, to_date, to_day

# Every kind of year comes round within 40 years, so a day that is not found by then never is.
_MOST_YEARS = 41


class RuleDays:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._by_kind_of_year: dict[tuple[int, bool, bool], list[int]] = {}

    def first_from(self, day: Day) -> Day | None:
        if day > LAST_DAY:
            return None
        this_year = to_date(day).year
        for year in range(this_year, min(this_year + _MOST_YEARS, LAST_YEAR) + 1):
            first, days = self._year(year)
            index = bisect_left(days, day - first)
            if index < len(days):
                return first + days[index]
        return None

    def between(self, start: Day, end: Day) -> list[Day]:
        """The allowed days in [start, end)."""
        return [
            first + day
            for first, days in map(self._year, range(to_date(start).year, to_date(end - 1).year + 1))
            for day in days[bisect_left(days, start - first) : bisect_left(days, end - first)]
        ]

    def _year(self, year: int) -> tuple[Day, list[int]]:
        """The year's first day, and the allowed days counted from it."""
        first = new_year(year)
        kind = first % 7, isleap(year), isleap(year - 1)  # Week numbers depend on the year before.
        if kind not in self._by_kind_of_year:
            self._by_kind_of_year[kind] = sorted(day - first for day in self._expand(year))
        return first, self._by_kind_of_year[kind]

    def _expand(self, year: int) -> set[Day]:
        rule = self._rule
        each = [rrule.weekday(day) for nth, day in rule.byday if not nth]
        numbered = [rrule.weekday(day, nth) for nth, day in rule.byday if nth]
        # Given both kinds of weekday at once, dateutil wants both to match; the RFC wants either.
        groups = [group for group in (each, numbered) if group] or [list(rrule.weekdays)]
        return {
            to_day(moment)
            for weekdays in groups
            for moment in rrule.rrule(
                rrule.YEARLY,
                dtstart=datetime(min(year, LAST_YEAR), 1, 1),
                interval=10_000,
                wkst=WEEKDAYS.index(rule.wkst),
                bymonth=rule.bymonth or None,
                byweekno=rule.byweekno or None,
                byyearday=rule.byyearday or None,
                bymonthday=rule.bymonthday or None,
                byweekday=weekdays,
            )
        }


_shared_days = lru_cache(maxsize=512)(RuleDays)


def days_of(rule: Rule, start: date) -> RuleDays:
    """What the rule leaves open comes from `start`, as the RFC says."""
    months, month_days, weekdays = rule.bymonth, rule.bymonthday, rule.byday
    if rule.byweekno and not (rule.byyearday or month_days or weekdays):
        weekdays = ((0, start.weekday()),)
    elif not (rule.byyearday or month_days or weekdays):
        if rule.freq == "YEARLY":
            months = months or (start.month,)
        if rule.freq in ("YEARLY", "MONTHLY"):
            month_days = (start.day,)
        if rule.freq == "WEEKLY":
            weekdays = ((0, start.weekday()),)
    if rule.freq == "MONTHLY":  # With months named, "the second Monday" counts within each.
        months = months or tuple(range(1, 13))
    return _shared_days(
        Rule("YEARLY", 1, months, rule.byweekno, rule.byyearday, month_days, weekdays, wkst=rule.wkst)
    )
