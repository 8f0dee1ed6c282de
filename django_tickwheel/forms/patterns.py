"""Writes the builder's choices as a trigger, and reads a stored trigger back into choices."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from django_tickwheel.forms.times import write_moment, write_time_of_day
from django_tickwheel.instants import SECOND, span_to_micros
from django_tickwheel.triggers import cron_syntax, parse_duration
from django_tickwheel.triggers.cron import normalize_cron
from django_tickwheel.triggers.rrule_syntax import Rule, parse_rule

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
WORKING = "working"  # A day of the month is "15", "last", "working3" or "working-1".
WORKING_DAYS = (*range(1, 21), -3, -2, -1)
_MONDAY_TO_FRIDAY = tuple((0, day) for day in range(5))
_UNITS = {"days": timedelta(days=1), "hours": timedelta(hours=1), "minutes": timedelta(minutes=1)}

_PARTS = {
    "interval": ("interval", "unit"),
    "daily": ("time_of_day",),
    "weekly": ("weekdays", "time_of_day"),
    "monthly": ("month_day", "time_of_day"),
    "date": ("at",),
    "cron": ("cron",),
    "rrule": ("rrule",),
    "repeat_after": ("repeat_after",),
}


def parts_of(kind: str) -> tuple[str, ...]:
    """The fields that a kind of schedule is made of. A project's own trigger has `trigger_config`."""
    return _PARTS.get(kind, ("trigger_config",))


def write_interval(amount: str, unit: str) -> str:
    """An amount that has units of its own, such as 1h30m, keeps them."""
    return f"{amount} {unit}" if re.fullmatch(r"[\d.]+", amount) else amount


def write_weekly(days: Collection[str], clock: time) -> tuple[str, str]:
    chosen = [day for day in WEEKDAYS if day in days]
    text = ",".join(chosen)
    if len(chosen) > 2 and text in ",".join(WEEKDAYS[:-1]):
        text = f"{chosen[0]}-{chosen[-1]}"
    return _cron(clock, "*", "*" if len(chosen) == len(WEEKDAYS) else text)


def write_monthly(day: str, clock: time) -> tuple[str, str]:
    if day.startswith(WORKING):
        return "rrule", str(_working_day(int(day.removeprefix(WORKING)), clock))
    return _cron(clock, "l" if day == "last" else day, "*")


def read_back(
    trigger: str, config: str, zone: tzinfo, exclude: Collection[str], on_excluded: str
) -> dict[str, Any]:
    """What the fields hold for a stored trigger."""
    # The builder's "working day 3" counts no excluded day, so it cannot show a rule that does.
    recounts = on_excluded == "recount" or not exclude
    texts = {"trigger": trigger, parts_of(trigger)[0]: config}
    with suppress(ValueError):  # A trigger that is damaged, or beyond the builder, is shown as it is.
        match trigger:
            case "interval":
                texts |= _read_interval(parse_duration(config))
            case "date":
                texts["at"] = write_moment(datetime.fromisoformat(config), zone)
            case "cron":
                texts |= _read_cron(cron_syntax.split_fields(normalize_cron(config)))
            case "rrule":
                texts |= _read_rule(parse_rule(config), recounts)
    return texts


def _cron(clock: time, day: str, weekday: str) -> tuple[str, str]:
    return "cron", f"{clock.second or ''} {clock.minute} {clock.hour} {day} * {weekday}".strip()


def _working_day(position: int, clock: time) -> Rule:
    return _rule_at("MONTHLY", clock)._replace(byday=_MONDAY_TO_FRIDAY, bysetpos=(position,))


def _rule_at(frequency: str, clock: time) -> Rule:
    return Rule(frequency, byhour=(clock.hour,), byminute=(clock.minute,), bysecond=(clock.second,))


def _read_interval(span: timedelta) -> dict[str, str]:
    for unit, size in _UNITS.items():
        if not span % size:
            return {"interval": str(span // size), "unit": unit}
    return {"interval": f"{Decimal(span_to_micros(span)) / SECOND:f}", "unit": "seconds"}


def _read_cron(fields: cron_syntax.Fields) -> dict[str, Any]:
    """Raises ValueError for a list or a range of times, and for weekdays such as the second Friday."""
    clock = time(int(fields.hour), int(fields.minute), int(fields.second))
    if (fields.month, fields.year) != ("*", "*"):
        return {}
    if fields.day == "*":
        return _weekly({(day - 1) % 7 for day in cron_syntax.WEEKDAY.values(fields.weekday)}, clock)
    return _monthly(-1 if fields.day == "l" else int(fields.day), clock) if fields.weekday == "*" else {}


def _read_rule(rule: Rule, recounts: bool) -> dict[str, Any]:
    """Raises ValueError unless it has exactly one time of day."""
    (hour,), (minute,), (second,) = rule.byhour, rule.byminute, rule.bysecond
    clock = time(hour, minute, second)
    if rule == _rule_at("DAILY", clock):
        return _weekly(range(7), clock)
    if rule.byday and rule == _rule_at("WEEKLY", clock)._replace(byday=rule.byday):
        return _weekly([day for _nth, day in rule.byday], clock)
    if rule.bymonthday and rule == _rule_at("MONTHLY", clock)._replace(bymonthday=rule.bymonthday[:1]):
        return _monthly(rule.bymonthday[0], clock)
    if recounts and rule.bysetpos and rule == _working_day(position := rule.bysetpos[0], clock):
        return _at("monthly", clock, month_day=f"{WORKING}{position}") if position in WORKING_DAYS else {}
    return {}


def _weekly(days: Collection[int], clock: time) -> dict[str, Any]:
    if len(days) == len(WEEKDAYS):
        return _at("daily", clock)
    return _at("weekly", clock, weekdays=[WEEKDAYS[day] for day in sorted(days)])


def _monthly(day: int, clock: time) -> dict[str, Any]:
    return _at("monthly", clock, month_day="last" if day == -1 else str(day)) if day >= -1 else {}


def _at(kind: str, clock: time, **parts: Any) -> dict[str, Any]:
    return {"trigger": kind, "time_of_day": write_time_of_day(clock), **parts}
