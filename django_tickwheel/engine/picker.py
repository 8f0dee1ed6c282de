"""Chooses the tasks for the next transaction and plans their instants, before anything is locked."""

from collections import deque
from itertools import islice

from django_tickwheel.engine.agenda import Agenda
from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.job import Job
from django_tickwheel.engine.lanes import Lanes
from django_tickwheel.engine.misfire import plan_instants
from django_tickwheel.engine.window import Window
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.triggers import BrokenTrigger

BATCH = 1000
# How long an instant waits for a worker, here or on another node, before it is written down as queued.
_PATIENCE: Micros = 150 * MILLISECOND
_CATCH_UP_BUDGET: Micros = 50 * MILLISECOND


class Picker:
    def __init__(self, clock: Clock, window: Window, agenda: Agenda, lanes: Lanes) -> None:
        self._clock = clock
        self._window = window
        self._agenda = agenda
        self._lanes = lanes

    def pick(self, global_room: int) -> dict[int, Job]:
        """`global_room` is a guess at how many runs the global limit would let start."""
        agenda, batch = self._agenda, dict[int, Job]()
        self._rooms = {lane: lane.room for lane in self._lanes.by_kind.values()}
        self._global_room = global_room
        self._stop_at = self._clock.monotonic() + _CATCH_UP_BUDGET
        self._runs_planned = 0
        for lane, room in self._rooms.items():
            if lane.backlog and room > 0 and global_room > 0:
                oldest = []
                for job in islice(lane.backlog.values(), min(BATCH, global_room)):
                    oldest.append(job)
                    if (room := room - job.pace.cost) <= 0:
                        break
                for job in oldest:
                    del lane.backlog[job.id]
                    agenda.cancel(job)
                    job.fired = True
                agenda.fired.extendleft(reversed(oldest))
        self._take(agenda.fired, batch)
        self._take(agenda.overdue, batch)
        return batch

    def _take(self, fired: deque[Job], batch: dict[int, Job]) -> None:
        agenda, rooms = self._agenda, self._rooms
        now = agenda.now
        horizon = now + agenda.reach
        for _ in range(len(fired)):
            if len(batch) >= BATCH or self._runs_planned >= 10 * BATCH:
                return
            job = fired.popleft()
            job.fired, job.plan = False, None
            first, due_at = job.next_at, job.due_at
            instant_due = first is not None and due_at is not None and due_at <= horizon
            if not instant_due and (job.waiting_at is None or job.waiting_at > now):
                if due_at is not None and due_at > now:
                    agenda.defer(job, due_at if job.waiting_at is None else min(due_at, job.waiting_at))
                elif job.waiting_at is not None:
                    agenda.defer(job, job.waiting_at)
                continue
            if job.problem:
                self._window.unrunnable[job.id] = job
                continue
            if rooms[job.lane] > 0 and self._global_room > 0:
                rooms[job.lane] -= job.pace.cost
                self._global_room -= 1
            elif self._starve(job, instant_due, now):
                continue
            if instant_due and not self._plan(job, first, due_at, now):  # type: ignore[arg-type]
                continue
            batch[job.id] = job

    def _starve(self, job: Job, instant_due: bool, now: Micros) -> bool:
        """Leave it for later without asking the storage, unless its instant has waited long enough."""
        until = job.due_at
        if instant_due:
            until = job.patient_until = job.patient_until or max(now, until or now) + _patience(job)
            if until <= now or self._rooms[job.lane] > 0:  # only the storage knows about the global limit
                return False
        job.lane.backlog[job.id] = job
        if until is not None:
            self._agenda.defer(job, until)
        return True

    def _plan(self, job: Job, first: Micros, due_at: Micros, now: Micros) -> bool:
        try:
            job.plan = plan = plan_instants(job.definition, job.schedule, first, due_at, now)
        except BrokenTrigger as error:
            job.give_up(str(error))
            self._window.unrunnable[job.id] = job
            return False
        if plan.gap is not None:
            self._runs_planned += len(plan.gap.to_run)
            if self._clock.monotonic() > self._stop_at:
                self._runs_planned = 10 * BATCH
        return True


def _patience(job: Job) -> Micros:
    """Never until the following instant, or this one would count as missed."""
    first = job.next_at or 0
    try:
        following = job.schedule.next_after(first)
    except BrokenTrigger:
        return 0
    return _PATIENCE if following is None else min(_PATIENCE, (following - first) // 2)
