"""Threads for the `sync_to_async` calls of coroutines, and so for Django's async ORM.

Left alone, asgiref puts all such calls on one thread, where a slow one holds up the rest; or it starts a
thread, and so a connection, for each run. Here a run borrows a lasting thread on its first call
and keeps it to its end. Runs share a thread only when all are taken.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, closing
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from django_tickwheel.executors import connections, forks
from django_tickwheel.executors.clean_start import WorkingDirectory
from django_tickwheel.executors.connections import ThreadConnections

Wrapper = Callable[[], AbstractContextManager[object]]

_wrappers: ContextVar[tuple[Wrapper, ...]] = ContextVar("tickwheel_sync_wrappers", default=())


def wrap_sync_calls(wrapper: Wrapper) -> None:
    """Wrap each further call that this run makes on a borrowed thread, which other runs may share."""
    _wrappers.set((*_wrappers.get(), wrapper))


def _within(wrapper: Wrapper, work: Callable[[], Any]) -> Any:
    with wrapper():
        return work()


class _Request(NamedTuple):
    lease: "Lease"
    future: "Future[Any]"
    work: Callable[[], Any] | None  # `None` ends the lease.


class SyncThread(threading.Thread):
    def __init__(self, home: bytes) -> None:
        super().__init__(name="tickwheel-sync", daemon=True)
        self._home = home
        self.calls: SimpleQueue[_Request | None] = SimpleQueue()
        self.leases = 0
        self.in_function = False
        self.free_since = 0.0
        self.kept_for: Lease | None = None  # The connections have state that belongs to this lease.

    def run(self) -> None:
        held_back: deque[_Request] = deque()
        self._directory = WorkingDirectory(self._home, lambda: False)
        with closing(ThreadConnections()) as own:
            while call := self.calls.get():
                # One run's queries must not slip into another's transaction or changed session.
                if self.kept_for not in (None, call.lease):
                    held_back.append(call)
                    continue
                self._serve(call, own)
                while held_back and (call := self._next_allowed(held_back)):
                    held_back.remove(call)
                    self._serve(call, own)

    def _next_allowed(self, calls: deque[_Request]) -> _Request | None:
        return next((call for call in calls if self.kept_for in (None, call.lease)), None)

    def _serve(self, call: _Request, own: ThreadConnections) -> None:
        if call.work is None:
            self.kept_for = None
            call.future.set_running_or_notify_cancel()
            left_open = own.after()
            self._directory.restore()
            if not call.future.cancelled():
                call.future.set_result(left_open)
        elif call.future.set_running_or_notify_cancel():
            if self.kept_for is None:
                own.before()
            self.in_function, pid = True, os.getpid()
            try:
                answer = partial(call.future.set_result, call.work())
            except BaseException as error:
                forks.exit_if_forked(pid, error)
                answer = partial(call.future.set_exception, error)
            forks.exit_if_forked(pid, None)
            self.in_function = False
            self.kept_for = call.lease if own.has_state() else None
            answer()
            del answer, call  # They hold an exception, whose traceback holds this frame.


class SyncThreads:
    """The threads that runs may borrow. Only the event loop's thread uses this."""

    def __init__(self, most: int, home: bytes) -> None:
        self._home = home
        self._most = most
        self._sync_threads: list[SyncThread] = []

    def borrow(self) -> SyncThread:
        # The first of equals wins, so light load stays on one thread and one connection.
        thread = min(
            self._sync_threads,
            key=lambda thread: (thread.kept_for is not None, thread.in_function, thread.leases),
            default=None,
        )
        if thread is None or (thread.leases and len(self._sync_threads) < self._most):
            thread = SyncThread(self._home)
            thread.start()
            self._sync_threads.append(thread)
        thread.leases += 1
        return thread

    def retire_idle(self) -> None:
        long_ago = monotonic() - connections.IDLE_SECONDS
        for thread in [
            thread for thread in self._sync_threads if not thread.leases and thread.free_since < long_ago
        ]:
            self._sync_threads.remove(thread)
            thread.calls.put(None)

    def close(self, timeout: float) -> None:
        deadline = monotonic() + timeout
        for thread in self._sync_threads:
            thread.calls.put(None)
        for thread in self._sync_threads:
            if not thread.in_function:
                thread.join(deadline - monotonic())


class Lease(Executor):
    """One run's claim to a thread, in the form that asgiref takes."""

    def __init__(self, threads: SyncThreads) -> None:
        self._sync_threads = threads
        self.thread: SyncThread | None = None
        self.ended = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        if self.ended:
            raise RuntimeError("The run has ended. Await the tasks that it creates before it returns.")
        self.thread = self.thread or self._sync_threads.borrow()
        work = partial(fn, *args, **kwargs)
        for wrapper in reversed(_wrappers.get()):
            work = partial(_within, wrapper, work)
        return self._send(self.thread, work)

    async def end(self) -> bool:
        """Wait for the calls under way, and say whether they left a transaction open."""
        self.ended = True
        if self.thread is None:
            return False
        try:
            return bool(await asyncio.wrap_future(self._send(self.thread, None)))
        except asyncio.CancelledError:  # The function may have cancelled its own task.
            return False
        finally:
            self.thread.leases -= 1
            self.thread.free_since = monotonic()

    def _send(self, thread: SyncThread, work: Callable[[], Any] | None) -> "Future[Any]":
        call = _Request(self, Future(), work)
        thread.calls.put(call)
        return call.future
