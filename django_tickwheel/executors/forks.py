"""Gives a process that a function forks what it would have had under cron.

That is the default signal handlers, and no connection that other runs are using. And if it comes back out
of the function it ends there, rather than go on to run the parent's other work a second time.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.cache import caches
from django.db import connections

from django_tickwheel.executors.context import active_call

_replaced_handlers: dict[int, Any] = {}
_descriptors: list[int] = []
_forking = threading.local()
_in_worker = False
# Freeing one of these would say goodbye to the server, and so end the parent's session too.
_inherited: list[object] = []


def handle_signal(number: int, handler: Callable[..., object]) -> None:
    """Set a handler that forks do not inherit."""
    _replaced_handlers.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)


def enter_worker(descriptors: list[int]) -> None:
    """From now on every fork is a function's, and gets these descriptors closed."""
    global _in_worker
    _in_worker, _descriptors[:] = True, descriptors


def exit_if_forked(pid: int, error: BaseException | None) -> None:
    """End the process as Python would at the end of a script, if it is not the one with that id."""
    if os.getpid() == pid:
        return
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if isinstance(code, BaseException):
            traceback.print_exception(code)
        elif not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code if isinstance(code, int) else int(code is not None))


def _block_signals() -> None:
    # A signal that reached the child before its handlers were put back would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _replaced_handlers)


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _set_up_child() -> None:
    while _replaced_handlers:
        signal.signal(*_replaced_handlers.popitem())
    while _descriptors:
        with suppress(OSError):
            os.close(_descriptors.pop())
    if _in_worker or active_call.get():
        _leave_connections_to_parent()
    _unblock_signals()


def _leave_connections_to_parent() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.vendor != "sqlite" or not connection.is_in_memory_db():  # type: ignore[attr-defined]
            _inherited.append(connection.connection)
            connection.connection, connection.in_atomic_block = None, False
        pools = getattr(connection, "_connection_pools", {})
        _inherited.extend(pools.values())
        pools.clear()
    for alias in caches:
        _inherited.extend(caches.all(initialized_only=True))
        with suppress(AttributeError):  # This one has not been used.
            del caches[alias]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_set_up_child)
