"""A pool's slots are divided into places, each with one worker. This chooses the place for each call."""

from collections import deque

from django_tickwheel.engine.executor import COROUTINE, FULL_SLOT, THREAD, Call
from django_tickwheel.executors.workers.worker_handle import WorkerHandle
from django_tickwheel.instants import MILLISECOND, Micros

# Light work stays in one process: a call goes to a further one only if it would start this much sooner.
_WORTH_SPREADING: Micros = MILLISECOND
# Calls with large arguments are sent a few at a time, so that no other call waits behind them in the pipe.
_LARGE = 4096
_MOST_LARGE_BYTES = 512 * 1024


class Place:
    """A share of the node's slots. Its worker has what its predecessors' last runs do not still take."""

    def __init__(self, index: int, threads: int, reserved: int, coroutines: int, sync_threads: int) -> None:
        self.index = index
        self._threads, self._reserved = threads, reserved
        self._coroutines, self._sync_threads = coroutines, sync_threads
        self.worker: WorkerHandle | None = None
        self.predecessors: list[WorkerHandle] = []
        self.suspects: set[Call] = set()  # These were running when the worker last stalled.
        self.limits_sent: tuple[int, ...] = ()

    @property
    def limits(self) -> tuple[int, ...]:
        threads = self.slots(THREAD)
        return threads, min(self._reserved, threads // 2), self._coroutines, self._sync_threads

    def slots(self, kind: str) -> int:
        if kind == COROUTINE:
            return self._coroutines
        return self._threads - sum(len(worker.sent[THREAD].started) for worker in self.predecessors)

    def open_slots(self, kind: str) -> int:
        """The slots that any one function may fill."""
        return self._coroutines if kind == COROUTINE else self.limits[0] - self.limits[1]

    def has_free_slot(self, kind: str) -> bool:
        taken = len(self.worker.sent[kind].started) if self.worker else 0
        return taken < self.slots(kind)

    @property
    def is_slow(self) -> bool:
        if self.worker is None:
            return False
        running = (call for sent in self.worker.sent.values() for call in sent.started.values())
        return self.worker.pinged_at is not None or bool(
            self.suspects and not self.suspects.isdisjoint(running)
        )

    def expected_delay(self, kind: str, now: Micros) -> float:
        if self.worker is None:
            return (self.index + 2) * _WORTH_SPREADING
        delay = self.worker.sent[kind].expected_time(now) / self.open_slots(kind)
        return delay + self.index * _WORTH_SPREADING + self.is_slow * FULL_SLOT

    def room_for_large(self, kind: str) -> int:
        """It is counted in bytes of arguments."""
        if self.worker is None:
            return _MOST_LARGE_BYTES
        if self.worker.has_unsent_orders:
            return 0
        sizes = (len(call.arguments) for _, call in self.worker.sent[kind].unstarted)
        return _MOST_LARGE_BYTES - sum(size for size in sizes if size > _LARGE)


def share_out(
    waiting: deque[Call], room: dict[Place, int], kind: str, now: Micros
) -> dict[Place, list[Call]]:
    """Takes calls from `waiting`, each for the place where it should start soonest."""
    batches: dict[Place, list[Call]] = {place: [] for place in room}
    delays = {place: place.expected_delay(kind, now) for place in room}
    if large := [call for call in waiting if len(call.arguments) > _LARGE]:
        small = [call for call in waiting if len(call.arguments) <= _LARGE]
        waiting.clear()
        waiting += small
    while waiting and delays:
        place = min(delays, key=delays.__getitem__)
        delay, slots, batch = delays.pop(place), place.open_slots(kind), batches[place]
        enough = min(delays.values(), default=float("inf")) + _WORTH_SPREADING
        while waiting and len(batch) < room[place] and delay < enough:
            batch.append(call := waiting.popleft())
            delay += call.expected_time / slots
        if len(batch) < room[place]:
            delays[place] = delay
    bytes_left = {place: place.room_for_large(kind) for place in delays} if large else {}
    for call in large:
        if fitting := [
            place for place, left in bytes_left.items() if left > 0 and len(batches[place]) < room[place]
        ]:
            place = min(fitting, key=delays.__getitem__)
            batches[place].append(call)
            bytes_left[place] -= len(call.arguments)
            delays[place] += call.expected_time / place.open_slots(kind)
        else:
            waiting.append(call)
    return {place: batch for place, batch in batches.items() if batch}
