"""Converts between tasks and their rows."""

import json
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter, itemgetter
from typing import Any

from django_tickwheel.engine.definition import STORED_OPTIONS, Definition
from django_tickwheel.engine.task import Task, TaskCursor
from django_tickwheel.storage.database.dialects import to_json

_CURSOR_FIELDS = tuple(field.name for field in fields(TaskCursor))
CURSOR_COLUMNS = tuple("consecutive_failures" if name == "failures" else name for name in _CURSOR_FIELDS)
_OTHER_COLUMNS = (
    "anchor",
    "created_at",
    "paused_at",
    "pause_note",
    "declared_in",
    "fingerprints",
    "ran_early_until",
    "problem",
    "meta",
)
TASK_COLUMNS = STORED_OPTIONS + CURSOR_COLUMNS + _OTHER_COLUMNS
_JSON_COLUMNS = {"args": list, "kwargs": dict, "exclude": list, "routing": dict, "fingerprints": list}
# SQLite and MySQL give these as numbers.
_FLAG_COLUMNS = ("parked", *(name for name, kind in Definition.__annotations__.items() if kind is bool))

_cursor_values = attrgetter(*_CURSOR_FIELDS)
_other_values = attrgetter(*_OTHER_COLUMNS)
_cursor_in = itemgetter(*CURSOR_COLUMNS)


def cursor_columns(cursors: Sequence[TaskCursor]) -> dict[str, Sequence[Any]]:
    columns: dict[str, Sequence[Any]] = dict(zip(CURSOR_COLUMNS, zip(*map(_cursor_values, cursors))))  # noqa: B905
    return columns | {"next_run_at": columns["next_at"]}


def task_columns(tasks: Sequence[Task]) -> dict[str, Sequence[Any]]:
    rows = [(*task.definition.stored().values(), *_other_values(task)) for task in tasks]
    columns: dict[str, Sequence[Any]] = dict(zip(STORED_OPTIONS + _OTHER_COLUMNS, zip(*rows)))  # noqa: B905
    for name in _JSON_COLUMNS:
        columns[name] = [to_json(v) if v else "{}" if isinstance(v, dict) else "[]" for v in columns[name]]
    return columns | cursor_columns([task.cursor for task in tasks])


def read_task(row: Sequence[Any]) -> Task:
    """Read a row. It never raises, as one damaged row must not keep the rest of its batch from loading."""
    values, damage = dict(zip(TASK_COLUMNS, row, strict=True)), ""
    if left_out := values["args"] is None:
        values["args"], values["kwargs"] = "[]", "{}"
    for name, kind in _JSON_COLUMNS.items():
        try:
            values[name] = _decode(values[name], kind)
        except (ValueError, RecursionError) as error:
            values[name], damage = kind(), f"{name} does not hold what it should ({error})."
    for name in _FLAG_COLUMNS:
        values[name] = bool(values[name])
    values["created_at"] = values["created_at"] or values["anchor"]
    others = {name: values[name] for name in _OTHER_COLUMNS}
    definition, cursor = Definition.from_stored(values), TaskCursor(*_cursor_in(values))
    return Task(definition, cursor, **others, damage=damage, arguments_left_out=left_out)


def _decode(text: str, kind: type) -> Any:
    value = [] if text == "[]" else {} if text == "{}" else json.loads(text)
    if not isinstance(value, kind):
        raise ValueError(f"not a {kind.__name__}")
    return value
