"""Reads tasks' running runs and the heads of their queues, at a cost that no long queue raises."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import connections

from django_tickwheel.engine.run import BACKFILL, QUEUED, RUNNING, Run
from django_tickwheel.engine.stores import RunStore
from django_tickwheel.instants import Micros
from django_tickwheel.storage.database import isolation, run_rows
from django_tickwheel.storage.database.dialects import number_array
from django_tickwheel.storage.database.table import Table

_IN_ORDER = "ORDER BY ready_at, id"
_NO_BACKFILL = f"status = '{QUEUED}' AND origin <> '{BACKFILL}'"
_FEW_TASKS, _MOST_TASKS = 3, 5000
_PAGE = 200
_MOST_DEPTH = 16  # Down to here, one query reads the heads of many tasks' queues.
_MOST_QUERIES = 200  # SQLite allows 500 in one union.


class UnfinishedRuns:
    """`RunStore` says what each public method returns."""

    def __init__(self, store: RunStore, table: Table, tasks: Table) -> None:
        self._store = store
        self._table = table
        self._tasks = tasks
        self._run = table.reading(*run_rows.READ)
        self.reads_task_by_task = connections[table.alias].vendor == "postgresql"
        # Given a list of tasks, PostgreSQL may read every open run and every dead row.
        self._of_task = f"SELECT * FROM {table.name} WHERE task_id = wanted"
        runs = (
            f"({self._of_task} AND status = '{QUEUED}' {_IN_ORDER} LIMIT %s) "
            f"UNION ALL ({self._of_task} AND status = '{RUNNING}' {_IN_ORDER})"
        )
        self._heads = f"SELECT runs.* FROM unnest(%s::bigint[]) AS wanted, LATERAL ({runs}) AS runs"

    def read(self, task_ids: Collection[int], depth: int | None) -> list[Run]:
        ids = sorted(task_ids)
        if isolation.reads_snapshot(self._table.alias):
            return [run for run in self.past_snapshot(ids) if run.status in (QUEUED, RUNNING)]
        parts = (ids[start : start + _MOST_TASKS] for start in range(0, len(ids), _MOST_TASKS))
        return [run for part in parts for run in self._read_part(part, depth)]

    def next_in_line(self, task_ids: Collection[int], depth: int) -> list[Run]:
        """This is for PostgreSQL. It is one statement, as each run of a backlog waits for it."""
        backfills = (
            f"SELECT task_id, min(ready_at) FROM heads WHERE status = '{QUEUED}' AND origin = '{BACKFILL}'"
        )
        later = f"{self._of_task} AND {_NO_BACKFILL} AND ready_at > since {_IN_ORDER} LIMIT %s"
        both = (
            f"WITH heads AS ({self._heads}) SELECT * FROM heads UNION ALL SELECT later.* "
            f"FROM ({backfills} GROUP BY 1) AS backfills(wanted, since), LATERAL ({later}) AS later"
        )
        runs = self._select_from(both, [number_array(sorted(task_ids)), depth, depth])
        return list({run.id: run for run in runs}.values())

    def queued_after(self, since: Mapping[int, Micros], depth: int) -> list[Run]:
        where = f"{_NO_BACKFILL} AND ready_at > %s AND task_id = %s {_IN_ORDER} LIMIT {depth:d}"
        tasks, ids = list(since.items()), []
        for start in range(0, len(tasks), _MOST_QUERIES):
            part = tasks[start : start + _MOST_QUERIES]
            params = [each for i, at in part for each in (self._table.instant(at), i)]
            ids += [run_id for (run_id,) in self._table.select_each(["id"], [where] * len(part), params)]
        # There are seldom any, and asking for an id is much cheaper than asking for a run.
        return [run for run in self._store.find(ids).values() if run.status in (QUEUED, RUNNING)]

    def past_snapshot(self, task_ids: list[int]) -> list[Run]:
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
            ids.update(run.id for run in self._read_part(part, None))
        return list(self._store.find(ids, lock="wait").values())

    def _read_part(self, ids: list[int], depth: int | None) -> list[Run]:
        if self.reads_task_by_task:
            return self._select_from(self._heads, [number_array(ids), depth])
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
            first = first_ids(self._table, self._tasks, ids, f"AND status = '{QUEUED}' {_IN_ORDER}", depth)
            runs = list(self._store.find(first).values())
        else:
            runs = []
            for start in range(0, len(ids), _MOST_QUERIES):
                part = ids[start : start + _MOST_QUERIES]
                runs += self._select_each([_head(depth)] * len(part), part)
        # Running runs are read last, so that one which is being claimed is not missed in both states.
        return list({run.id: run for run in runs + self._store.running(ids)}.values())

    def _select_from(self, query: str, params: Sequence[Any]) -> list[Run]:
        rows = self._table.query(f"SELECT {', '.join(self._run)} FROM ({query}) AS runs", params)
        return [run_rows.read(row) for row in rows]

    def _select_each(self, wheres: Sequence[str], params: Sequence[Any]) -> list[Run]:
        return [run_rows.read(row) for row in self._table.select_each(self._run, wheres, params)]


def first_ids(runs: Table, tasks: Table, task_ids: Collection[int], rest: str, count: int) -> list[int]:
    """The ids of each task's first runs by that condition and order. MariaDB has no lateral join."""
    of_task = f"SELECT id FROM {runs.name} r WHERE task_id = {tasks.name}.id {rest}"
    places = [f"({of_task} LIMIT 1 OFFSET {place})" for place in range(count)]
    return [run_id for row in tasks.select_among(places, "id", task_ids) for run_id in row if run_id]


def _head(depth: int) -> str:
    return f"status = '{QUEUED}' AND task_id = %s {_IN_ORDER} LIMIT {depth:d}"
