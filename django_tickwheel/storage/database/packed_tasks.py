"""Every task with its latest run, compressed until someone looks. A million objects take gigabytes."""

import json
import zlib
from collections.abc import Iterator
from functools import lru_cache

from django.db import connections
from django.db.models import Model

from django_tickwheel.engine.records import TaskPage
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.task import Task
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.storage.database import run_rows
from django_tickwheel.storage.database.table import Table
from django_tickwheel.storage.database.task_rows import TASK_COLUMNS, read_task

_FETCHED, _PAGE = 2000, 100  # For more at once, PostgreSQL would stop to compile the query.


class _PackedPage(bytes):
    """Each line is the JSON of one task's columns and its run's."""

    __slots__ = ()

    def __call__(self, place: int) -> tuple[Task, Run | None]:
        return _read(self, place)


@lru_cache(maxsize=4)
def _lines(page: _PackedPage) -> list[bytes]:
    return zlib.decompress(page).split(b"\n")


@lru_cache(maxsize=4)
def _read(page: _PackedPage, place: int) -> tuple[Task, Run | None]:
    task, run = json.loads(b"[%b]" % _lines(page)[place])
    return read_task(task), run and run_rows.read(run)


def packed_pages(alias: str) -> Iterator[TaskPage]:
    tasks, runs = Table(PeriodicTask, alias), Table(TaskRun, alias)
    latest = (
        f"SELECT id FROM {runs.name} r WHERE task_id = {tasks.name}.id ORDER BY task_id DESC, id DESC LIMIT 1"
    )
    run = f"(SELECT {_as_json(alias, TaskRun, run_rows.READ)} FROM {runs.name} WHERE id = ({latest}))"
    columns = f"id, {tasks.column['key']}, {_as_json(alias, PeriodicTask, TASK_COLUMNS)}, {run}"
    after = -(2**63)
    while rows := tasks.query(
        f"SELECT {columns} FROM {tasks.name} WHERE id > {after:d} ORDER BY id LIMIT {_FETCHED}"
    ):
        for start in range(0, len(rows), _PAGE):
            part = rows[start : start + _PAGE]
            text = "\n".join([f"{row[2]},{row[3] or 'null'}" for row in part])
            page = _PackedPage(zlib.compress(text.encode(), 1))
            yield TaskPage([row[0] for row in part], [row[1] for row in part], page)
        after = rows[-1][0]


def _as_json(alias: str, model: type[Model], names: tuple[str, ...]) -> str:
    vendor, columns = connections[alias].vendor, Table(model, alias).reading(*names)
    if vendor == "postgresql":
        return f"json_build_array({', '.join(columns)})::text"
    if vendor == "mysql":  # MySQL would otherwise nest a column's JSON, which is wanted as text.
        fields = (model._meta.get_field(name) for name in names)
        columns = [
            f"CAST({column} AS CHAR)" if field.get_internal_type() == "JSONField" else column
            for field, column in zip(fields, columns, strict=True)
        ]
    return f"json_array({', '.join(columns)})"
