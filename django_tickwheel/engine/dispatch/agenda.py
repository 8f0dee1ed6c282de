"""When this node is next going to look at each task."""

from collections import deque

from django_tickwheel.conf import Config
from django_tickwheel.engine.dispatch.wheel import TimingWheel
from django_tickwheel.engine.loaded_task import LoadedTask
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
        self.fired: deque[LoadedTask] = deque()
        self.overdue: deque[LoadedTask] = deque()  # served after `fired`, so that catching up delays nothing
        self.reset(now)

    @property
    def reach(self) -> Micros:
        return _REACH if self.claims_ahead else 0

    def reset(self, now: Micros) -> None:
        """Drop every timer. Wheels only turn forwards, so a clock that steps back needs new ones."""
        self.now = self._reached = now
        self._ahead: TimingWheel[LoadedTask] = TimingWheel(self._config.tick, self._config.wheel_size, now)
        self._punctual: TimingWheel[LoadedTask] = TimingWheel(self._config.tick, self._config.wheel_size, now)

    def mount(self, task: LoadedTask) -> None:
        """Set its timer for its next instant or waiting run, whichever comes first."""
        if task.timer is not None:
            self.cancel(task)
        due_at, waiting_at = task.due_at, task.waiting_at
        if waiting_at is not None and (due_at is None or waiting_at < due_at):
            self.defer(task, waiting_at)
        elif due_at is None or task.fired:
            pass
        elif due_at > (self._reached if self.claims_ahead and self._reached > self.now else self.now):
            task.timer = (self._ahead if self.claims_ahead else self._punctual).add(due_at, task)
        else:
            self._fire(task, due_at)

    def defer(self, task: LoadedTask, until: Micros) -> None:
        """Look at it again then, and no earlier."""
        self.cancel(task)
        if until <= self.now:
            self._fire(task, until)
        elif not task.fired:
            task.timer = self._punctual.add(until, task)

    def fire_first(self, tasks: list[LoadedTask]) -> None:
        for task in tasks:
            self.cancel(task)
            task.fired = True
        self.fired.extendleft(reversed(tasks))

    def cancel(self, task: LoadedTask) -> None:
        if task.timer is not None:
            self._punctual.cancel(task.timer)
            task.timer = None

    def advance(self, now: Micros) -> None:
        self.now = now
        tasks = self._punctual.advance(now)
        claim_at = self._next_claim()
        if claim_at is not None and claim_at <= now:
            self._reached = now + _REACH
            tasks += self._ahead.advance(self._reached)
        for task in tasks:
            task.timer, task.fired = None, True
        self.fired.extend(tasks)

    def next_wake(self) -> Micros | None:
        if self.fired or self.overdue:
            return self.now
        return min(
            (at for at in (self._next_claim(), self._punctual.next_wake()) if at is not None), default=None
        )

    def _next_claim(self) -> Micros | None:
        due_at = self._ahead.next_wake()
        return due_at and due_at - min(_REACH, _LEAD + _LEAD_PER_TASK * self._ahead.next_count())

    def _fire(self, task: LoadedTask, due_at: Micros) -> None:
        if not task.fired:
            task.fired = True
            (self.overdue if due_at < self.now - SECOND else self.fired).append(task)
