"""Runs `async def` functions on one event loop, which has a thread to itself."""

import asyncio
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from contextvars import Context

from asgiref.sync import SyncToAsync, ThreadSensitiveContext

from django_tickwheel.engine.executor import Call, Executor, Reporter
from django_tickwheel.engine.run import CANCELLED, CANCELLED_REASON, Outcome
from django_tickwheel.executors import calling, capture, connections
from django_tickwheel.executors.call_queue import CallQueue, SlotTimer
from django_tickwheel.executors.clean_start import WorkingDirectory
from django_tickwheel.executors.context import active_call
from django_tickwheel.executors.sync_threads import Lease, SyncThreads

# A node has at most this many coroutines under way, and this many threads for their synchronous calls.
COROUTINES, SYNC_THREADS = 1000, 16
# When closing, coroutines get this long to answer their cancellation.
_CLOSE_SECONDS = 1.0


class CoroutineExecutor(Executor):
    def __init__(
        self,
        reporter: Reporter,
        home: bytes,
        slots: int = COROUTINES,
        sync_threads: int = SYNC_THREADS,
        queue: CallQueue | None = None,
    ) -> None:
        self.slots = slots
        self._reporter = reporter
        self._home = home
        self._queue = CallQueue() if queue is None else queue
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(name="tickwheel-loop", target=self._run_loop, daemon=True)
        self._closed = False
        # The rest belongs to the loop's thread.
        self._sync_threads = SyncThreads(sync_threads, home)
        self._timer = SlotTimer()
        self._stopping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._cancellable: dict[Call, asyncio.Task[None]] = {}
        capture.install(self)

    def submit(self, calls: Sequence[Call]) -> None:
        self._queue.extend(calls)
        if not self.call_soon(self._fill_slots):
            self.withdraw(calls)

    def call_soon(self, callback: Callable[[], object]) -> bool:
        """Have the loop call `callback`. Returns False if the executor is closed."""
        with self._lock:
            if self._closed:
                return False
            capture.renew(self)
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            self._loop.call_soon_threadsafe(callback)
            return True

    def withdraw(self, calls: Collection[Call]) -> None:
        # This is done on the caller's thread, since the loop may be the very thing that is stuck.
        self._queue.hand_back(self._reporter, calls)

    def cancel(self, call: Call) -> None:
        self.withdraw([call])
        self.call_soon(lambda: self._cancel(call))

    def close(self) -> None:
        with self._lock:
            loop = None if self._closed else self._loop
            self._closed = True
        self._queue.hand_back(self._reporter)
        if loop:
            asyncio.run_coroutine_threadsafe(self._wind_down(), loop)
            if threading.current_thread() is not self._thread:
                self._thread.join(2 * _CLOSE_SECONDS)
        capture.remove(self)

    def _run_loop(self) -> None:
        assert self._loop
        # The coroutines share this thread, so its directory is put back only when one is alone.
        self._directory = WorkingDirectory(self._home, lambda: True)
        self._loop.call_soon(self._retire_sync_threads)
        while not self._stopping:
            # asyncio lets these out of the loop when a task that a function has created raises one.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()
        self._sync_threads.close(_CLOSE_SECONDS)

    def _retire_sync_threads(self) -> None:
        self._sync_threads.retire_idle()
        asyncio.get_running_loop().call_later(connections.IDLE_SECONDS / 2, self._retire_sync_threads)

    async def _wind_down(self) -> None:
        loop = asyncio.get_running_loop()
        for call in list(self._cancellable):
            call.cancel_requested = True
            self._cancel(call)
        others = asyncio.all_tasks() - self._tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if tasks := others | self._tasks:
            await asyncio.wait(tasks, timeout=_CLOSE_SECONDS)
        self._stopping = True
        loop.stop()

    def _fill_slots(self) -> None:
        # Calls stay queued until the last moment, so that a blocked loop cannot keep them from going back.
        for _ in range(min(len(self._queue), self.slots - len(self._tasks))):
            self._tasks.add(asyncio.create_task(self._serve_next(), context=Context()))

    def _cancel(self, call: Call) -> None:
        if task := self._cancellable.pop(call, None):
            task.cancel()

    async def _serve_next(self) -> None:
        task = asyncio.current_task()
        assert task
        try:
            if (call := self._queue.take()) and calling.begin(call, self._reporter):
                lease = Lease(self._sync_threads)
                self._end(call, await self._call(call, task, lease), await lease.end())
        finally:
            self._tasks.remove(task)
            if self._queue and len(self._tasks) == self.slots - 1:
                self._fill_slots()

    async def _call(self, call: Call, task: asyncio.Task[None], lease: Lease) -> Outcome:
        scope, clock = ThreadSensitiveContext(), self._reporter.clock
        SyncToAsync.context_to_thread_executor[scope] = lease
        SyncToAsync.thread_sensitive_context.set(scope)
        active_call.set(call)
        self._cancellable[call] = task
        try:
            value = await calling.await_function(call)
        except BaseException as error:
            if self._loop and self._loop.is_closed():  # The run was abandoned, and is being collected.
                raise
            if isinstance(error, asyncio.CancelledError) and call.cancel_requested:
                return call.outcome(CANCELLED, clock.now(), CANCELLED_REASON)
            return calling.raised(call, error, clock)
        finally:
            self._cancellable.pop(call, None)
        return calling.returned(call, value, clock)

    def _end(self, call: Call, outcome: Outcome, left_transaction_open: bool) -> None:
        active_call.set(None)
        if not self._cancellable:
            self._directory.restore()
        now = self._reporter.clock.now()
        call.slot_time = self._timer.measure(call.started_at or now, now, self.slots)
        # A synchronous call that was under way when it was cancelled has gone on until now.
        outcome = outcome._replace(finished_at=now, output=call.output_text)
        self._reporter.ended(call, calling.with_open_transaction(outcome, left_transaction_open))
