"""How much work each executor can take on, so that a node claims only what it can start soon.

Work is counted in time. Each slot may be promised `FULL_SLOT`, and a run is expected to take as much of
it as the recent runs of its function did.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from sys import maxsize

from django_tickwheel.engine.executor import FULL_SLOT, Call, Executor, kind_of, reserved_slots
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.functions import registry
from django_tickwheel.instants import Micros

_RUNS_AVERAGED = 64
_LEAST_TIME: Micros = 20


class ExecutorLoad:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.total: Micros = executor.slots * FULL_SLOT
        self.reserved: Micros = reserved_slots(executor.slots) * FULL_SLOT
        self.taken: Micros = 0
        self.long_runs = 0

    @property
    def is_half_free(self) -> bool:
        return 2 * self.taken <= self.total

    @property
    def is_full_of_long_runs(self) -> bool:
        """Long runs hold all the slots that a function may use, so nothing that waits will start soon."""
        return self.long_runs * FULL_SLOT >= self.total - self.reserved


class FunctionLoad:
    """What one function takes of one executor."""

    def __init__(self, shared: ExecutorLoad) -> None:
        self.shared = shared
        self.expected_time: Micros = FULL_SLOT
        self.taken: Micros = 0
        self.runs = 0
        self.last_turn = 0  # The function that was last given room has the highest number.
        self._samples = 0

    @property
    def time_to_free_first(self) -> Micros:
        """How much room must be freed before the next claim. A claim after each quick run costs too much."""
        shared = self.shared
        return max(0, shared.taken - shared.total // 3) if self.runs > shared.executor.slots else 0

    def take(self, time: Micros) -> None:
        self.runs += 1
        self.taken += time
        self.shared.taken += time

    def release(self, call: Call, *, long: bool) -> None:
        time = FULL_SLOT if long else call.expected_time
        self.runs -= 1
        self.taken -= time
        self.shared.taken -= time
        if long:
            self.shared.long_runs -= 1

    def take_whole_slot(self, call: Call) -> None:
        """Charge a whole slot for a call that has turned out to be long."""
        self.taken += FULL_SLOT - call.expected_time
        self.shared.taken += FULL_SLOT - call.expected_time
        self.shared.long_runs += 1
        self.learn(FULL_SLOT)

    def learn(self, slot_time: Micros) -> None:
        if self._samples < _RUNS_AVERAGED:
            self._samples += 1
        time = FULL_SLOT if slot_time > FULL_SLOT else slot_time if slot_time > _LEAST_TIME else _LEAST_TIME
        self.expected_time += (time - self.expected_time) // self._samples


class Capacity:
    def __init__(self, make_executor: Callable[[str], Executor]) -> None:
        self._make_executor = make_executor
        self._executors: dict[str, ExecutorLoad] = {}
        self._functions: dict[tuple[str, str], FunctionLoad] = {}
        self.turns = itertools.count(1)
        self._by_group: dict[RunGroup, FunctionLoad] = {}

    def load_of(self, group: RunGroup) -> FunctionLoad:
        """The load of the group's function. Raises `InvalidTask` if this node lacks that function."""
        if load := self._by_group.get(group):
            return load
        function = registry.resolve_stored(group.function)
        kind = kind_of(function, group.isolated)
        if kind not in self._executors:
            self._executors[kind] = ExecutorLoad(self._make_executor(kind))
        load = self._functions.setdefault((kind, function.path), FunctionLoad(self._executors[kind]))
        self._by_group[group] = load
        return load

    def close(self) -> None:
        while self._executors:
            self._executors.popitem()[1].executor.close()


class Room:
    """The room that is free for one transaction. This is the only place where capacity is judged."""

    def __init__(self, capacity: Capacity, most: int, in_queues: dict[str, int]) -> None:
        """`in_queues` says how many runs may start in each queue that has a limit or a rate."""
        self._capacity = capacity
        self._runs_left = most
        self._in_queues = in_queues
        self._promised: Counter[FunctionLoad | ExecutorLoad] = Counter()

    def fits(self, group: RunGroup) -> int:
        """How many more runs of the group there is room for."""
        load = self._capacity.load_of(group)
        shared, own = load.shared, self._promised[load]
        free = shared.total - shared.taken - self._promised[shared]
        if not own and load.time_to_free_first:
            return 0
        # The reserve is open to a function only until it has one slot's worth.
        usable = max(free - shared.reserved, min(free, FULL_SLOT - load.taken - own))
        return max(
            0,
            min(self._runs_left, self._in_queues.get(group.queue, maxsize), -(-usable // load.expected_time)),
        )

    def take(self, group: RunGroup, most: int) -> int:
        count, load = min(most, self.fits(group)), self._capacity.load_of(group)
        self._promised[load] += count * load.expected_time
        self._promised[load.shared] += count * load.expected_time
        self._runs_left -= count
        if count:
            load.last_turn = next(self._capacity.turns)
        if group.queue in self._in_queues:
            self._in_queues[group.queue] -= count
        return count

    def share(self, demands: Sequence[tuple[RunGroup, int]]) -> list[int]:
        """How many runs each demand gets: by priority, then in equal parts, and last slots in turns."""
        granted = [0] * len(demands)
        loads = [self._capacity.load_of(group) for group, _ in demands]
        order = sorted(
            range(len(demands)), key=lambda i: (-demands[i][0].priority, loads[i].taken, loads[i].last_turn)
        )
        for _, level in itertools.groupby(order, key=lambda i: demands[i][0].priority):
            wanting = list(level)
            while wanting:
                parts = {i: max(1, self.fits(demands[i][0]) // len(wanting)) for i in wanting}
                wanting = []
                for i, part in parts.items():
                    group, wanted = demands[i]
                    granted[i] += (count := self.take(group, min(part, wanted - granted[i])))
                    if count and granted[i] < wanted:
                        wanting.append(i)
        return granted
