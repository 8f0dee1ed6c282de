"""Claiming: take ready runs, group by group, as far as this node has room.

It locks only the runs. Their tasks are read without a lock, since an edit locks its task's ready runs.
"""

from collections.abc import Iterable

from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.dispatch.admission import Admission
from django_tickwheel.engine.dispatch.ready_groups import ReadyGroups
from django_tickwheel.engine.dispatch.task_cache import TaskCache
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.parking import ParkRequest
from django_tickwheel.engine.run import CANCELLED, JOB, TASK_REMOVED, Run, RunGroup
from django_tickwheel.engine.task_runs import is_blocked_by_task, line_up_whole
from django_tickwheel.instants import SECOND, Micros

# Runs that are not due yet are read too, to learn when to come back. Polls find the later ones.
_LOOK_AHEAD: Micros = SECOND
# A claim starts reading this long before the first run that the node knows of. Polls find any earlier ones.
# Starting at the front would mean passing every dead row that an open transaction keeps in the index.
_LOOK_BACK: Micros = SECOND


class Claiming:
    def __init__(self, changes: Changes, admission: Admission, cache: TaskCache, ready: ReadyGroups) -> None:
        self._changes = changes
        self._admission = admission
        self._cache = cache
        self._ready = ready
        self.next_ready: dict[RunGroup, Micros | None] = {}
        self.unrunnable: list[ParkRequest] = []

    def claim(self, wanted: Iterable[tuple[RunGroup, int]]) -> int:
        """Claim up to the wanted count of each group. Returns how many runs were claimed."""
        changes, admission = self._changes, self._admission
        before = len(admission.admitted)
        for group, count in wanted:
            # Other nodes would pass over runs that were locked in vain, so a known limit is counted first.
            if admission.was_limited(group) and (count := min(count, admission.most(group))) <= 0:
                continue
            since, until = self._ready.first_at(group) - _LOOK_BACK, changes.now + _LOOK_AHEAD
            runs = changes.storage.runs.lock_ready(group, until, count + 1, since=since, due_by=changes.now)
            count = max(0, min(count, admission.most(group)))
            due = [run for run in runs[:count] if (run.claimable_at or 0) <= changes.now]
            next_at = runs[len(due)].claimable_at if len(runs) > len(due) else None
            # If none of them could start, asking again at once would bring the same ones.
            self.next_ready[group] = next_at if not due or self._claim_runs(due) else None
        changes.flush()
        return len(admission.admitted) - before

    def _claim_runs(self, runs: list[Run]) -> int:
        changes, claimed, misplaced = self._changes, 0, set()
        cursors = changes.storage.tasks.cursors({run.task_id for run in runs if run.task_id})
        tasks = self._cache.current(cursors.values())
        for run in runs:
            if run.origin == JOB:
                claimed += self._start(None, run)
            elif (cursor := cursors.get(run.task_id or 0)) is None:
                changes.save_ended(run.close(CANCELLED, TASK_REMOVED, changes.now))
            elif (task := tasks.get(cursor.id)) is None:
                continue  # The task was edited just now.
            elif is_blocked_by_task(run, cursor) or run.group != task.group:  # The task was changed by SQL.
                misplaced.add(cursor.id)
            elif task.problem:
                self.unrunnable.append(ParkRequest.of(task))
            else:
                claimed += self._start(task, run)
        if misplaced:
            changes.flush()
            locked = changes.storage.tasks.try_lock(misplaced)
            definitions = {i: task.definition for i, task in self._cache.current(locked.values()).items()}
            line_up_whole(changes, [(locked[i], definition) for i, definition in definitions.items()])
        return claimed

    def _start(self, task: LoadedTask | None, run: Run) -> bool:
        if started := self._admission.start_ready(task, run):
            self._changes.runs.save(run)
        return started
