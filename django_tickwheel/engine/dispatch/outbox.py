"""When outcomes are written: with the next claim if there is one, and otherwise after a moment."""

import json

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.dispatch.workload import Workload
from django_tickwheel.engine.run import Run
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.text import storable

_LINGER: Micros = 25 * MILLISECOND
# In a burst, starting runs comes before recording them, up to a point.
_BURST_LINGER: Micros = 500 * MILLISECOND
_BURST_BACKLOG = 20_000
_BATCH = 4000
_HELD_ROW_WAIT: Micros = 100 * MILLISECOND


class Outbox:
    def __init__(self, clock: Clock, workload: Workload) -> None:
        self._clock = clock
        self._workload = workload
        self._taken: list[Run] = []
        self._postponed: list[Run] = []
        self._postponed_until: Micros = 0
        self._suspects = 0

    @property
    def empty(self) -> bool:
        return not (self._workload.unwritten or self._postponed)

    def take(self, *, in_passing: bool, urgent: bool, in_burst: bool) -> list[Run]:
        unwritten = self._workload.unwritten
        if self._postponed and self._clock.monotonic() >= self._postponed_until:
            unwritten += self._postponed
            self._postponed = []
        age = abs(self._clock.now() - self._workload.unwritten_since)
        if in_burst and not urgent:
            ripe = age >= _BURST_LINGER or len(unwritten) >= _BURST_BACKLOG
        else:
            ripe = in_passing or urgent or age >= _LINGER or not all(run.routine for run in unwritten)
        self._taken = unwritten[: 1 if self._suspects else _BATCH] if ripe else []
        return self._taken

    def written(self, outcomes: list[Run], postponed: list[Run]) -> None:
        self._suspects = max(0, self._suspects - len(outcomes))
        self._workload.written(outcomes, set(postponed))
        if postponed:
            self._postponed += postponed
            self._postponed_until = self._clock.monotonic() + _HELD_ROW_WAIT

    def suspect_batch(self) -> None:
        """The database refused a value. Find its run by writing one at a time, then write it as ASCII."""
        if len(self._taken) == 1:
            run = self._taken[0]
            run.error, run.output, run.reason = map(_ascii, (run.error, run.output, run.reason))
            run.result, run.progress = run.result and json.dumps(_ascii(run.result)), None
        else:
            self._suspects = len(self._taken)

    def next_wake(self, urgent: bool) -> Micros | None:
        workload, now = self._workload, self._clock.now()
        if (urgent or not workload.unwritten) and (workload.wake_on_outcome() or workload.unwritten):
            return now
        if workload.unwritten:
            return min(workload.unwritten_since, now) + _LINGER
        return self._postponed_until + self._clock.offset if self._postponed else None


def _ascii(text: str) -> str:
    return storable(text.encode("ascii", "backslashreplace").decode())
