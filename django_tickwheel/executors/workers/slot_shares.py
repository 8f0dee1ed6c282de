"""A pool's slots are divided into shares, each with one worker. This chooses the share for each call."""

from collections import deque

from django_tickwheel.engine.executor import COROUTINE, FULL_SLOT, THREAD, Call
from django_tickwheel.executors.workers.worker_handle import WorkerHandle
from django_tickwheel.instants import MILLISECOND, Micros

# Light work stays in one process: a call goes to a further one only if it would start this much sooner.
_WORTH_SPREADING: Micros = MILLISECOND
# Calls with large arguments are sent a few at a time, so that no other call waits behind them in the pipe.
_LARGE = 4096
_MOST_LARGE_BYTES = 512 * 1024


class SlotShare:
    """One worker's part of the node's slots, less those that its predecessors' last runs still take."""

    def __init__(self, index: int, threads: int, reserved: int, coroutines: int, sync_threads: int) -> None:
        self.index = index
        self._threads, self._reserved = threads, reserved
        self._coroutines, self._sync_threads = coroutines, sync_threads
        self.worker: WorkerHandle | None = None
        self.predecessors: list[WorkerHandle] = []
        self.running_at_stall: set[Call] = set()  # The worker last stalled on these calls.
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
            self.running_at_stall and not self.running_at_stall.isdisjoint(running)
        )

    def expected_delay(self, kind: str, now: Micros) -> float:
        if self.worker is None:
            return (self.index + 2) * _WORTH_SPREADING
        delay = self.worker.sent[kind].expected_time(now) / self.open_slots(kind)
        return delay + self.index * _WORTH_SPREADING + self.is_slow * FULL_SLOT

    def room_for_large(self, kind: str) -> int:
        """How many more bytes of large arguments the worker may be sent."""
        if self.worker is None:
            return _MOST_LARGE_BYTES
        if self.worker.has_unsent_orders:
            return 0
        sizes = (len(call.arguments) for _, call in self.worker.sent[kind].unstarted)
        return _MOST_LARGE_BYTES - sum(size for size in sizes if size > _LARGE)


def assign_calls(
    waiting: deque[Call], room: dict[SlotShare, int], kind: str, now: Micros
) -> dict[SlotShare, list[Call]]:
    """Take calls from `waiting`, each for the share where it should start soonest."""
    batches: dict[SlotShare, list[Call]] = {share: [] for share in room}
    delays = {share: share.expected_delay(kind, now) for share in room}
    if large := [call for call in waiting if len(call.arguments) > _LARGE]:
        small = [call for call in waiting if len(call.arguments) <= _LARGE]
        waiting.clear()
        waiting += small
    while waiting and delays:
        share = min(delays, key=delays.__getitem__)
        delay, slots, batch = delays.pop(share), share.open_slots(kind), batches[share]
        enough = min(delays.values(), default=float("inf")) + _WORTH_SPREADING
        while waiting and len(batch) < room[share] and delay < enough:
            batch.append(call := waiting.popleft())
            delay += call.expected_time / slots
        if len(batch) < room[share]:
            delays[share] = delay
    bytes_left = {share: share.room_for_large(kind) for share in delays} if large else {}
    for call in large:
        if fitting := [
            share for share, left in bytes_left.items() if left > 0 and len(batches[share]) < room[share]
        ]:
            share = min(fitting, key=delays.__getitem__)
            batches[share].append(call)
            bytes_left[share] -= len(call.arguments)
            delays[share] += call.expected_time / share.open_slots(kind)
        else:
            waiting.append(call)
    return {share: batch for share, batch in batches.items() if batch}
