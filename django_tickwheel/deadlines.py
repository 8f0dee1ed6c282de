"""Cuts a database connection that leaves a statement unanswered.

A proxy can keep a connection open and forward nothing. TCP then sees no fault, and PostgreSQL's drivers
have no time-out for an answer, so another thread has to shut the socket.
"""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any, ParamSpec, TypeVar

logger = logging.getLogger("django_tickwheel")

P = ParamSpec("P")
T = TypeVar("T")

_CHECK_SECONDS = 1.0


class Deadline:
    def __init__(self, connection: Any, seconds: float) -> None:
        self._connection = connection
        self._seconds = seconds
        self._waiting_since: float | None = None
        _watcher.add(self)

    def guard(self, call: Callable[P, T]) -> Callable[P, T]:
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            outer, self._waiting_since = self._waiting_since, monotonic()
            try:
                return call(*args, **kwargs)
            finally:
                self._waiting_since = outer

        return guarded

    def close(self) -> None:
        _watcher.remove(self)

    def cut_if_passed(self, awake_since: float) -> None:
        since, driver = self._waiting_since, self._connection.connection
        if since is None or driver is None or monotonic() - max(since, awake_since) < self._seconds:
            return
        self._waiting_since = None
        logger.error("The database has not answered for %g s. That connection is replaced.", self._seconds)
        with suppress(Exception), socket.fromfd(driver.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy:
            copy.shutdown(socket.SHUT_RDWR)


class _Watcher:
    """One thread for the whole process, which lives while there is a deadline."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = Lock()
        self._deadlines: set[Deadline] = set()
        self._none_left = Event()

    def add(self, deadline: Deadline) -> None:
        with self._lock:
            if not self._deadlines:
                self._none_left = Event()
                Thread(
                    target=self._watch, args=[self._none_left], name="tickwheel-deadlines", daemon=True
                ).start()
            self._deadlines.add(deadline)

    def remove(self, deadline: Deadline) -> None:
        with self._lock:
            self._deadlines.discard(deadline)
            if not self._deadlines:
                self._none_left.set()

    def _watch(self, none_left: Event) -> None:
        awake_since = checked_at = monotonic()
        while not none_left.wait(_CHECK_SECONDS):
            if monotonic() - checked_at > 3 * _CHECK_SECONDS:  # This process was frozen, not the database.
                awake_since = monotonic()
            checked_at = monotonic()
            for deadline in self._deadlines.copy():
                deadline.cut_if_passed(awake_since)


_watcher = _Watcher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.reset)
