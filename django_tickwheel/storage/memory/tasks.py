from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import count

from django_tickwheel.engine.storage import TaskStore, WindowRow
from django_tickwheel.engine.task import OVERDUE_ALERT, PARKED, Position, Task
from django_tickwheel.errors import TaskExists
from django_tickwheel.instants import Micros
from django_tickwheel.storage.memory.runs import MemoryRuns


class MemoryTasks(TaskStore):
    """Edits work on copies, so one that fails leaves nothing behind. The engine moves the originals."""

    def __init__(self, runs: MemoryRuns, overdue_after: Micros) -> None:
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
            task.position.id = next(self._ids)
        self.update(tasks)

    def find(self, keys: Collection[str] | None = None, *, lock: bool = False) -> list[Task]:
        return self.load(list(self._by_id) if keys is None else [self._id_of.get(key, 0) for key in keys])

    def load(self, ids: Collection[int]) -> list[Task]:
        return [task.copy() for task in map(self._by_id.get, ids) if task]

    def update(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            task_id = task.position.id
            if (old := self._by_id.get(task_id)) and old.key != task.key:
                del self._id_of[old.key]
            self._by_id[task_id], self._id_of[task.key] = task.copy(), task_id
            self._changed.add(task_id)
            (self._parked.add if task.position.due_at == PARKED else self._parked.discard)(task_id)

    def delete(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            del self._by_id[task.position.id], self._id_of[task.key]
            self._changed.add(task.position.id)
            self._parked.discard(task.position.id)
            self._runs.forget_task(task.position.id)

    def mark_all_changed(self) -> None:
        self._changed.update(self._by_id)

    def window(self, until: Micros, limit: int) -> Sequence[WindowRow]:
        rows: list[WindowRow] = []
        while self._changed:
            task_id = self._changed.pop()
            at = task.position if (task := self._by_id.get(task_id)) else Position(task_id)
            rows.append(
                (at.id, at.revision, at.next_at, None if at.due_at == PARKED else at.due_at, at.waiting_at)
            )
        return sorted(rows, key=lambda row: row[0])

    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, Position]:
        by_id = self._by_id
        return {task_id: by_id[task_id].position for task_id in ids if task_id in by_id}

    def move(self, positions: Collection[Position]) -> None:
        """They are the originals, moved already."""

    def flag(self, task_id: int, problem: str) -> None:
        self._by_id[task_id].problem = problem
        self._parked.add(task_id)

    def parked(self, functions: Collection[str]) -> list[int]:
        return list(self._parked)

    def newly_overdue(self, now: Micros, limit: int) -> list[int]:
        since, found = now - self._overdue_after, []
        for task in list(self._by_id.values()):
            at = task.position
            instant = at.next_at if at.due_at == PARKED else at.due_at
            if not at.alerts & OVERDUE_ALERT and (
                (instant is not None and instant < since)
                or (at.waiting_at is not None and at.waiting_at < since and not self._runs.running([at.id]))
            ):
                found.append(at.id)
        return found[:limit]

    def declared_keys(self) -> list[str]:
        return [task.key for task in self._by_id.values() if task.declared_in]

    def keys_excluding(self, calendar: str) -> list[str]:
        return [task.key for task in self._by_id.values() if calendar in task.definition.schedule.exclude]

    def count_by_state(self) -> Mapping[str, int]:
        return Counter(task.position.state for task in list(self._by_id.values()))
