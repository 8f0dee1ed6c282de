"""What passes between a node and one of its workers: messages, and tickets.

A ticket is the one place that decides whether a call has started. The node puts one into a pipe for each
call that it sends. The worker must read it before it starts the call, and the node must read it to take the
call back. The kernel gives it to only one of them, even if the worker is frozen or holds the GIL.
"""

import fcntl
import os
import pickle
import struct
import termios
from array import array
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple, cast

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import SUCCEEDED, Outcome
from django_tickwheel.executors.call_queue import CallQueue
from django_tickwheel.instants import Micros

# The node sends these.
DATABASE, CALLS, LIMITS, CANCEL, WARN, PING = "database", "calls", "limits", "cancel", "warn", "ping"
TAKEN_BACK = "taken back"
# The worker sends these.
READY, PONG, LIVE, CHECKPOINT, ENDED, RETIRE = "ready", "pong", "live", "checkpoint", "ended", "retire"

_LENGTH = struct.Struct("I")
# Most reports say no more than that a call succeeded: its ticket, its slot time, its start and its end.
# A length of zero announces one, as pickling it would take longer than a quick function does.
_SUCCESS = struct.Struct("IIqqq")
_NOTHING_MORE = Outcome(SUCCEEDED, 0, 0)[3:]
_TICKET = struct.Struct("I")
# This many tickets fit into any system's pipe, so that writing them never blocks.
MOST_TICKETS = 1000
WIDE = 1 << 20


class WorkerEnds(NamedTuple):
    """The descriptors that a new worker is given."""

    guard_socket: int  # The guard keeps this one, to talk to the node.
    orders: int
    reports: int
    crash_text: int  # The stack of a crash or a time-out is written here.
    thread_tickets: int
    coroutine_tickets: int


def encode(*message: Any) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


def encode_end(ticket: int, slot_time: Micros, outcome: Outcome | None) -> bytes:
    if outcome and outcome.status == SUCCEEDED and outcome[3:] == _NOTHING_MORE:
        return _SUCCESS.pack(0, ticket, slot_time, outcome.started_at, outcome.finished_at)
    return encode(ENDED, ticket, slot_time, outcome and outcome._replace(exception=None))


class Decoder:
    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[tuple[Any, ...]]:
        """The messages that these bytes complete."""
        self._partial += data
        buffer, start, messages = self._partial, 0, []
        while (body := start + _LENGTH.size) <= len(buffer):
            (length,) = _LENGTH.unpack_from(buffer, start)
            if (end := body + length if length else start + _SUCCESS.size) > len(buffer):
                break
            if length:
                messages.append(pickle.loads(buffer[body:end]))
            else:
                _, ticket, slot_time, started_at, finished_at = _SUCCESS.unpack_from(buffer, start)
                messages.append((ENDED, ticket, slot_time, Outcome(SUCCEEDED, started_at, finished_at)))
            start = end
        del buffer[:start]
        return messages


def widen(descriptor: int) -> None:
    """Enlarge a pipe, which speeds up large arguments. Only Linux can, and only within the user's quota."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, WIDE)


def unread_bytes(descriptor: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0])


def read_available(descriptor: int, most: int = 1 << 16) -> bytes:
    """Read what a non-blocking descriptor has, which may be nothing."""
    try:
        return os.read(descriptor, most)
    except BlockingIOError:
        return b""


class Tickets:
    """The node's side. Tickets are numbers that only rise, and are read in order."""

    def __init__(self) -> None:
        self.reading, self._writing = os.pipe()
        os.set_blocking(self.reading, False)

    def issue(self, numbers: Iterable[int]) -> None:
        os.write(self._writing, array(_TICKET.format, numbers))

    def count_unread(self) -> int:
        return unread_bytes(self.reading) // _TICKET.size

    def take_back(self) -> int:
        """Take all that are unread, and say how many they were."""
        return len(read_available(self.reading)) // _TICKET.size

    def close(self) -> None:
        os.close(self.reading)
        os.close(self._writing)


class TicketedCall(Call):
    ticket: int


class TicketedQueue(CallQueue):
    """The worker's side. A call leaves it only with its ticket; one that has lost its ticket is dropped."""

    def __init__(self, tickets: int) -> None:
        super().__init__()
        self._tickets = tickets
        self._lock = Lock()
        self._held = 0  # This ticket has been read, and its call has not yet arrived.

    def take(self) -> Call | None:
        with self._lock:
            # The node writes tickets before their calls, so a call that is here has had its ticket.
            while isinstance(call := super().take(), TicketedCall):
                if not self._held and (data := read_available(self._tickets, _TICKET.size)):
                    (self._held,) = _TICKET.unpack(data)
                if self._held == call.ticket:
                    self._held = 0
                    return call
            return None

    def drop(self, tickets: Iterable[int]) -> None:
        """Drop the calls that the node has taken back, as a pool decides by the first call in its queue."""
        gone = set(tickets)
        with self._lock:
            self._calls = deque(c for c in self._calls if cast(TicketedCall, c).ticket not in gone)

    def remove(self, call: Call) -> bool:
        """Only the node takes calls back."""
        return False
