"""A bounded pool of threads that take calls from one queue, with as few at work as keep the interpreter busy.

Functions that mostly compute only slow each other down: sixteen threads get through half as many ORM
queries as one. Functions that mostly wait need a thread each. So the pool learns how much of its time each
function computes, and starts a further call only while those under way leave the interpreter idle. A call
that takes much longer than usual counts as waiting, so nothing is ever stuck behind it.

While the queue has calls that may not start yet, one free thread, the watcher, waits for that to change.
"""

import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from time import monotonic

from django_tickwheel.engine.executor import Call, Executor, Reporter
from django_tickwheel.executors import connections
from django_tickwheel.executors.call_queue import CallQueue

logger = logging.getLogger("django_tickwheel")

# Closing waits this long at most for threads to let go of what they hold.
_CLOSE_SECONDS = 5.0
# The interpreter counts as busy once the calls under way compute for this share of the time.
_BUSY = 0.6
_MIN_SLOW_AFTER, _MAX_SLOW_AFTER = 0.01, 0.02
# Each look of the watcher interrupts a function. So while calls keep ending in time, it looks less often.
_LONGEST_WATCH = 0.05


class CpuUse:
    """How a function uses its thread, judging by its quickest runs: the others may have met contention."""

    __slots__ = ("share", "slow_after")

    def __init__(self) -> None:
        self.share = 0.0  # The function computes for this share of its time.
        self.slow_after = _MAX_SLOW_AFTER  # After this many seconds a call is much slower than usual.

    @property
    def is_known_to_compute(self) -> bool:
        return self.share >= _BUSY

    def learn(self, seconds: float, cpu_seconds: float) -> None:
        if cpu_seconds > self.share * seconds:
            self.share = min(1.0, cpu_seconds / (seconds or 1e-9))
        if 3 * seconds < self.slow_after:
            self.slow_after = max(3 * seconds, _MIN_SLOW_AFTER)


class _Thread(threading.Thread):
    def __init__(self, name: str, work: Callable[["_Thread"], None], lock: threading.Lock) -> None:
        super().__init__(name=name, target=work, args=(self,), daemon=True)
        self.wakeup = threading.Condition(lock)


class Pool(Executor):
    thread_name: str

    def __init__(
        self, reporter: Reporter, slots: int, reserved: int = 0, queue: CallQueue | None = None
    ) -> None:
        self.slots = slots
        self._reserved = reserved
        self._reporter = reporter
        self._queue = CallQueue() if queue is None else queue
        # The key is a path, as a worker may have several objects for one function.
        self._cpu_uses: dict[str, CpuUse] = {}
        # The lock guards the rest.
        self._lock = threading.Lock()
        self._threads: set[_Thread] = set()
        self._busy: dict[_Thread, tuple[CpuUse, float]] = {}  # The float says when the call counts as slow.
        self._idle: list[_Thread] = []  # The one that was used last comes last.
        self._watcher: _Thread | None = None
        self._steady_since = 0.0  # Since then one thread has been enough for the calls in the queue.
        self._closed = False

    @abstractmethod
    def _set_up_thread(self) -> AbstractContextManager[Callable[[Call, CpuUse], None]]:
        """Set a thread up for its life, and give the function with which it serves one call."""

    def submit(self, calls: Sequence[Call]) -> None:
        self._queue.extend(calls)
        with self._lock:
            if not self._closed:
                return self._wake_watcher()
        self.withdraw(calls)

    def withdraw(self, calls: Collection[Call]) -> None:
        self._queue.hand_back(self._reporter, calls)

    def resize(self, slots: int, reserved: int) -> None:
        with self._lock:
            self.slots, self._reserved = slots, reserved
            while self._idle and len(self._threads) > slots:
                self._dismiss(self._idle.pop(0))
            if self._queue:
                self._wake_watcher()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            free = self._threads - self._busy.keys() - {threading.current_thread()}
            for thread in free:
                thread.wakeup.notify()
        self._queue.hand_back(self._reporter)
        deadline = monotonic() + _CLOSE_SECONDS
        for thread in free:
            thread.join(max(0, deadline - monotonic()))

    def _is_alone(self) -> bool:
        return len(self._busy) <= 1

    def _work(self, me: _Thread) -> None:
        with self._set_up_thread() as serve:
            while taken := self._next_call(me):
                serve(*taken)
                del taken  # Its arguments and output would otherwise stay while the thread is idle.

    def _next_call(self, me: _Thread) -> tuple[Call, CpuUse] | None:
        """Wait for the next call. `None` means that the thread is to end."""
        with self._lock:
            is_going_on = self._busy.pop(me, None) is not None
            while me in self._threads and not self._closed and len(self._threads) <= self.slots:
                if self._watcher is me:
                    self._watcher = None
                wait = self._seconds_until_needed()
                if wait == 0:
                    if call := self._queue.take():
                        if self._busy or not is_going_on:
                            self._steady_since = monotonic()
                        return self._begin(me, call)
                elif wait is not None and self._watcher is None:
                    self._watcher = me
                    me.wakeup.wait(max(wait, min((monotonic() - self._steady_since) / 8, _LONGEST_WATCH)))
                    is_going_on = False
                else:
                    is_going_on = False
                    self._idle.append(me)
                    if not me.wakeup.wait(connections.IDLE_SECONDS) and me in self._idle:
                        self._idle.remove(me)
                        break
            self._dismiss(me)
            if self._queue and not self._closed:
                self._wake_watcher()
            return None

    def _seconds_until_needed(self) -> float | None:
        """How long until another thread should start a call; `None` if there is no call to start."""
        if (call := self._queue.peek()) is None:
            return None
        if not self._busy:
            return 0
        if len(self._busy) >= self.slots - self._reserved:
            own = self._cpu_uses.get(call.function.path)
            if sum(cpu_use is own for cpu_use, _ in self._busy.values()) >= self.slots - self._reserved:
                return _MAX_SLOW_AFTER  # The last threads are kept for other functions.
        now = monotonic()
        usual = [(cpu_use.share, until) for cpu_use, until in self._busy.values() if until > now]
        if sum(share for share, _ in usual) < _BUSY:
            return 0
        return min(until for _, until in usual) - now

    def _begin(self, me: _Thread, call: Call) -> tuple[Call, CpuUse]:
        path = call.function.path
        cpu_use = self._cpu_uses.get(path) or self._cpu_uses.setdefault(path, CpuUse())
        self._busy[me] = cpu_use, monotonic() + cpu_use.slow_after
        if self._watcher is None and self._queue:
            self._wake_watcher()
        return call, cpu_use

    def _wake_watcher(self) -> None:
        if self._watcher is None and self._idle:
            self._watcher = self._idle.pop()
        if self._watcher is not None:
            self._watcher.wakeup.notify()
        elif len(self._threads) < self.slots:
            thread = _Thread(self.thread_name, self._work, self._lock)
            try:
                thread.start()
            except RuntimeError:
                logger.exception("Could not start another thread. Runs will wait for the present ones.")
            else:
                self._threads.add(thread)
                self._watcher = thread

    def _dismiss(self, thread: _Thread) -> None:
        self._threads.discard(thread)
        if self._watcher is thread:
            self._watcher = None
        thread.wakeup.notify()
