"""How much work each executor can take on, so that a node claims only what it can start at once."""

from collections.abc import Callable
from itertools import islice

from django_tickwheel.engine.executor import Executor
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import Run
from django_tickwheel.instants import MILLISECOND, Micros

# Each slot may be promised this much work. A slow or unknown function takes all of it; quick ones share it.
SLICE: Micros = 70 * MILLISECOND
_LEAST_GAP: Micros = 5
_MEMORY = 64


class Pace:
    """How much of a slot a run of one function takes, judging by its recent runs."""

    __slots__ = ("_samples", "cost")

    def __init__(self) -> None:
        self.cost: Micros = SLICE
        self._samples = 0

    @property
    def surely_quick(self) -> bool:
        return self._samples == _MEMORY and self.cost < SLICE // 2

    def observe(self, cost: Micros) -> None:
        if self._samples < _MEMORY:
            self._samples += 1
        self.cost += ((cost if cost < SLICE else SLICE) - self.cost) // self._samples


class Lane:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.room: Micros = executor.slots * SLICE
        self.backlog: dict[int, LoadedTask] = {}  # tasks waiting for room, first come first served
        self.refill_at: Micros = 0  # monotonic
        self._freed_at: Micros = 0

    def release(self, run: Run, at: Micros | None) -> None:
        """The run needs its slot no more. `at` is when it was done with it, if it started at all."""
        self.room += run.cost
        run.cost = 0
        if at is not None and run.started_at is not None:
            # Slots that take turns with the GIL are worth less than their number. What they really get
            # through shows in the time from one run's end to the next.
            duration, gap, self._freed_at = at - run.started_at, at - self._freed_at, at
            gap = duration if gap > duration else gap
            share = (gap if gap > _LEAST_GAP else _LEAST_GAP) * self.executor.slots
            run.task.pace.observe(share if share > duration else duration)

    def offer(self, monotonic: Micros) -> Micros:
        """The room to fill now. Topping up after each quick run would cost more than the run."""
        return 0 if self.backlog and monotonic < self.refill_at else self.room

    def take_from_backlog(self, most: int, monotonic: Micros) -> list[LoadedTask]:
        """The oldest, as many as there is room for."""
        room, oldest = self.room, []
        for task in islice(self.backlog.values(), most):
            oldest.append(task)
            if (room := room - task.pace.cost) <= 0:
                self.refill_at = monotonic + (SLICE // 3 if task.pace.surely_quick else 0)
                break
        for task in oldest:
            del self.backlog[task.id]
        return oldest


class Lanes:
    def __init__(self, make_executor: Callable[[str], Executor]) -> None:
        self._make_executor = make_executor
        self._paces: dict[tuple[str, str], Pace] = {}
        self.by_kind: dict[str, Lane] = {}

    def assign(self, task: LoadedTask) -> None:
        function = task.function
        local = "process" if task.definition.isolated else "coroutine" if function.is_async else "thread"
        kind = function.runs_on or local
        if kind not in self.by_kind:
            self.by_kind[kind] = Lane(self._make_executor(kind))
        if (kind, function.path) not in self._paces:
            self._paces[kind, function.path] = Pace()
        task.lane, task.pace = self.by_kind[kind], self._paces[kind, function.path]

    def next_refill(self, monotonic: Micros) -> Micros | None:
        """When a backlog can next be served, unless that takes an outcome."""
        lanes = [lane for lane in self.by_kind.values() if lane.backlog]
        return min(
            (lane.refill_at for lane in lanes if lane.room > 0 or lane.refill_at > monotonic), default=None
        )

    def await_outcomes(self, monotonic: Micros) -> bool:
        return any(lane.backlog and lane.refill_at <= monotonic for lane in self.by_kind.values())

    def close(self) -> None:
        while self.by_kind:
            self.by_kind.popitem()[1].executor.close()
