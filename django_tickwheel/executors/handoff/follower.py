"""One thread that asks, in batches, what has become of the runs that were sent."""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from threading import Event, Lock, Thread
from typing import Any

from django_tickwheel.engine.clock import Monotonic
from django_tickwheel.engine.executor import Call, Reporter
from django_tickwheel.engine.fault_log import FaultLog, logger
from django_tickwheel.engine.run import CANCELLED, LOST, QUEUED, RUNNING, Outcome
from django_tickwheel.executors.connections import ThreadConnections
from django_tickwheel.executors.handoff.remote import Awaited, Remote, RemoteStatus, describe, with_cause
from django_tickwheel.executors.results import result_text
from django_tickwheel.functions.secrets import secrets_in
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros, in_utc, to_micros, to_timedelta
from django_tickwheel.language import gettext_noop
from django_tickwheel.text import storable
from django_tickwheel.triggers import format_duration

GIVE_UP_AFTER: Micros = 60 * MINUTE
_ROUND: Micros = 50 * MILLISECOND
_LONGEST_PAUSE: Micros = SECOND
_BATCH = 500
_CLOSE_SECONDS = 1.0


class Follower:
    def __init__(self, reporter: Reporter, open_remote: Callable[[], Remote]) -> None:
        self._reporter = reporter
        self._clock = reporter.clock
        self._open_remote = open_remote
        self._arrivals: deque[Awaited] = deque()
        self._awaited: dict[Awaited, None] = {}
        self._read_errors: dict[Any, str] = {}  # Each source that cannot be read has its error here.
        self._faults: dict[Any, FaultLog] = {}
        self._wake_up, self._closed = Event(), Event()
        self._starting = Lock()
        self._thread = Thread(target=self._follow, name="tickwheel-follower", daemon=True)

    def add(self, call: Call, options: dict[str, Any]) -> None:
        sent_at = call.started_at or self._clock.now()
        self._arrivals.append(Awaited(call, options, sent_at, Monotonic(sent_at - self._clock.offset)))
        if not self._wake_up.is_set():
            self._wake_up.set()
            with self._starting:
                if self._thread.ident is None and not self._closed.is_set():
                    self._thread.start()

    def close(self) -> None:
        """Stop asking. The runs stay as they are, for another node to follow."""
        with self._starting:
            self._closed.set()
        self._wake_up.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_SECONDS)

    def _follow(self) -> None:
        with closing(ThreadConnections()) as own, closing(self._open_remote()) as remote:
            rest = _ROUND
            while not self._closed.wait(rest / SECOND):
                began = self._clock.monotonic()
                own.before()
                self._round(remote)
                own.after()
                # Resting for twice as long as a round took leaves most of the process's time to sending.
                rest = min(max(_ROUND, 2 * (self._clock.monotonic() - began)), _LONGEST_PAUSE)
                self._wake_up.clear()
                if not (self._awaited or self._arrivals or self._closed.is_set()):
                    self._wake_up.wait()

    def _round(self, remote: Remote) -> None:
        while self._arrivals:
            self._awaited[self._arrivals.popleft()] = None
        now, by_source = self._clock.monotonic(), defaultdict(list)
        for awaited in [each for each in self._awaited if each.ask_at <= now]:
            # A quick run is noticed quickly, and a long one costs a question a second.
            awaited.ask_at = Monotonic(now + min((now - awaited.since) // 10, _LONGEST_PAUSE))
            try:
                by_source[remote.source(awaited)].append(awaited)
            except Exception as error:
                self._lose(awaited, error)
        for source, due in by_source.items():
            seen, read_error = self._ask(remote, source, due), self._read_errors.get(source)
            for awaited in due:
                try:
                    self._act_on(remote, awaited, seen.get(awaited.call.remote_id), read_error)
                except Exception as error:  # Without this thread, every sent run would stay running.
                    self._lose(awaited, error)

    def _ask(self, remote: Remote, source: Any, due: list[Awaited]) -> dict[str, RemoteStatus]:
        seen: dict[str, RemoteStatus] = {}
        try:
            for start in range(0, len(due), _BATCH):
                seen |= remote.ask(source, due[start : start + _BATCH])
        except Exception as error:
            if source not in self._faults:
                messages = (f"Outcomes {can} be read from {remote.name}" for can in ("cannot", "can again"))
                self._faults[source] = FaultLog(self._clock, *messages, tolerated=0)
            self._read_errors[source] = describe(error)
            self._faults[source].failed(describe(error))
        else:
            if faults := self._faults.pop(source, None):
                faults.succeeded()
            self._read_errors.pop(source, None)
        return seen

    def _act_on(
        self, remote: Remote, awaited: Awaited, seen: RemoteStatus | None, read_error: str | None
    ) -> None:
        if seen and seen.status not in (QUEUED, RUNNING):
            return self._end(awaited, seen)
        if seen:
            self._note_progress(awaited, seen)
        if awaited.call.cancel_requested and not awaited.cancel_tried:
            try:
                done, awaited.cancel_tried = remote.cancel(awaited), True
            except Exception:
                logger.debug("A run could not be cancelled yet.", exc_info=True)
            else:
                if done:
                    return self._end(awaited, RemoteStatus(CANCELLED, done))
        patience = awaited.options.get("give_up_after", GIVE_UP_AFTER)
        if self._clock.monotonic() - awaited.since >= patience + awaited.options.get("countdown", 0) * SECOND:
            self._give_up(remote, awaited, patience, read_error)

    def _give_up(self, remote: Remote, awaited: Awaited, waited: Micros, read_error: str | None) -> None:
        details = {"engine": remote.name, "span": format_duration(to_timedelta(waited))}
        reason = gettext_noop("No outcome came from %(engine)s within %(span)s.") % details
        if read_error:
            doubt = gettext_noop("Outcomes cannot be read.") + " " + read_error
        else:
            doubt = gettext_noop("It may have run, or may yet run.")
        self._end(awaited, RemoteStatus(LOST, f"{reason} {_withdraw_before_retry(remote, awaited) or doubt}"))

    def _note_progress(self, awaited: Awaited, seen: RemoteStatus) -> None:
        call = awaited.call
        if seen.status == RUNNING and not awaited.begun:
            call.started_at, call.output = _within(seen.started_at, awaited.sent_at, self._clock.now()), None
            call.write(_started_on(seen.worker))
        awaited.begun = seen.status == RUNNING
        call.progress = seen.progress or call.progress

    def _lose(self, awaited: Awaited, error: Exception) -> None:
        reason = gettext_noop("Its outcome cannot be looked up.")
        self._end(awaited, RemoteStatus(LOST, with_cause(reason, error)))

    def _end(self, awaited: Awaited, seen: RemoteStatus) -> None:
        self._awaited.pop(awaited, None)
        if not self._closed.is_set():
            conclude(awaited.call, seen, awaited.sent_at, self._reporter)


def conclude(call: Call, seen: RemoteStatus, sent_at: Micros, reporter: Reporter) -> None:
    finished_at = _within(seen.finished_at, sent_at, reporter.clock.now())
    started_at = _within(seen.started_at, sent_at, finished_at) if seen.started_at else call.started_at
    outcome = Outcome(
        seen.status,
        min(started_at or sent_at, finished_at),
        finished_at,
        result=None if seen.result is None else result_text(seen.result),
        output=_started_on(seen.worker) if seen.worker else call.output_text,
        progress=call.progress,
        remote_id=call.remote_id,
        reason=storable(_scrubbed(call, seen.reason)),
        error=storable(_scrubbed(call, seen.error)),
    )
    reporter.ended(call, outcome)


def _scrubbed(call: Call, text: str) -> str:
    return text and secrets_in(None, [], {}, call.definition.routing).scrub(call.secrets().scrub(text))


def _withdraw_before_retry(remote: Remote, awaited: Awaited) -> str:
    """Withdraw a message that a retry is about to repeat. With no retry to come, it may yet do the work."""
    if awaited.call.attempt <= awaited.call.definition.retries:
        try:
            return remote.cancel(awaited)
        except Exception:
            logger.debug("A message could not be withdrawn.", exc_info=True)
    return ""


def _started_on(worker: str) -> str:
    return storable(f"Started on worker {worker}\n" if worker else "Started on a worker\n", 1000)


def _within(moment: datetime | None, earliest: Micros, latest: Micros) -> Micros:
    """The moment, moved into these bounds, because a worker's clock may differ from the node's."""
    if moment is None:
        return max(earliest, latest)
    return max(earliest, min(to_micros(in_utc(moment)), latest))
