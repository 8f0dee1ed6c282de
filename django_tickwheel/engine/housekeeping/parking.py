"""Sets aside tasks that no node can run, so that they do not clog the window, and brings them back."""

import logging

from django_tickwheel.engine import alerts
from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.editing import task_edits
from django_tickwheel.engine.editing.edit import editing
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.loaded_task import LoadedTask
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

    def park(self, unrunnable: dict[int, LoadedTask]) -> None:
        """Empties `unrunnable`, leaving alone the tasks that another live node has the code for."""
        others = [
            node for node in self._storage.nodes.live(self._storage.now()) if node.name != self._me.name
        ]
        tasks = [unrunnable.popitem()[1] for _ in range(len(unrunnable))]
        tasks = [task for task in tasks if task.broken or not any(_can_run(node, task) for node in others)]
        for start in range(0, len(tasks), _BATCH):
            self._park_batch({task.id: task for task in tasks[start : start + _BATCH]})

    def review(self) -> None:
        storage = self._storage
        ids = storage.tasks.parked(self._me.functions)
        for start in range(0, len(ids), _BATCH):
            if keys := [
                task.key for task in storage.tasks.load(ids[start : start + _BATCH]) if self._works(task)
            ]:
                self._unpark(keys)

    def _park_batch(self, tasks: dict[int, LoadedTask]) -> None:
        ledger, parked = Ledger(self._storage, self._me.name), []
        with self._storage.dispatching():
            for position in self._storage.tasks.try_lock(tasks).values():
                task = tasks[position.id]
                if position.revision == task.revision and position.due_at != PARKED:
                    if task.broken:
                        _fail_instant(ledger, task, position)
                    position.due_at, position.waiting_at = PARKED, None
                    ledger.moved[task.id] = position
                    self._storage.tasks.flag(task.id, storable(task.problem))
                    parked.append(task)
            ledger.complete()
        for task in parked:
            logger.error("Task %s is set aside until it can run. %s", task.key, task.problem)
        ledger.announce(self._events)

    def _works(self, stored: Task) -> bool:
        if not stored.position.revision:
            return not stored.damage
        task = LoadedTask(stored, self._storage.calendars.find(stored.definition.schedule.exclude))
        try:
            if not task.problem and (first := stored.position.next_at) is not None:
                plan_instants(stored.definition, task.schedule, first, first, max(first, self._storage.now()))
        except BrokenTrigger:
            return False
        return not task.problem

    def _unpark(self, keys: list[str]) -> None:
        with editing(self._storage, self._events) as edit:
            for task in self._storage.tasks.find(keys, lock=True):
                try:
                    task_edits.unpark(edit, task.copy())
                except InvalidTask as error:
                    if (problem := storable(" ".join(error.messages))) != task.problem:
                        self._storage.tasks.flag(task.position.id, problem)
                        logger.error("Task %s cannot be scheduled. %s", task.key, problem)


def _can_run(node: NodeInfo, task: LoadedTask) -> bool:
    return task.definition.function in node.functions and task.definition.schedule.trigger in node.triggers


def _fail_instant(ledger: Ledger, task: LoadedTask, position: Position) -> None:
    instant = position.next_at
    if instant is None or instant == position.served_at or instant != task.next_at:
        return
    if not 0 <= instant <= (position.due_at or 0):
        instant = position.next_at = ledger.now
    run = Run(task.id, task.key, instant, instant, FAILED).close(FAILED, storable(task.problem), ledger.now)
    position.serve(instant)
    ledger.storage.runs.insert([run])
    ledger.ended.append(run)
    ledger.events += alerts.count_failure(task.definition, position, run)
