"""Shares calls out among worker processes, and starts, replaces and ends those.

It is used only under the supervisor's lock.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto

from django_tickwheel.engine.executor import COROUTINE, THREAD, Call, Reporter, reserved_slots
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.run import FAILED
from django_tickwheel.executors import connections
from django_tickwheel.executors.coroutines import COROUTINES, SYNC_THREADS
from django_tickwheel.executors.workers import pipes
from django_tickwheel.executors.workers.slot_shares import SlotShare, assign_calls
from django_tickwheel.executors.workers.worker_handle import WorkerHandle
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros
from django_tickwheel.language import gettext_noop
from django_tickwheel.text import storable

REVIEW_INTERVAL: Micros = 20 * MILLISECOND
# A worker that starts none of its calls for this long is asked whether it is there, and loses them.
_STALLED: Micros = 50 * MILLISECOND
# If it does not answer for this long, new work goes to a successor. Its own runs go on.
_UNANSWERED: Micros = 500 * MILLISECOND
_MOST_PREDECESSORS = 4
_START_TIME: Micros = 2 * MINUTE
END_TIME: Micros = 5 * SECOND
LIFETIME: Micros = 60 * MINUTE


class Mode(Enum):
    SHARED = auto()  # A worker runs many calls at once.
    ISOLATED = auto()  # A worker runs one call at a time.
    FRESH = auto()  # A worker runs one call, and ends.


class WorkerPool:
    def __init__(
        self,
        mode: Mode,
        processes: int,
        threads: int,
        memory: int | None,
        reporter: Reporter,
        start_worker: Callable[["WorkerPool"], WorkerHandle],
    ) -> None:
        self.mode = mode
        self._memory = memory
        self._reporter = reporter
        self._clock = reporter.clock
        self._start_worker = start_worker
        totals = (
            threads,
            reserved_slots(threads) * (mode is Mode.SHARED),
            COROUTINES,
            max(SYNC_THREADS, processes),
        )
        self._shares = [
            SlotShare(index, *((total + processes - 1 - index) // processes for total in totals))
            for index in range(processes)
        ]
        self._count = 0  # This many of the pool's workers are alive.
        self._waiting: dict[str, deque[Call]] = {THREAD: deque(), COROUTINE: deque()}
        self._start_faults = FaultLog(
            self._clock, "Worker processes cannot start", "Worker processes start again.", tolerated=2
        )

    @property
    def workers(self) -> Iterator[WorkerHandle]:
        for share in self._shares:
            yield from filter(None, [share.worker, *share.predecessors])

    @property
    def is_in_use(self) -> bool:
        return self._count > 0 or any(self._waiting.values())

    def submit(self, kind: str, calls: Sequence[Call]) -> None:
        self._waiting[kind] += calls
        self._distribute(kind)

    def withdraw(self, calls: Collection[Call]) -> None:
        wanted = set(calls)
        for kind, waiting in self._waiting.items():
            for worker in self.workers:
                if any(call in wanted for _, call in worker.sent[kind].unstarted):
                    waiting.extendleft(reversed(worker.take_back(kind)))
            for call in wanted.intersection(waiting):
                self._reporter.ended(call, None)
            self._waiting[kind] = deque(call for call in waiting if call not in wanted)
            self._distribute(kind)

    def cancel(self, call: Call) -> None:
        self.withdraw([call])
        for worker in list(self.workers):
            for sent in worker.sent.values():
                for ticket in [ticket for ticket, started in sent.started.items() if started is call]:
                    if self.mode is Mode.SHARED:
                        worker.send(pipes.CANCEL, ticket)
                    else:
                        self._kill_for(worker, call, timed_out=False)

    def review(self) -> Micros | None:
        """Look after the workers. Returns how soon to do so again."""
        waits: list[Micros | None] = []
        for share in self._shares:
            if share.worker:
                waits.append(self._review_worker(share, share.worker))
            waits += [self._review_predecessor(worker) for worker in share.predecessors]
            if share.worker and share.limits != share.limits_sent:
                self._send_limits(share, share.worker)
        for kind, waiting in self._waiting.items():
            self._distribute(kind)
            waits.append(REVIEW_INTERVAL if waiting else None)
        return min((wait for wait in waits if wait is not None), default=None)

    def remove_ended(self, worker: WorkerHandle) -> None:
        """Remove a worker that has ended, however it did, and take back the calls that it had not started."""
        unstarted, how = worker.close_after_exit()
        self._count -= 1
        for share in self._shares:
            if share.worker is worker:
                share.worker = None
            elif worker in share.predecessors:
                share.predecessors.remove(worker)
        for kind, calls in unstarted.items():
            if worker.is_ready or worker.told_to_end_at is not None:
                self._waiting[kind].extendleft(reversed(calls))
            elif calls:
                self._note_failed_start(kind, calls, how)

    def end_all(self) -> None:
        for share in self._shares:
            self._retire(share)
        self.withdraw([call for waiting in self._waiting.values() for call in waiting])
        for worker in self.workers:
            worker.tell_to_end()
            if not worker.is_ready:
                worker.kill()

    def _distribute(self, kind: str) -> None:
        waiting, now = self._waiting[kind], self._clock.now()
        if not waiting:
            return
        room = {share: room for share in self._shares if (room := self._room_in(share, kind)) > 0}
        for share, batch in assign_calls(waiting, room, kind, now).items():
            try:
                (share.worker or self._start_worker_for(share)).send_calls(kind, batch)
            except OSError as error:
                self._note_failed_start(kind, batch, str(error))

    def _room_in(self, share: SlotShare, kind: str) -> int:
        worker = share.worker
        if share.slots(kind) <= 0 or (worker and self._needs_replacing(worker)):
            return 0
        if self.mode is Mode.FRESH:
            return int(worker is None or worker.is_idle)
        return pipes.MOST_TICKETS - (len(worker.sent[kind].unstarted) if worker else 0)

    def _needs_replacing(self, worker: WorkerHandle) -> bool:
        return worker.asks_to_retire or (self.mode is Mode.FRESH and worker.has_ended_a_call)

    def _start_worker_for(self, share: SlotShare) -> WorkerHandle:
        share.worker = worker = self._start_worker(self)
        self._count += 1
        self._send_limits(share, worker)
        return worker

    def _send_limits(self, share: SlotShare, worker: WorkerHandle) -> None:
        share.limits_sent = share.limits
        worker.send(pipes.LIMITS, self._memory, *share.limits_sent)

    def _retire(self, share: SlotShare) -> None:
        """Give the share's worker no more calls. The worker is ended once its runs have."""
        if worker := share.worker:
            share.worker, share.running_at_stall = None, set()
            share.predecessors.append(worker)
            for kind, waiting in self._waiting.items():
                waiting.extendleft(reversed(worker.take_back(kind)))
            # The worker's idle threads end, and so give up their connections.
            worker.send(pipes.LIMITS, None, len(worker.sent[THREAD].started), 0, 0, 0)

    def _review_worker(self, share: SlotShare, worker: WorkerHandle) -> Micros | None:
        clock = self._clock
        worker.flush()
        if not worker.is_ready:
            if clock.since(worker.created_at) > _START_TIME:
                worker.kill()
            return REVIEW_INTERVAL
        self._start_faults.succeeded()
        for kind, sent in worker.sent.items():
            sent.note_starts()
            if sent.unstarted and clock.since(sent.moved_at) >= _STALLED:
                self._move_stalled_calls(share, worker, kind)
        unanswered = worker.pinged_at is not None and clock.since(worker.pinged_at) >= _UNANSWERED
        if (
            self._needs_replacing(worker)
            or (unanswered and len(share.predecessors) < _MOST_PREDECESSORS)
            or (worker.is_idle and clock.since(worker.used_at) >= connections.IDLE_SECONDS * SECOND)
            or clock.since(worker.created_at) >= LIFETIME
        ):
            self._retire(share)
            return None
        until_timeout = self._enforce_timeout(worker)
        if (
            worker.pinged_at is not None
            or worker.has_unsent_orders
            or any(s.unstarted for s in worker.sent.values())
            # More calls are likely to follow, and each batch would otherwise have to wake the supervisor.
            or clock.since(worker.used_at) < REVIEW_INTERVAL
        ):
            return min(REVIEW_INTERVAL, until_timeout or REVIEW_INTERVAL)
        return until_timeout

    def _move_stalled_calls(self, share: SlotShare, worker: WorkerHandle, kind: str) -> None:
        """Move the calls that a worker is not starting to one that can, if there is one."""
        sent = worker.sent[kind]
        if len(sent.started) < share.open_slots(kind):
            share.running_at_stall = {call for each in worker.sent.values() for call in each.started.values()}
            worker.ping(kind)
        if any(
            other is not share and other.has_free_slot(kind) and not other.is_slow for other in self._shares
        ):
            self._waiting[kind].extendleft(reversed(worker.take_back(kind)))

    def _review_predecessor(self, worker: WorkerHandle) -> Micros | None:
        worker.flush()
        if not worker.is_idle and worker.told_to_end_at is None:
            return self._enforce_timeout(worker)
        worker.tell_to_end()
        if worker.told_to_end_at is not None and self._clock.since(worker.told_to_end_at) >= END_TIME:
            worker.kill()
        return None

    def _enforce_timeout(self, worker: WorkerHandle) -> Micros | None:
        """Kill the worker if its call has timed out. Otherwise return the time until any timeout."""
        sent = worker.sent[THREAD]
        if self.mode is Mode.SHARED or not sent.started or worker.is_being_killed:
            return None
        call = next(reversed(sent.started.values()))  # The report on an earlier one may still be unread.
        if call.definition.timeout is None:
            return None
        if (left := call.definition.timeout - self._clock.since(sent.last_start_at)) > 0:
            return left
        self._kill_for(worker, call, timed_out=True)
        return None

    def _kill_for(self, worker: WorkerHandle, call: Call, *, timed_out: bool) -> None:
        """Kill the worker to stop a call. Its other calls are taken back first, so that it starts none."""
        self._waiting[THREAD].extendleft(reversed(worker.take_back(THREAD)))
        worker.read_reports()
        if call in worker.sent[THREAD].started.values():
            for share in self._shares:
                if share.worker is worker:
                    self._retire(share)
            worker.kill(timed_out=call if timed_out else None)

    def _note_failed_start(self, kind: str, calls: list[Call], how: str) -> None:
        """Queue the calls again. After three failed starts their runs fail, so that somebody hears of it."""
        self._start_faults.failed(how)
        if self._start_faults.failures < 3:
            self._waiting[kind].extendleft(reversed(calls))
            return
        for call in calls:
            call.started_at, reason = self._clock.now(), gettext_noop("Its process could not start")
            self._reporter.started(call)
            self._reporter.ended(
                call, call.outcome(FAILED, call.started_at, reason, storable(f"{reason}.\n{how}"))
            )
