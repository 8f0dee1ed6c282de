"""Copies what a run prints and logs to its output, and says on its log records which run it is."""

import logging
from collections.abc import Callable
from threading import RLock

from django_tickwheel.executors import streams
from django_tickwheel.executors.context import active_call
from django_tickwheel.executors.log_lines import LogLine, remove_recording_filters
from django_tickwheel.instants import to_datetime

_lock = RLock()
_users: set[object] = set()
_log_hook: tuple[Callable[..., None], Callable[..., None]] | None = None  # This is ours and the original.


def install(user: object) -> None:
    """Capture until `user` and all others have called `remove`. It may be repeated."""
    with _lock:
        _users.add(user)
        streams.install()
        if _log_hook is None:
            _hook_logging()


def renew(user: object) -> None:
    """Install again if the streams were replaced, as test runners do between a fixture and its test."""
    if not streams.is_installed():
        install(user)


def remove(user: object) -> None:
    global _log_hook
    with _lock:
        _users.discard(user)
        if _users:
            return
        streams.remove()
        remove_recording_filters()
        # If a library has wrapped the hook since, it stays. Outside a run it does nothing.
        if _log_hook and logging.Logger.callHandlers is _log_hook[0]:
            logging.Logger.callHandlers = _log_hook[1]  # type: ignore[method-assign]
            _log_hook = None


def _hook_logging() -> None:
    # A handler on the root logger would miss loggers that do not propagate, and would switch off both
    # logging.lastResort and basicConfig(). A record factory or a filter is called before the handlers,
    # and so cannot tell what they redact, nor which writes to the console are theirs.
    global _log_hook
    original = logging.Logger.callHandlers

    def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        call = active_call.get()
        if call is None:
            return original(logger, record)
        run = {"key": call.key, "run_id": call.id, "attempt": call.attempt}
        vars(record).setdefault("tickwheel", run | {"scheduled_for": to_datetime(call.scheduled_for)})
        line = LogLine(logger, record)
        token = streams.passing_on.set(True)
        try:
            with line.watching():
                original(logger, record)
        finally:
            streams.passing_on.reset(token)
        if text := line.text():
            call.write(text)

    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign, assignment]
    _log_hook = call_handlers, original
