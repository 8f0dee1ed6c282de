"""Runs calls in worker processes. One thread reads the workers' reports and looks after them."""

import logging
import os
import selectors
import threading
import time
from collections.abc import Collection, Sequence

from django_tickwheel.engine.executor import COROUTINE, ISOLATED, THREAD, Call, Executor, Reporter
from django_tickwheel.executors.coroutines import COROUTINES
from django_tickwheel.executors.workers import pipes
from django_tickwheel.executors.workers.template import Template
from django_tickwheel.executors.workers.worker_handle import WorkerHandle
from django_tickwheel.executors.workers.worker_pool import END_TIME, REVIEW_INTERVAL, Mode, WorkerPool
from django_tickwheel.instants import MILLISECOND, SECOND, Micros

logger = logging.getLogger("django_tickwheel")

# Reports are read in batches. The more work waits in the workers, the longer the rest before each read.
_SHORTEST_REST: Micros = 3 * MILLISECOND
_SHORTEST_REST_IF_AWAITED: Micros = MILLISECOND // 5


class Supervisor:
    """Owns the pools. The dispatch loop sends calls itself, to save a wake-up, so one lock guards them."""

    def __init__(
        self,
        template: Template,
        reporter: Reporter,
        processes: int,
        workers: int,
        memory: int | None,
        alias: str,
    ) -> None:
        self._template = template
        self._reporter = reporter
        self._clock = reporter.clock
        self._workers = workers
        self._alias = alias
        self._lock = threading.Lock()
        self._pools = {
            mode: WorkerPool(mode, count, workers, memory, reporter, self._start_worker)
            for mode, count in (
                (Mode.SHARED, min(processes, workers)),
                (Mode.ISOLATED, workers),
                (Mode.FRESH, workers),
            )
        }
        self._selector = selectors.DefaultSelector()
        self._wakeup, self._wakeup_input = os.pipe()
        for descriptor in (self._wakeup, self._wakeup_input):
            os.set_blocking(descriptor, False)
        self._selector.register(self._wakeup, selectors.EVENT_READ)
        self._review_at = self._clock.monotonic()
        self._closing = False
        self._thread = threading.Thread(target=self._supervise, name="tickwheel-supervisor", daemon=True)
        self._thread.start()

    def executor(self, kind: str) -> Executor:
        return _WorkerExecutor(self, kind, COROUTINES if kind == COROUTINE else self._workers)

    def submit(self, kind: str, calls: Sequence[Call]) -> None:
        with self._lock:
            if self._closing:
                for call in calls:
                    self._reporter.ended(call, None)
                return
            if kind != ISOLATED:
                self._pools[Mode.SHARED].submit(kind, calls)
            else:
                self._pools[Mode.FRESH].submit(THREAD, [c for c in calls if c.definition.fresh_process])
                self._pools[Mode.ISOLATED].submit(
                    THREAD, [c for c in calls if not c.definition.fresh_process]
                )
            self._review_soon()

    def withdraw(self, calls: Collection[Call]) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.withdraw(calls)
            self._review_soon()

    def cancel(self, call: Call) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.cancel(call)
            self._review_soon()

    def warn(self, calls: Collection[Call]) -> None:
        wanted = set(calls)
        with self._lock:
            for worker in (worker for pool in self._pools.values() for worker in pool.workers):
                for sent in worker.sent.values():
                    worker.warn(
                        [pair for pair in (*sent.unstarted, *sent.started.items()) if pair[1] in wanted]
                    )
            self._review_soon()

    def close(self) -> None:
        """Each worker runs its exit handlers and ends, even if that cuts off a run."""
        with self._lock:
            if self._closing:
                return
            for pool in self._pools.values():
                pool.end_all()
            self._review_at = self._clock.after(SECOND)
            self._review_soon()
            self._closing = True
        self._thread.join(END_TIME / SECOND + 2)
        self._template.close()

    def _review_soon(self) -> None:
        if self._clock.until(self._review_at) > REVIEW_INTERVAL and not self._closing:
            self._review_at = self._clock.monotonic()
            os.write(self._wakeup_input, b".")

    def _start_worker(self, pool: WorkerPool) -> WorkerHandle:
        worker = WorkerHandle(self._template, self._reporter, isolated=pool.mode is not Mode.SHARED)
        worker.send(pipes.DATABASE, self._alias)
        self._selector.register(worker.reports, selectors.EVENT_READ, (pool, worker))
        self._selector.register(worker.guard_socket, selectors.EVENT_READ, (pool, worker))
        return worker

    def _supervise(self) -> None:
        wait: Micros = 0
        while True:
            events = self._selector.select(wait / SECOND)
            if events and (rest := self._rest_before_reading()):
                time.sleep(rest / SECOND)
                events = self._selector.select(0)
            with self._lock:
                try:
                    wait = self._handle_events(events)
                except Exception:
                    logger.exception("The worker processes could not be looked after.")
                    wait = REVIEW_INTERVAL
                self._review_at = self._clock.after(wait)
                if self._closing and len(self._selector.get_map()) == 1:
                    break
        self._selector.close()
        os.close(self._wakeup)
        os.close(self._wakeup_input)

    def _handle_events(self, events: list[tuple[selectors.SelectorKey, int]]) -> Micros:
        """Serve the ready descriptors. Returns how long to sleep unless woken."""
        dead = []
        for key, _ in events:
            if key.data is None:
                pipes.read_available(self._wakeup)
            elif key.fileobj is key.data[1].guard_socket:
                dead.append(key.data)
            else:
                key.data[1].read_reports()
        for pool, worker in dead:
            self._selector.unregister(worker.reports)
            self._selector.unregister(worker.guard_socket)
            pool.remove_ended(worker)
        pools = [pool for pool in self._pools.values() if pool.is_in_use]
        return min([SECOND, *(each for each in map(WorkerPool.review, pools) if each is not None)])

    def _rest_before_reading(self) -> Micros:
        """While calls wait in the workers, more reports are about to come, and one read can take them all."""
        with self._lock:
            pools = (pool for pool in self._pools.values() if pool.is_in_use)
            sent = [each for pool in pools for worker in pool.workers for each in worker.sent.values()]
            for each in sent:
                each.note_starts()
            if not (waiting := [each for each in sent if each.unstarted]):
                return 0
            lasts = min(each.unstarted_time for each in waiting) // self._workers
            is_awaited = any(each.unstarted[0][1].awaited for each in waiting)
        shortest = _SHORTEST_REST_IF_AWAITED if is_awaited else _SHORTEST_REST
        return min(max(shortest, lasts // 2), REVIEW_INTERVAL)


class _WorkerExecutor(Executor):
    def __init__(self, supervisor: Supervisor, kind: str, slots: int) -> None:
        self._supervisor = supervisor
        self._kind = kind
        self.slots = slots

    def submit(self, calls: Sequence[Call]) -> None:
        self._supervisor.submit(self._kind, calls)

    def withdraw(self, calls: Collection[Call]) -> None:
        self._supervisor.withdraw(calls)

    def cancel(self, call: Call) -> None:
        self._supervisor.cancel(call)

    def warn(self, calls: Collection[Call]) -> None:
        self._supervisor.warn(calls)

    def close(self) -> None:
        self._supervisor.close()
