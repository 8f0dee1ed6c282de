"""Mails the stored alerts of critical tasks: one by one, or as a digest when there are many.

An alert counts as sent only once the mail backend has taken it. So none is lost to a restart or an outage,
and one may come twice if its node dies at that very moment, or the mail server takes over a minute.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from threading import Lock

from django_tickwheel.engine.clock import LONG_AGO, Monotonic
from django_tickwheel.engine.environment import why_foreign
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.maintenance.alert_mail import mail_alerts
from django_tickwheel.engine.records import Alert
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MINUTE, SECOND, Micros

_LOCK = "mail"
_POLL_INTERVAL: Micros = 5 * SECOND  # This finds the alerts that other nodes have left behind.
_LARGEST_DIGEST = 10_000
# Alerts get a mail each while they come a few at a time, and no more than ten in ten minutes.
_FEW, _MOST_SINGLES, _RECENT = 5, 10, 10 * MINUTE
# The wait between digests doubles, and so does that between attempts at a mail that fails.
_FIRST_WAIT, _LONGEST_WAIT = 10 * SECOND, 5 * MINUTE
_SEND_TIMEOUT: Micros = MINUTE


@dataclass(slots=True)
class _MailState:
    """What the nodes share under the lock: who is sending or waiting to, and what was sent lately."""

    node: str = ""
    until: Micros = 0
    singles: list[Micros] = field(default_factory=list)
    digests: list[Micros] = field(default_factory=list)


@dataclass(slots=True)
class _Batch:
    """The mails of one turn. The sending thread writes the last two fields."""

    mails: list[dict[int, Alert]]
    give_up_at: Monotonic
    error: Exception | None = None
    done: bool = False


class Mailer:
    def __init__(self, storage: Storage, node: str, events: Events) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._node = node
        self._events = events
        self._faults = FaultLog(
            storage.clock,
            "Alerts cannot be mailed, and are kept",
            "Alerts are being mailed again.",
            tolerated=0,
        )
        self._busy = Lock()
        self._batch: _Batch | None = None
        self._sent: list[dict[int, Alert]] = []  # A thread that was given up on may still add to this.
        self._look_at = LONG_AGO
        self._channel = "mail"
        self._timeouts = 0

    def step(self, *, last_chance: bool = False) -> bool:
        """Start or finish sending, and return whether mail is on its way. `last_chance` skips the waits."""
        with self._busy:
            if self._batch is None and (late := list(self._sent)):
                with self._storage.dispatching():
                    self._storage.alerts.mark_sent([number for mail in late for number in mail])
                del self._sent[: len(late)]
            is_time = last_chance or self._events.has_new_alerts or self._clock.monotonic() >= self._look_at
            if self._batch is None and is_time:
                self._events.has_new_alerts, self._look_at = False, self._clock.after(_POLL_INTERVAL)
                if self._storage.alerts.unsent(1) and (mails := self._begin_sending(last_chance)):
                    self._batch = _Batch(mails, self._clock.after(_SEND_TIMEOUT))
                    self._events.deliver(self._channel, partial(self._send, self._batch))
            if (batch := self._batch) and (batch.done or self._clock.monotonic() > batch.give_up_at):
                self._end_sending(batch)
                self._batch = None
            return self._batch is not None

    def _begin_sending(self, last_chance: bool) -> list[dict[int, Alert]]:
        storage = self._storage
        if why_foreign(storage.nodes.read_cluster().environment, storage.config.environment):
            return []
        with storage.dispatching():
            if (state := storage.nodes.lock(_LOCK, "skip")) is None:
                return []
            shared, now = self._read(state), self._clock.now()
            is_taken = now < shared.until <= now + _LONGEST_WAIT and shared.node in storage.nodes.heartbeats()
            if is_taken and not (last_chance and shared.node == self._node):
                return []
            few = storage.alerts.unsent(_FEW + 1)
            if len(few) <= min(_FEW, _MOST_SINGLES - len(shared.singles)):
                mails = [{number: alert} for number, alert in few.items()]
            elif last_chance or not shared.digests or now >= shared.digests[-1] + _wait(len(shared.digests)):
                mails = [storage.alerts.unsent(_LARGEST_DIGEST)]
            else:
                return []
            shared.node, shared.until = self._node, now + 2 * _SEND_TIMEOUT
            storage.nodes.write_state(_LOCK, json.dumps(asdict(shared)))
        return mails

    def _send(self, batch: _Batch) -> None:
        for mail in batch.mails:
            if self._clock.monotonic() > batch.give_up_at:
                return  # The rest belong to a later turn.
            try:
                mail_alerts(list(mail.values()), self._storage.config, linked=self._storage.shared)
            except Exception as error:
                batch.error = error
            else:
                self._sent.append(mail)
        batch.done = True

    def _end_sending(self, batch: _Batch) -> None:
        storage, now, sent = self._storage, self._clock.now(), list(self._sent)
        error = batch.error if batch.done else "The mail server does not answer."
        with storage.dispatching():
            shared = self._read(storage.nodes.lock(_LOCK, "wait") or "")
            storage.alerts.mark_sent([number for mail in sent for number in mail])
            for mail in sent:
                is_single = len(mail) == 1 and len(shared.singles) < _MOST_SINGLES
                (shared.singles if is_single else shared.digests).append(now)
            shared.until = now + _wait(self._faults.failures + 1) if error else 0
            storage.nodes.write_state(_LOCK, json.dumps(asdict(shared)))
        del self._sent[: len(sent)]
        if not batch.done:  # That thread may never come back, so the next mail gets another.
            self._timeouts += 1
            self._channel = f"mail-{self._timeouts}"
        if error:
            self._faults.failed(error)
        else:
            self._faults.succeeded()

    def _read(self, state: str) -> _MailState:
        shared = _MailState(**json.loads(state or "{}"))
        shared.singles, shared.digests = self._recent(shared.singles), self._recent(shared.digests)
        return shared

    def _recent(self, times: Sequence[Micros]) -> list[Micros]:
        now = self._clock.now()
        return [at for at in times if abs(now - at) < _RECENT]


def _wait(count: int) -> Micros:
    return min(_FIRST_WAIT << min(count - 1, 10), _LONGEST_WAIT)
