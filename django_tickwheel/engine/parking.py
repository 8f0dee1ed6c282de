"""Sets aside tasks that no node can run, so that they do not clog the window, and brings them back."""

import logging

from django_tickwheel.engine import alerts, task_edits
from django_tickwheel.engine.edit import editing
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.job import Job
from django_tickwheel.engine.ledger import Ledger
from django_tickwheel.engine.misfire import plan_instants
from django_tickwheel.engine.run import FAILED, Run
from django_tickwheel.engine.storage import NodeInfo, Storage
from django_tickwheel.engine.task import PARKED, Position, Task
from django_tickwheel.errors import InvalidTask
from django_tickwheel.text import storable
from django_tickwheel.triggers import BrokenTrigger

logger = logging.getLogger("django_tickwheel")

_BATCH = 500


class Parking:
    def __init__(self, storage: Storage, me: NodeInfo, events: Events) -> None:
        self._storage = storage
        self._me = me
        self._events = events

    def park(self, unrunnable: dict[int, Job]) -> None:
        """Empties `unrunnable`, leaving alone the tasks that another live node has the code for."""
        others = [
            node for node in self._storage.nodes.live(self._storage.now()) if node.name != self._me.name
        ]
        jobs = [unrunnable.popitem()[1] for _ in range(len(unrunnable))]
        jobs = [job for job in jobs if job.broken or not any(_can_run(node, job) for node in others)]
        for start in range(0, len(jobs), _BATCH):
            self._park_batch({job.id: job for job in jobs[start : start + _BATCH]})

    def review(self) -> None:
        storage = self._storage
        ids = storage.tasks.parked(self._me.functions)
        for start in range(0, len(ids), _BATCH):
            if keys := [
                task.key for task in storage.tasks.load(ids[start : start + _BATCH]) if self._works(task)
            ]:
                self._unpark(keys)

    def _park_batch(self, jobs: dict[int, Job]) -> None:
        ledger, parked = Ledger(self._storage, self._me.name), []
        with self._storage.dispatching():
            for position in self._storage.tasks.try_lock(jobs).values():
                job = jobs[position.id]
                if position.revision == job.revision and position.due_at != PARKED:
                    if job.broken:
                        _fail_instant(ledger, job, position)
                    position.due_at, position.waiting_at = PARKED, None
                    ledger.moved[job.id] = position
                    self._storage.tasks.flag(job.id, storable(job.problem))
                    parked.append(job)
            ledger.complete()
        for job in parked:
            logger.error("Task %s is set aside until it can run. %s", job.key, job.problem)
        ledger.announce(self._events)

    def _works(self, task: Task) -> bool:
        if not task.position.revision:
            return not task.damage
        job = Job(task, self._storage.calendars.find(task.definition.schedule.exclude))
        try:
            if not job.problem and (first := task.position.next_at) is not None:
                plan_instants(task.definition, job.schedule, first, first, max(first, self._storage.now()))
        except BrokenTrigger:
            return False
        return not job.problem

    def _unpark(self, keys: list[str]) -> None:
        with editing(self._storage, self._events) as edit:
            for task in self._storage.tasks.find(keys, lock=True):
                try:
                    task_edits.unpark(edit, task.copy())
                except InvalidTask as error:
                    if (problem := storable(" ".join(error.messages))) != task.problem:
                        self._storage.tasks.flag(task.position.id, problem)
                        logger.error("Task %s cannot be scheduled. %s", task.key, problem)


def _can_run(node: NodeInfo, job: Job) -> bool:
    return job.definition.function in node.functions and job.definition.schedule.trigger in node.triggers


def _fail_instant(ledger: Ledger, job: Job, position: Position) -> None:
    instant = position.next_at
    if instant is None or instant == position.served_at or instant != job.next_at:
        return
    if not 0 <= instant <= (position.due_at or 0):
        instant = position.next_at = ledger.now
    run = Run(job.id, job.key, instant, instant, FAILED).close(FAILED, storable(job.problem), ledger.now)
    position.serve(instant)
    ledger.storage.runs.insert([run])
    ledger.ended.append(run)
    ledger.events += alerts.count_failure(job.definition, position, run)
