"""A worker process as its node sees it. It is used only under the supervisor's lock."""

import os
import re
import signal
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import count, takewhile
from typing import Any

from django_tickwheel.engine.clock import Monotonic
from django_tickwheel.engine.executor import COROUTINE, FULL_SLOT, THREAD, Call, Reporter
from django_tickwheel.engine.run import CANCELLED, CANCELLED_REASON, FAILED, TIMED_OUT, Outcome
from django_tickwheel.executors.tracebacks import OWN_FILES
from django_tickwheel.executors.workers import guard, pipes
from django_tickwheel.executors.workers.template import Template
from django_tickwheel.instants import MILLISECOND, SECOND, Micros
from django_tickwheel.language import gettext_noop
from django_tickwheel.text import storable

# A call that has run for this long is taken to fill its slot, whatever was expected of it.
_LONG: Micros = 20 * MILLISECOND


class SentCalls:
    """The calls of one kind that a worker has been sent and has not ended."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.tickets = pipes.Tickets()
        self.unstarted: deque[tuple[int, Call]] = deque()  # Their tickets were unread when last looked at.
        self.started: dict[int, Call] = {}
        self.last_start_at = reporter.clock.monotonic()
        self.moved_at = self.last_start_at  # A call last started then, or the first one was sent.
        self.unstarted_time: Micros = 0

    def __bool__(self) -> bool:
        return bool(self.unstarted or self.started)

    def expected_time(self, now: Micros) -> Micros:
        running = (
            FULL_SLOT if now - (c.started_at or now) > _LONG else c.expected_time
            for c in self.started.values()
        )
        return self.unstarted_time + sum(running)

    def add(self, numbered: list[tuple[int, Call]]) -> None:
        if not self.unstarted:
            self.moved_at = self._reporter.clock.monotonic()
        self.tickets.issue([ticket for ticket, _ in numbered])
        self.unstarted += numbered
        self.unstarted_time += sum([call.expected_time for _, call in numbered])

    def note_starts(self) -> None:
        if self.unstarted:
            self._mark_started(len(self.unstarted) - self.tickets.count_unread())

    def note_starts_up_to(self, ticket: int) -> None:
        """The worker has reported on this ticket, so it has read all earlier ones too."""
        while self.unstarted and self.unstarted[0][0] <= ticket:
            self._mark_started(1)

    def take_back(self) -> list[Call]:
        self._mark_started(len(self.unstarted) - self.tickets.take_back())
        calls, self.unstarted, self.unstarted_time = [call for _, call in self.unstarted], deque(), 0
        return calls

    def _mark_started(self, number: int) -> None:
        reporter = self._reporter
        for _ in range(number):
            ticket, call = self.unstarted.popleft()
            self.started[ticket] = call
            self.unstarted_time -= call.expected_time
            self.moved_at = self.last_start_at = reporter.clock.monotonic()
            call.started_at = self.moved_at + reporter.clock.offset  # The worker's reports correct this.
            reporter.started(call)


class WorkerHandle:
    def __init__(self, template: Template, reporter: Reporter, *, isolated: bool) -> None:
        self._reporter = reporter
        self._clock = clock = reporter.clock
        self.created_at = self.used_at = clock.monotonic()
        self.is_ready = False
        self.asks_to_retire = False  # It has grown too large, or a run has left a program running.
        self.has_ended_a_call = False
        self.pinged_at: Monotonic | None = None  # It is `None` again once the worker has answered.
        self.told_to_end_at: Monotonic | None = None
        self.is_being_killed = False
        self._timed_out: Call | None = None
        self._numbers = count(1)
        self._by_ticket: dict[int, SentCalls] = {}
        self._decoder = pipes.Decoder()
        self._unsent = bytearray()
        with ExitStack() as ours, ExitStack() as theirs:
            self.sent = {kind: SentCalls(reporter) for kind in (THREAD, COROUTINE)}
            for each in self.sent.values():
                ours.callback(each.tickets.close)
            self.guard_socket, guard_socket = socket.socketpair()
            ours.enter_context(self.guard_socket)
            theirs.enter_context(guard_socket)
            self.reports, reports = _pipe(ours.callback, theirs.callback)
            self._crash_text, crash_text = _pipe(ours.callback, theirs.callback)
            orders, self._orders = os.pipe()
            if not isolated:
                pipes.widen(orders)
            theirs.callback(os.close, orders)
            ours.callback(self._close_orders)
            for descriptor in (self.reports, self._crash_text, self._orders):
                os.set_blocking(descriptor, False)
            tickets = (each.tickets.reading for each in self.sent.values())
            template.start_worker(
                pipes.WorkerEnds(guard_socket.fileno(), orders, reports, crash_text, *tickets),
                isolated=isolated,
            )
            self._descriptors = ours.pop_all()

    @property
    def is_idle(self) -> bool:
        return not self._by_ticket

    @property
    def has_unsent_orders(self) -> bool:
        return bool(self._unsent)

    def send_calls(self, kind: str, calls: Sequence[Call]) -> None:
        sent, numbered = self.sent[kind], [(next(self._numbers), call) for call in calls]
        sent.add(numbered)
        self._by_ticket.update((ticket, sent) for ticket, _ in numbered)
        rows = [
            (
                ticket,
                c.id,
                c.key,
                c.scheduled_for,
                c.attempt,
                c.function.path,
                c.arguments,
                c.start_by,
                c.details,
            )
            for ticket, c in numbered
        ]
        modules = {function.path: function.module for function in {call.function for call in calls}}
        self.warn([(ticket, call) for ticket, call in numbered if call.stopping])
        self.send(pipes.CALLS, kind, self._clock.offset, modules, rows)

    def warn(self, numbered: Sequence[tuple[int, Call]]) -> None:
        if numbered:
            self.send(pipes.WARN, [ticket for ticket, _ in numbered])

    def send(self, *order: Any) -> None:
        if self.told_to_end_at is None:
            self._unsent += pipes.encode(*order)
            self.flush()

    def flush(self) -> None:
        """Send as much as the pipe takes. A worker that does not read must not hold up the node."""
        try:
            if self._unsent:
                del self._unsent[: os.write(self._orders, self._unsent)]
                if self._unsent:  # The worker is reading, and cannot start a call that it has not got yet.
                    for sent in self.sent.values():
                        sent.moved_at = self._clock.monotonic()
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The worker has died, as its guard is about to say.

    def ping(self, kind: str) -> None:
        if self.pinged_at is None:
            self.pinged_at = self._clock.monotonic()
            self.send(pipes.PING, kind)

    def take_back(self, kind: str) -> list[Call]:
        sent = self.sent[kind]
        tickets = [ticket for ticket, _ in sent.unstarted]
        calls = sent.take_back()
        taken_back = tickets[len(tickets) - len(calls) :]
        for ticket in taken_back:
            del self._by_ticket[ticket]
        if taken_back:
            self.send(pipes.TAKEN_BACK, kind, taken_back)
        return calls

    def read_reports(self) -> None:
        while data := pipes.read_available(self.reports):
            for report in self._decoder.feed(data):
                self._note(*report)
            if len(data) < 1 << 16:
                return

    def tell_to_end(self) -> None:
        if self.told_to_end_at is None:
            self.told_to_end_at = self._clock.monotonic()
            self._close_orders()

    def kill(self, *, timed_out: Call | None = None) -> None:
        if not self.is_being_killed:
            self.is_being_killed, self._timed_out = True, timed_out
            with suppress(OSError):
                self.guard_socket.send(guard.KILL_WITH_STACK if timed_out else guard.KILL)

    def close_after_exit(self) -> tuple[dict[str, list[Call]], str]:
        """Fail the calls that the ended worker had started, and close its pipes.

        Returns the calls that it had not started, by kind, and how it ended.
        """
        self.read_reports()
        unstarted = {kind: self.take_back(kind) for kind in self.sent}
        how, crash_text = self._how_it_ended(), _tidy_stacks(pipes.read_available(self._crash_text))
        self._descriptors.close()
        for sent in self.sent.values():
            for call in sent.started.values():
                self._reporter.ended(call, self._outcome_of(call, how, crash_text))
        return unstarted, f"{how}.\n{crash_text}" if crash_text else f"{how}."

    def _note(self, report: str, ticket: int = 0, *details: Any) -> None:
        if report == pipes.ENDED:
            sent = self._by_ticket.pop(ticket)
            sent.note_starts_up_to(ticket)
            self._end(sent.started.pop(ticket), *details)
        elif report == pipes.LIVE and (of_kind := self._by_ticket.get(ticket)):
            of_kind.note_starts_up_to(ticket)
            call = of_kind.started[ticket]
            call.started_at, text, length, call.progress = details
            if length:
                call.write(text, length)
        elif report == pipes.CHECKPOINT and (of_kind := self._by_ticket.get(ticket)):
            of_kind.note_starts_up_to(ticket)
            call = of_kind.started[ticket]
            call.store_checkpoint(call.id, *details)
        elif report == pipes.READY:
            self.is_ready = True
            for sent in self.sent.values():
                sent.moved_at = self._clock.monotonic()
        elif report == pipes.PONG:
            self.pinged_at = None
        elif report == pipes.RETIRE:
            self.asks_to_retire = True

    def _end(self, call: Call, slot_time: Micros, outcome: Outcome | None) -> None:
        call.slot_time, self.used_at = slot_time, self._clock.monotonic()
        if outcome:
            self.has_ended_a_call = True
            if call.output is not None:
                outcome = outcome._replace(output=call.output_text)
        self._reporter.ended(call, outcome)

    def _how_it_ended(self) -> str:
        try:
            status = int(self.guard_socket.recv(16))
        except (OSError, ValueError):
            return gettext_noop("Its process was killed along with its guard process")
        if status < 0:
            words = gettext_noop("Its process was killed by signal %(number)d (%(name)s)")
            return words % {"number": -status, "name": signal.strsignal(-status)}
        return gettext_noop("Its process exited with status %(status)d") % {"status": status}

    def _outcome_of(self, call: Call, how: str, crash_text: str) -> Outcome:
        now = self._clock.now()
        if call is self._timed_out:
            seconds = f"{(call.definition.timeout or 0) / SECOND:g}"
            reason = gettext_noop("Killed at its timeout of %(seconds)s s") % {"seconds": seconds}
            return call.outcome(TIMED_OUT, now, reason, crash_text)
        if call.cancel_requested:
            return call.outcome(CANCELLED, now, CANCELLED_REASON)
        if (others := sum(len(sent.started) for sent in self.sent.values()) - 1) > 0:
            shared = gettext_noop("%(how)s, with %(n)d more under way. Isolate the function that does this")
            how = shared % {"how": how, "n": others}
        return call.outcome(FAILED, now, how, storable(f"{crash_text}{how}."))

    def _close_orders(self) -> None:
        if self._orders >= 0:
            os.close(self._orders)
            self._orders = -1
            self._unsent.clear()


def _pipe(close_reading: Callable[..., object], close_writing: Callable[..., object]) -> tuple[int, int]:
    reading, writing = os.pipe()
    close_reading(os.close, reading)
    close_writing(os.close, writing)
    return reading, writing


def _tidy_stacks(data: bytes) -> str:
    """`faulthandler` lists each thread's frames from the innermost. Ours, and those beyond, are dropped."""
    kept = []
    for block in data.decode(errors="replace").split("\n\n"):
        if not re.match(r"(Current thread|Thread|Stack) .*most recent call first", block):
            kept.append(block.strip())
            continue
        frames = list(
            takewhile(lambda line: not any(own in line for own in OWN_FILES), block.splitlines()[1:])
        )
        if any("threading.py" not in frame for frame in frames):
            kept.append("\n".join(["Stack (most recent call first):", *frames]))
    return storable(
        "".join(f"{block}\n" for block in kept if block and not block.startswith("Extension modules"))
    )
