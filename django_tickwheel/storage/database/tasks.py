import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import IntegrityError, models
from django.db.models import F, Q
from django.utils.translation import gettext as _

from django_tickwheel.engine.records import DueRow
from django_tickwheel.engine.run import MANUAL, QUEUED, RUNNING
from django_tickwheel.engine.stores import Locking, RunStore, TaskStore
from django_tickwheel.engine.task import ACTIVE, OVERDUE_ALERT, PAUSED, Task, TaskCursor
from django_tickwheel.errors import InvalidTask, TaskExists
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.models.writes import deleting
from django_tickwheel.storage.database.removed_tasks import detach_history
from django_tickwheel.storage.database.table import Table
from django_tickwheel.storage.database.task_rows import (
    CURSOR_COLUMNS,
    TASK_COLUMNS,
    cursor_columns,
    read_task,
    task_columns,
)

# Larger arguments are not loaded with their task, as a node may hold tens of thousands of tasks.
_SMALL_ARGUMENTS = 1000


class KeyTaken(Exception):
    """One of the keys is taken. Which one can be asked only once the transaction has been rolled back."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys


class DatabaseTasks(TaskStore):
    def __init__(self, alias: str, runs: RunStore) -> None:
        self._alias = alias
        self._runs = runs
        self._table = table = Table(PeriodicTask, alias)
        self._task = table.reading(*TASK_COLUMNS)
        self._cursor = table.reading(*CURSOR_COLUMNS)
        self._due = table.reading("id", "revision", "function", "next_at", "due_at")
        size = " + ".join(table.dialect.size.format(name) for name in ("args", "kwargs"))
        self._light_task = [
            f"CASE WHEN {size} <= {_SMALL_ARGUMENTS} THEN {column} END"
            if name in ("args", "kwargs")
            else column
            for name, column in zip(TASK_COLUMNS, self._task, strict=True)
        ]

    @property
    def _rows(self) -> "models.QuerySet[Any]":
        """A plain QuerySet: the model's own would send writes back through the editor."""
        return models.QuerySet(PeriodicTask, using=self._alias)

    def insert(self, tasks: Sequence[Task]) -> None:
        if not tasks:
            return
        with_id = [task for task in tasks if task.cursor.id]
        if 0 < len(with_id) < len(tasks):
            self.insert([task for task in tasks if not task.cursor.id])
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
                task.cursor.id = task_id

    def find(self, keys: Collection[str] | None = None, *, lock: Locking | None = None) -> list[Task]:
        table = self._table
        if keys is None:
            return [read_task(row) for row in table.select(self._task, "1 = 1 ORDER BY id")]
        rest = f" ORDER BY {table.column['key']}{table.dialect.locking(lock)}" if lock else ""
        return [read_task(row) for row in table.select_among(self._task, "key", keys, rest)]

    def lock_ids(self, ids: Collection[int]) -> list[Task]:
        tasks, table = super().lock_ids(ids), self._table
        renamed = set(ids) - {task.cursor.id for task in tasks}  # A key may change while its lock is awaited.
        return tasks + list(map(read_task, table.select_among(self._task, "id", renamed, table.dialect.lock)))

    def load(self, ids: Collection[int]) -> list[Task]:
        return [read_task(row) for row in self._table.select_among(self._light_task, "id", ids)]

    def arguments(self, ids: Collection[int]) -> dict[int, str]:
        rows = self._table.select_among(self._table.reading("id", "args", "kwargs"), "id", ids)
        return {task_id: f"[{args},{kwargs}]" for task_id, args, kwargs in rows}

    def update(self, tasks: Sequence[Task]) -> None:
        if tasks:
            _refuse_unstorable(tasks)
            try:
                self._table.update(task_columns(tasks))
            except IntegrityError as error:
                raise KeyTaken([task.key for task in tasks]) from error

    def delete(self, tasks: Sequence[Task]) -> None:
        for start in range(0, len(tasks), 500):
            ids = [task.cursor.id for task in tasks[start : start + 500]]
            with deleting(PeriodicTask, ids):
                self._rows.filter(pk__in=ids).delete()  # This honours the project's foreign keys to tasks.
            detach_history(self._alias, ids)

    def due(
        self,
        since: Micros | None,
        until: Micros,
        limit: int,
        queues: Collection[str],
        but: Collection[str] = (),
    ) -> Sequence[DueRow]:
        if not queues:
            return []
        among, names = self._table.dialect.among(self._table.column["queue"], queues)
        where, params = f"due_at <= %s AND {among}", [until, *names]
        if since is not None:
            where, params = f"{where} AND due_at >= %s", [*params, since]
        if but:
            among, functions = self._table.dialect.among(self._table.column["function"], but)
            where, params = f"{where} AND NOT ({among})", params + functions
        return self._table.select(self._due, f"{where} ORDER BY due_at LIMIT {limit:d}", params)

    def cursors(self, ids: Collection[int]) -> dict[int, TaskCursor]:
        return {row[0]: TaskCursor(*row) for row in self._table.select_among(self._cursor, "id", ids)}

    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, TaskCursor]:
        # The "+ 0" keeps the planner on the primary key.
        due, params = ("", []) if due_by is None else (" AND due_at + 0 <= %s", [due_by])
        rows = self._table.select_among(self._cursor, "id", ids, due + self._table.dialect.try_lock, params)
        return {row[0]: TaskCursor(*row) for row in rows}

    def move(self, cursors: Collection[TaskCursor]) -> None:
        if cursors:
            columns = cursor_columns(list(cursors))
            del columns["revision"]
            self._table.update_soon(columns)

    def set_problem(self, task_id: int, problem: str) -> None:
        self._table.update({"id": [task_id], "problem": [problem]})

    def parked(self, functions: Collection[str]) -> list[int]:
        parked = self._rows.filter(parked=True)
        if not parked.exists():
            return []
        return list(parked.filter(Q(function__in=functions) | Q(revision=0)).values_list("pk", flat=True))

    def stranded(self) -> list[int]:
        runs = TaskRun.objects.using(self._alias)
        queued = runs.filter(status=QUEUED, task__isnull=False)
        blocked = queued.filter(
            ~Q(task__state=PAUSED) | Q(origin=MANUAL), claimable_at=None, task__parked=False
        )
        waiting = set(blocked.values_list("task", flat=True).distinct())
        if waiting:
            waiting -= set(
                queued.filter(claimable_at__isnull=False).values_list("task", flat=True).distinct()
            )
            waiting -= set(runs.filter(status=RUNNING).values_list("task", flat=True))
        # SQLite uses a partial index only for a condition that is spelt out, not given as a parameter.
        between_runs = self._table.select(["id"], f"state = '{ACTIVE}' AND next_at IS NULL AND NOT parked")
        ids = {task_id for (task_id,) in between_runs}
        return sorted(waiting | ids - {run.task_id for run in self._runs.unfinished(ids, 1)})

    def newly_overdue(self, now: Micros, limit: int) -> list[int]:
        overdue = PeriodicTask.objects.using(self._alias).overdue(to_datetime(now))
        new = overdue.alias(announced=F("alerts").bitand(OVERDUE_ALERT)).filter(announced=0)
        return list(new.values_list("pk", flat=True)[:limit])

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
