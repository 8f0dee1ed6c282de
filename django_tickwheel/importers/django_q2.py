"""django-q2's table of schedules."""

import ast
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings

from django_tickwheel.importers.django_q2_schedules import TYPES, use_schedule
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
from django_tickwheel.importers.tables import Row, Tables, whole
from django_tickwheel.importers.zones import named_zone

NOTES = ["Q_CLUSTER's timeout and retry do not carry over. Set timeout or retries on tasks that need them."]

_COLUMNS = "id name func hook schedule_type minutes repeats next_run cron cluster intended_date_kwarg"
_NEWER_COLUMNS = "cron cluster intended_date_kwarg"
_SHOWN = ("minutes", "cron", "next_run", "repeats", "args", "kwargs", "hook", "cluster", "name")
# Keywords that `async_task` keeps for itself, unless q_options has them. It always has group and cluster.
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
            entry.old = brief(f"{row['func']}, {TYPES.get(row['schedule_type'], row['schedule_type'])}")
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
    use_schedule(entry, row, entry.due, zone, now)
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
        with warnings.catch_warnings(action="ignore"):  # about backslashes in the users' text
            if column == "args" or text.startswith("{"):
                return ast.literal_eval(text)
            call = expect(ast.parse(f"f({text})", mode="eval").body, ast.Call)
        if call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        return {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"Its {column} are not Python literals, so django-q2 never passed them.") from None
