"""A bounded pool of threads that take runs from one queue.

At most one thread is being woken at any time. A thread that takes a run and leaves others in the queue
sees to it that one is. That one gets the GIL only when the function blocks or has had its turn, and then
does the same. So a batch of instant functions is done by one thread, and slow ones fan out at once.

Short functions that keep the GIL busy, such as one ORM query, only slow each other down: sixteen threads
get through half as many as two. So while the process is saturated, one thread leads, one stands by to take
over as soon as the queue stops moving, and the rest go idle.
"""

import logging
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from django_tickwheel.engine.dispatch.lanes import SLICE
from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.run import Run
from django_tickwheel.executors import connections
from django_tickwheel.executors.outcomes import end_unstarted

logger = logging.getLogger("django_tickwheel")

CLOSE_SECONDS = 5.0  # the longest that closing waits for threads to let go of what they hold
_GLANCE_SECONDS = 0.002

_SATURATED = 0.5  # of one core; a thread that runs queries spends the rest waiting for them


class _CpuGauge:
    def __init__(self) -> None:
        self._reading = (0.0, 0.0, False)

    def saturated(self) -> bool:
        read_at, used_then, saturated = self._reading
        elapsed = time.monotonic() - read_at
        if elapsed > 5 * _GLANCE_SECONDS:
            used = time.process_time()
            saturated = used - used_then > _SATURATED * elapsed
            self._reading = (read_at + elapsed, used, saturated)
        return saturated


def withdraw(runs: Sequence[Run], queue: deque[Run], reporter: Reporter) -> None:
    """End, unstarted, those of the runs that no other thread has taken from the queue."""
    for run in runs:
        try:
            queue.remove(run)
        except ValueError:
            continue
        end_unstarted(run, reporter)


class Worker(threading.Thread):
    def __init__(self, name: str, work: Callable[["Worker"], None]) -> None:
        super().__init__(name=name, target=work, args=(self,), daemon=True)
        self.in_function = False  # closing does not wait for it then
        self.bell = threading.Lock()  # released to wake it
        self.bell.acquire()


class Pool(Executor):
    thread_name: str

    def __init__(self, reporter: Reporter, workers: int) -> None:
        self.slots = workers
        self._reporter = reporter
        self._queue: deque[Run] = deque()  # whoever takes a run out must end it
        self._lock = threading.Lock()
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []  # the most recently used last
        self._waking = False
        self._closed = False
        self._leader: Worker | None = None
        self._cpu = _CpuGauge()

    @abstractmethod
    def _equip(self, worker: Worker) -> AbstractContextManager[Callable[[Run], None]]:
        """For the life of a thread, what it calls to see one run to its end."""

    def submit(self, runs: Sequence[Run]) -> None:
        self._queue.extend(runs)
        if self._closed:
            self._withdraw(runs)
        elif runs and not self._waking:
            self._wake()

    def hand_back_stale(self) -> None:
        if self._queue:
            now = self._reporter.clock.monotonic()
            self._withdraw([run for run in self._queue.copy() if now > run.start_by])

    def cancel(self, run: Run) -> None:
        self._withdraw([run])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers = list(self._workers)
            while self._idle:
                self._idle.pop().bell.release()
        self._withdraw(self._queue.copy())
        deadline = time.monotonic() + CLOSE_SECONDS
        for worker in workers:
            while worker.is_alive() and not worker.in_function and time.monotonic() < deadline:
                if worker is threading.current_thread():
                    break
                worker.join(0.01)

    def _withdraw(self, runs: Sequence[Run]) -> None:
        withdraw(runs, self._queue, self._reporter)

    def _wake(self) -> None:
        with self._lock:
            if self._waking or self._closed:
                return
            if self._idle:
                self._waking = True
                self._idle.pop().bell.release()
                return
            if len(self._workers) >= self.slots:
                return
            self._waking = True
            worker = Worker(self.thread_name, self._work)
            self._workers.add(worker)
        try:
            worker.start()
        except RuntimeError:
            logger.exception("Could not start another thread; runs will wait for the present ones")
            with self._lock:
                self._workers.remove(worker)
                self._waking = False

    def _work(self, worker: Worker) -> None:
        with self._equip(worker) as serve:
            self._waking = False
            while True:
                self._drain(worker, serve)
                if not self._rest(worker):
                    return

    def _drain(self, worker: Worker, serve: Callable[[Run], None]) -> None:
        queue = self._queue
        while queue:
            try:
                if self._leader is not worker and not self._is_needed(worker):
                    return
                run = queue.popleft()
            except IndexError:
                return
            if queue and not self._waking:
                self._wake()
            serve(run)

    def _is_needed(self, worker: Worker) -> bool:
        """Stands by while it is not, unless another thread does. Raises IndexError if all is done."""
        if self._leader is None:
            self._leader = worker
            return True
        if self._queue[0].cost >= SLICE or not self._cpu.saturated():
            return True
        with self._lock:
            if self._waking:
                return False
            self._waking = True
        try:
            while self._cpu.saturated() and (first := self._queue[0]).cost < SLICE:
                time.sleep(_GLANCE_SECONDS)
                if self._queue[0] is first:
                    self._leader = worker
                    break
        finally:
            self._waking = False
        return True

    def _rest(self, worker: Worker) -> bool:
        """Wait for more work. False when the thread is to end."""
        with self._lock:
            if self._closed:
                self._workers.remove(worker)
                return False
            if self._leader is worker:
                self._leader = None
            if self._queue and not self._waking:
                return True
            self._idle.append(worker)
        if not worker.bell.acquire(timeout=connections.IDLE_SECONDS):
            with self._lock:
                if worker in self._idle:
                    self._idle.remove(worker)
                    self._workers.remove(worker)
                    return False
            worker.bell.acquire()  # rung just as the wait ran out
        self._waking = False
        return True
