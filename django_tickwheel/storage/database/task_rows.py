"""Between tasks and the rows that hold them."""

import json
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from django_tickwheel.engine.definition import STORED_OPTIONS, Definition
from django_tickwheel.engine.task import Position, Task
from django_tickwheel.storage.database.dialects import to_json
from django_tickwheel.triggers import ScheduleSpec

_POSITION_FIELDS = tuple(field.name for field in fields(Position))
POSITION_COLUMNS = tuple("consecutive_failures" if name == "failures" else name for name in _POSITION_FIELDS)
_OTHER_COLUMNS = ("anchor", "created_at", "paused_at", "pause_note", "declared_in", "fingerprints", "problem")
TASK_COLUMNS = STORED_OPTIONS + POSITION_COLUMNS + _OTHER_COLUMNS
_JSON_COLUMNS = ("args", "kwargs", "exclude", "routing", "fingerprints")

_position_values = attrgetter(*_POSITION_FIELDS)
_other_values = attrgetter(*_OTHER_COLUMNS)


def position_columns(positions: Sequence[Position]) -> dict[str, Sequence[Any]]:
    columns: dict[str, Sequence[Any]] = dict(zip(POSITION_COLUMNS, zip(*map(_position_values, positions))))  # noqa: B905
    return columns | {"next_run_at": columns["next_at"]}


def task_columns(tasks: Sequence[Task]) -> dict[str, Sequence[Any]]:
    rows = [(*task.definition.flat(), *_other_values(task)) for task in tasks]
    columns: dict[str, Sequence[Any]] = dict(zip(STORED_OPTIONS + _OTHER_COLUMNS, zip(*rows)))  # noqa: B905
    for name in _JSON_COLUMNS:
        columns[name] = [to_json(v) if v else "{}" if isinstance(v, dict) else "[]" for v in columns[name]]
    return columns | position_columns([task.position for task in tasks])


def read_task(row: Sequence[Any]) -> Task:
    """Never raises: one damaged row must not keep the rest of its batch from loading."""
    key, name, function, args, kwargs = row[:5]
    *rest, exclude = row[5:12]
    *options, isolated, critical, alert_after, routing = row[12:23]
    anchor, created_at, paused_at, pause_note, declared_in, fingerprints, problem = row[33:]
    damage = ""
    try:
        args, kwargs, routing = _decode(args), _decode(kwargs), _decode(routing)
        exclude, fingerprints = tuple(map(str, _decode(exclude))), list(_decode(fingerprints))
    except (ValueError, TypeError, RecursionError) as error:
        damage = f"a JSON column does not hold what it should ({error})."
        args, kwargs, routing, exclude, fingerprints = [], {}, {}, (), []
    schedule = ScheduleSpec._make((*rest, exclude, None))
    definition = Definition._make(
        (
            key,
            name,
            function,
            args,
            kwargs,
            schedule,
            *options,
            bool(isolated),
            bool(critical),
            alert_after,
            routing,
        )
    )
    others = anchor, created_at or anchor, paused_at, pause_note, declared_in, fingerprints, problem, damage
    return Task(definition, Position(*row[23:33]), *others)


def _decode(text: str) -> Any:
    return [] if text == "[]" else {} if text == "{}" else json.loads(text)
