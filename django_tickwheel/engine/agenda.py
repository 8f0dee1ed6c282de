"""When this node is next going to look at each task."""

from collections import deque

from django_tickwheel.conf import Config
from django_tickwheel.engine.job import Job
from django_tickwheel.engine.wheel import TimingWheel
from django_tickwheel.instants import MILLISECOND, SECOND, Micros

# A claim costs a commit, so it is made this long before the instant, and the run starts on the instant.
# It takes along whatever else is due within the reach, which makes batches of a steady trickle.
_LEAD: Micros = 10 * MILLISECOND
_LEAD_PER_TASK: Micros = 30
_REACH: Micros = 30 * MILLISECOND


class Agenda:
    def __init__(self, config: Config, now: Micros) -> None:
        self._config = config
        self.claims_ahead = False
        self.fired: deque[Job] = deque()
        self.overdue: deque[Job] = deque()  # served after `fired`, so that catching up delays nothing
        self.reset(now)

    @property
    def reach(self) -> Micros:
        return _REACH if self.claims_ahead else 0

    def reset(self, now: Micros) -> None:
        """Drop every timer. Wheels only turn forwards, so a clock that steps back needs new ones."""
        self.now = self._reached = now
        self._ahead: TimingWheel[Job] = TimingWheel(self._config.tick, self._config.wheel_size, now)
        self._punctual: TimingWheel[Job] = TimingWheel(self._config.tick, self._config.wheel_size, now)

    def mount(self, job: Job) -> None:
        """Set its timer for its next instant or waiting run, whichever comes first."""
        if job.timer is not None:
            self.cancel(job)
        due_at, waiting_at = job.due_at, job.waiting_at
        if waiting_at is not None and (due_at is None or waiting_at < due_at):
            self.defer(job, waiting_at)
        elif due_at is None or job.fired:
            pass
        elif due_at > (self._reached if self.claims_ahead and self._reached > self.now else self.now):
            job.timer = (self._ahead if self.claims_ahead else self._punctual).add(due_at, job)
        else:
            self._fire(job, due_at)

    def defer(self, job: Job, until: Micros) -> None:
        """Look at it again then, and no earlier."""
        self.cancel(job)
        if until <= self.now:
            self._fire(job, until)
        elif not job.fired:
            job.timer = self._punctual.add(until, job)

    def fire_first(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.cancel(job)
            job.fired = True
        self.fired.extendleft(reversed(jobs))

    def cancel(self, job: Job) -> None:
        if job.timer is not None:
            self._punctual.cancel(job.timer)
            job.timer = None

    def advance(self, now: Micros) -> None:
        self.now = now
        jobs = self._punctual.advance(now)
        claim_at = self._next_claim()
        if claim_at is not None and claim_at <= now:
            self._reached = now + _REACH
            jobs += self._ahead.advance(self._reached)
        for job in jobs:
            job.timer, job.fired = None, True
        self.fired.extend(jobs)

    def next_wake(self) -> Micros | None:
        if self.fired or self.overdue:
            return self.now
        return min(
            (at for at in (self._next_claim(), self._punctual.next_wake()) if at is not None), default=None
        )

    def _next_claim(self) -> Micros | None:
        due_at = self._ahead.next_wake()
        return due_at and due_at - min(_REACH, _LEAD + _LEAD_PER_TASK * self._ahead.next_count())

    def _fire(self, job: Job, due_at: Micros) -> None:
        if not job.fired:
            job.fired = True
            (self.overdue if due_at < self.now - SECOND else self.fired).append(job)
