"""How much work each executor can take on, so that a node claims only what it can start at once."""

from collections.abc import Callable

from django_tickwheel.engine.executor import Executor
from django_tickwheel.engine.job import Job
from django_tickwheel.instants import MILLISECOND, Micros

# Each slot may be promised this much work. A slow or unknown function takes all of it; many quick
# ones share it.
SLICE: Micros = 50 * MILLISECOND
_LEAST_COST: Micros = 5
_MEMORY = 64


class Pace:
    """How long a function's recent runs took, as far as that matters for sharing a slot."""

    __slots__ = ("cost", "samples")

    def __init__(self) -> None:
        self.cost: Micros = SLICE
        self.samples = 0

    def observe(self, duration: Micros) -> None:
        if self.samples < _MEMORY:
            self.samples += 1
        duration = SLICE if duration > SLICE else duration if duration > _LEAST_COST else _LEAST_COST
        self.cost += (duration - self.cost) // self.samples


class Lane:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.room: Micros = executor.slots * SLICE
        self.backlog: dict[int, Job] = {}  # tasks waiting for room, first come first served


class Lanes:
    def __init__(self, make_executor: Callable[[str], Executor]) -> None:
        self._make_executor = make_executor
        self._paces: dict[tuple[str, str], Pace] = {}
        self.by_kind: dict[str, Lane] = {}

    def assign(self, job: Job) -> None:
        function = job.function
        local = "process" if job.definition.isolated else "coroutine" if function.is_async else "thread"
        kind = function.runs_on or local
        if kind not in self.by_kind:
            self.by_kind[kind] = Lane(self._make_executor(kind))
        if (kind, function.path) not in self._paces:
            self._paces[kind, function.path] = Pace()
        job.lane, job.pace = self.by_kind[kind], self._paces[kind, function.path]

    def close(self) -> None:
        while self.by_kind:
            self.by_kind.popitem()[1].executor.close()
