"""Failures and incidents. Each incident is a flag on the locked task, so only one node announces it."""

import logging

from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.events import Event, run_event
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.task import CRITICAL_ALERT, OVERDUE_ALERT, Position


def failed(run: Run, position: Position | None, *, will_retry: bool) -> Event:
    error = run.error or run.reason
    outcome = run.status.replace("_", " ")
    message = f"{outcome}{' and will be retried' if will_retry else ''}: {run.summary}"
    if run.exception is None and run.error:  # it ran in another process
        message += f"\n{run.error}"
    return run_event(
        "run_failed",
        message,
        run,
        logging.WARNING if will_retry else logging.ERROR,
        run.exception,
        status=run.status,
        error=error,
        will_retry=will_retry,
        consecutive_failures=position.failures if position else 0,
    )


def count_failure(definition: Definition, position: Position, run: Run) -> list[Event]:
    position.failures += 1
    events = [failed(run, position, will_retry=False)]
    if (
        definition.critical
        and position.failures >= definition.failures_before_alert
        and not position.alerts & CRITICAL_ALERT
    ):
        position.alerts |= CRITICAL_ALERT
        message = f"is critical: {position.failures} failed in a row. {run.summary}"
        details = {"consecutive_failures": position.failures, "error": run.error or run.reason}
        events.append(run_event("task_critical", message, run, logging.CRITICAL, None, **details))
    return events


def count_success(definition: Definition, position: Position, run: Run) -> list[Event]:
    had_incident = position.alerts
    position.failures = position.alerts = 0
    if not had_incident:
        return []
    return [run_event("task_recovered", "recovered", run, logging.WARNING, critical=definition.critical)]


def raise_overdue(definition: Definition, position: Position, reason: str) -> list[Event]:
    if position.alerts & OVERDUE_ALERT:
        return []
    position.alerts |= OVERDUE_ALERT
    details = {"key": definition.key, "reason": reason, "critical": definition.critical}
    level = logging.CRITICAL if definition.critical else logging.WARNING
    return [Event("task_overdue", f"Task {definition.key} is overdue: {reason}", details, level)]
