"""Under `runscheduler -v 0`, what would be a plain line on the console is logged instead."""

import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context, ContextVar
from threading import Thread
from typing import Any

from django_tickwheel.executors.context import active_call

logger = logging.getLogger("django_tickwheel.output")

_LONGEST_LINE = 64 << 10


class OutputLog:
    """The pipes that carry plain output to the node. They precede the template, so workers share them."""

    def __init__(self) -> None:
        self._node = os.getpid()
        self._pipes: dict[int, tuple[int, int]] = {}
        if logger.level == logging.NOTSET:  # Or the root logger's level would drop what was printed.
            logger.setLevel(logging.INFO)
        logging.captureWarnings(True)

    def open_pipes(self) -> None:
        self._pipes = {descriptor: os.pipe() for descriptor in (1, 2)}

    def take_over(self, descriptor: int, name: str, stream: Any) -> bool:
        """In a worker, point the descriptor at its pipe and return True. In the node, start reading the pipe.

        The node reads the pipe, since a worker could not while a function holds the GIL.
        """
        if descriptor not in self._pipes:
            return False
        reading, writing = self._pipes[descriptor]
        if os.getpid() == self._node:
            Thread(target=_read, args=(reading, name, stream), name="tickwheel-console", daemon=True).start()
            return False
        os.dup2(writing, descriptor)
        return True


class LoggedStream:
    """Logs what a run writes, line by line. All else goes on to the stream that it wraps."""

    def __init__(self, name: str, wrapped: Any, console: Any) -> None:
        self._name, self._wrapped, self._console = name, wrapped, console
        self._unfinished = ContextVar(f"tickwheel_unfinished_{name}", default="")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    @property
    def buffer(self) -> "LoggedStream":
        binary = LoggedStream(self._name, self._wrapped.buffer, self._console)
        binary._unfinished = self._unfinished
        return binary

    def write(self, data: Any) -> Any:
        call = active_call.get()
        if call is None:
            return self._wrapped.write(data)
        text = self._unfinished.get() + (data if isinstance(data, str) else str(data, errors="replace"))
        lines, _, rest = text.rpartition("\n") if len(text) < _LONGEST_LINE else (text, "", "")
        self._unfinished.set(rest)
        # Outside the run's context the record is not added to its output, which has the text already.
        run = {"key": call.key, "run_id": call.id, "attempt": call.attempt}
        Context().run(_log, lines, self._name, self._console, **run)
        return len(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


class LoggedStderr:
    """Stands in for a command's stderr."""

    def write(self, text: str) -> None:
        logger.warning("%s", text.rstrip())


def _read(descriptor: int, name: str, console: Any) -> None:
    with open(descriptor, "rb") as pipe:
        while line := pipe.readline(_LONGEST_LINE):
            with suppress(Exception):  # If this thread ended, the pipe would fill and block its writers.
                _log(line.decode(errors="replace"), name, console)


def _log(text: str, name: str, console: Any, **run: Any) -> None:
    if _is_json_line(text := text.rstrip()):  # A logging library has written it.
        console.write(f"{text}\n")
    elif text:
        logger.info("%s", text, extra={"tickwheel": {"event": "output", "stream": name, **run}})


def _is_json_line(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.startswith("{") and "\n" not in text and isinstance(json.loads(text), dict)
    return False
