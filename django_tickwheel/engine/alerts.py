"""Failures and incidents. Each incident is a flag on the locked task, so only one node announces it."""

import logging

from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.events import Event, run_event
from django_tickwheel.engine.loaded_task import LoadedTask, is_superseded
from django_tickwheel.engine.middleware import Failure
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.task import ACTIVE, CRITICAL_ALERT, EARLIER_ALERT, OVERDUE_ALERT, TaskCursor
from django_tickwheel.functions.secrets import is_sensitive
from django_tickwheel.instants import MINUTE, Micros
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import BrokenTrigger

BLOCKED_BY_RUN = gettext_noop("A run that does not end keeps the next ones from starting.")

_USUAL_FAILURES = 3
_LONGEST_WAIT: Micros = 60 * MINUTE


def failed(run: Run, cursor: TaskCursor | None, definition: Definition | None = None) -> Event:
    error, will_retry = run.error or run.reason, run.will_retry
    outcome = run.status.replace("_", " ")
    message = f"{outcome}{' and will be retried' if will_retry else ''}: {run.summary}"
    exception = run.outcome.exception if run.outcome else None
    if exception is not None and is_sensitive(exception):
        exception = None
    if exception is None and run.error:  # The function ran in another process, or had secrets.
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


def count_failure(task: LoadedTask, cursor: TaskCursor, run: Run) -> list[Event]:
    cursor.failures += 1
    events = [failed(run, cursor, task.definition)]
    if task.definition.critical and not cursor.alerts & CRITICAL_ALERT and _is_incident(task, cursor, run):
        cursor.alerts |= EARLIER_ALERT if is_superseded(run, task, cursor) else CRITICAL_ALERT
        events.append(_critical(run, cursor.failures))
    return events


def job_failed(definition: Definition, run: Run) -> list[Event]:
    """The events of a job's final failure. For a critical job it is an incident, as no instant follows."""
    if not definition.critical:
        return [failed(run, None, definition)]
    return [failed(run, TaskCursor(failures=1), definition), _critical(run, 1)]


def count_success(definition: Definition, cursor: TaskCursor, run: Run) -> list[Event]:
    had_incident = cursor.alerts
    cursor.failures = cursor.alerts = 0
    if not had_incident:
        return []
    return [run_event("task_recovered", "recovered", run, logging.WARNING, critical=definition.critical)]


def raise_overdue(
    definition: Definition, cursor: TaskCursor, reason: str, run_id: int | None = None
) -> list[Event]:
    if cursor.alerts & OVERDUE_ALERT:
        return []
    cursor.alerts |= OVERDUE_ALERT
    details = {"key": definition.key, "reason": reason, "critical": definition.critical}
    if run_id:
        details["run_id"] = run_id
    level = logging.CRITICAL if definition.critical else logging.WARNING
    return [Event("task_overdue", f"Task {definition.key} is overdue: {reason}", details, level)]


def _is_incident(task: LoadedTask, cursor: TaskCursor, run: Run) -> bool:
    """Whether to alert: by default after three failures, or fewer if the third is over an hour away."""
    if task.definition.alert_after:
        return cursor.failures >= task.definition.alert_after
    if task.problem or task.schedule.one_off or cursor.state != ACTIVE:
        return True
    instant: Micros | None
    instant = failed_at = run.finished_at or run.scheduled_for
    try:
        for _ in range(_USUAL_FAILURES - cursor.failures):
            if (instant := task.schedule.next_after(instant)) is None or instant > failed_at + _LONGEST_WAIT:
                return True
    except BrokenTrigger:
        return True
    return cursor.failures >= _USUAL_FAILURES


def _critical(run: Run, failures: int) -> Event:
    message = f"is critical: {failures} failed in a row. {run.summary}"
    details = {"consecutive_failures": failures, "error": run.error or run.reason}
    return run_event("task_critical", message, run, logging.CRITICAL, None, **details)
