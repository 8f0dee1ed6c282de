"""django-celery-beat's tables, and the entries of `beat_schedule` that are not in them."""

import json
from base64 import b64decode
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.conf import settings

from django_tickwheel.functions import registry
from django_tickwheel.functions.targets import CELERY
from django_tickwheel.importers.celery_crontab import CRONTAB_FIELDS, use_crontab
from django_tickwheel.importers.celery_project import CLEANUP, CeleryProject
from django_tickwheel.importers.entry import Entry, LeftOut, Source, brief, expect, settings_text, translating
from django_tickwheel.importers.tables import Row, Tables, whole
from django_tickwheel.importers.zones import named_zone
from django_tickwheel.triggers import preview

NOTES = [
    "Intervals keep to a fixed grid of elapsed time. Celery counted each from the last run, so it drifted;",
    "before 5.7 it also followed the wall clock when that changed. Use cron for a fixed local time.",
]

_TASKS = "django_celery_beat_periodictask"
# Each kind of schedule has these columns. django-celery-beat looks for the kinds in this order.
_KINDS = {
    "interval": "every period",
    "crontab": " ".join([*CRONTAB_FIELDS, "timezone"]),
    "solar": "event latitude longitude",
    "clocked": "clocked_time",
}
_ROUTING = ("queue", "exchange", "routing_key", "priority")
_SHOWN = ("args", "kwargs", *_ROUTING, "headers", "start_time", "expires", "expire_seconds", "last_run_at")
_COLUMNS = (
    "id name task interval_id crontab_id solar_id clocked_id queue exchange routing_key priority expires "
    "expire_seconds one_off start_time enabled last_run_at total_run_count date_changed"
)
_KOMBU_TYPES: dict[str, Callable[[Any], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": lambda text: datetime.fromisoformat(text).date(),
    "time": time.fromisoformat,
    "decimal": Decimal,
    "uuid": lambda fields: UUID(**fields),
    "bytes": str.encode,
    "base64": b64decode,
}
_SOLAR = "Tickwheel has no solar trigger. Write a Trigger subclass for it."
_TICK = timedelta(microseconds=1)


def read(source: Source) -> Iterator[Entry]:
    # With USE_TZ off, Celery takes every stored time for UTC, whatever TIME_ZONE says.
    tables, project = Tables(source.database, UTC), CeleryProject(source.celery_app)
    reader, configured = _Reader(tables, project, source.now), dict(project.beat_schedule)
    if _TASKS in tables or not configured.keys() - {CLEANUP}:
        for row in tables.rows(_TASKS, _COLUMNS, large="args kwargs headers", optional="expire_seconds"):
            with translating(entry := Entry(str(row["name"]))):
                if configured.pop(entry.key, None) and entry.key != CLEANUP:
                    entry.differences.append("It is in beat_schedule too. The table's copy is the one read.")
                reader.read_row(entry, row)
            yield entry
    for name, item in configured.items():
        with translating(entry := Entry(str(name))):
            reader.read_configured(entry, item)
        yield entry


class _Reader:
    def __init__(self, tables: Tables, project: CeleryProject, now: datetime) -> None:
        self.tables, self.project, self.now = tables, project, now
        self.schedules = {
            kind: {row.pop("id"): row for row in tables.rows(table, f"id {columns}")}
            for kind, columns in _KINDS.items()
            if (table := f"django_celery_beat_{kind}schedule") in tables
        }

    def read_row(self, entry: Entry, row: Row) -> None:
        kind = next((kind for kind in _KINDS if row[f"{kind}_id"] is not None), "")
        schedule = self.schedules.get(kind, {}).get(row.get(f"{kind}_id"), {})
        entry.old = brief(" ".join([f"{row['task']},", kind, *map(str, schedule.values())]))
        entry.old += settings_text(row["task"], **{name: row[name] for name in _SHOWN})
        entry.old += ", one-off" * bool(row["one_off"]) + ", disabled" * (not row["enabled"])
        if row["task"] == CLEANUP and CLEANUP not in self.project.beat_schedule:
            raise LeftOut("Beat adds this itself. No Celery result backend that needs it is in use.")
        if not schedule:
            raise ValueError("It has no schedule.")
        self._use_schedule(entry, row, kind, schedule)
        routing = {name: row[name] for name in _ROUTING if row[name] not in (None, "")}
        if row["expire_seconds"] and not row["expires"]:
            routing["expires"] = row["expire_seconds"]
        if headers := _decode(row, "headers"):
            routing["headers"] = headers
        self._use_call(entry, row["task"], _decode(row, "args"), _decode(row, "kwargs"), routing)
        if "routing" in entry.options:
            # Beat adds this header to each message.
            routing["headers"] = {**(headers or {}), "periodic_task_name": row["name"]}
        if not row["enabled"]:
            entry.pause_note = "Disabled in celery-beat."

    def read_configured(self, entry: Entry, item: dict[str, Any]) -> None:
        schedule, zone = item["schedule"], self.project.zone
        entry.old = brief(f"{item['task']}, beat_schedule {schedule!r}")
        entry.old += settings_text(
            item["task"], **{name: item.get(name) for name in ("args", "kwargs", "options")}
        )
        kind = f"{type(schedule).__module__}.{type(schedule).__name__}"
        if getattr(schedule, "nowfun", None) or item.get("relative") or getattr(schedule, "relative", False):
            raise ValueError("It uses nowfun or relative, which Tickwheel has no counterpart for.")
        if not item.get("enabled", True) or any(map(item.get, ("one_off", "start_time", "expires"))):
            raise ValueError(
                "Its enabled, one_off, start_time or expires is read only from django-celery-beat's table. "
                "Let beat copy it there, or add the task by hand."
            )
        if kind == "celery.schedules.crontab":
            fields = [",".join(map(str, getattr(schedule, name))) for name in CRONTAB_FIELDS]
            use_crontab(entry, fields, zone, self.now)
        elif kind == "celery.schedules.schedule" or isinstance(schedule, int | float | timedelta):
            step = getattr(schedule, "run_every", schedule)
            entry.options |= {"interval": step, "timezone": zone.key}
            entry.differences.append("No table holds its last run, so it counts from the import.")
        else:
            raise ValueError(_SOLAR if kind.endswith(".solar") else f"{kind} is not a known schedule.")
        routing = dict(item.get("options") or {})
        self._use_call(entry, item["task"], item.get("args"), item.get("kwargs"), routing)

    def _use_call(self, entry: Entry, name: str, args: Any, kwargs: Any, routing: dict[str, Any]) -> None:
        entry.function = self.project.path_of(expect(name, str))
        # Beat sends a task whether or not its last run has ended.
        entry.options |= {"args": args, "kwargs": kwargs, "max_instances": None}
        function = registry.find(entry.function)
        if function is None or function.runs_on == CELERY:
            entry.options["routing"] = routing
            if entry.function == f"{CELERY}:{name}":
                entry.differences.append(
                    "No function here has this name. It is sent by name, as beat sent it."
                )
            if self.project.is_hidden:
                entry.differences.append(
                    "A node needs the Celery app: import it in the project's __init__.py."
                )
        else:
            dropped = f", so {', '.join(routing)} no longer applies" if routing else ""
            entry.differences.append(f"The function is not a Celery task and is not sent to Celery{dropped}.")

    def _use_schedule(self, entry: Entry, row: Row, kind: str, schedule: Row) -> None:
        moment, zone = self.tables.moment, self.project.zone
        start, expires, last_run = (moment(row[name]) for name in ("start_time", "expires", "last_run_at"))
        if expires and expires <= self.now:
            raise LeftOut("It has expired.")
        if row["one_off"] and row["total_run_count"]:
            raise LeftOut("This one-off has run.")
        # A task that has a start time and has never run is due as soon as that time comes.
        since = last_run or (None if start else moment(row["date_changed"]))
        if kind == "interval":
            step = timedelta(**{schedule["period"]: schedule["every"]})
            entry.due = _latest(since and since + step, start)
            entry.options |= {"interval": step, "start_time": entry.due, "timezone": zone.key}
        elif kind == "crontab":
            if getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True):
                zone = named_zone(schedule["timezone"])
            use_crontab(entry, [schedule[name] for name in CRONTAB_FIELDS], zone, self.now)
            entry.options["start_time"], entry.last_run = start, _latest(since, start)
            if start and not last_run:
                entry.differences.append("It waits for its first instant. Beat could fire at the start time.")
        elif kind == "clocked" and row["one_off"]:
            entry.due = _latest(moment(schedule["clocked_time"]), start)
        else:
            raise ValueError(_SOLAR if kind == "solar" else "It is clocked, yet not a one-off.")
        if row["one_off"]:
            self._use_one_off(entry, bool(row["enabled"]), start if kind != "clocked" else entry.due, expires)
        elif expires:
            entry.options["end_time"] = expires - _TICK
        if expires:
            entry.differences.append("A message still in the queue when the schedule expires is not revoked.")
        if not settings.USE_TZ and settings.TIME_ZONE != "UTC" and (start or expires or kind == "clocked"):
            entry.differences.append("Its stored times are read as UTC, as beat does when USE_TZ is off.")

    def _use_one_off(
        self, entry: Entry, enabled: bool, not_before: datetime | None, expires: datetime | None
    ) -> None:
        # Beat disables a one-off that has run, and wipes every other trace of that run.
        if not enabled and (not_before is None or not_before <= self.now):
            raise LeftOut("This one-off is disabled and may have run: celery-beat does not record which.")
        at = entry.due or preview(1, entry.last_run, **entry.options)[0]
        if expires and at >= expires:
            raise LeftOut("It expires before it is due.")
        entry.options = {"at": at, "timezone": entry.options.get("timezone", self.project.zone.key)}


def _latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)


def _decode(row: Row, column: str) -> Any:
    text = whole(row, column)
    try:
        return _DECODER.decode(text) if text else None
    except ValueError as error:
        raise ValueError(f"Its {column} cannot be read as JSON: {error}.") from error


def _restore_type(value: dict[str, Any]) -> Any:
    if value.keys() != {"__type__", "__value__"}:
        return value
    if value["__type__"] not in _KOMBU_TYPES:
        raise ValueError(f"{value['__type__']!r} is not one of kombu's own types")
    return _KOMBU_TYPES[value["__type__"]](value["__value__"])


_DECODER = json.JSONDecoder(object_hook=_restore_type)
