from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from itertools import count, takewhile
from operator import attrgetter
from typing import Generic, TypeVar

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import BACKFILL, BLOCKED, READY, RUNNING, Outcome, Payload, Run, RunGroup
from django_tickwheel.engine.stores import Locking, RunStore
from django_tickwheel.instants import Micros

K = TypeVar("K")

_ENDED_JOBS_KEPT = 1000


class _SortedRuns(Generic[K]):
    """A sorted list of runs for each key that has any."""

    def __init__(self, *order: str) -> None:
        self._order = attrgetter(*order)
        self.lists: dict[K, list[Run]] = {}

    def add(self, key: K, run: Run) -> None:
        insort(self.lists.setdefault(key, []), run, key=self._order)

    def remove(self, key: K, run: Run) -> None:
        runs = self.lists[key]
        del runs[bisect_left(runs, self._order(run), key=self._order)]
        if not runs:
            del self.lists[key]


class MemoryRuns(RunStore):
    """Keeps copies of the unfinished runs, and of the rest only each task's latest and the latest jobs."""

    def __init__(self) -> None:
        self._ids = count(1)
        self._running: dict[int, Run] = {}
        self._queued: dict[int, Run] = {}
        self._by_task: _SortedRuns[int | None] = _SortedRuns("ready_at", "id")
        self._ready: _SortedRuns[RunGroup] = _SortedRuns("claimable_at", "id")
        self._latest: dict[int | None, Run] = {}
        self._ended_jobs: OrderedDict[int, Run] = OrderedDict()
        self._just_ended: dict[int, Run] = {}  # The next attempts are yet to take these runs' payloads.

    def insert(self, runs: Sequence[Run]) -> None:
        for run, run_id in zip(runs, self._ids, strict=False):
            run.id = run_id
            kept = self._keep(run)
            if run.task_id:
                self._latest[run.task_id] = kept

    def update(self, runs: Sequence[Run]) -> None:
        self._just_ended = {}
        for run in runs:
            before = self._running.pop(run.id, None)
            if old := self._queued.pop(run.id, None):
                if old.task_id:
                    self._by_task.remove(old.task_id, old)
                if old.state == READY:
                    self._ready.remove(old.group, old)
            kept = self._keep(run)
            if before:
                kept.payload, self._just_ended[run.id] = before.payload, kept
            # An exception would keep all of a function's locals alive.
            kept.outcome = run.outcome and run.outcome._replace(exception=None)
            if (latest := self._latest.get(run.task_id)) and latest.id == run.id:
                self._latest[run.task_id] = kept

    def update_flags(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if kept := self._running.get(run.id):
                kept.routine, kept.cancel_requested = run.routine, run.cancel_requested

    def finish_routine(self, ids: Sequence[int], outcomes: Sequence[Outcome], node: str) -> int:
        running, before = self._running, len(self._running)
        for run_id, outcome in zip(ids, outcomes, strict=True):
            if (run := running.get(run_id)) and run.routine:
                running.pop(run_id).finish(outcome)
                if not run.task_id:
                    self._keep_ended_job(run)
        return before - len(running)

    def report_live(self, calls: Sequence[Call], node: str) -> None:
        """Live output is not kept, as nobody could read it here."""

    def find(self, ids: Collection[int], *, lock: Locking | None = None) -> dict[int, Run]:
        found = {i: run.copy() for i in ids if (run := self._get(i))}
        if missing := set(ids) - found.keys():
            found |= {run.id: run.copy() for run in list(self._latest.values()) if run.id in missing}
        return found

    def payloads(self, ids: Collection[int]) -> dict[int, Payload]:
        runs = (self._get(i) or self._just_ended.get(i) for i in ids)
        return {run.id: run.payload or Payload() for run in runs if run}

    def attempts(self, first_id: int) -> list[Run]:
        first = [run for run in self.find([first_id]).values() if not run.first_attempt_id]
        if first and first[0].state in (BLOCKED, READY, RUNNING):
            return first
        places = (self._ended_jobs, self._latest, self._running, self._queued)
        later = {
            run.attempt: run.copy()
            for place in places
            for run in list(place.values())
            if run.first_attempt_id == first_id
        }
        return first + [later[attempt] for attempt in sorted(later)]

    def save_checkpoint(self, run_id: int, checkpoint: str) -> bool:
        if run := self._running.get(run_id):
            run.payload = (run.payload or Payload())._replace(checkpoint=checkpoint)
        return run is not None

    def unfinished(self, task_ids: Collection[int], depth: int | None) -> list[Run]:
        queues = self._by_task.lists
        queued = [run.copy() for i in task_ids if i in queues for run in queues[i][:depth]] if queues else []
        return queued + self.running(set(task_ids))

    def queued_after(self, since: Mapping[int, Micros], depth: int) -> list[Run]:
        found: list[Run] = []
        for task_id, at in since.items():
            queue = self._by_task.lists[task_id]
            later = queue[bisect_right(queue, at, key=attrgetter("ready_at")) :]
            found += [run.copy() for run in later if run.origin != BACKFILL][:depth]
        return found

    def ready_groups(self) -> dict[RunGroup, Micros]:
        firsts = {group: runs[:1] for group, runs in list(self._ready.lists.items())}
        return {group: run.claimable_at or 0 for group, first in firsts.items() for run in first}

    def lock_ready(
        self, group: RunGroup, until: Micros, limit: int, *, since: Micros = 0, due_by: Micros = 0
    ) -> list[Run]:
        ready = self._ready.lists.get(group, [])
        start = bisect_left(ready, since, key=attrgetter("claimable_at"))
        first = ready[start : start + limit]
        return [run.copy() for run in takewhile(lambda run: (run.claimable_at or 0) <= until, first)]

    def job_options(self, group: RunGroup, until: Micros, limit: int) -> set[str | None]:
        jobs = (run for run in self.lock_ready(group, until, limit) if not run.task_id)
        return {run.payload.options for run in jobs if run.payload}

    def running(self, task_ids: Collection[int] | None = None) -> list[Run]:
        return [
            run.copy() for run in list(self._running.values()) if task_ids is None or run.task_id in task_ids
        ]

    def running_on(self, node: str) -> list[Run]:
        return [run for run in self.running() if run.node == node]

    def asked_to_stop(self, ids: Collection[int]) -> list[int]:
        return [i for i in ids if (run := self._running.get(i)) and run.cancel_requested]

    def latest(self, task_ids: Collection[int]) -> dict[int, Run]:
        return {task_id: run.copy() for task_id in task_ids if (run := self._latest.get(task_id))}

    def instants(self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]) -> set[Micros]:
        known = [*self.unfinished([task_id], None), *self.latest([task_id]).values()]
        return {
            run.scheduled_for for run in known if run.status in statuses and start <= run.scheduled_for <= end
        }

    def count(self, status: str) -> int:
        return len(self._running if status == RUNNING else self._queued)

    def count_running(self, queue: str) -> int:
        return sum(run.group.queue == queue for run in self._running.values())

    def count_ready(self, queue: str, until: Micros, most: int) -> int:
        lists = [runs for group, runs in list(self._ready.lists.items()) if group.queue == queue]
        return min(most, sum(bisect_right(runs, until, key=attrgetter("claimable_at")) for runs in lists))

    def count_queued(self, task_ids: Collection[int]) -> dict[int, int]:
        return {task_id: len(runs) for task_id in task_ids if (runs := self._by_task.lists.get(task_id))}

    def tasks_with_unstarted_run(self, since: Micros, but: Collection[str]) -> set[int | None]:
        """The tasks with none running and a run that was ready before `since`, in a queue not in `but`."""
        waiting = (run for run in list(self._queued.values()) if run.group.queue not in but)
        ready = {run.task_id for run in waiting if (run.claimable_at or since) < since}
        return ready - {run.task_id for run in list(self._running.values())}

    def forget_task(self, task_id: int) -> None:
        self._latest.pop(task_id, None)

    def _get(self, run_id: int) -> Run | None:
        return self._running.get(run_id) or self._queued.get(run_id) or self._ended_jobs.get(run_id)

    def _keep_ended_job(self, run: Run) -> None:
        self._ended_jobs[run.id] = run
        if len(self._ended_jobs) > _ENDED_JOBS_KEPT:
            self._ended_jobs.popitem(last=False)

    def _keep(self, run: Run) -> Run:
        kept = run.copy()
        if run.state == RUNNING:
            self._running[run.id] = kept
        elif run.state in (BLOCKED, READY):
            self._queued[run.id] = kept
            if run.task_id:
                self._by_task.add(run.task_id, kept)
            if run.state == READY:
                self._ready.add(run.group, kept)
        elif not run.task_id:
            self._keep_ended_job(kept)
        return kept
