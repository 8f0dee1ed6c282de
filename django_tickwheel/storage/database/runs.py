from collections.abc import Collection, Mapping, Sequence
from secrets import token_hex
from typing import Any

from django.db import connections

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import (
    BACKFILL,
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
from django_tickwheel.storage.database.dialects import number_array
from django_tickwheel.storage.database.table import Table

_IN_ORDER = "ORDER BY ready_at, id"
_FEW_TASKS, _MOST_TASKS = 3, 5000
_PAGE = 200
_MOST_DEPTH = 16  # Down to here, one query reads the heads of many tasks' queues.
_MOST_QUERIES = 200  # SQLite allows 500 in one union.


class DatabaseRuns(RunStore):
    def __init__(self, alias: str) -> None:
        self._table = table = Table(TaskRun, alias)
        self._tasks = Table(PeriodicTask, alias)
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
        ids = sorted(task_ids)
        if isolation.reads_snapshot(self._table.alias):
            return [run for run in self._past_snapshot(ids) if run.status in (QUEUED, RUNNING)]
        parts = (ids[start : start + _MOST_TASKS] for start in range(0, len(ids), _MOST_TASKS))
        return [run for part in parts for run in self._unfinished(part, depth)]

    def queued_after(self, since: Mapping[int, Micros], depth: int) -> list[Run]:
        later = f"status = '{QUEUED}' AND origin <> '{BACKFILL}' AND ready_at > %s"
        tasks, ids = list(since.items()), []
        for start in range(0, len(tasks), _MOST_QUERIES):
            part = tasks[start : start + _MOST_QUERIES]
            wheres = [f"{later} AND task_id = %s {_IN_ORDER} LIMIT {depth:d}"] * len(part)
            params = [each for i, at in part for each in (self._table.instant(at), i)]
            ids += [run_id for (run_id,) in self._table.select_each(["id"], wheres, params)]
        # There are seldom any, and asking for an id is much cheaper than asking for a run.
        return [run for run in self.find(ids).values() if run.status in (QUEUED, RUNNING)]

    def lock_orphans(self) -> list[Run]:
        of_task = f"SELECT 1 FROM {self._tasks.name} t WHERE t.id = task_id"
        where = f"status = '{QUEUED}' AND claimable_at IS NULL AND NOT EXISTS ({of_task}) LIMIT {_PAGE}"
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
        return self._first_ids(task_ids, "ORDER BY task_id DESC, id DESC", 1)

    def instants(self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]) -> set[Micros]:
        # Running rows are asked for apart, as PostgreSQL's timeline index lacks them.
        running = self.running([task_id]) if RUNNING in statuses else []
        if isolation.reads_snapshot(self._table.alias):
            running = [run for run in self._past_snapshot([task_id]) if run.status in statuses]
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

    def _past_snapshot(self, task_ids: list[int]) -> list[Run]:
        """The locked tasks' runs that may have changed since MySQL took its snapshot, as they are now.

        Only a locking read sees them, and it locks the gaps that it passes. In the index of open runs that
        would hold up every task, so this reads only the end of each task's history.
        """
        table, ids = self._table, set[int]()
        history = table.dialect.by_index(table.name, "tickwheel_run_history")
        for start in range(0, len(task_ids), _MOST_QUERIES):
            part = task_ids[start : start + _MOST_QUERIES]
            seen = dict(table.select_among(["task_id", "MAX(id)"], "task_id", part, " GROUP BY task_id"))
            newer = " OR ".join(f"task_id = {i:d} AND id > {seen.get(i, 0):d}" for i in part)
            ids.update(
                i for (i,) in table.query(f"SELECT id FROM {history} WHERE {newer} LOCK IN SHARE MODE")
            )
            ids.update(run.id for run in self._unfinished(part, None))
        return list(self.find(ids, lock="wait").values())

    def _unfinished(self, ids: list[int], depth: int | None) -> list[Run]:
        if connections[self._table.alias].vendor == "postgresql":
            return self._unfinished_task_by_task(ids, depth)
        among, params = self._table.dialect.among("task_id", ids)
        running, queued = (f"status = '{status}' AND {among}" for status in (RUNNING, QUEUED))
        if depth is None:
            return self._select_each([queued, running], params * 2)
        if len(ids) <= _FEW_TASKS:
            return self._select_each([*[_head(depth)] * len(ids), running], [*ids, *params])
        # Most tasks have few queued runs or none, so one page for all of them together usually holds them.
        runs = self._select_each([f"{queued} LIMIT {_PAGE}", running], params * 2)
        if sum(run.state != RUNNING for run in runs) < _PAGE:
            return runs
        if depth <= _MOST_DEPTH:
            runs = list(
                self.find(self._first_ids(ids, f"AND status = '{QUEUED}' {_IN_ORDER}", depth)).values()
            )
        else:
            runs = []
            for start in range(0, len(ids), _MOST_QUERIES):
                part = ids[start : start + _MOST_QUERIES]
                runs += self._select_each([_head(depth)] * len(part), part)
        # Running runs are read last, so that one which is being claimed is not missed in both states.
        return list({run.id: run for run in runs + self.running(ids)}.values())

    def _unfinished_task_by_task(self, ids: list[int], depth: int | None) -> list[Run]:
        """Read task by task. Given a list, PostgreSQL may read every open run and every dead row."""
        of_task = f"SELECT * FROM {self._table.name} WHERE task_id = wanted AND status ="
        runs = f"({of_task} '{QUEUED}' {_IN_ORDER} LIMIT %s) UNION ALL ({of_task} '{RUNNING}' {_IN_ORDER})"
        sql = f"SELECT {', '.join(self._run)} FROM unnest(%s::bigint[]) AS wanted, LATERAL ({runs}) AS runs"
        return [run_rows.read(row) for row in self._table.query(sql, [number_array(ids), depth])]

    def _first_ids(self, task_ids: Collection[int], rest: str, count: int) -> list[int]:
        """The ids of each task's first runs by that condition and order. MariaDB has no lateral join."""
        runs = f"SELECT id FROM {self._table.name} r WHERE task_id = {self._tasks.name}.id {rest}"
        places = [f"({runs} LIMIT 1 OFFSET {place})" for place in range(count)]
        return [
            run_id for row in self._tasks.select_among(places, "id", task_ids) for run_id in row if run_id
        ]

    def _select(self, where: str, params: Sequence[Any] = ()) -> list[Run]:
        return [run_rows.read(row) for row in self._table.select(self._run, where, params)]

    def _select_each(self, wheres: Sequence[str], params: Sequence[Any] = ()) -> list[Run]:
        return [run_rows.read(row) for row in self._table.select_each(self._run, wheres, params)]


def _number(runs: Sequence[Run], ids: Sequence[int]) -> None:
    for run, run_id in zip(runs, ids, strict=True):
        run.id = run_id


def _head(depth: int) -> str:
    return f"status = '{QUEUED}' AND task_id = %s {_IN_ORDER} LIMIT {depth:d}"
