"""Follows each task that is due soon, from the poll that finds it until a transaction takes it up."""

from collections import deque
from collections.abc import Container, Iterable
from typing import NamedTuple

from django_tickwheel.engine.dispatch.task_cache import LIFETIME, TaskCache
from django_tickwheel.engine.dispatch.timers import Timers
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.records import DueRow
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import TaskCursor
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros

# A due task waits this long for room, on any node, before its instant is written down as a queued run.
# The wait is well under a second, so that a one-second task's instant is not taken for missed meanwhile.
_WAIT_FOR_ROOM: Micros = 400 * MILLISECOND
_LATE: Micros = SECOND
_CLOCK_STEP: Micros = 5 * MILLISECOND


class Due(NamedTuple):
    """Where a task stood when it was last seen."""

    task: LoadedTask
    next_at: Micros | None
    due_at: Micros


class BacklogKey(NamedTuple):
    """Tasks with the same key wait in one backlog, first come first served."""

    group: RunGroup
    late: bool  # Catching up after an outage must not hold up the tasks that are on time.
    frequent: bool  # The next instant follows within a minute.
    max_wait: Micros  # A task waits this long for room before its instant is queued.


class DueTasks:
    def __init__(self, storage: Storage, cache: TaskCache, queues: Container[str]) -> None:
        self._storage = storage
        self._cache = cache
        self._queues = queues
        self._now = storage.clock.now()
        self._timers: Timers[Due] = Timers(storage.config, self._now)
        # An entry of a backlog counts only while `_watched` still has that very `Due`.
        self._watched: dict[int, Due] = {}
        self._backlogs: dict[BacklogKey, deque[tuple[Micros, Due]]] = {}
        self._unrunnable: list[LoadedTask] = []
        self.claims_early = storage.shared

    # What is learnt about tasks

    def note_rows(self, rows: Iterable[DueRow]) -> None:
        tasks, watched = self._cache.tasks, self._watched
        for task_id, revision, function, next_at, due_at in rows:
            due = watched.get(task_id)
            if due is not None and due.due_at == due_at and due.task.revision == revision:
                continue
            if (task := tasks.get(task_id)) is None or task.revision != revision:
                self._cache.want(task_id, function)
            else:
                self._watch(task, next_at, due_at)

    def note_cursors(self, cursors: Iterable[TaskCursor]) -> None:
        tasks, shared = self._cache.tasks, self._storage.shared
        for cursor in cursors:
            task = tasks.get(cursor.id)
            if cursor.due_at is None or (shared and cursor.due_at > self._now + LIFETIME):
                self._forget(cursor.id)  # A poll finds it again when its time is near.
                self._cache.drop(cursor.id)
            elif task is None or task.revision != cursor.revision:
                self._cache.want(cursor.id, task.group.function if task else "")
            else:
                self._watch(task, cursor.next_at, cursor.due_at)

    def load_some(self) -> None:
        ids, cursors = self._cache.load_some()
        for task_id in ids:
            self._forget(task_id)
        self.note_cursors(cursors)

    def refresh_oldest(self) -> None:
        for task in self._cache.drop_oldest():
            if task.id in self._watched:
                self._cache.want(task.id, task.group.function)

    def look_again(self, due: Due, at: Micros) -> None:
        """Take back a task that a transaction could not deal with yet."""
        self._watched[due.task.id] = due
        if at <= self._now:
            self._add_to_backlog(due)
        else:
            self._timers.set(due.task.id, at, due, early=False)

    # What is due

    def advance(self, now: Micros) -> None:
        stepped_back, self._now = now < self._now - _CLOCK_STEP, now
        if stepped_back:  # Wheels only turn forwards, so every timer is set again.
            self._timers, self._backlogs = Timers(self._storage.config, now), {}
            for due in list(self._watched.values()):
                self._watch(*due)
        for due in self._timers.advance(now):
            self._add_to_backlog(due)

    def backlogs(self) -> dict[BacklogKey, tuple[int, Micros]]:
        """Each backlog's length, and when its first task has waited long enough for room."""
        return {key: (len(backlog), backlog[0][0]) for key, backlog in self._backlogs.items()}

    def take(self, key: BacklogKey, most: int, *, waited_out: bool = False) -> list[Due]:
        """Remove a backlog's first tasks. They are not watched until `note_cursors` or `look_again`."""
        backlog, watched, taken = self._backlogs.get(key), self._watched, list[Due]()
        while backlog and len(taken) < most and not (waited_out and backlog[0][0] > self._now):
            due = backlog.popleft()[1]
            if watched.get(task_id := due.task.id) is due:
                del watched[task_id]
                taken.append(due)
        if not backlog:
            self._backlogs.pop(key, None)
        return taken

    def take_unrunnable(self) -> list[LoadedTask]:
        taken, self._unrunnable = self._unrunnable, []
        return taken

    def next_timer(self) -> Micros | None:
        return self._timers.next_wake()

    def due_times(self) -> list[Micros]:
        return [due.due_at for due in self._watched.values()]

    def _watch(self, task: LoadedTask, next_at: Micros | None, due_at: Micros | None) -> None:
        if due_at is None or task.group.queue not in self._queues:
            return self._forget(task.id)
        due = self._watched[task.id] = Due(task, next_at, due_at)
        if due_at > self._now:
            self._timers.set(task.id, due_at, due, early=self.claims_early and not task.problem)
        else:
            self._timers.cancel(task.id)
            self._add_to_backlog(due)

    def _forget(self, task_id: int) -> None:
        self._watched.pop(task_id, None)
        self._timers.cancel(task_id)

    def _add_to_backlog(self, due: Due) -> None:
        task, _, due_at = due
        if task.problem:
            self._forget(task.id)
            self._unrunnable.append(task)
            return
        period, now = task.period or MINUTE, self._now
        max_wait = _WAIT_FOR_ROOM if period >= SECOND else 0
        key = (task.group, due_at < now - _LATE, period < MINUTE, max_wait)
        if (backlog := self._backlogs.get(key)) is None:  # type: ignore[call-overload]
            backlog = self._backlogs[BacklogKey(*key)] = deque()
        backlog.append(((due_at if due_at > now else now) + max_wait, due))
