from collections.abc import Collection, Mapping, Sequence
from secrets import token_hex
from typing import Any

from django.db import connections

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import (
    BLOCKED,
    JOB,
    LOST,
    QUEUED,
    RUNNING,
    Outcome,
    Payload,
    Run,
    RunGroup,
)
from django_tickwheel.engine.stores import Locking, RunStore
from django_tickwheel.instants import Micros
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.storage.database import isolation, run_rows
from django_tickwheel.storage.database.table import Table
from django_tickwheel.storage.database.unfinished_runs import UnfinishedRuns, first_ids

_MOST_ORPHANS = 200


class DatabaseRuns(RunStore):
    def __init__(self, alias: str) -> None:
        self._table = table = Table(TaskRun, alias)
        self._tasks = Table(PeriodicTask, alias)
        self._unfinished = UnfinishedRuns(self, table, self._tasks)
        self._run = table.reading(*run_rows.READ)
        self._payload = table.reading("id", *Payload._fields)
        when_due = [f"CASE WHEN claimable_at <= %s THEN {column} END" for column in self._payload[1:]]
        self._ready_run = [*table.reading(*run_rows.READY_READ), *when_due]
        group = [table.column[name] for name in RunGroup._fields]
        self._open_runs = table.dialect.by_index(table.name, "tickwheel_run_open")
        self._ready_runs = table.dialect.by_index(table.name, "tickwheel_run_ready")
        self._group_order = ", ".join(group)
        self._in_group = " AND ".join(f"{column} = %s" for column in group)
        self._groups = table.dialect.first_of_each_group(
            table.name, "tickwheel_run_ready", group, "claimable_at"
        )

    def insert(self, runs: Sequence[Run]) -> None:
        if of_tasks := [run for run in runs if run.task_id]:
            _number(of_tasks, self._table.insert(run_rows.new(of_tasks), owner="task_id"))
        if len(of_tasks) < len(runs):
            self.insert_jobs([run for run in runs if not run.task_id])

    def insert_jobs(self, jobs: Sequence[Run]) -> None:
        """Insert jobs and give each its id. For more than one, the caller must have a transaction."""
        table, columns = self._table, run_rows.new(jobs)
        # Jobs have no locked task by which MySQL's ids could be read back, so they are marked for a moment.
        marked = len(jobs) > 1 and not table.dialect.returns_all_ids
        if marked:
            columns["node"] = [token_hex(16)]
        _number(jobs, ids := table.insert(columns, owner="node"))
        if marked:
            table.update({"id": ids, "node": [""]})

    def update(self, runs: Sequence[Run]) -> None:
        # A rescuer does not know what a lost run has printed, and must not erase it.
        bare = {run for run in runs if run.state == LOST and not (run.outcome and run.outcome.output)}
        if bare:
            self._table.update_soon(
                run_rows.columns(list(bare), ("id", "status", "finished_at", "reason", "routine"))
            )
        # Most claims are of many jobs at once, and write the same few values to each.
        if all(run.state == RUNNING and not run.task_id for run in runs):
            if runs:
                self._table.update_soon(run_rows.columns(runs, run_rows.CLAIM))
        elif others := [run for run in runs if run not in bare]:
            self._table.update_soon(run_rows.changed(others))

    def update_flags(self, runs: Sequence[Run]) -> None:
        if runs:
            self._table.update_soon(run_rows.columns(runs, ("id", "routine", "cancel_requested")))

    def finish_routine(self, ids: Sequence[int], outcomes: Sequence[Outcome], node: str) -> int:
        # Only a running row is routine. Naming the status would lure the planner away from the ids.
        condition = " AND t.routine AND t.node = %s"
        return self._table.update(run_rows.successes(outcomes) | {"id": ids}, condition, [node])

    def report_live(self, calls: Sequence[Call], node: str) -> None:
        if calls:
            self._table.update(run_rows.live(calls) | {"node": [node]})

    def find(self, ids: Collection[int], *, lock: Locking | None = None) -> dict[int, Run]:
        rows = self._table.select_among(self._run, "id", ids, self._table.dialect.locking(lock))
        return {run.id: run for run in map(run_rows.read, rows)}

    def payloads(self, ids: Collection[int]) -> dict[int, Payload]:
        rows = self._table.select_among(self._payload, "id", ids)
        return {row[0]: Payload._make(row[1:]) for row in rows}

    def attempts(self, first_id: int) -> list[Run]:
        # One statement reads them all, so that a failure is never seen without the retry that follows it.
        columns = [*self._table.reading("result", "error", *Payload._fields), *self._run]
        wheres = [f"id = {first_id:d} AND first_attempt_id IS NULL", f"first_attempt_id = {first_id:d}"]
        runs, width = [], len(Payload._fields)
        for result, error, *rest in self._table.select_each(columns, wheres):
            runs.append(run := run_rows.read(rest[width:]))
            run.payload = Payload._make(rest[:width])
            run.outcome = Outcome(run.status, run.started_at, run.finished_at or 0, result, error=error)
        return sorted(runs, key=lambda run: run.attempt)

    def save_checkpoint(self, run_id: int, checkpoint: str) -> bool:
        """The row stays locked until the function commits, so it cannot be declared lost in between."""
        table = self._table
        condition = f" AND t.status = '{RUNNING}'{table.dialect.mark_transaction(table.name, run_id)}"
        return bool(table.update({"id": [run_id], "checkpoint": [checkpoint]}, condition))

    def abort_checkpoints(self, ids: Collection[int]) -> None:
        if ids and (sql := self._table.dialect.abort_marked(self._table.name, ids)):
            self._table.query(sql)

    def unfinished(self, task_ids: Collection[int], depth: int | None) -> list[Run]:
        return self._unfinished.read(task_ids, depth)

    def next_in_line(self, task_ids: Collection[int], depth: int) -> list[Run]:
        if self._unfinished.reads_task_by_task:
            return self._unfinished.next_in_line(task_ids, depth)
        return super().next_in_line(task_ids, depth)

    def queued_after(self, since: Mapping[int, Micros], depth: int) -> list[Run]:
        return self._unfinished.queued_after(since, depth)

    def lock_orphans(self) -> list[Run]:
        of_task = f"SELECT 1 FROM {self._tasks.name} t WHERE t.id = task_id"
        where = (
            f"status = '{QUEUED}' AND claimable_at IS NULL AND NOT EXISTS ({of_task}) LIMIT {_MOST_ORPHANS}"
        )
        # Only MySQL clears the task of a row that it cannot read. Elsewhere this can pass the jobs by.
        if connections[self._table.alias].vendor != "mysql":
            where = f"task_id IS NOT NULL AND {where}"
        ids = [run_id for (run_id,) in self._table.select(["id"], where)]
        return [
            run for run in self.find(ids, lock="skip").values() if run.state == BLOCKED and run.origin != JOB
        ]

    def ready_groups(self) -> dict[RunGroup, Micros]:
        return {run_rows.group(*group): at for *group, at in self._table.query(self._groups)}

    def lock_ready(
        self, group: RunGroup, until: Micros, limit: int, *, since: Micros = 0, due_by: Micros = 0
    ) -> list[Run]:
        where = f"{self._in_group} AND claimable_at BETWEEN %s AND %s ORDER BY claimable_at, id LIMIT %s"
        params = [*[due_by] * len(Payload._fields), *group, since, until, limit]
        rows = self._table.select(self._ready_run, where + self._table.dialect.try_lock, params)
        return [run_rows.read_ready(row, group) for row in rows]

    def job_options(self, group: RunGroup, until: Micros, limit: int) -> set[str | None]:
        where = f"{self._in_group} AND claimable_at <= %s AND origin = '{JOB}' ORDER BY claimable_at LIMIT %s"
        return {
            text
            for (text,) in self._table.select(self._table.reading("options"), where, [*group, until, limit])
        }

    def running(self, task_ids: Collection[int] | None = None) -> list[Run]:
        if task_ids is None:
            return self._select(f"status = '{RUNNING}'")
        rows = self._table.select_among(self._run, "task_id", task_ids, f" AND status = '{RUNNING}'")
        return [run_rows.read(row) for row in rows]

    def running_on(self, node: str) -> list[Run]:
        return self._select(f"status = '{RUNNING}' AND node = %s", [node])

    def asked_to_stop(self, ids: Collection[int]) -> list[int]:
        return [run_id for (run_id,) in self._table.select_among(["id"], "id", ids, " AND cancel_requested")]

    def latest(self, task_ids: Collection[int]) -> dict[int, Run]:
        return {run.task_id: run for run in self.find(self.latest_ids(task_ids)).values() if run.task_id}

    def latest_ids(self, task_ids: Collection[int]) -> list[int]:
        return first_ids(self._table, self._tasks, task_ids, "ORDER BY task_id DESC, id DESC", 1)

    def instants(self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]) -> set[Micros]:
        # Running rows are asked for apart, as PostgreSQL's timeline index lacks them.
        running = self.running([task_id]) if RUNNING in statuses else []
        if isolation.reads_snapshot(self._table.alias):
            running = [run for run in self._unfinished.past_snapshot([task_id]) if run.status in statuses]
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

    def count_running(self, queue: str) -> int:
        where = f"status = '{RUNNING}' AND {self._table.column['queue']} = %s"
        return int(self._table.query(f"SELECT COUNT(*) FROM {self._open_runs} WHERE {where}", [queue])[0][0])

    def count_ready(self, queue: str, until: Micros, most: int) -> int:
        where = f"{self._table.column['queue']} = %s AND claimable_at <= {until:d}"
        # The order keeps every planner on the index of ready runs.
        first = f"SELECT 1 FROM {self._ready_runs} WHERE {where} ORDER BY {self._group_order} LIMIT {most:d}"
        return int(self._table.query(f"SELECT COUNT(*) FROM ({first}) AS ready", [queue])[0][0])

    def count_queued(self, task_ids: Collection[int]) -> dict[int, int]:
        rest = f" AND status = '{QUEUED}' GROUP BY task_id"
        return dict(self._table.select_among(["task_id", "COUNT(*)"], "task_id", task_ids, rest))

    def _select(self, where: str, params: Sequence[Any] = ()) -> list[Run]:
        return [run_rows.read(row) for row in self._table.select(self._run, where, params)]


def _number(runs: Sequence[Run], ids: Sequence[int]) -> None:
    for run, run_id in zip(runs, ids, strict=True):
        run.id = run_id
