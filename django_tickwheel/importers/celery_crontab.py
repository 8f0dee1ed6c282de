"""Crontab fields as Celery reads them: ranges wrap, and a step counts along the wrapped list."""

import re
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_tickwheel.importers.entry import Entry
from django_tickwheel.importers.patterns import Pattern, trigger_for
from django_tickwheel.importers.zones import clock_change_differences
from django_tickwheel.triggers.cron_syntax import MONTH, WEEKDAY

CRONTAB_FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")

# Celery takes either kind of name in any field, and looks at three letters only.
_NAMES = {name[:3]: n for field in (MONTH, WEEKDAY) for n, name in enumerate(field.names.split(), field.low)}
# Celery ignores whatever follows a range or a step.
_TERM = re.compile(r"(?:(\w+)-(\w+)|\*(?=/|$))(?:/(\w*))?")
_LONGEST_FIELD = 1000


def use_crontab(entry: Entry, fields: list[str], zone: ZoneInfo, now: datetime) -> None:
    pattern = _read_crontab(*fields)
    option, text = trigger_for(pattern)
    entry.options |= {option: text, "timezone": zone.key}
    entry.differences += clock_change_differences(pattern.hours, zone, now)


@lru_cache(maxsize=8192)
def _read_crontab(minute: str, hour: str, day: str, month: str, weekday: str) -> Pattern:
    return Pattern(
        seconds=frozenset({0}),
        minutes=_values(minute, "minute", range(60)),
        hours=_values(hour, "hour", range(24)),
        days=_values(day, "day of the month", range(1, 32)),
        months=_values(month, "month", range(1, 13)),
        weekdays=frozenset((value - 1) % 7 for value in _values(weekday, "weekday", range(7))),
    )


@lru_cache(maxsize=8192)
def _values(text: str, label: str, allowed: range) -> frozenset[int]:
    if len(text) > _LONGEST_FIELD:
        raise ValueError(f"Its {label} is over the limit of {_LONGEST_FIELD:,} characters.")
    try:
        return frozenset(value for term in text.split(",") for value in _expand(term, list(allowed)))
    except ValueError:
        raise ValueError(
            f"Celery cannot read {text!r} as the {label} ({allowed[0]} to {allowed[-1]}), so this never ran."
        ) from None


def _expand(term: str, allowed: list[int]) -> list[int]:
    if not (match := _TERM.match(term)):
        return [allowed[_position(term, allowed)]]
    first, last, step = match.groups()
    if first:
        start, end = _position(first, allowed), _position(last, allowed)
        allowed = allowed[start : end + 1] if start <= end else allowed[start:] + allowed[: end + 1]
    return allowed if step is None else allowed[:: int(step)]


def _position(text: str, allowed: list[int]) -> int:
    name = text[:3].lower()
    return allowed.index(_NAMES[name] if name in _NAMES else int(text))
