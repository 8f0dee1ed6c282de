"""A log record as a line of a run's output, with nothing in it that the project's handlers would redact."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from weakref import WeakSet

from django.utils.log import RequireDebugFalse, RequireDebugTrue

from django_tickwheel.functions.secrets import MASK

_FORMATTER = logging.Formatter()
_WORD = re.compile(r"\w+")
_CHUNK = re.compile(r"\S+")
_BLIND_FILTERS = (logging.Filter, RequireDebugTrue, RequireDebugFalse)  # They never read the message.

_passed: ContextVar[dict[logging.Handler, logging.LogRecord] | None] = ContextVar("passed", default=None)
_watched: WeakSet[logging.Handler] = WeakSet()


class _RecordingFilter:
    """As a handler's last filter it sees what the others have made of a record, so that none runs twice."""

    def __init__(self, handler: logging.Handler) -> None:
        self._handler = handler

    def filter(self, record: logging.LogRecord) -> bool:
        if (passed := _passed.get()) is not None:
            passed[self._handler] = copy(record)
        return True


def remove_recording_filters() -> None:
    for handler in list(_watched):
        handler.filters = _own_filters(handler)
    _watched.clear()


class LogLine:
    """Have the handlers called inside `watching`, and then ask for `text`."""

    def __init__(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        self._record, self._level = record, record.levelno
        self._heading = f"{record.levelname} {record.name}: "
        self._handlers = list(_handlers_of(logger))
        self._filtering = [each for each in self._handlers if _reads_messages(each)]
        self._original = _text_of(record)
        self._passed: dict[logging.Handler, logging.LogRecord] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        for handler in self._filtering:
            if not isinstance(handler.filters[-1], _RecordingFilter):
                handler.filters = [*_own_filters(handler), _RecordingFilter(handler)]
                _watched.add(handler)
        token = _passed.set(self._passed)
        try:
            yield
            self._try_other_filters()
        finally:
            _passed.reset(token)

    def text(self) -> str:
        """The line for the run's output, or "" if every handler that could show the record has dropped it."""
        reached = [each for each in self._handlers if self._level >= each.level and not _relays(each)]
        if reached and not self._passed and all(each in self._filtering for each in reached):
            return ""
        versions = [_text_of(record) for record in self._passed.values()]
        text, *others = [each for each in versions if each != self._original] or [self._original]
        for other in others:
            text = _without(text, _missing(self._original, other))
        for handler in self._handlers:
            if handler.formatter and type(handler.formatter) is not logging.Formatter:
                text = _without(text, _left_out_by(handler, self._passed.get(handler, self._record)))
        return f"{self._heading}{text}\n"

    def _try_other_filters(self) -> None:
        """Ask the consoles and files that the record is below the level of, or has yet to reach by a queue.

        Other handlers' filters often limit a rate, which a record that is not theirs must not use up.
        """
        queued = [each for handler in self._handlers for each in _relays(handler)]
        for handler in self._filtering:
            is_unasked = self._level < handler.level or handler in queued
            if is_unasked and isinstance(handler, logging.StreamHandler):
                with suppress(Exception):
                    handler.filter(copy(self._record))


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger:
        for handler in logger.handlers:
            yield from (handler, *_relays(handler))
        logger = logger.parent if logger.propagate else None


def _relays(handler: logging.Handler) -> tuple[logging.Handler, ...]:
    """The handlers behind a `QueueHandler`."""
    return tuple(getattr(getattr(handler, "listener", None), "handlers", ()))


def _own_filters(handler: logging.Handler) -> list["logging._FilterType"]:
    return [each for each in handler.filters if not isinstance(each, _RecordingFilter)]


def _reads_messages(handler: logging.Handler) -> bool:
    return any(type(each) not in _BLIND_FILTERS for each in _own_filters(handler))


def _text_of(record: logging.LogRecord) -> str:
    try:
        return _FORMATTER.format(copy(record))  # Formatting would leave its text on the record.
    except Exception:
        return "(this message could not be formatted)"


def _left_out_by(handler: logging.Handler, record: logging.LogRecord) -> set[str]:
    """The words that the handler's formatter leaves out, which is the only sign of what it redacts."""
    if not isinstance(record.msg, str):  # Structured data is rendered in other words.
        return set()
    try:
        shown = handler.format(copy(record))
        return _missing(_text_of(record) if "most recent call last" in shown else record.getMessage(), shown)
    except Exception:
        return set()


def _missing(text: str, shown: str) -> set[str]:
    if text in shown:
        return set()
    words = set(_WORD.findall(text)) - set(_WORD.findall(shown))
    return {word for word in words if word not in shown and json.dumps(word)[1:-1] not in shown}


def _without(text: str, words: set[str]) -> str:
    def mask(chunk: re.Match[str]) -> str:
        found = [word for word in _WORD.finditer(chunk[0]) if word[0] in words]
        return chunk[0][: found[0].start()] + MASK + chunk[0][found[-1].end() :] if found else chunk[0]

    return _CHUNK.sub(mask, text) if words else text
