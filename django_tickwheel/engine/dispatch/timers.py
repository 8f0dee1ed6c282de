"""Tells when tasks fall due. On a shared storage it tells a little early, so that claims are made in time."""

from typing import Generic, TypeVar

from django_tickwheel.conf import Config
from django_tickwheel.engine.dispatch.wheel import Timer, TimingWheel
from django_tickwheel.instants import MILLISECOND, Micros

T = TypeVar("T")

# A claim costs a commit, so it is made this long before the instant, and the run starts on the instant.
_LEAD: Micros = 10 * MILLISECOND
_LEAD_PER_TASK: Micros = 30
# That claim includes whatever else is due within this time, so that claims come in batches.
LONGEST_LEAD: Micros = 30 * MILLISECOND


class Timers(Generic[T]):
    """At most one timer for each task id."""

    def __init__(self, config: Config, now: Micros) -> None:
        self._early: TimingWheel[tuple[int, T]] = TimingWheel(config.tick, config.wheel_size, now)
        self._exact: TimingWheel[tuple[int, T]] = TimingWheel(config.tick, config.wheel_size, now)
        self._reached = now  # The early wheel has been turned this far.
        self._by_id: dict[int, Timer[tuple[int, T]]] = {}

    def set(self, task_id: int, at: Micros, item: T, *, early: bool) -> None:
        if task_id in self._by_id:
            self.cancel(task_id)
        wheel = self._early if early and at > self._reached else self._exact
        self._by_id[task_id] = wheel.add(at, (task_id, item))

    def cancel(self, task_id: int) -> None:
        if timer := self._by_id.pop(task_id, None):
            self._exact.cancel(timer)  # A timer knows its bucket, so this serves for both wheels.

    def advance(self, now: Micros) -> list[T]:
        fired = self._exact.advance(now)
        if (at := self._next_early()) is not None and at <= now:
            self._reached = now + LONGEST_LEAD
            fired += self._early.advance(self._reached)
        for task_id, _ in fired:
            del self._by_id[task_id]
        return [item for _, item in fired]

    def next_wake(self) -> Micros | None:
        return min(
            (at for at in (self._next_early(), self._exact.next_wake()) if at is not None), default=None
        )

    def _next_early(self) -> Micros | None:
        due_at = self._early.next_wake()
        return due_at and due_at - min(LONGEST_LEAD, _LEAD + _LEAD_PER_TASK * self._early.next_count())
