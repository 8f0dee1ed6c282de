"""Standard streams that never make their writer wait or fail, whatever becomes of their reader."""

import atexit
import io
import logging
import os
import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

from django_tickwheel.executors.output_log import LoggedStream, OutputLog

BACKLOG_BYTES = 8 << 20
_FLUSH_SECONDS = 1.0


class NonBlockingStream(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self.name = descriptor
        # The copy still leads to the console if something else is put under that number.
        self._descriptor = os.dup(descriptor)
        self._pid = os.getpid()
        self._queue: SimpleQueue[bytes | Event] = SimpleQueue()
        self._accepted = self._written = self._dropped = 0
        Thread(target=self._pump, name="tickwheel-console", daemon=True).start()

    def fileno(self) -> int:
        return self.name

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        size = len(data := bytes(data))
        if os.getpid() != self._pid:  # A function has forked, and its child has no thread to write for it.
            _send(self.name, data)
        elif self._accepted - self._written > BACKLOG_BYTES:
            self._dropped += size
        else:
            if dropped := self._dropped:
                self._dropped = 0
                data = f"\n[{dropped:,} bytes of output were dropped: nothing was reading]\n".encode() + data
            self._accepted += len(data)
            self._queue.put(data)
        return size

    def drain(self) -> None:
        if os.getpid() == self._pid:
            self._queue.put(drained := Event())
            drained.wait(_FLUSH_SECONDS)

    def _pump(self) -> None:
        while True:
            # All that waits goes in one write: under load this thread gets few turns.
            items = [self._queue.get(), *(self._queue.get() for _ in range(self._queue.qsize()))]
            _send(self._descriptor, data := b"".join([item for item in items if isinstance(item, bytes)]))
            self._written += len(data)
            for item in items:
                if isinstance(item, Event):
                    item.set()


def _send(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    with suppress(OSError):
        while rest:
            rest = rest[os.write(descriptor, rest) :]


_streams: list[NonBlockingStream] = []
_output_log: OutputLog | None = None


def log_plain_output() -> OutputLog:
    """Log plain output, from when the streams are decoupled in this process or in a fork of it."""
    global _output_log
    _output_log = OutputLog()
    return _output_log


def decouple_standard_streams() -> dict[int, NonBlockingStream]:
    """Make stdout and stderr non-blocking for good. A pipe that nobody reads would block each `print`."""
    consoles = {}
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if (old := getattr(sys, name)) is None:  # The process was started with it closed.
            continue
        old.flush()
        plain = new = _open(descriptor, old)
        if _output_log and _output_log.take_over(descriptor, name, new):
            plain = _open(descriptor, old)
        consoles[descriptor] = plain.buffer
        setattr(sys, name, LoggedStream(name, plain, new) if _output_log else new)
        for handler in _log_handlers():
            if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is old:
                handler.setStream(new)
    atexit.register(drain_standard_streams)
    return consoles


def _open(descriptor: int, old: object) -> Any:
    raw: Any = NonBlockingStream(descriptor)
    _streams.append(raw)
    return io.TextIOWrapper(raw, getattr(old, "encoding", None), "backslashreplace", line_buffering=True)


def drain_standard_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(ValueError):  # The stream has been closed.
            stream.flush()
    for raw in _streams:
        raw.drain()


def _log_handlers() -> list[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
