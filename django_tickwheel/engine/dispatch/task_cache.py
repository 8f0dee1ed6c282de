"""The definitions of the tasks that are due soon. Its size follows the run rate, not the table's size."""

from collections.abc import Collection
from itertools import islice, takewhile

from django_tickwheel.engine.clock import Monotonic
from django_tickwheel.engine.loaded_task import LoadedTask, load_tasks
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import TaskCursor
from django_tickwheel.instants import MINUTE, Micros

# This bounds the memory held, and picks up rows that were changed by SQL without a new revision.
LIFETIME: Micros = MINUTE
_LOAD_BATCH = 400


class TaskCache:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.tasks: dict[int, LoadedTask] = {}
        self._loaded_at: dict[int, Monotonic] = {}  # The oldest comes first.
        self._wanted: dict[str, dict[int, None]] = {}  # The ids to load are kept by function.

    @property
    def has_more_to_load(self) -> bool:
        return bool(self._wanted)

    def want(self, task_id: int, function: str) -> None:
        self._wanted.setdefault(function, {})[task_id] = None

    def load_some(self) -> tuple[list[int], list[TaskCursor]]:
        """Load a batch of what is wanted. Returns its ids, and the cursors of the tasks that still exist.

        Each function gets a share, so that a flood of one keeps no other waiting.
        """
        share = max(1, _LOAD_BATCH // len(self._wanted))
        batch = {name: list(islice(ids, share)) for name, ids in islice(self._wanted.items(), _LOAD_BATCH)}
        ids = [task_id for each in batch.values() for task_id in each]
        cursors = self._load(ids)
        for function, loaded in batch.items():
            rest = self._wanted.pop(function)
            for task_id in loaded:
                del rest[task_id]
            if rest:
                self._wanted[function] = rest
        return ids, cursors

    def current(self, cursors: Collection[TaskCursor]) -> dict[int, LoadedTask]:
        """The tasks at the revisions of these cursors, loaded now if need be."""
        tasks = self.tasks
        if stale := [c.id for c in cursors if c.id not in tasks or tasks[c.id].revision != c.revision]:
            self._load(stale)
        return {c.id: task for c in cursors if (task := tasks.get(c.id)) and task.revision == c.revision}

    def drop(self, task_id: int) -> None:
        if self.tasks.pop(task_id, None):
            del self._loaded_at[task_id]

    def drop_oldest(self) -> list[LoadedTask]:
        cutoff = self._storage.clock.after(-LIFETIME)
        oldest = takewhile(lambda each: each[1] < cutoff, islice(self._loaded_at.items(), 5 * _LOAD_BATCH))
        dropped = [self.tasks[task_id] for task_id, _ in oldest]
        for task in dropped:
            self.drop(task.id)
        return dropped

    def _load(self, ids: list[int]) -> list[TaskCursor]:
        loaded, now = load_tasks(self._storage, ids), self._storage.clock.monotonic()
        for task_id in ids:
            self.drop(task_id)
        for _, task in loaded:
            self.tasks[task.id], self._loaded_at[task.id] = task, now
        return [stored.cursor for stored, _ in loaded]
