from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

from django_tickwheel.engine.run import LOST, MANUAL, QUEUED, RUNNING, Run
from django_tickwheel.engine.storage import RunStore
from django_tickwheel.engine.task import Position
from django_tickwheel.instants import Micros
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.storage.database.dialects import to_json
from django_tickwheel.storage.database.table import Table

_IDENTITY = ("task_id", "task_key", "scheduled_for", "ready_at", "status")
_STATE = ("id", "attempt", "origin", "node", "started_at", "finished_at", "reason", "instants", "remote_id")
_OUTCOME = ("id", "status", "started_at", "finished_at", "output", "result", "progress", "remote_id")
_UPDATED = (*_OUTCOME, "node", "reason", "error")
_INSERTED = (*_IDENTITY, "attempt", "origin", "node", "started_at", "finished_at", "reason", "instants")
_EMPTY = {"error": "", "output": "", "remote_id": "", "cancel_requested": False}


class DatabaseRuns(RunStore):
    def __init__(self, alias: str) -> None:
        self._table = table = Table(TaskRun, alias)
        self._tasks = Table(PeriodicTask, alias)
        self._run = table.reading(*_IDENTITY, *_STATE, "cancel_requested")

    def insert(self, runs: Sequence[Run]) -> None:
        if not runs:
            return
        columns = _columns(runs, _INSERTED) | {name: [value] for name, value in _EMPTY.items()}
        for run, run_id in zip(runs, self._table.insert(columns, owner="task_id"), strict=True):
            run.id = run_id

    def update(self, runs: Sequence[Run]) -> None:
        # A rescuer does not know what a lost run has printed, and must not erase it.
        bare = [run for run in runs if run.status == LOST and not run.output]
        self._write(bare, ("id", "status", "finished_at", "reason"))
        self._write([run for run in runs if run.status != LOST or run.output] if bare else runs, _UPDATED)

    def finish(self, runs: Sequence[Run], node: str) -> None:
        if runs:
            self._table.update(_columns(runs, _OUTCOME), " AND t.node = %s", [node])

    def report_live(self, runs: Sequence[Run]) -> None:
        self._write(runs, ("id", "started_at", "output", "progress", "remote_id"))

    def find(self, ids: Collection[int], *, try_lock: bool = False) -> dict[int, Run]:
        rows = self._table.select_among(
            self._run, "id", ids, self._table.dialect.try_lock if try_lock else ""
        )
        return {run.id: run for run in map(_read, rows)}

    def running(self, task_ids: Collection[int] | None = None) -> list[Run]:
        if task_ids is None:
            return [_read(row) for row in self._table.select(self._run, f"status = '{RUNNING}'")]
        rows = self._table.select_among(self._run, "task_id", task_ids, f" AND status = '{RUNNING}'")
        return [_read(row) for row in rows]

    def running_on(self, node: str, *, to_cancel: bool) -> list[Run]:
        where = f"status = '{RUNNING}' AND node = %s{' AND cancel_requested' if to_cancel else ''}"
        return [_read(row) for row in self._table.select(self._run, where, [node])]

    def waiting(self, position: Position, limit: int, *, manual_only: bool = False) -> list[Run]:
        origin = f" AND origin = '{MANUAL}'" if manual_only else ""
        where = f"status = '{QUEUED}' AND task_id = %s{origin} ORDER BY ready_at, id LIMIT %s"
        return [_read(row) for row in self._table.select(self._run, where, [position.id, limit])]

    def first_waiting(self, task_ids: Collection[int], depth: int) -> list[Run]:
        in_order = f" AND status = '{QUEUED}' ORDER BY ready_at, id LIMIT 1 OFFSET "
        ids = self._pick_per_task(task_ids, [f"{in_order}{place}" for place in range(depth)])
        runs = self.find(ids)
        return [runs[run_id] for run_id in ids if run_id in runs]

    def all_waiting(self, task_ids: Collection[int]) -> list[Run]:
        rows = self._table.select_among(self._run, "task_id", task_ids, f" AND status = '{QUEUED}'")
        return sorted(map(_read, rows), key=attrgetter("ready_at", "id"))

    def request_cancel(self, ids: Collection[int]) -> None:
        if ids:
            self._table.update({"id": list(ids), "cancel_requested": [True]})

    def latest(self, task_ids: Collection[int]) -> dict[int, Run]:
        return {run.task_id: run for run in self.find(self.latest_ids(task_ids)).values() if run.task_id}

    def latest_ids(self, task_ids: Collection[int]) -> list[int]:
        return self._pick_per_task(task_ids, [" ORDER BY task_id DESC, id DESC LIMIT 1"])

    def instants(self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]) -> set[Micros]:
        # Running rows are asked for apart, as PostgreSQL's timeline index lacks them.
        running = self.running([task_id]) if RUNNING in statuses else []
        table, others = self._table, [status for status in statuses if status != RUNNING]
        marks = ", ".join(["%s"] * len(others))
        where = f"task_id = %s AND status IN ({marks}) AND scheduled_for BETWEEN %s AND %s"
        params = [task_id, *others, table.instant(start), table.instant(end)]
        found = {instant for (instant,) in table.select(table.reading("scheduled_for"), where, params)}
        return found | {run.scheduled_for for run in running if start <= run.scheduled_for <= end}

    def count(self, status: str) -> int:
        return int(
            self._table.select(["COUNT(*)"], f"status = '{QUEUED if status == QUEUED else RUNNING}'")[0][0]
        )

    def _pick_per_task(self, task_ids: Collection[int], picks: list[str]) -> list[int]:
        """Each pick ends a query for one of a task's runs. MariaDB has no lateral join."""
        of_task = f"SELECT id FROM {self._table.name} r WHERE task_id = {self._tasks.name}.id"
        rows = self._tasks.select_among([f"({of_task}{pick})" for pick in picks], "id", task_ids)
        return [run_id for row in rows for run_id in row if run_id]

    def _write(self, runs: Sequence[Run], names: Sequence[str]) -> None:
        if runs:
            self._table.update(_columns(runs, names))


def _columns(runs: Sequence[Run], names: Sequence[str]) -> dict[str, Sequence[Any]]:
    values = attrgetter(*("key" if name == "task_key" else name for name in names))
    columns: dict[str, Sequence[Any]] = dict(zip(names, zip(*map(values, runs))))  # noqa: B905
    if any(columns.get("progress", ())):
        columns["progress"] = [progress and to_json(progress) for progress in columns["progress"]]
    return columns


def _read(row: Sequence[Any]) -> Run:
    task_id, key, scheduled_for, ready_at, status = row[:5]
    run = Run(task_id, key, scheduled_for or 0, ready_at or scheduled_for or 0, status)
    run.id, run.attempt, run.origin, run.node, run.started_at, run.finished_at = row[5:11]
    run.reason, run.instants, run.remote_id, run.cancel_requested = *row[11:14], bool(row[14])
    return run
