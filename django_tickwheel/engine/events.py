"""Announces what happens, by signal and log."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from django.dispatch import Signal

from django_tickwheel import signals
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.flood_log import FloodLog
from django_tickwheel.engine.middleware import Failure, in_force
from django_tickwheel.engine.records import Alert
from django_tickwheel.engine.run import SUCCEEDED, Run, summarize
from django_tickwheel.instants import Micros, to_datetime, to_micros, to_timedelta

audit_log = logging.getLogger("django_tickwheel.audit")

# A `Deliver` takes the name of a channel, and work that the channel is to do in order.
Deliver = Callable[[str, Callable[[], object]], None]

ALERTS = frozenset({"task_critical", "task_recovered", "task_overdue"})
_KEPT_WITH_ALERT = ("attempt", "consecutive_failures", "error")
_FLOODS = {"task_overdue": "are overdue", "task_recovered": "recovered"}


class Event(NamedTuple):
    name: str  # This is the name of its signal.
    message: str
    details: dict[str, Any]
    level: int = logging.INFO
    exception: BaseException | None = None
    failure: Failure | None = None

    def as_alert(self, now: Micros) -> Alert:
        """The alert to store for this event. Only a critical task's alert is mailed."""
        details = {name: self.details[name] for name in _KEPT_WITH_ALERT if name in self.details}
        if instant := self.details.get("scheduled_for"):
            details["scheduled_for"] = to_micros(instant)
        reason = self.details.get("reason") or summarize("", details.get("error", ""))
        key, run_id = self.details["key"], self.details.get("run_id")
        return Alert(now, self.name, key, run_id, reason, details, self.details.get("critical", True))


def run_event(
    name: str,
    message: str,
    run: Run | Call,
    level: int = logging.INFO,
    exception: BaseException | None = None,
    **details: Any,
) -> Event:
    identity = {
        "key": run.key,
        "run_id": run.id,
        "scheduled_for": to_datetime(run.scheduled_for),
        "attempt": run.attempt,
    }
    return Event(name, f"Task {run.key} {message}", identity | details, level, exception)


def deliver_now(channel: str, work: Callable[[], object]) -> None:
    work()


class Events:
    """Logs, signals and alerts take separate channels, so that a stalled receiver silences only its own."""

    def __init__(self, sender: object, deliver: Deliver = deliver_now) -> None:
        self._sender = sender
        self.deliver = deliver
        # Each observer is given every batch of runs that ended, were skipped or were missed.
        self.observers: list[Callable[[Sequence[Run]], None]] = []
        self._floods = FloodLog()
        self.has_new_alerts = False  # The mailer clears this.

    def wanted(self, name: str) -> bool:
        """Whether a receiver or the log would see this event, so that hot paths need not build it."""
        return bool(getattr(signals, name).receivers) or audit_log.isEnabledFor(logging.INFO)

    def send(self, event: Event) -> None:
        signal: Signal = getattr(signals, event.name)
        if event.name in ALERTS:
            self.has_new_alerts = True
        if event.failure:
            for each in in_force():
                if hasattr(each, "after_failure"):
                    self.deliver("integrations", partial(each.after_failure, event.failure))
        # An outage makes every task overdue at once, and its end makes every task recover.
        held_back = event.name in _FLOODS and not self._floods.lets_through(event.name, event.level)
        if audit_log.isEnabledFor(event.level) and not held_back:
            self.deliver("log", partial(_log, event))
        if signal.receivers:
            channel = "alerts" if event.name in ALERTS else "signals"
            self.deliver(channel, partial(signal.send_robust, self._sender, **event.details))

    def sum_up_floods(self) -> None:
        """Log one line for each kind of event that was too frequent to log in full since the last call."""
        for (name, level), count in self._floods.take_counts().items():
            event = Event(
                "flood", f"{count:,} more tasks {_FLOODS[name]}", {"of": name, "count": count}, level
            )
            self.deliver("log", partial(_log, event))

    def run_started(self, call: Call) -> None:
        if signals.run_started.receivers or audit_log.isEnabledFor(logging.INFO):
            self.send(run_event("run_started", "started", call))

    def runs_ended(self, runs: Sequence[Run]) -> None:
        for observer in self.observers:
            self.deliver("observers", partial(observer, runs))
        if self.wanted("run_succeeded"):
            for run in runs:
                if run.state == SUCCEEDED:
                    duration = to_timedelta(run.duration)
                    self.send(run_event("run_succeeded", "succeeded", run, duration=duration))


def _log(event: Event) -> None:
    error = event.exception
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    extra = {"tickwheel": {"event": event.name, **event.details}}
    record = audit_log.makeRecord(
        audit_log.name, event.level, __file__, 0, event.message, (), exc_info, extra=extra
    )
    if error is not None:
        # Formatting the traceback again would cost as much as the run did.
        record.exc_text = event.details["error"].rstrip()
    audit_log.handle(record)
