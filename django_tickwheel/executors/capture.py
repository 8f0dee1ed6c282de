"""Copies what a run prints and logs to its output, and lets all of it through unchanged."""

import logging
from collections.abc import Callable
from copy import copy
from threading import RLock

from django_tickwheel.executors import streams
from django_tickwheel.executors.context import active_call

_FORMATTER = logging.Formatter("%(levelname)s %(name)s: %(message)s")

_lock = RLock()
_users: set[object] = set()
_log_hook: tuple[Callable[..., None], Callable[..., None]] | None = None  # It has ours, and the one it wraps.


def install(user: object) -> None:
    """Capture until `user` and all others have called `remove`. It may be repeated."""
    with _lock:
        _users.add(user)
        streams.install()
        if _log_hook is None:
            _hook_logging()


def renew(user: object) -> None:
    """Test runners swap the streams between a fixture and its test."""
    if not streams.is_installed():
        install(user)


def remove(user: object) -> None:
    global _log_hook
    with _lock:
        _users.discard(user)
        if _users:
            return
        streams.remove()
        # If a library has wrapped the hook since, it stays. Outside a run it does nothing.
        if _log_hook and logging.Logger.callHandlers is _log_hook[0]:
            logging.Logger.callHandlers = _log_hook[1]  # type: ignore[method-assign]
            _log_hook = None


def _hook_logging() -> None:
    # A handler on the root logger would miss loggers that do not propagate, and would switch off both
    # logging.lastResort and basicConfig().
    global _log_hook
    original = logging.Logger.callHandlers

    def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        call = active_call.get()
        if call is None:
            return original(logger, record)
        try:
            line = _FORMATTER.format(copy(record))  # Formatting would leave its text on the record.
        except Exception:
            line = f"{record.levelname} {record.name}: (this message could not be formatted)"
        call.write(line + "\n")
        token = streams.passing_on.set(True)
        try:
            original(logger, record)
        finally:
            streams.passing_on.reset(token)

    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign, assignment]
    _log_hook = call_handlers, original
