"""Copies what a run prints and logs to its `capture`, and lets all of it through unchanged."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from threading import RLock
from typing import Any

from django_tickwheel.engine.run import Run
from django_tickwheel.executors.context import active_run
from django_tickwheel.executors.output import Output

_STREAMS = ("stdout", "stderr")
_FORMATTER = logging.Formatter("%(levelname)s %(name)s: %(message)s")

_lock = RLock()
_users: set[object] = set()
# print() holds no reference to sys.stdout, so freeing one that another thread is using crashes CPython.
_recent_tees: "deque[_Tee]" = deque(maxlen=16)
_handling = ContextVar("tickwheel_handling", default=False)  # passing on what is recorded already
_log_hook: tuple[Callable[..., None], Callable[..., None]] | None = None  # ours, and the one it wraps


def install(user: object) -> None:
    """Capture until `user` and all others have called `remove`. May be repeated."""
    with _lock:
        _users.add(user)
        for name in _STREAMS:
            stream = getattr(sys, name)
            if stream is not None and type(stream) is not _Tee:
                setattr(sys, name, _tee_for(stream))
        if _log_hook is None:
            _hook_logging()


def renew(user: object) -> None:
    """Test runners swap the streams between a fixture and its test."""
    if type(sys.stdout) is not _Tee:
        install(user)


def remove(user: object) -> None:
    global _log_hook
    with _lock:
        _users.discard(user)
        if _users:
            return
        for name in _STREAMS:
            if type(stream := getattr(sys, name)) is _Tee:
                setattr(sys, name, stream.wrapped)
        # If a library has wrapped the hook since, it stays; outside a run it does nothing.
        if _log_hook and logging.Logger.callHandlers is _log_hook[0]:
            logging.Logger.callHandlers = _log_hook[1]  # type: ignore[method-assign]
            _log_hook = None


def _tee_for(stream: object) -> "_Tee":
    tee = next((tee for tee in _recent_tees if tee.wrapped is stream), None)
    if tee is None:
        _recent_tees.append(tee := _Tee(stream))
    return tee


def _record(run: Run, text: str) -> None:
    if run.capture is None:
        with _lock:
            if run.capture is None:
                run.capture = Output()
    run.capture.write(text)


def _hook_logging() -> None:
    # A handler on the root logger would miss loggers that do not propagate, and would switch off both
    # logging.lastResort and basicConfig().
    global _log_hook
    original = logging.Logger.callHandlers

    def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        run = active_run.get()
        if run is None:
            return original(logger, record)
        try:
            line = _FORMATTER.format(copy(record))  # formatting caches on the record
        except Exception:
            line = f"{record.levelname} {record.name}: (this message could not be formatted)"
        _record(run, line + "\n")
        muted = _handling.set(True)
        try:
            original(logger, record)
        finally:
            _handling.reset(muted)

    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign, assignment]
    _log_hook = call_handlers, original


class _Tee:
    """Stands in for a standard stream, or for its binary buffer."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    @property
    def buffer(self) -> "_Tee":
        return _Tee(self.wrapped.buffer)

    def write(self, data: Any) -> Any:
        run = active_run.get()
        if run is None or _handling.get():
            return self.wrapped.write(data)
        muted = _handling.set(True)  # what it wraps may wrap another of ours
        try:
            self._pass_on(data)
        finally:
            _handling.reset(muted)
        if data:
            _record(run, data if isinstance(data, str) else str(data, errors="replace"))
        return len(data)

    def _pass_on(self, data: Any) -> None:
        # The run has its copy, so it does not fail for a console that is gone or lacks a character.
        with suppress(OSError):
            try:
                self.wrapped.write(data)
            except UnicodeEncodeError:
                self.wrapped.write(data.encode("ascii", "backslashreplace").decode())

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)
