"""A `TaskResult` is made from the rows of all attempts of a run."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import fields
from datetime import datetime
from typing import Any

from django_tickwheel.api import scheduler
from django_tickwheel.backend.errors import exception_class_path
from django_tickwheel.backend.ids import result_id
from django_tickwheel.backend.packages import package_of_task
from django_tickwheel.engine.jobs import Job
from django_tickwheel.engine.middleware import is_run_within_reach, reach_checks
from django_tickwheel.engine.run import DEFERRED, JOB, QUEUED, RUNNING, SUCCEEDED, Run
from django_tickwheel.functions.django_tasks import TaskFunction
from django_tickwheel.instants import Micros, as_project_time, to_datetime

# Every other status is a failure, as django.tasks has no word for cancelled.
_STATUSES = {QUEUED: "READY", DEFERRED: "READY", RUNNING: "RUNNING", SUCCEEDED: "SUCCESSFUL"}
_ENQUEUED_AT = "django.tasks.enqueued_at"


class TaskJob(Job):
    """A job that remembers its run, from which `enqueue` makes the result without a query."""

    run: Run

    def as_run(self, now: Micros, meta: str | None) -> Run:
        if self.at is not None and self.at > now:  # Otherwise `ready_at` says when it was enqueued.
            meta = json.dumps(json.loads(meta or "{}") | {_ENQUEUED_AT: now}, ensure_ascii=False)
        self.run = super().as_run(now, meta)
        return self.run


def read_attempts(first_id: int) -> list[Run]:
    storage = scheduler.storage
    # In memory, only the lock keeps a failure from being seen without the retry that follows it.
    with nullcontext() if storage.shared else storage.dispatching():
        return storage.runs.attempts(first_id)


def may_read(run: Run) -> bool:
    if not reach_checks():
        return True
    if run.origin == JOB:
        return is_run_within_reach(run.payload)
    tasks = scheduler.storage.tasks.load([run.task_id] if run.task_id else [])
    return is_run_within_reach(tasks[0] if tasks else None)


def stored_arguments(run: Run) -> str:
    """The JSON text of `[args, kwargs]`. A task's run has none of its own, so the task's are given."""
    if run.task_id:
        tasks = scheduler.storage.tasks
        for task in tasks.load([run.task_id]):
            if not task.arguments_left_out:
                return json.dumps([task.definition.args, task.definition.kwargs])
        return tasks.arguments([run.task_id]).get(run.task_id, "[[], {}]")
    args, kwargs = (run.payload.args, run.payload.kwargs) if run.payload else (None, None)
    return f"[{args or '[]'}, {kwargs or '{}'}]"


def result_of(function: TaskFunction, attempts: Sequence[Run], arguments: str, task: Any = None) -> Any:
    base, first, last = package_of_task(task or function.target).base, attempts[0], attempts[-1]
    started = [run for run in attempts if run.started_at is not None]
    nodes = {run.attempt: run.node for run in started}
    # An attempt that is no longer on record still counts.
    numbers = sorted(nodes.keys() | set(range(1, last.attempt)) - {run.attempt for run in attempts})
    status, enqueued_at = _STATUSES.get(last.status, "FAILED"), _enqueued_at(first)
    args, kwargs = json.loads(arguments)
    result = base.TaskResult(
        task=task or _task_as_enqueued(function, first, enqueued_at),
        id=result_id(first.first_attempt_id or first.id),
        status=base.TaskResultStatus(status),
        enqueued_at=moment(enqueued_at),
        started_at=moment(started[0].started_at) if started else None,
        last_attempted_at=moment(started[-1].started_at) if started else None,
        finished_at=moment(last.finished_at) if status in ("SUCCESSFUL", "FAILED") else None,
        args=args,
        kwargs=kwargs,
        backend=function.backend,
        errors=[
            base.TaskError(
                exception_class_path=exception_class_path(run.status, run.error),
                traceback=run.error or run.reason,
            )
            for run in attempts
            if run.status not in _STATUSES
        ],
        worker_ids=[nodes.get(number, "") for number in numbers],
    )
    if last.status == SUCCEEDED and last.outcome and last.outcome.result is not None:
        overwrite(result, _return_value=json.loads(last.outcome.result))
    return result


def overwrite(frozen: object, **changes: Any) -> None:
    for name, value in changes.items():
        object.__setattr__(frozen, name, value)


def moment(instant: Micros | None) -> datetime | None:
    return None if instant is None else as_project_time(to_datetime(instant))


def _enqueued_at(first: Run) -> Micros | None:
    meta = json.loads(first.payload.meta or "{}") if first.payload else {}
    # A job that is run again has a copy of the original's meta, with the original's time in it.
    repeated = first.attempt == 1 and first.ready_at != first.scheduled_for
    if _ENQUEUED_AT in meta and not repeated:
        return int(meta[_ENQUEUED_AT])
    return first.ready_at if first.attempt == 1 else first.scheduled_for


def _task_as_enqueued(function: TaskFunction, first: Run, enqueued_at: Micros | None) -> Any:
    """The task is copied by hand, as `using` would refuse a queue that is no longer declared."""
    declared = function.target
    task = object.__new__(type(declared))
    overwrite(task, **{field.name: getattr(declared, field.name) for field in fields(declared)})
    deferred = first.origin == JOB and first.scheduled_for != enqueued_at
    overwrite(
        task,
        backend=function.backend,
        queue_name=first.group.queue,
        priority=first.group.priority,
        run_after=moment(first.scheduled_for) if deferred else None,
    )
    return task
