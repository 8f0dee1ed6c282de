"""Standard streams that never make their writer wait or fail, whatever becomes of their reader."""

import atexit
import io
import os
import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

BACKLOG_BYTES = 8 << 20
_FLUSH_SECONDS = 1.0


class Outlet(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self.name = self._descriptor = descriptor
        self._pid = os.getpid()
        self._queue: SimpleQueue[bytes | Event] = SimpleQueue()
        self._accepted = self._written = self._dropped = 0
        Thread(target=self._pump, name="tickwheel-outlet", daemon=True).start()

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        size = len(data := bytes(data))
        if os.getpid() != self._pid:  # a task has forked, and its child has no pump
            self._send(data)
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
        self._queue.put(drained := Event())
        drained.wait(_FLUSH_SECONDS)

    def _pump(self) -> None:
        while True:
            # All that waits goes in one write: under load this thread gets few turns.
            items = [self._queue.get(), *(self._queue.get() for _ in range(self._queue.qsize()))]
            self._send(data := b"".join([item for item in items if isinstance(item, bytes)]))
            self._written += len(data)
            for item in items:
                if isinstance(item, Event):
                    item.set()

    def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]


_outlets: list[Outlet] = []


def decouple_standard_streams() -> None:
    """For the rest of the process. Run lines would otherwise fill a stalled pipe and block each `print`."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None:
            stream.flush()
            outlet: Any = Outlet(stream.fileno())
            _outlets.append(outlet)
            setattr(
                sys, name, io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=True)
            )
    atexit.register(drain_standard_streams)


def drain_standard_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    for outlet in _outlets:
        outlet.drain()
