"""django-q2's table of schedules. Each type of schedule counts on from its `next_run`."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from django.conf import settings

from django_tickwheel.importers.django_q2_cron import read_cron
from django_tickwheel.importers.entry import (
    Entry,
    ImportFailed,
    LeftOut,
    Source,
    brief,
    expect,
    settings_text,
    translating,
)
from django_tickwheel.importers.literals import read_literal
from django_tickwheel.importers.tables import Row, Tables, whole
from django_tickwheel.importers.zones import changing_hours, clock_change_differences, named_zone
from django_tickwheel.triggers import preview

NOTES = ["Q_CLUSTER's timeout and retry do not carry over. Set timeout or retries on tasks that need them."]

_COLUMNS = "id name func hook schedule_type minutes repeats next_run cron cluster intended_date_kwarg"
_NEWER_COLUMNS = "cron cluster intended_date_kwarg"
_SHOWN = ("minutes", "cron", "next_run", "repeats", "args", "kwargs", "hook", "cluster", "name")
# `async_task` keeps these keywords for itself, unless q_options has them. It always has group and cluster.
_TASK_OPTIONS = (
    "hook",
    "save",
    "sync",
    "cached",
    "ack_failure",
    "iter_count",
    "iter_cached",
    "chain",
    "timeout",
)
_TYPES = {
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


def read(source: Source) -> Iterator[Entry]:
    conf = getattr(settings, "Q_CLUSTER", {})
    try:
        zone = named_zone(
            conf.get("time_zone", settings.TIME_ZONE) if settings.USE_TZ else settings.TIME_ZONE
        )
    except ValueError as error:
        raise ImportFailed(f"Q_CLUSTER's time_zone: {error}") from error
    tables = Tables(source.database, zone)
    for row in tables.rows("django_q_schedule", _COLUMNS, large="args kwargs", optional=_NEWER_COLUMNS):
        # Names are optional and may repeat, so only the id finds the same task on a second import.
        with translating(entry := Entry(f"django-q2-{row['id']}")):
            entry.old = brief(f"{row['func']}, {_TYPES.get(row['schedule_type'], row['schedule_type'])}")
            entry.old += settings_text(row["func"], **{name: row[name] for name in _SHOWN})
            _read_schedule(entry, row, tables.moment(row["next_run"]), zone, source.now)
            _read_call(entry, row)
            # A cron schedule counts on from the present, so it never catches up.
            if conf.get("catch_up", True) and row["schedule_type"] not in ("C", "O"):
                entry.options["misfire"] = "all"
        yield entry


def _read_schedule(entry: Entry, row: Row, first: datetime | None, zone: ZoneInfo, now: datetime) -> None:
    if first is None:
        raise LeftOut("It has no next run, so django-q2 never starts it.")
    entry.due = first.astimezone(UTC)
    _use_schedule(entry, row, entry.due, zone, now)
    if not row["repeats"]:
        entry.pause_note = "No repeats left in django-q2: paused there, or finished."


def _read_call(entry: Entry, row: Row) -> None:
    entry.function = expect(row["func"], str)
    args, kwargs = _literal(row, "args", ()), dict(expect(_literal(row, "kwargs", {}), dict))
    options = dict(kwargs.pop("q_options", {})) | {
        name: row[name] for name in ("hook", "cluster") if row[name]
    }
    options |= {name: kwargs.pop(name) for name in _TASK_OPTIONS if name in kwargs and name not in options}
    kwargs.pop("task_name", None)
    if row["intended_date_kwarg"]:
        raise ValueError(
            f"It is passed its due time as {row['intended_date_kwarg']}. Have the function read "
            "current_run().scheduled_for, then clear intended_date_kwarg."
        )
    if options.get("chain"):
        raise ValueError("It starts a chain of tasks. Write one function that calls them in turn.")
    # A cluster starts a task whether or not its last run has ended.
    entry.options |= {"name": row["name"] or entry.function[:200], "max_instances": None, "kwargs": kwargs}
    entry.options["args"] = args if isinstance(args, tuple) else [args]
    if options.get("timeout") not in (None, 0, -1):
        entry.options["timeout"] = options["timeout"]
    if hook := options.get("hook"):
        entry.differences.append(
            f"The hook {brief(str(hook))} is not called. Connect to run_succeeded and run_failed instead."
        )
    if cluster := options.get("cluster") or options.get("broker_name"):
        entry.differences.append(f"Any node may run it, not only the cluster {brief(str(cluster))}.")


def _literal(row: Row, column: str, default: object) -> Any:
    if (text := expect(whole(row, column) or "", str).strip()) in ("", repr(default)):
        return default
    try:
        return read_literal(text, keywords=column == "kwargs")
    except ValueError:
        raise ValueError(f"Its {column} are not Python literals, so django-q2 never passed them.") from None


def _use_schedule(entry: Entry, row: Row, first: datetime, zone: ZoneInfo, now: datetime) -> None:
    kind, repeats = row["schedule_type"], expect(row["repeats"], int)
    if kind not in _TYPES:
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
