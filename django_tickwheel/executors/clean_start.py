"""What a thread does around each call, so that nothing of one run reaches the next."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from django.core.cache import caches

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import Outcome
from django_tickwheel.executors.calling import call_function, with_open_transaction
from django_tickwheel.executors.connections import ThreadConnections

_CLONE_FS = 0x200


class CleanStart:
    """Make it in the thread that it serves. `is_alone` says whether no other thread is in a function."""

    def __init__(self, clock: Clock, home: bytes, is_alone: Callable[[], bool]) -> None:
        self._clock = clock
        self._context = thread_context()
        self._directory = WorkingDirectory(home, is_alone)
        self._connections = ThreadConnections()

    def call(self, call: Call) -> Outcome:
        self._connections.before()
        return with_open_transaction(
            self._context.copy().run(call_function, call, self._clock), self._tidy_up()
        )

    def close(self) -> None:
        self._connections.close()

    def _tidy_up(self) -> bool:
        self._directory.restore()
        return self._connections.after()


class WorkingDirectory:
    """Restores the working directory: the thread's own on Linux, elsewhere only if no other run needs it.

    `home` must have been read before any run began. A new thread may start in a directory that a run chose.
    """

    def __init__(self, home: bytes, is_alone: Callable[[], bool]) -> None:
        self._is_alone = is_alone
        self._home = home
        # Unlike `os`, this keeps the GIL. To get it back could take a thousand times as long as the call.
        libc = ctypes.PyDLL(None) if sys.platform == "linux" else None
        self._change_own = libc.chdir if libc and libc.unshare(_CLONE_FS) == 0 else None
        if self._change_own:
            self._change_own(home)

    def restore(self) -> None:
        if self._change_own:
            self._change_own(self._home)
        elif current_directory() != self._home and self._is_alone():
            with suppress(OSError):
                os.chdir(self._home)


def thread_context() -> Context:
    """What each run on this thread gets a copy of: nothing but its cache clients, which would reconnect."""
    context = Context()
    for alias in caches:
        with suppress(Exception):  # A function that uses a broken cache gets the error itself.
            context.run(caches.__getitem__, alias)
    return context


def current_directory() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # The directory has been deleted.
        return b""
