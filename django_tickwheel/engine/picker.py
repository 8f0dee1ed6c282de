"""Chooses the tasks for the next transaction and plans their instants, before anything is locked."""

from collections import deque

from django_tickwheel.engine.agenda import Agenda
from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.job import Job
from django_tickwheel.engine.lanes import Lanes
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
        self.batch: dict[int, Job] = {}
        self.unrunnable: dict[int, Job] = {}

    def pick(self) -> dict[int, Job]:
        agenda = self._agenda
        for lane, room in self._rooms.items():
            if lane.backlog and room > 0 and self._global_room > 0:
                agenda.fire_first(
                    lane.take_from_backlog(min(BATCH, self._global_room), self._clock.monotonic())
                )
        self._take(agenda.fired)
        self._take(agenda.overdue)
        return self.batch

    def _take(self, fired: deque[Job]) -> None:
        rooms, batch, now = self._rooms, self.batch, self._agenda.now
        horizon = now + self._agenda.reach
        for _ in range(len(fired)):
            if self._full or len(batch) >= BATCH:
                return
            job = fired.popleft()
            job.fired = False
            if job.id in batch:  # fired, and taken from a backlog too
                continue
            job.plan = None
            instant_due = job.due_at is not None and job.due_at <= horizon
            if not instant_due and (job.waiting_at is None or job.waiting_at > now):
                if times := [time for time in (job.due_at, job.waiting_at) if time is not None]:
                    self._agenda.defer(job, min(times))
                continue
            if job.problem:
                self.unrunnable[job.id] = job
                continue
            if rooms[job.lane] > 0 and self._global_room > 0:
                rooms[job.lane] -= job.pace.cost
                self._global_room -= 1
            elif self._leave_in_backlog(job, instant_due, now):
                continue
            if not instant_due or self._plan(job, now):
                batch[job.id] = job

    def _leave_in_backlog(self, job: Job, instant_due: bool, now: Micros) -> bool:
        """Without asking the storage, unless its instant has waited long enough."""
        until = job.due_at
        if instant_due:
            until = job.patient_until = job.patient_until or _patient_until(job, max(now, until or now))
            if until <= now or self._rooms[job.lane] > 0:  # only the storage knows about the global limit
                return False
        job.lane.backlog[job.id] = job
        if until is not None:
            self._agenda.defer(job, until)
        return True

    def _plan(self, job: Job, now: Micros) -> bool:
        try:
            job.plan = plan = plan_instants(job.definition, job.schedule, job.next_at, job.due_at, now)
        except BrokenTrigger as error:
            job.give_up(str(error))
            self.unrunnable[job.id] = job
            return False
        if plan.gap is not None:
            self._catch_up_runs += len(plan.gap.to_run)
            self._full = (
                self._catch_up_runs >= _CATCH_UP_RUNS or self._clock.monotonic() > self._catch_up_until
            )
        return True


def _patient_until(job: Job, since: Micros) -> Micros:
    """Well before the following instant, or this one would count as missed. Rounded, to make batches."""
    first = job.next_at or 0
    try:
        following = job.schedule.next_after(first)
    except BrokenTrigger:
        return since
    patience = _PATIENCE if following is None else min(_PATIENCE, (following - first) // 2)
    return since + patience - (since + patience) % (patience // 3 + 1)
