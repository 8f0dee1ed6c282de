from bisect import insort
from collections.abc import Collection, Sequence
from itertools import count, islice
from operator import attrgetter

from django_tickwheel.engine.run import MANUAL, QUEUED, RUNNING, Run
from django_tickwheel.engine.storage import RunStore
from django_tickwheel.engine.task import Position
from django_tickwheel.instants import Micros

_in_order = attrgetter("ready_at", "id")


class MemoryRuns(RunStore):
    """Keeps the unfinished runs, and of the rest only each task's latest.

    A running run is the very object that its executor works on, so whether it counts as running is told by
    where it is kept, not by its status.
    """

    def __init__(self) -> None:
        self._ids = count(1)
        self._running: dict[int, Run] = {}
        self._queued: dict[int, Run] = {}
        self._queues: dict[int | None, list[Run]] = {}
        self._latest: dict[int | None, Run] = {}
        self._cancels: set[int] = set()

    def insert(self, runs: Sequence[Run]) -> None:
        running, latest = self._running, self._latest
        for run, run_id in zip(runs, self._ids, strict=False):
            run.id, latest[run.task_id] = run_id, run
            if run.status == RUNNING:
                running[run_id] = run
            elif run.status == QUEUED:
                self._enqueue(run)

    def update(self, runs: Sequence[Run]) -> None:
        for run in runs:
            self._running.pop(run.id, None)
            self._cancels.discard(run.id)
            if old := self._queued.pop(run.id, None):
                queue = self._queues[old.task_id]
                queue.remove(old)
                if not queue:
                    del self._queues[old.task_id]
            if run.status == RUNNING:
                self._running[run.id] = run
            elif run.status == QUEUED:
                self._enqueue(run)
            if (latest := self._latest.get(run.task_id)) and latest.id == run.id:
                self._latest[run.task_id] = run

    def finish(self, runs: Sequence[Run], node: str) -> None:
        running = self._running
        for run in runs:
            running.pop(run.id, None)
        if self._cancels:
            self._cancels &= running.keys()

    def report_live(self, runs: Sequence[Run]) -> None:
        """Nobody could read it."""

    def find(self, ids: Collection[int], *, try_lock: bool = False) -> dict[int, Run]:
        found = {i: self._as_running(run) for i in ids if (run := self._running.get(i))}
        found |= {i: run.copy() for i in ids if (run := self._queued.get(i))}
        if missing := set(ids) - found.keys():
            found |= {run.id: run.copy() for run in list(self._latest.values()) if run.id in missing}
        return found

    def running(self, task_ids: Collection[int] | None = None) -> list[Run]:
        runs = list(self._running.values())
        return [self._as_running(run) for run in runs if task_ids is None or run.task_id in task_ids]

    def running_on(self, node: str, *, to_cancel: bool) -> list[Run]:
        ids = list(self._cancels if to_cancel else self._running)
        return [self._as_running(run) for i in ids if (run := self._running.get(i)) and run.node == node]

    def waiting(self, position: Position, limit: int, *, manual_only: bool = False) -> list[Run]:
        queue = (run for run in self._queues.get(position.id, ()) if not manual_only or run.origin == MANUAL)
        return [run.copy() for run in islice(queue, limit)]

    def first_waiting(self, task_ids: Collection[int], depth: int) -> list[Run]:
        return [run.copy() for task_id in task_ids for run in self._queues.get(task_id, [])[:depth]]

    def all_waiting(self, task_ids: Collection[int]) -> list[Run]:
        return [run.copy() for task_id in task_ids for run in self._queues.get(task_id, ())]

    def request_cancel(self, ids: Collection[int]) -> None:
        self._cancels.update(ids)

    def latest(self, task_ids: Collection[int]) -> dict[int, Run]:
        return {task_id: run.copy() for task_id in task_ids if (run := self._latest.get(task_id))}

    def instants(self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]) -> set[Micros]:
        known = [*self.running([task_id]), *self.all_waiting([task_id]), *self.latest([task_id]).values()]
        return {
            run.scheduled_for for run in known if run.status in statuses and start <= run.scheduled_for <= end
        }

    def count(self, status: str) -> int:
        return len(self._running if status == RUNNING else self._queued)

    def forget_task(self, task_id: int) -> None:
        self._latest.pop(task_id, None)

    def _enqueue(self, run: Run) -> None:
        self._queued[run.id] = run
        insort(self._queues.setdefault(run.task_id, []), run, key=_in_order)

    def _as_running(self, run: Run) -> Run:
        row = run.copy()
        row.status, row.cancel_requested = RUNNING, run.id in self._cancels
        return row
