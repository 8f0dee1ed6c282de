"""Parks the tasks that no node can run, so that nodes stop looking at them, and brings them back."""

import logging
from collections.abc import Iterable
from typing import NamedTuple, Self

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.editing import task_edits
from django_tickwheel.engine.editing.edit import editing
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.loaded_task import LoadedTask, load_tasks
from django_tickwheel.engine.misfire import find_due_instants
from django_tickwheel.engine.records import NodeInfo
from django_tickwheel.engine.run import FAILED, Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import Task, TaskCursor
from django_tickwheel.engine.task_runs import line_up_whole
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import registry
from django_tickwheel.instants import SECOND
from django_tickwheel.language import in_english
from django_tickwheel.text import storable
from django_tickwheel.triggers import BrokenTrigger

logger = logging.getLogger("django_tickwheel")

_BATCH = 500
_NAMED_IN_LOG = 10


class ParkRequest(NamedTuple):
    task: LoadedTask
    problem: str
    broken: bool  # No other node could run it either.

    @classmethod
    def of(cls, task: LoadedTask) -> Self:
        return cls(task, task.problem, task.broken)


class Parking:
    def __init__(self, storage: Storage, me: NodeInfo, events: Events) -> None:
        self._storage = storage
        self._me = me
        self._events = events
        self._requests: dict[int, ParkRequest] = {}

    def request(self, requests: Iterable[ParkRequest]) -> None:
        """Ask for tasks to be parked. Any thread may call this."""
        for request in requests:
            self._requests[request.task.id] = request

    def park_requested(self) -> None:
        """Park the requested tasks, except those that another live node has the code for."""
        if not self._requests:
            return
        others = [
            node for node in self._storage.nodes.live(self._storage.now()) if node.name != self._me.name
        ]
        requests = [self._requests.popitem()[1] for _ in range(len(self._requests))]
        requests = [r for r in requests if r.broken or not any(_can_run(node, r.task) for node in others)]
        parked = []
        for start in range(0, len(requests), _BATCH):
            parked += self._park({each.task.id: each for each in requests[start : start + _BATCH]})
        for task, problem, _ in parked[:_NAMED_IN_LOG]:
            logger.error("Task %s is parked until it can run. %s", task.key, problem)
        if len(parked) > _NAMED_IN_LOG:
            logger.error("%d more tasks are parked until they can run.", len(parked) - _NAMED_IN_LOG)

    def review(self) -> None:
        self._find_runs_without_function()
        storage = self._storage
        ids = storage.tasks.parked(self._me.functions)
        for start in range(0, len(ids), _BATCH):
            loaded = load_tasks(storage, ids[start : start + _BATCH])
            if keys := [stored.key for stored, task in loaded if self._works(stored, task)]:
                self._unpark(keys)

    def _find_runs_without_function(self) -> None:
        """Request parking for tasks whose ready runs no node can call. The dispatch loop never sees them."""
        storage, now = self._storage, self._storage.now()
        groups = [
            g for g, at in storage.runs.ready_groups().items() if at <= now and not registry.find(g.function)
        ]
        nodes = storage.nodes.live(now) if groups else []
        for group in groups:
            if not any(group.function in node.functions for node in nodes if node.name != self._me.name):
                with storage.dispatching():
                    ids = {run.task_id for run in storage.runs.lock_ready(group, now, _BATCH) if run.task_id}
                self.request(ParkRequest.of(task) for _, task in load_tasks(storage, ids) if task.problem)

    def _park(self, requests: dict[int, ParkRequest]) -> list[ParkRequest]:
        storage = self._storage
        with storage.dispatching():
            changes = Changes(storage, self._me.name)
            cursors = [
                cursor
                for cursor in storage.tasks.try_lock(requests).values()
                if cursor.revision == requests[cursor.id].task.revision and not cursor.parked
            ]
            for cursor in cursors:
                if requests[cursor.id].broken:
                    _fail_instant(changes, requests[cursor.id], cursor)
                cursor.park()
                changes.save_cursor(cursor)
                storage.tasks.set_problem(cursor.id, storable(requests[cursor.id].problem))
            # A ready run that this misses is blocked by the first node that tries to claim it.
            line_up_whole(changes, [(cursor, requests[cursor.id].task.definition) for cursor in cursors])
            changes.complete()
        changes.announce(self._events)
        return [requests[cursor.id] for cursor in cursors]

    def _works(self, stored: Task, task: LoadedTask) -> bool:
        if not stored.cursor.validated:
            return not stored.damage
        try:
            if not task.problem and (first := stored.cursor.next_at) is not None:
                now = max(first, self._storage.now())
                find_due_instants(stored.definition, task.schedule, first, first, now)
        except BrokenTrigger:
            return False
        return not task.problem

    def _unpark(self, keys: list[str]) -> None:
        with editing(self._storage, self._events) as edit:
            for task in self._storage.tasks.find(keys, lock="skip"):
                try:
                    with in_english():
                        task_edits.unpark(edit, task.copy())
                except InvalidTask as error:
                    if (problem := storable(" ".join(error.messages))) != task.problem:
                        self._storage.tasks.set_problem(task.cursor.id, problem)
                        logger.error("Task %s cannot be scheduled. %s", task.key, problem)


def _can_run(node: NodeInfo, task: LoadedTask) -> bool:
    return task.definition.function in node.functions and task.definition.schedule.trigger in node.triggers


def _fail_instant(changes: Changes, request: ParkRequest, cursor: TaskCursor) -> None:
    task, instant = request.task, cursor.next_at
    if instant is None or instant == cursor.served_at or (cursor.due_at or 0) > changes.now + SECOND:
        return
    if not 0 <= instant <= (cursor.due_at or 0):
        instant = cursor.next_at = changes.now
    run = Run(task.id, task.key, task.group, instant, instant)
    cursor.serve(instant)
    changes.save_ended(run.close(FAILED, storable(request.problem), changes.now))
    changes.runs.flush()  # The event needs the run's id.
    changes.events += alerts.count_failure(task, cursor, run)
