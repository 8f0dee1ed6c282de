from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import count

from django_tickwheel.engine.records import DueRow
from django_tickwheel.engine.run import QUEUED
from django_tickwheel.engine.stores import Locking, TaskStore
from django_tickwheel.engine.task import OVERDUE_ALERT, PAUSED, Task, TaskCursor
from django_tickwheel.errors import TaskExists
from django_tickwheel.instants import Micros
from django_tickwheel.storage.memory.runs import MemoryRuns


class MemoryTasks(TaskStore):
    """Edits work on copies, so one that fails leaves nothing behind. The engine moves the originals."""

    def __init__(
        self,
        runs: MemoryRuns,
        overdue_after: Micros,
        excused_queues: Callable[[], tuple[list[str], list[str]]],
    ) -> None:
        self._excused_queues = excused_queues
        self._runs = runs
        self._overdue_after = overdue_after
        self._ids = count(1)
        self._by_id: dict[int, Task] = {}
        self._id_of: dict[str, int] = {}
        self._parked: set[int] = set()
        self._changed: set[int] = set()

    def insert(self, tasks: Sequence[Task]) -> None:
        TaskExists.check([task.key for task in tasks], self._id_of)
        for task in tasks:
            task.cursor.id = next(self._ids)
        self.update(tasks)

    def find(self, keys: Collection[str] | None = None, *, lock: Locking | None = None) -> list[Task]:
        return self.load(list(self._by_id) if keys is None else [self._id_of.get(key, 0) for key in keys])

    def load(self, ids: Collection[int]) -> list[Task]:
        return [task.copy() for task in map(self._by_id.get, ids) if task]

    def arguments(self, ids: Collection[int]) -> dict[int, str]:
        """There are none to read, as `load` never leaves arguments out."""
        return {}

    def update(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            task_id = task.cursor.id
            if (old := self._by_id.get(task_id)) and old.key != task.key:
                del self._id_of[old.key]
            self._by_id[task_id], self._id_of[task.key] = task.copy(), task_id
            self._changed.add(task_id)
            (self._parked.add if task.cursor.parked else self._parked.discard)(task_id)

    def delete(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            del self._by_id[task.cursor.id], self._id_of[task.key]
            self._changed.add(task.cursor.id)
            self._parked.discard(task.cursor.id)
            self._runs.forget_task(task.cursor.id)

    def mark_all_changed(self) -> None:
        self._changed.update(self._by_id)

    def due(
        self,
        since: Micros | None,
        until: Micros,
        limit: int,
        queues: Collection[str],
        but: Collection[str] = (),
    ) -> Sequence[DueRow]:
        rows: list[DueRow] = []
        while self._changed:
            task = self._by_id.get(task_id := self._changed.pop())
            at, function = (task.cursor, task.definition.function) if task else (TaskCursor(task_id), "")
            rows.append((at.id, at.revision, function, at.next_at, at.due_at))
        return sorted(rows, key=lambda row: row[0])

    def cursors(self, ids: Collection[int]) -> dict[int, TaskCursor]:
        by_id = self._by_id
        return {task_id: task.cursor for task_id in ids if (task := by_id.get(task_id))}

    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, TaskCursor]:
        return self.cursors(ids)

    def move(self, cursors: Collection[TaskCursor]) -> None:
        """There is nothing to write, as the engine has moved the stored cursors themselves."""

    def set_problem(self, task_id: int, problem: str) -> None:
        self._by_id[task_id].problem = problem
        self._parked.add(task_id)

    def parked(self, functions: Collection[str]) -> list[int]:
        return list(self._parked)

    def stranded(self) -> list[int]:
        """No task can be stranded, as nothing but the engine can touch its runs."""
        return []

    def newly_overdue(self, now: Micros, limit: int) -> list[int]:
        since, found = now - self._overdue_after, []
        paced, held = self._excused_queues()
        unstarted = self._runs.tasks_with_unstarted_run(since, [*paced, *held])
        for task in list(self._by_id.values()):
            at = task.cursor
            instant = at.next_at if at.parked else None if task.definition.queue in held else at.due_at
            if at.parked and at.state != PAUSED:
                queued = (run for run in self._runs.unfinished([at.id], 1) if run.status == QUEUED)
                instant = min([instant or since, *(run.ready_at for run in queued)])
            if not at.alerts & OVERDUE_ALERT and (at.id in unstarted or (instant or since) < since):
                found.append(at.id)
        return found[:limit]

    def declared_keys(self) -> list[str]:
        return [task.key for task in self._by_id.values() if task.declared_in]

    def keys_excluding(self, calendar: str) -> list[str]:
        return [task.key for task in self._by_id.values() if calendar in task.definition.schedule.exclude]

    def count_by_state(self) -> Mapping[str, int]:
        return Counter(task.cursor.state for task in list(self._by_id.values()))
