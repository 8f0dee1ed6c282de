"""django-q2's schedule types as triggers. Each counts on from `next_run`."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from django.conf import settings

from django_tickwheel.importers.django_q2_cron import read_cron
from django_tickwheel.importers.entry import Entry, LeftOut, expect
from django_tickwheel.importers.tables import Row
from django_tickwheel.importers.zones import changing_hours, clock_change_differences
from django_tickwheel.triggers import preview

TYPES = {
    "O": "once",
    "I": "minutes",
    "H": "hourly",
    "D": "daily",
    "W": "weekly",
    "BW": "biweekly",
    "M": "monthly",
    "BM": "bimonthly",
    "Q": "quarterly",
    "Y": "yearly",
    "C": "cron",
}
_STEPS = {
    "D": ("FREQ=DAILY", relativedelta(days=1)),
    "W": ("FREQ=WEEKLY", relativedelta(weeks=1)),
    "BW": ("FREQ=WEEKLY;INTERVAL=2", relativedelta(weeks=2)),
    "M": ("FREQ=MONTHLY", relativedelta(months=1)),
    "BM": ("FREQ=MONTHLY;INTERVAL=2", relativedelta(months=2)),
    "Q": ("FREQ=MONTHLY;INTERVAL=3", relativedelta(months=3)),
    "Y": ("FREQ=YEARLY", relativedelta(years=1)),
}
_MOST_CRON_REPEATS = 10_000


def use_schedule(entry: Entry, row: Row, first: datetime, zone: ZoneInfo, now: datetime) -> None:
    kind, repeats = row["schedule_type"], expect(row["repeats"], int)
    if kind not in TYPES:
        raise ValueError("Its schedule type is not known.")
    entry.options["timezone"] = zone.key
    if kind == "O" or repeats == 1:
        if not repeats and first <= now:
            raise LeftOut("This one-off has no repeats left, so it has run or was called off.")
        entry.options["at"] = first
        return
    entry.options["start_time"] = first
    if kind == "C":
        _use_cron(entry, expect(row["cron"], str), first, repeats, zone, now)
    elif kind in _STEPS:
        # Alone among the longer types, yearly keeps its time in UTC.
        _use_rule(
            entry, kind, first, repeats, ZoneInfo("UTC") if kind == "Y" and settings.USE_TZ else zone, now
        )
    else:
        step = entry.options["interval"] = timedelta(minutes=60 if kind == "H" else row["minutes"] or 1)
        if repeats > 0:
            with suppress(OverflowError):  # So many repeats never run out.
                entry.options["end_time"] = first + step * (repeats - 1)
        if not settings.USE_TZ and changing_hours(zone, now.year):
            entry.differences.append("It counts elapsed time. With USE_TZ off, django-q2 counted wall time.")


def _use_cron(entry: Entry, text: str, first: datetime, repeats: int, zone: ZoneInfo, now: datetime) -> None:
    entry.options["cron"], hours = read_cron(text)
    entry.differences += clock_change_differences(hours, zone, now)
    if repeats > _MOST_CRON_REPEATS:
        raise ValueError(
            f"The end of a cron schedule is worked out for at most {_MOST_CRON_REPEATS:,} repeats."
        )
    if repeats > 0:
        entry.options["end_time"] = [first, *preview(repeats - 1, first, **entry.options)][-1]


def _use_rule(entry: Entry, kind: str, first: datetime, repeats: int, zone: ZoneInfo, now: datetime) -> None:
    (rule, step), local = _STEPS[kind], first.astimezone(zone)
    entry.options |= {"rrule": rule, "timezone": zone.key}
    entry.differences += clock_change_differences({local.hour}, zone, now)
    if not step.days and not 2 <= local.day <= 27:
        _refuse_if_drifting(local, step, repeats)
    if repeats > 0:
        with suppress(OverflowError, ValueError):  # So many repeats never run out.
            entry.options["end_time"] = (local + step * (repeats - 1)).astimezone(UTC)


def _refuse_if_drifting(first: datetime, step: relativedelta, repeats: int) -> None:
    """django-q2 measures a month from the last run's date in UTC, and never makes up for a short one."""
    local = first
    for _turn in range(min(repeats - 1, 26) if repeats > 0 else 26):  # through two Februaries
        stored = local.astimezone(UTC) if settings.USE_TZ else local
        local += (stored + step).date() - stored.date()
        if local.day != first.day:
            raise ValueError(
                f"django-q2 lets this slip from day {first.day} of the month, first in {local:%B %Y}, which "
                "no trigger copies. Add it by hand with the day that you mean; L in cron is the last."
            )
