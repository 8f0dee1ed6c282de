"""The timing wheel beside `heapq`, in CPU time."""

import heapq
import itertools
import random
import time

from benchmarks.scenarios import scenario
from benchmarks.table import Row
from django_tickwheel.conf import Config
from django_tickwheel.engine.dispatch.wheel import TimingWheel
from django_tickwheel.instants import SECOND

TICK, WHEEL_SIZE = Config().tick, Config().wheel_size


class Heap:
    """The wheel's interface on `heapq`, cancelling lazily as its manual suggests."""

    def __init__(self):
        self.entries = []
        self.order = itertools.count()

    def add(self, deadline, item):
        entry = [deadline, next(self.order), item]
        heapq.heappush(self.entries, entry)
        return entry

    def cancel(self, entry):
        entry[2] = None

    def advance(self, now):
        entries, due = self.entries, []
        while entries and entries[0][0] <= now:
            if (item := heapq.heappop(entries)[2]) is not None:
                due.append(item)
        return due

    def next_wake(self):
        return self.entries[0][0] if self.entries else None


def cost(queue, deadlines, cancel_every):
    """Microseconds per timer to add all, cancel some and fire the rest, waking at most once a tick."""
    began = time.process_time()
    timers = [queue.add(deadline, number) for number, deadline in enumerate(deadlines)]
    cancelled = timers[::cancel_every] if cancel_every else []
    for timer in cancelled:
        queue.cancel(timer)
    fired = 0
    while (wake := queue.next_wake()) is not None:
        fired += len(queue.advance(-(-wake // TICK) * TICK))
    elapsed = time.process_time() - began
    if fired != len(deadlines) - len(cancelled):
        raise RuntimeError(f"{type(queue).__name__} fired {fired} timers.")
    return elapsed / len(deadlines) * 1e6


@scenario("wide", "memory")
def wheel(bench, database):
    """The timing wheel against heapq."""
    chance = random.Random(0)
    for count, span, cancel_every in [(1000, 1, 0), (100_000, 1, 0), (100_000, 3600, 0), (100_000, 3600, 2)]:
        deadlines = [chance.randrange(TICK, span * SECOND) for _ in range(bench.size(count))]
        ours = min(cost(TimingWheel(TICK, WHEEL_SIZE, 0), deadlines, cancel_every) for _ in range(3))
        theirs = min(cost(Heap(), deadlines, cancel_every) for _ in range(3))
        work = f"Wheel: {len(deadlines):,} timers over {span:,} s{', half cancelled' if cancel_every else ''}"
        yield Row(f"{work}, per timer", "µs", ours, "heapq", theirs)
