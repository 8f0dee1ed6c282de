"""Failures and incidents. Each incident is a flag on the locked task, so only one node announces it."""

import logging

from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.events import Event, run_event
from django_tickwheel.engine.middleware import Failure
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.task import CRITICAL_ALERT, OVERDUE_ALERT, TaskCursor
from django_tickwheel.functions.secrets import is_sensitive


def failed(run: Run, cursor: TaskCursor | None, definition: Definition | None = None) -> Event:
    error, will_retry = run.error or run.reason, run.will_retry
    outcome = run.status.replace("_", " ")
    message = f"{outcome}{' and will be retried' if will_retry else ''}: {run.summary}"
    exception = run.outcome.exception if run.outcome else None
    if exception is not None and is_sensitive(exception):
        exception = None
    if exception is None and run.error:  # It ran in another process, or had secrets.
        message += f"\n{run.error}"
    return run_event(
        "run_failed",
        message,
        run,
        logging.WARNING if will_retry else logging.ERROR,
        exception,
        status=run.status,
        error=error,
        will_retry=will_retry,
        consecutive_failures=cursor.failures if cursor else 0,
    )._replace(failure=Failure(run, definition))


def count_failure(definition: Definition, cursor: TaskCursor, run: Run) -> list[Event]:
    cursor.failures += 1
    events = [failed(run, cursor, definition)]
    if (
        definition.critical
        and cursor.failures >= definition.failures_before_alert
        and not cursor.alerts & CRITICAL_ALERT
    ):
        cursor.alerts |= CRITICAL_ALERT
        message = f"is critical: {cursor.failures} failed in a row. {run.summary}"
        details = {"consecutive_failures": cursor.failures, "error": run.error or run.reason}
        events.append(run_event("task_critical", message, run, logging.CRITICAL, None, **details))
    return events


def job_failed(definition: Definition, run: Run) -> list[Event]:
    """A job has no next instant that could mend things, so its first final failure is an incident."""
    if not definition.critical:
        return [failed(run, None, definition)]
    return count_failure(definition._replace(alert_after=1), TaskCursor(), run)


def count_success(definition: Definition, cursor: TaskCursor, run: Run) -> list[Event]:
    had_incident = cursor.alerts
    cursor.failures = cursor.alerts = 0
    if not had_incident:
        return []
    return [run_event("task_recovered", "recovered", run, logging.WARNING, critical=definition.critical)]


def raise_overdue(definition: Definition, cursor: TaskCursor, reason: str) -> list[Event]:
    if cursor.alerts & OVERDUE_ALERT:
        return []
    cursor.alerts |= OVERDUE_ALERT
    details = {"key": definition.key, "reason": reason, "critical": definition.critical}
    level = logging.CRITICAL if definition.critical else logging.WARNING
    return [Event("task_overdue", f"Task {definition.key} is overdue: {reason}", details, level)]
