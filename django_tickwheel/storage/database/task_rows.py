"""Between tasks and the rows that hold them."""

import json
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from django_tickwheel.engine.definition import STORED_OPTIONS, Definition
from django_tickwheel.engine.task import Position, Task
from django_tickwheel.storage.database.dialects import to_json

_POSITION_FIELDS = tuple(field.name for field in fields(Position))
POSITION_COLUMNS = tuple("consecutive_failures" if name == "failures" else name for name in _POSITION_FIELDS)
_OTHER_COLUMNS = ("anchor", "created_at", "paused_at", "pause_note", "declared_in", "fingerprints", "problem")
TASK_COLUMNS = STORED_OPTIONS + POSITION_COLUMNS + _OTHER_COLUMNS
_JSON_COLUMNS = {"args": list, "kwargs": dict, "exclude": list, "routing": dict, "fingerprints": list}
_JSON_AT = [(TASK_COLUMNS.index(name), kind) for name, kind in _JSON_COLUMNS.items()]
_POSITION_AT, _OTHERS_AT = len(STORED_OPTIONS), len(STORED_OPTIONS + POSITION_COLUMNS)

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
    values, damage = list(row), ""
    try:
        for index, kind in _JSON_AT:
            values[index] = _decode(row[index], kind)
    except (ValueError, RecursionError) as error:
        damage = f"{TASK_COLUMNS[index]} does not hold what it should ({error})."
        for index, kind in _JSON_AT:
            values[index] = kind()
    definition = Definition.from_flat(values[:_POSITION_AT])
    position = Position(*values[_POSITION_AT:_OTHERS_AT])
    anchor, created_at, *others = values[_OTHERS_AT:]
    return Task(definition, position, anchor, created_at or anchor, *others, damage=damage)  # type: ignore[misc]


def _decode(text: str, kind: type) -> Any:
    value = [] if text == "[]" else {} if text == "{}" else json.loads(text)
    if not isinstance(value, kind):
        raise ValueError(f"not a {kind.__name__}")
    return value
