"""The tasks that are due soon, kept loaded and on the agenda. Its cost follows the run rate alone."""

from collections.abc import Collection, Container, Iterable
from itertools import islice, takewhile

from django_tickwheel.engine.dispatch.agenda import Agenda
from django_tickwheel.engine.dispatch.lanes import Lanes
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import PARKED, Position, Task
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros

_LARGEST = 20_000
_LOAD_BATCH = 500
_MARGIN: Micros = 60 * MILLISECOND
# Once a second the window looks further, so that a burst's definitions are loaded before it is due.
_FAR: Micros = 2 * SECOND
# Bounds the memory held, and picks up rows that were changed by SQL without a new revision.
_LIFETIME: Micros = MINUTE


class Window:
    def __init__(self, storage: Storage, agenda: Agenda, lanes: Lanes) -> None:
        self._storage = storage
        self._agenda = agenda
        self._lanes = lanes
        self.tasks: dict[int, LoadedTask] = {}  # oldest first
        self.to_load: dict[int, None] = {}
        self.truncated = False
        self._far_read_at: Micros = 0

    def read(self, poll_interval: Micros) -> bool:
        """Returns whether anything is due soon."""
        clock = self._storage.clock
        span = poll_interval + _MARGIN
        if self._storage.shared:
            self._evict()
            if clock.monotonic() >= self._far_read_at:
                span, self._far_read_at = _FAR, clock.monotonic() + SECOND
        rows = self._storage.tasks.window(clock.now() + span, _LARGEST)
        self.truncated = self._storage.shared and len(rows) >= _LARGEST
        tasks, mount = self.tasks, self._agenda.mount
        for task_id, revision, next_at, due_at, waiting_at in rows:
            task = tasks.get(task_id)
            if task is None or task.revision != revision:
                self.to_load[task_id] = None
            elif task.due_at != due_at or task.waiting_at != waiting_at or not (task.timer or task.fired):
                task.next_at, task.due_at, task.waiting_at = next_at, due_at, waiting_at
                mount(task)
        return bool(rows) or not self._storage.shared

    def load_some(self) -> None:
        ids = list(islice(self.to_load, _LOAD_BATCH))
        stored = self._storage.tasks.load(ids)
        tasks = self._compile(stored)
        for task_id in ids:
            del self.to_load[task_id]
            self._drop(task_id)
        self.tasks |= tasks
        self.observe(each.position for each in stored)

    def observe(self, positions: Iterable[Position], deferred: Container[int] = ()) -> None:
        tasks, mount = self.tasks, self._agenda.mount
        for position in positions:
            task = tasks.get(position.id)
            if task is None or task.revision != position.revision:
                self.to_load[position.id] = None
            else:
                task.next_at, task.waiting_at = position.next_at, position.waiting_at
                task.due_at = None if position.due_at == PARKED else position.due_at
                if position.id not in deferred:
                    mount(task)

    def tasks_for(self, positions: Collection[Position]) -> dict[int, LoadedTask]:
        """The current definitions of locked tasks."""
        known = {
            position.id: task
            for position in positions
            if (task := self.tasks.get(position.id)) and task.revision == position.revision
        }
        return known | self._compile(self._storage.tasks.load([p.id for p in positions if p.id not in known]))

    def remount_all(self, now: Micros) -> None:
        self._agenda.reset(now)
        for task in self.tasks.values():
            self._agenda.mount(task)

    def _compile(self, stored: list[Task]) -> dict[int, LoadedTask]:
        calendars = self._storage.calendars.find(
            {n for each in stored for n in each.definition.schedule.exclude}
        )
        tasks, loaded_at = {}, self._storage.clock.monotonic()
        for each in stored:
            task = tasks[each.position.id] = LoadedTask(each, calendars)
            task.loaded_at = loaded_at
            if not task.problem:
                self._lanes.assign(task)
        return tasks

    def _evict(self) -> None:
        cutoff = self._storage.clock.monotonic() - _LIFETIME
        oldest = islice(self.tasks.values(), _LOAD_BATCH)
        for task in list(takewhile(lambda task: task.loaded_at < cutoff, oldest)):
            self._drop(task.id)

    def _drop(self, task_id: int) -> None:
        if task := self.tasks.pop(task_id, None):
            self._agenda.cancel(task)
            task.next_at = task.due_at = task.waiting_at = None  # wherever it still queues, it wants nothing
