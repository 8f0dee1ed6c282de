"""The tasks that are due soon, kept loaded and on the agenda. Its cost follows the run rate alone."""

from collections.abc import Collection, Container, Iterable
from itertools import islice, takewhile

from django_tickwheel.engine.agenda import Agenda
from django_tickwheel.engine.job import Job
from django_tickwheel.engine.lanes import Lanes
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
        self.jobs: dict[int, Job] = {}  # oldest first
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
        jobs, mount = self.jobs, self._agenda.mount
        for task_id, revision, next_at, due_at, waiting_at in rows:
            job = jobs.get(task_id)
            if job is None or job.revision != revision:
                self.to_load[task_id] = None
            elif job.due_at != due_at or job.waiting_at != waiting_at or not (job.timer or job.fired):
                job.next_at, job.due_at, job.waiting_at = next_at, due_at, waiting_at
                mount(job)
        return bool(rows) or not self._storage.shared

    def load_some(self) -> None:
        ids = list(islice(self.to_load, _LOAD_BATCH))
        tasks = self._storage.tasks.load(ids)
        jobs = self._compile(tasks)
        for task_id in ids:
            del self.to_load[task_id]
            self._drop(task_id)
        self.jobs |= jobs
        self.observe(task.position for task in tasks)

    def observe(self, positions: Iterable[Position], deferred: Container[int] = ()) -> None:
        jobs, mount = self.jobs, self._agenda.mount
        for position in positions:
            job = jobs.get(position.id)
            if job is None or job.revision != position.revision:
                self.to_load[position.id] = None
            else:
                job.next_at, job.waiting_at = position.next_at, position.waiting_at
                job.due_at = None if position.due_at == PARKED else position.due_at
                if position.id not in deferred:
                    mount(job)

    def jobs_for(self, positions: Collection[Position]) -> dict[int, Job]:
        """The current definitions of locked tasks."""
        known = {
            position.id: job
            for position in positions
            if (job := self.jobs.get(position.id)) and job.revision == position.revision
        }
        return known | self._compile(self._storage.tasks.load([p.id for p in positions if p.id not in known]))

    def remount_all(self, now: Micros) -> None:
        self._agenda.reset(now)
        for job in self.jobs.values():
            self._agenda.mount(job)

    def _compile(self, tasks: list[Task]) -> dict[int, Job]:
        calendars = self._storage.calendars.find(
            {n for task in tasks for n in task.definition.schedule.exclude}
        )
        jobs, loaded_at = {}, self._storage.clock.monotonic()
        for task in tasks:
            job = jobs[task.position.id] = Job(task, calendars)
            job.loaded_at = loaded_at
            if not job.problem:
                self._lanes.assign(job)
        return jobs

    def _evict(self) -> None:
        cutoff = self._storage.clock.monotonic() - _LIFETIME
        oldest = islice(self.jobs.values(), _LOAD_BATCH)
        for job in list(takewhile(lambda job: job.loaded_at < cutoff, oldest)):
            self._drop(job.id)

    def _drop(self, task_id: int) -> None:
        if job := self.jobs.pop(task_id, None):
            self._agenda.cancel(job)
            job.next_at = job.due_at = job.waiting_at = None  # wherever it still queues, it wants nothing
