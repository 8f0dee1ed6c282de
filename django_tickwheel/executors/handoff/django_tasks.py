"""Hands runs to django.tasks, or to its backport, django-tasks."""

import json
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any
from uuid import uuid4

from django.db import router, transaction
from django.utils import timezone

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import FAILED, LOST, QUEUED, RUNNING, SENT, SUCCEEDED
from django_tickwheel.executors.handoff.executor import HandoffExecutor
from django_tickwheel.executors.handoff.remote import Awaited, Receipt, Remote, RemoteStatus
from django_tickwheel.functions.routing import routed
from django_tickwheel.functions.targets import tasks_package_of
from django_tickwheel.language import gettext_noop

_STATUSES = {"READY": QUEUED, "RUNNING": RUNNING, "SUCCESSFUL": SUCCEEDED, "FAILED": FAILED}
_DELETED = RemoteStatus(
    LOST, gettext_noop("Its entry in django.tasks was deleted before an outcome was seen.")
)


class DjangoTasksExecutor(HandoffExecutor):
    senders = 8

    def _open_remote(self) -> Remote:
        return DjangoTasks()


class DjangoTasks(Remote):
    name = "django.tasks"

    def send(self, call: Call, options: dict[str, Any]) -> Receipt:
        args, kwargs = _checked_arguments(call)
        target = routed(call.function.target, options)
        result = target.enqueue(*args, **kwargs)
        if result.is_finished:
            return Receipt(result.id, _read_status(result))
        if target.get_backend().supports_get_result:
            return Receipt(result.id)
        return Receipt(
            result.id,
            RemoteStatus(SENT, gettext_noop("Sent to django.tasks, whose backend cannot give results.")),
        )

    def source(self, awaited: Awaited) -> Any:
        return awaited.options.get("backend", awaited.call.function.target.backend)

    def ask(self, source: Any, batch: Sequence[Awaited]) -> dict[str, RemoteStatus]:
        ids, backend = [awaited.call.remote_id for awaited in batch], _backend_of(batch[0])
        if (rows := _table_of(backend)) is not None:
            rows = rows.filter(id__in=ids).defer("args_kwargs")
            found = {str(row.id): _status_of(row, row.return_value, row.traceback) for row in rows}
            return dict.fromkeys(ids, _DELETED) | found
        unknown = _module(batch[0].call, "exceptions").TaskResultDoesNotExist
        seen = {}
        for each in ids:
            try:
                seen[each] = _read_status(backend.get_result(each))
            except unknown:
                continue  # Some backends know of a task only once it has run.
        return seen

    def cancel(self, awaited: Awaited) -> str:
        """django.tasks cannot cancel, but a django-tasks-db row that no worker has taken can be deleted."""
        if (rows := _table_of(_backend_of(awaited))) is None:
            return ""
        with transaction.atomic(rows.db):
            if row := rows.select_for_update().filter(id=awaited.call.remote_id, status="READY").first():
                row.delete(using=rows.db)
                return gettext_noop("Taken out of the queue before a worker began it.")
        return ""


def call_inline(call: Call) -> Any:
    """Call the task here as a worker would, with JSON arguments and its context."""
    args, kwargs = _checked_arguments(call)
    target, base, now = call.function.target, _module(call, "base"), timezone.now()
    result = base.TaskResult(
        task=target,
        id=str(uuid4()),
        status=base.TaskResultStatus.RUNNING,
        **dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at"), now),
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=target.backend,
        errors=[],
        worker_ids=["inline"],
    )
    context = [base.TaskContext(task_result=result)] if target.takes_context else []
    return target.call(*context, *result.args, **result.kwargs)


def _checked_arguments(call: Call) -> tuple[list[Any], dict[str, Any]]:
    """The arguments are checked but not converted, since django.tasks carries nothing but JSON."""
    args, kwargs = json.loads(call.arguments)
    call.function.convert(args, kwargs)
    return args, kwargs


def _module(call: Call, name: str) -> ModuleType:
    """That module of django.tasks or of its backport, whichever the task belongs to."""
    return import_module(f"{tasks_package_of(call.function.target)}.{name}")


def _backend_of(awaited: Awaited) -> Any:
    return routed(awaited.call.function.target, awaited.options).get_backend()


def _table_of(backend: Any) -> Any:
    """The rows of django-tasks-db, if that is the backend: its own API takes a query for each."""
    if not any(base.__module__ == "django_tasks_db.backend" for base in type(backend).__mro__):
        return None
    model = import_module("django_tasks_db.models").DBTaskResult
    return model.objects.using(router.db_for_write(model)).order_by()


def _read_status(result: Any) -> RemoteStatus:
    status = _STATUSES[result.status]
    value = result.return_value if status == SUCCEEDED else None
    error = result.errors[-1].traceback if status == FAILED and result.errors else ""
    return _status_of(result, value, error)


def _status_of(record: Any, value: Any, error: str) -> RemoteStatus:
    return RemoteStatus(
        _STATUSES[record.status],
        result=value,
        error=error,
        worker=str(record.worker_ids[-1]) if record.worker_ids else "",
        started_at=record.started_at,
        finished_at=record.finished_at,
    )
