"""Runs `async def` functions on one event loop, which has a thread to itself."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context

from asgiref.sync import SyncToAsync, ThreadSensitiveContext

from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.run import SUCCEEDED, Run
from django_tickwheel.executors import capture, connections, outcomes
from django_tickwheel.executors.context import active_run
from django_tickwheel.executors.pool import withdraw
from django_tickwheel.executors.sync_threads import Lease, SyncThreads

_CLOSE_SECONDS = 1.0  # for coroutines to answer their cancellation


class CoroutineExecutor(Executor):
    slots = 1000

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._queue: deque[Run] = deque()  # whoever takes a run out must end it
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(name="tickwheel-loop", target=self._run_loop, daemon=True)
        self._closed = False
        # The rest belongs to the loop's thread.
        self._sync_threads = SyncThreads()
        self._stopping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._cancellable: dict[Run, asyncio.Task[None]] = {}
        capture.install(self)

    def submit(self, runs: Sequence[Run]) -> None:
        self._queue.extend(runs)
        with self._lock:
            if not self._closed:
                capture.renew(self)
                if self._loop is None:
                    self._loop = asyncio.new_event_loop()
                    self._thread.start()
                self._loop.call_soon_threadsafe(self._fill_slots)
                return
        withdraw(runs, self._queue, self._reporter)

    def hand_back_stale(self) -> None:
        # From the caller's thread, since the loop may be the very thing that is stuck.
        now = self._reporter.clock.monotonic()
        withdraw([run for run in self._queue.copy() if now > run.start_by], self._queue, self._reporter)

    def cancel(self, run: Run) -> None:
        withdraw([run], self._queue, self._reporter)
        with self._lock:
            if self._loop and not self._closed:
                self._loop.call_soon_threadsafe(self._cancel, run)

    def close(self) -> None:
        with self._lock:
            loop = None if self._closed else self._loop
            self._closed = True
        withdraw(self._queue.copy(), self._queue, self._reporter)
        if loop:
            asyncio.run_coroutine_threadsafe(self._wind_down(), loop)
            if threading.current_thread() is not self._thread:
                self._thread.join(2 * _CLOSE_SECONDS)
        capture.remove(self)

    def _run_loop(self) -> None:
        assert self._loop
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
        for run in list(self._cancellable):
            run.cancel_requested = True
            self._cancel(run)
        others = asyncio.all_tasks() - self._tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if tasks := others | self._tasks:
            await asyncio.wait(tasks, timeout=_CLOSE_SECONDS)
        self._stopping = True
        loop.stop()

    def _fill_slots(self) -> None:
        # Runs stay in the queue until the last moment, where a blocked loop cannot keep them from going back.
        for _ in range(min(len(self._queue), self.slots - len(self._tasks))):
            self._tasks.add(asyncio.create_task(self._serve_next(), context=Context()))

    def _cancel(self, run: Run) -> None:
        if task := self._cancellable.pop(run, None):
            task.cancel()

    async def _serve_next(self) -> None:
        task = asyncio.current_task()
        assert task
        try:
            try:
                run = self._queue.popleft()
            except IndexError:
                return
            if outcomes.begin(run, self._reporter):
                await self._call(run, task)
                outcomes.end(run, self._reporter)
            else:
                outcomes.end_unstarted(run, self._reporter)
        finally:
            self._tasks.remove(task)
            if self._queue and len(self._tasks) == self.slots - 1:
                self._fill_slots()

    async def _call(self, run: Run, task: asyncio.Task[None]) -> None:
        lease, scope = Lease(self._sync_threads), ThreadSensitiveContext()
        SyncToAsync.context_to_thread_executor[scope] = lease
        SyncToAsync.thread_sensitive_context.set(scope)
        active_run.set(run)
        self._cancellable[run] = task
        try:
            outcomes.set_result(run, await run.task.call())
            run.status = SUCCEEDED
        except BaseException as error:
            if self._loop and self._loop.is_closed():  # abandoned, and now being collected
                raise
            if isinstance(error, asyncio.CancelledError) and run.cancel_requested:
                outcomes.set_cancelled(run)
            else:
                outcomes.set_raised(run, error)
        self._cancellable.pop(run, None)
        with suppress(asyncio.CancelledError):  # the function may have cancelled its own task
            if await lease.end():
                outcomes.set_left_transaction(run)
        active_run.set(None)
