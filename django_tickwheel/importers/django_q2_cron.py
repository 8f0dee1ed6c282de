"""django-q2's cron expressions, which mean what croniter makes of them: seconds come sixth, years seventh."""

import re
from functools import lru_cache
from typing import Any

from croniter import croniter

from django_tickwheel.importers import patterns

_LONGEST = 200
_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(7), range(60))


@lru_cache(maxsize=8192)
def read_cron(text: str) -> tuple[str, frozenset[int]]:
    """The expression as Tickwheel spells it, and the hours in which it fires."""
    if len(text) > _LONGEST:
        raise ValueError(f"Its cron expression is over the limit of {_LONGEST} characters.")
    if re.search(r"(?i)(^|[\s,])[rh]\b", text):
        raise ValueError("Its cron expression has a random or hashed field. Use a fixed one, with jitter.")
    parsed = croniter(text, 0)
    fields: list[list[Any]] = [*parsed.expanded, [0]] if len(parsed.expanded) == 5 else parsed.expanded
    minutes, hours, days, months, weekdays, seconds = map(_values, fields, _RANGES)
    years = frozenset(fields[6]) if len(fields) > 6 and "*" not in fields[6] else None
    weekdays = frozenset((day - 1) % 7 for day in weekdays)
    pattern = patterns.Pattern(seconds, minutes, hours, days, months, weekdays, years=years)
    positions = sorted(
        (patterns.LAST if nth == "l" else int(nth), (int(day) - 1) % 7)
        for day, nths in parsed.nth_weekday_of_month.items()
        for nth in nths
    )
    day = "*" if "*" in fields[2] else patterns.days_text(days)
    weekday = patterns.positions_text(positions) if positions else patterns.weekdays_text(weekdays)
    if re.search(r"(?i)\dw|w\d", text):
        if "*" not in fields[4] or len(days) > 1 or max(days) > 28:
            raise ValueError("croniter reads W differently late in the month, or beside another day.")
        day += "W"
    if positions and day != "*":
        raise ValueError("croniter reads a numbered weekday differently beside a day of the month.")
    if weekday == "*" and "*" not in fields[4]:
        day = "*"  # Either day field may match, and this one lists every day.
    return patterns.cron_text(pattern, day, weekday), hours


def _values(field: list[Any], allowed: range) -> frozenset[int]:
    return frozenset(allowed if "*" in field else (patterns.LAST if each == "l" else each for each in field))
