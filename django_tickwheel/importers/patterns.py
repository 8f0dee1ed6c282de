"""Wall-clock fields that must all match, as a cron expression or, where cron cannot say it, a rule."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from django_tickwheel.triggers import cron_syntax as cron
from django_tickwheel.triggers.rrule_syntax import WEEKDAYS

LAST = -1
WEEKDAY_NAMES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


class Pattern(NamedTuple):
    """Weekdays count from Monday as 0. A day matches if it is in `days` or in `positions`."""

    seconds: frozenset[int]
    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]  # One of them may be LAST.
    months: frozenset[int]
    weekdays: frozenset[int]
    positions: frozenset[tuple[int, int]] = frozenset()  # (2, 4) is the second Friday, (LAST, 4) the last.
    weeks: frozenset[int] | None = None
    years: frozenset[int] | None = None


@lru_cache(maxsize=8192)
def trigger_for(pattern: Pattern) -> tuple[str, str]:
    """The name and value of the option that has exactly these instants."""
    every_day, every_weekday = len(pattern.days - {LAST}) == 31, len(pattern.weekdays) == 7
    positions = [] if every_day else sorted(each for each in pattern.positions if each[1] in pattern.weekdays)
    if not pattern.days and not positions:
        raise ValueError("It never fires: its day and its weekday exclude each other.")
    if pattern.weeks is None:
        if every_day:
            return "cron", cron_text(pattern, "*", weekdays_text(pattern.weekdays))
        if every_weekday or not pattern.days:
            # Cron fires when either day field matches, as `days` and `positions` do.
            return "cron", cron_text(pattern, days_text(pattern.days), positions_text(positions))
    if positions or pattern.years is not None:
        raise ValueError("Neither a cron expression nor a recurrence rule can combine these date fields.")
    return "rrule", _rule_text(pattern, every_day)


def cron_text(pattern: Pattern, day: str, weekday: str) -> str:
    """The pattern's times, months and years, with these two day fields."""
    fields = [_field(pattern.minutes, cron.MINUTE), _field(pattern.hours, cron.HOUR)]
    fields += [day, _field(pattern.months, cron.MONTH), weekday]
    if pattern.seconds != {0} or pattern.years is not None:
        fields.insert(0, _field(pattern.seconds, cron.SECOND))
    if pattern.years is not None:
        if not (years := [year for year in pattern.years if year <= cron.YEAR.high]):
            raise ValueError(f"Cron expressions reach only to the year {cron.YEAR.high}.")
        fields.append(_field(years, cron.YEAR))
    return " ".join(fields)


def days_text(days: frozenset[int]) -> str:
    return ",".join([*_ranges(days - {LAST}), *"L" * (LAST in days)]) or "*"


def weekdays_text(weekdays: Collection[int]) -> str:
    spans = ("-".join(WEEKDAY_NAMES[int(end)] for end in span.split("-")) for span in _ranges(weekdays))
    return "*" if len(weekdays) == 7 else ",".join(spans)


def positions_text(positions: Iterable[tuple[int, int]]) -> str:
    terms = (f"{(day + 1) % 7}L" if nth == LAST else f"{WEEKDAY_NAMES[day]}#{nth}" for nth, day in positions)
    return ",".join(terms) or "*"


def _field(values: Collection[int], field: cron.Field) -> str:
    ordered = sorted(values)
    if len(ordered) > 1:
        step = ordered[1] - ordered[0]
        if ordered == list(range(field.low, field.high + 1, step)) and (len(ordered) > 2 or step == 30):
            return "*" if step == 1 else f"*/{step}"
    return ",".join(_ranges(ordered))


def _ranges(values: Iterable[int]) -> list[str]:
    runs = groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    spans = ([value for _index, value in run] for _offset, run in runs)
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]


def _rule_text(pattern: Pattern, every_day: bool) -> str:
    # HOURLY makes it a wildcard job when the clocks change, as "*" does in cron.
    hourly = len(pattern.hours) == 24 and pattern.weeks is None
    parts: dict[str, Iterable[object]] = {
        "FREQ": ["HOURLY" if hourly else "DAILY" if pattern.weeks is None else "YEARLY"],
        "BYMONTH": sorted(pattern.months) if len(pattern.months) < 12 else [],
        "BYWEEKNO": sorted(pattern.weeks or ()),
        "BYMONTHDAY": [] if every_day else sorted(pattern.days),
        "BYDAY": [WEEKDAYS[day] for day in sorted(pattern.weekdays)],
        "BYHOUR": [] if hourly else sorted(pattern.hours),
        "BYMINUTE": sorted(pattern.minutes),
        "BYSECOND": sorted(pattern.seconds),
    }
    return ";".join(f"{name}={','.join(map(str, values))}" for name, values in parts.items() if values)
