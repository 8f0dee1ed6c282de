"""A worker's side of reporting: what it tells its node about each call, while it runs and when it ends."""

import os
import resource
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import Outcome
from django_tickwheel.engine.stores import RunStore
from django_tickwheel.executors.workers import pipes
from django_tickwheel.instants import MILLISECOND, Micros

_TICK_SECONDS = 0.1
# This many lines are sent at once, so that they survive a crash. Further ones wait for the next tick.
_LINES_PER_TICK = 100
_MEASURE_INTERVAL: Micros = 5 * MILLISECOND  # A process cannot grow much in less time.


class RelayedCall(pipes.TicketedCall):
    """A call in a worker. Its `output` holds only what has not been sent to the node yet."""

    relay: "Relay"
    sent_progress: tuple[int, int | None] | None = None

    @property
    def stopping(self) -> bool:
        return self.ticket in self.relay.warned

    @stopping.setter
    def stopping(self, value: bool) -> None:
        self.relay.warned.add(self.ticket)

    def store_checkpoint(self, run_id: int, checkpoint: str) -> bool:
        """Write the checkpoint on the function's connection. With memory storage, send it to the node."""
        if not self.relay.alias:
            self.relay.send(pipes.CHECKPOINT, self.ticket, checkpoint)
            return True
        return _runs_in(self.relay.alias).save_checkpoint(run_id, checkpoint)

    @property
    def output_text(self) -> str:
        return ""

    def write(self, text: str, length: int = 0) -> None:
        if self.relay.pid == os.getpid():  # A fork would garble the pipe.
            self.relay.before_write()
            self.add_output(text)

    def add_output(self, text: str) -> None:
        super().write(text)
        if "\n" in text:
            self.relay.send_line(self)


class Relay:
    def __init__(self, descriptor: int) -> None:
        self.pid = os.getpid()
        self.running: dict[int, RelayedCall] = {}  # The key is a ticket.
        self.warned: set[int] = set()  # These tickets' calls are stopping.
        self.alias = ""
        self.before_write: Callable[[], None] = lambda: None
        self._descriptor = descriptor
        self._lock = threading.RLock()
        self._sending = False
        self._lines_left = _LINES_PER_TICK
        self._most_memory: float | None = None
        self._measured_at: Micros = 0
        self._ticking = threading.Event()
        threading.Thread(target=self._tick, name="tickwheel-relay", daemon=True).start()

    def limit_memory(self, most: int | None) -> None:
        # A limit under the size that it starts with would have every worker replaced after one run.
        self._most_memory = most and max(most, 1.25 * _peak_memory())

    def send(self, *message: Any) -> None:
        self._write(pipes.encode(*message))

    def _write(self, data: bytes) -> None:
        with self._lock:
            self._sending = True
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError:
                pass  # The node is gone, and the guard is about to act.
            finally:
                self._sending = False

    def send_line(self, call: RelayedCall) -> None:
        if self._lines_left > 0:
            self._lines_left -= 1
            self._send_live(call)

    def started(self, call: Call) -> None:
        assert isinstance(call, RelayedCall)
        self.running[call.ticket] = call
        if not self._ticking.is_set():
            self._ticking.set()

    def ended(self, call: Call, outcome: Outcome | None) -> None:
        """Report the call's end before the thread goes on, so that the next call's crash cannot lose it."""
        assert isinstance(call, RelayedCall)
        self.running.pop(call.ticket, None)
        self.warned.discard(call.ticket)
        if call.output is not None:
            self._send_live(call)
        if self._most_memory and outcome and abs(outcome.finished_at - self._measured_at) > _MEASURE_INTERVAL:
            self._measured_at = outcome.finished_at
            if _peak_memory() > self._most_memory:
                self._most_memory = None
                self.send(pipes.RETIRE)
        if outcome and outcome.exception:
            _free_locals(outcome.exception)
        self._write(pipes.encode_end(call.ticket, call.slot_time, outcome))

    def _send_live(self, call: RelayedCall) -> None:
        with self._lock:
            # A signal handler or a finaliser may print in the middle of a send.
            if not self._sending and (
                (call.output and call.output.length) or call.progress != call.sent_progress
            ):
                call.sent_progress = call.progress
                text, length = call.output.take() if call.output else ("", 0)
                self.send(pipes.LIVE, call.ticket, call.started_at, text, length, call.sent_progress)

    def _tick(self) -> None:
        while self._ticking.wait():
            time.sleep(_TICK_SECONDS)
            self._ticking.clear()
            self._lines_left = _LINES_PER_TICK
            for call in list(self.running.values()):
                self._ticking.set()
                self._send_live(call)


@cache
def _runs_in(alias: str) -> RunStore:
    from django_tickwheel.storage.database.runs import DatabaseRuns  # It needs the models to be loaded.

    return DatabaseRuns(alias)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _free_locals(error: BaseException | None) -> None:
    """Clear the exception's frames. One that is kept in a variable makes a cycle that outlives the run."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        with suppress(Exception):
            traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
