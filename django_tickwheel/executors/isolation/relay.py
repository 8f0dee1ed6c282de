"""Sends a run's output and progress to the node while the function is still running."""

import os
import threading
import time
from contextlib import suppress

from django_tickwheel.engine.run import Run
from django_tickwheel.executors.isolation.channel import Channel
from django_tickwheel.executors.output import Output

_TICK_SECONDS = 0.1
_WRITES_PER_TICK = 100  # sent at once, so that last words survive a crash; more wait for the tick


class Relay:
    """Takes the place of a run's `capture`."""

    def __init__(self, channel: Channel, run: Run) -> None:
        self._channel, self._run = channel, run
        self._pid = os.getpid()
        self._unsent = Output()
        self._progress = run.progress
        self._writes_left = _WRITES_PER_TICK
        self._lock = threading.Lock()
        self._closed = False

    def write(self, text: str) -> None:
        if os.getpid() == self._pid:  # a fork would garble the channel
            self._unsent.write(text)
            if self._writes_left > 0:
                self._writes_left -= 1
                self._flush()

    def tick(self) -> None:
        self._writes_left = _WRITES_PER_TICK
        self._flush()

    def close(self) -> None:
        with self._lock:
            self._send()
            self._closed = True

    def _flush(self) -> None:
        if self._lock.acquire(blocking=False):  # a signal handler may print in the middle of a send
            try:
                self._send()
            finally:
                self._lock.release()

    def _send(self) -> None:
        progress = self._run.progress
        if not self._closed and (self._unsent.length or progress != self._progress):
            self._progress = progress
            with suppress(OSError):  # the node is gone, and the guard is about to act
                self._channel.send("news", *self._unsent.take(), progress)


class Ticker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="tickwheel-relay", daemon=True)
        self._relay: Relay | None = None
        self._wanted = threading.Event()

    def follow(self, relay: Relay | None) -> None:
        self._relay = relay
        if relay:
            self._wanted.set()

    def run(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            while self._relay:
                time.sleep(_TICK_SECONDS)
                if relay := self._relay:
                    relay.tick()
