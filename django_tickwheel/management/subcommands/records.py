"""Tasks and runs as the subcommands show them."""

from dataclasses import fields
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Right

from django_tickwheel import values
from django_tickwheel.api.operations import write_alias
from django_tickwheel.errors import RunNotFound
from django_tickwheel.functions.masking import masked_run, secrets_by_task, secrets_of_task
from django_tickwheel.instants import in_utc, span_to_micros
from django_tickwheel.management.subcommands.base import checked
from django_tickwheel.management.terminal import brief_duration, facts, table
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.models.run_reports import RunQuerySet
from django_tickwheel.snapshots import RunSnapshot, TaskSnapshot

Record = dict[str, Any]

run_id = checked(values.whole_number(1, 10**18))

_TASK_FIELDS = (
    *("key", "name", "function", "schedule", "state", "next_run_at", "running", "queued"),
    *("consecutive_failures", "critical", "alerting", "pause_note", "declared_in", "problem"),
    *("queue", "priority"),
)
# These are copied by name, because `asdict` would double the cost of `list`.
_LAST_RUN_FIELDS = [field.name for field in fields(RunSnapshot)]
_RUN_TIMES = ("scheduled_for", "ready_at", "started_at", "finished_at")
_RUN_FIELDS = (
    *("id", "task_key", "function", "queue", "priority", "status", "origin"),
    *(*_RUN_TIMES, "attempt", "instants", "node", "reason"),
)
_JOB_DETAILS = ("args", "kwargs", "options", "meta")
_RUN_DETAILS = (*_JOB_DETAILS, "checkpoint", "progress", "result", "output", "error")
_MOST_ATTEMPTS = 20
_ERROR_END = 1000  # A list reads so many characters of each error.


def task_record(task: TaskSnapshot) -> Record:
    record, run = {name: getattr(task, name) for name in _TASK_FIELDS}, task.last_run
    record["last_run"] = run and {name: getattr(run, name) for name in _LAST_RUN_FIELDS}
    if run and run.reason:
        options = task.options
        secrets = secrets_of_task(task.function, options["args"], options["kwargs"])
        record["last_run"]["reason"] = secrets.scrub(run.reason)
    return record


def stored_runs() -> RunQuerySet:
    return TaskRun.objects.using(write_alias())


def _stored_tasks() -> QuerySet[Any]:
    return PeriodicTask.objects.using(write_alias())


def run_records(runs: QuerySet[Any], *more: str) -> list[Record]:
    """Each reason is scrubbed of its task's secrets, as version 1.0 stored reasons and errors whole."""
    rows = list(runs.values(*_RUN_FIELDS, *more, "task", error_end=Right("error", _ERROR_END)))
    explained = (row["task"] for row in rows if row["reason"] or row["error_end"])
    secrets_of = secrets_by_task(_stored_tasks(), explained)
    for row in rows:
        secrets, end = secrets_of[row.pop("task")], row.pop("error_end")
        _before, newline, last_line = secrets.scrub(end).rstrip().rpartition("\n")
        if len(end) == _ERROR_END and not newline:  # The line may begin with the rest of a secret.
            last_line = last_line[secrets.longest :]
        row["reason"] = secrets.scrub(row["reason"]) or last_line
        for name in _RUN_TIMES:
            row[name] = row[name] and in_utc(row[name])
    return rows


def full_run_record(number: int) -> Record:
    for record in run_records(stored_runs().filter(pk=number), *_RUN_DETAILS):
        task = _stored_tasks().filter(runs=number).first()
        latest = run_records(stored_runs().attempts_of(number).reverse()[:_MOST_ATTEMPTS])
        return masked_run(record, task) | {"attempts": latest[::-1]}
    raise RunNotFound(f"There is no run {number}.")


def duration_of(run: Record) -> str | None:
    if run["started_at"] and run["finished_at"]:
        return brief_duration(span_to_micros(run["finished_at"] - run["started_at"]))
    return None


def name_of(run: Record) -> str:
    """A job has its function's path where a task's run has the key."""
    return f"{run['task_key']} (job)" if run["origin"] == TaskRun.Origin.JOB else str(run["task_key"])


def _attempt_row(run: Record) -> tuple[Any, ...]:
    return run["attempt"], str(run["id"]), run["status"], run["ready_at"], duration_of(run), run["reason"]


def run_paragraphs(run: Record) -> list[str]:
    texts = {name: run[name] for name in ("output", "error")}
    hidden = {*texts, "attempts", *(name for name in _JOB_DETAILS if not run[name])}
    if run["origin"] == TaskRun.Origin.JOB:
        hidden.add("task_key")
    short = {name: value for name, value in run.items() if name not in hidden}
    attempts = [_attempt_row(attempt) for attempt in run["attempts"]]
    return [
        facts(short | {"id": str(run["id"]), "duration": duration_of(run)}),
        table([("ATTEMPT", "RUN", "STATUS", "DUE", "TOOK", "REASON"), *attempts]) if attempts[1:] else "",
        *(f"{name.upper()}\n{text}" for name, text in texts.items() if text),
    ]
