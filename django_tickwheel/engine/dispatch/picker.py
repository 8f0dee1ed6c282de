"""Chooses the tasks for the next transaction and plans their instants, before anything is locked."""

from collections import deque

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.dispatch.agenda import Agenda
from django_tickwheel.engine.dispatch.lanes import Lanes
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.misfire import plan_instants
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.triggers import BrokenTrigger

BATCH = 1000
# How long an instant waits for a worker, here or on another node, before it is written down as queued.
_PATIENCE: Micros = 400 * MILLISECOND
# Catching up is cut into pieces, so that tasks which are on time get their turn in between.
_CATCH_UP_TIME: Micros = 50 * MILLISECOND
_CATCH_UP_RUNS = 10_000


class Picker:
    """Makes one batch. `global_room` is a guess at how many runs the global limit would let start."""

    def __init__(self, clock: Clock, agenda: Agenda, lanes: Lanes, global_room: int) -> None:
        self._clock = clock
        self._agenda = agenda
        self._rooms = {lane: lane.offer(clock.monotonic()) for lane in lanes.by_kind.values()}
        self._global_room = global_room
        self._catch_up_until = clock.monotonic() + _CATCH_UP_TIME
        self._catch_up_runs = 0
        self._full = False
        self.batch: dict[int, LoadedTask] = {}
        self.unrunnable: dict[int, LoadedTask] = {}

    def pick(self) -> dict[int, LoadedTask]:
        agenda = self._agenda
        for lane, room in self._rooms.items():
            if lane.backlog and room > 0 and self._global_room > 0:
                agenda.fire_first(
                    lane.take_from_backlog(min(BATCH, self._global_room), self._clock.monotonic())
                )
        self._take(agenda.fired)
        self._take(agenda.overdue)
        return self.batch

    def _take(self, fired: deque[LoadedTask]) -> None:
        rooms, batch, now = self._rooms, self.batch, self._agenda.now
        horizon = now + self._agenda.reach
        for _ in range(len(fired)):
            if self._full or len(batch) >= BATCH:
                return
            task = fired.popleft()
            task.fired = False
            if task.id in batch:  # fired, and taken from a backlog too
                continue
            task.plan = None
            instant_due = task.due_at is not None and task.due_at <= horizon
            if not instant_due and (task.waiting_at is None or task.waiting_at > now):
                if times := [time for time in (task.due_at, task.waiting_at) if time is not None]:
                    self._agenda.defer(task, min(times))
                continue
            if task.problem:
                self.unrunnable[task.id] = task
                continue
            if rooms[task.lane] > 0 and self._global_room > 0:
                rooms[task.lane] -= task.pace.cost
                self._global_room -= 1
            elif self._leave_in_backlog(task, instant_due, now):
                continue
            if not instant_due or self._plan(task, now):
                batch[task.id] = task

    def _leave_in_backlog(self, task: LoadedTask, instant_due: bool, now: Micros) -> bool:
        """Without asking the storage, unless its instant has waited long enough."""
        until = task.due_at
        if instant_due:
            until = task.patient_until = task.patient_until or _patient_until(task, max(now, until or now))
            if until <= now or self._rooms[task.lane] > 0:  # only the storage knows about the global limit
                return False
        task.lane.backlog[task.id] = task
        if until is not None:
            self._agenda.defer(task, until)
        return True

    def _plan(self, task: LoadedTask, now: Micros) -> bool:
        try:
            task.plan = plan = plan_instants(task.definition, task.schedule, task.next_at, task.due_at, now)
        except BrokenTrigger as error:
            task.give_up(str(error))
            self.unrunnable[task.id] = task
            return False
        if plan.gap is not None:
            self._catch_up_runs += len(plan.gap.to_run)
            self._full = (
                self._catch_up_runs >= _CATCH_UP_RUNS or self._clock.monotonic() > self._catch_up_until
            )
        return True


def _patient_until(task: LoadedTask, since: Micros) -> Micros:
    """Well before the following instant, or this one would count as missed. Rounded, to make batches."""
    first = task.next_at or 0
    try:
        following = task.schedule.next_after(first)
    except BrokenTrigger:
        return since
    patience = _PATIENCE if following is None else min(_PATIENCE, (following - first) // 2)
    return since + patience - (since + patience) % (patience // 3 + 1)
