import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import IntegrityError, models
from django.db.models import Q
from django.utils.translation import gettext as _

from django_tickwheel.engine.storage import TaskStore, WindowRow
from django_tickwheel.engine.task import CRITICAL_ALERT, PARKED, Position, Task
from django_tickwheel.errors import InvalidTask, TaskExists
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.storage.database.table import Table
from django_tickwheel.storage.database.task_rows import (
    POSITION_COLUMNS,
    TASK_COLUMNS,
    position_columns,
    read_task,
    task_columns,
)


class KeyTaken(Exception):
    """Which key it is can be asked only once the failed transaction has been rolled back."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys


class DatabaseTasks(TaskStore):
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._table = table = Table(PeriodicTask, alias)
        self._task = table.reading(*TASK_COLUMNS)
        self._position = table.reading(*POSITION_COLUMNS)
        self._window = table.reading("id", "revision", "next_at", "due_at", "waiting_at")
        self._window[3] = f"NULLIF({self._window[3]}, {PARKED})"

    @property
    def _rows(self) -> "models.QuerySet[Any]":
        """A plain QuerySet: the model's own would send writes back through the editor."""
        return models.QuerySet(PeriodicTask, using=self._alias)

    def insert(self, tasks: Sequence[Task]) -> None:
        if not tasks:
            return
        with_id = [task for task in tasks if task.position.id]
        if 0 < len(with_id) < len(tasks):
            self.insert([task for task in tasks if not task.position.id])
            tasks = with_id
        _refuse_unstorable(tasks)
        columns = task_columns(tasks)
        keys, given_ids = columns["key"], columns.pop("id")
        TaskExists.check(keys, ())
        try:
            ids = self._table.insert(columns | {"id": given_ids} if with_id else columns, owner="key")
        except IntegrityError as error:
            raise KeyTaken(keys) from error
        if not with_id:
            for task, task_id in zip(tasks, ids, strict=True):
                task.position.id = task_id

    def find(self, keys: Collection[str] | None = None, *, lock: bool = False) -> list[Task]:
        table = self._table
        if keys is None:
            return [read_task(row) for row in table.select(self._task, "1 = 1 ORDER BY id")]
        rest = f" ORDER BY {table.column['key']}{table.dialect.lock}" if lock else ""
        return [read_task(row) for row in table.select_among(self._task, "key", keys, rest)]

    def load(self, ids: Collection[int]) -> list[Task]:
        return [read_task(row) for row in self._table.select_among(self._task, "id", ids)]

    def update(self, tasks: Sequence[Task]) -> None:
        if tasks:
            _refuse_unstorable(tasks)
            try:
                self._table.update(task_columns(tasks))
            except IntegrityError as error:
                raise KeyTaken([task.key for task in tasks]) from error

    def delete(self, tasks: Sequence[Task]) -> None:
        for start in range(0, len(tasks), 500):
            ids = [task.position.id for task in tasks[start : start + 500]]
            self._rows.filter(pk__in=ids).delete()  # honours the project's own foreign keys to tasks
            TaskRun.objects.using(self._alias).filter(task__in=ids).update(task=None)

    def window(self, until: Micros, limit: int) -> Sequence[WindowRow]:
        wheres = [f"{time} <= {until:d} ORDER BY {time} LIMIT {limit:d}" for time in ("waiting_at", "due_at")]
        return self._table.select_each(self._window, wheres)

    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, Position]:
        # The "+ 0" keeps the planner on the primary key.
        due = "" if due_by is None else f" AND (due_at + 0 <= {due_by:d} OR waiting_at + 0 <= {due_by:d})"
        rows = self._table.select_among(self._position, "id", ids, due + self._table.dialect.try_lock)
        return {row[0]: Position(*row) for row in rows}

    def move(self, positions: Collection[Position]) -> None:
        if positions:
            columns = position_columns(list(positions))
            del columns["revision"]
            self._table.update(columns)

    def flag(self, task_id: int, problem: str) -> None:
        self._table.update({"id": [task_id], "problem": [problem]})

    def parked(self, functions: Collection[str]) -> list[int]:
        if not self._table.select(["id"], f"due_at = {PARKED} LIMIT 1"):
            return []
        parked = self._rows.filter(Q(function__in=functions) | Q(revision=0), due_at=PARKED)
        return list(parked.values_list("pk", flat=True))

    def newly_overdue(self, now: Micros, limit: int) -> list[int]:
        overdue = PeriodicTask.objects.using(self._alias).overdue(to_datetime(now))
        return list(overdue.filter(alerts__lte=CRITICAL_ALERT).values_list("pk", flat=True)[:limit])

    def declared_keys(self) -> list[str]:
        return [key for (key,) in self._table.select(self._table.reading("key"), "declared_in > ''")]

    def keys_excluding(self, calendar: str) -> list[str]:
        key, exclude = self._table.reading("key", "exclude")
        rows = self._table.select([key, exclude], f"{exclude} <> '[]'")
        return [key for key, names in rows if calendar in json.loads(names)]

    def count_by_state(self) -> Mapping[str, int]:
        sums = [f"COUNT(CASE WHEN state = '{state}' THEN 1 END)" for state in PeriodicTask.State.values]
        return dict(zip(PeriodicTask.State.values, self._table.select(sums, "1 = 1")[0], strict=True))


def _refuse_unstorable(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.definition.schedule.injected is not None:
            message = _("To store this trigger in the database, decorate its class with @register_trigger.")
            raise InvalidTask({"trigger": message})
