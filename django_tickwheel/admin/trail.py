"""What the audit log knows of a task's earlier keys, and of who started or cancelled a run."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.queries import Origin, Status, all_alerts, all_audit_entries, all_runs
from django_tickwheel.models import AuditEntry, TaskRun

_MOST_RENAMES = 100


def _renames() -> QuerySet[AuditEntry]:
    """The entries that record a change of key. Each is filed under the new key."""
    return all_audit_entries().filter(action="changed", changes__has_key="key")


def _former_keys(key: str) -> Iterator[tuple[str, AuditEntry]]:
    """A task's earlier keys, the latest first, each with the entry that replaced it."""
    renames = _renames().order_by("-pk")
    for _step in range(_MOST_RENAMES):
        if (rename := renames.filter(task_key=key).first()) is None:
            return
        key, renames = rename.changes["key"][0], renames.filter(pk__lt=rename.pk)
        yield key, rename


def under_any_key(key: str) -> Q:
    """The audit entries of this key, and those from before its task was renamed."""
    earlier = [Q(task_key=former, pk__lt=rename.pk) for former, rename in _former_keys(key)]
    return Q(Q(task_key=key), *earlier, _connector=Q.OR)


def alerts_of(key: str) -> QuerySet[Any]:
    """A task's alerts, the latest first. An alert keeps the key that the task had when it was raised."""
    earlier = [Q(task_key=former, created_at__lte=rename.created_at) for former, rename in _former_keys(key)]
    return all_alerts().filter(Q(Q(task_key=key), *earlier, _connector=Q.OR))


class TrailFilter(admin.SimpleListFilter):
    title, parameter_name = _("task"), "task_key"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(key, key)] if (key := self.value()) else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(under_any_key(key)) if (key := self.value()) else queryset


def keys_once_called(text: str, most: int) -> set[str]:
    """Keys, then and now, of tasks that were removed or renamed while their key or name had this text."""
    matches = Q(changes__key__0__icontains=text) | Q(changes__name__0__icontains=text)
    entries = all_audit_entries().filter(action__in=("removed", "changed")).filter(matches).order_by("-pk")
    return _with_later_keys(entries, most)


def keys_after(key: str, most: int) -> set[str]:
    """This key, if another task has had it, and the keys that such tasks went on to have."""
    marks = (
        all_audit_entries()
        .filter(task_key=key, action__in=("added", "removed"))
        .values_list("action", flat=True)
    )
    if list(marks[:2]) == ["added"]:
        return set()  # This usual case costs no pass over the log.
    return {key} | _with_later_keys(_renames().filter(changes__key__0=key), most)


def _with_later_keys(entries: QuerySet[Any], most: int) -> set[str]:
    found = list(entries.values_list("task_key", "changes")[:most])
    keys = {key for key, _changes in found} | {each["key"][0] for _key, each in found if "key" in each}
    if any(changes.get("key", [None, None])[1] for _key, changes in found):
        for former, later in _renames().order_by("pk").values_list("changes__key__0", "task_key"):
            if str(former) in keys and len(keys) < 2 * most:
                keys.add(later)
    return keys


def started_by(run: TaskRun) -> AuditEntry | None:
    """An edit gives its audit entries and its runs the same time, and an index finds the entry by that."""
    first = all_runs().only("ready_at").filter(pk=run.first_attempt_id).first() or run
    if run.origin == Origin.SCHEDULE or first.ready_at is None:
        return None
    entries = all_audit_entries().filter(created_at=first.ready_at)
    if run.origin == Origin.BACKFILL:
        return entries.filter(action="backfilled", task_key=run.task_key).first()
    return entries.filter(action="run_now", changes__run__1=first.pk).first()


def cancelled_by(run: TaskRun) -> AuditEntry | None:
    if run.status != Status.CANCELLED and not run.cancel_requested:
        return None
    entries = all_audit_entries().filter(task_key=run.task_key).order_by("-pk")
    if by_itself := entries.filter(action="cancelled", changes__run__0=run.pk).last():
        return by_itself
    if run.finished_at is None:
        return None
    # The run was cancelled along with its backfill, or with its task.
    together = Q(action="cancelled", changes__has_key="instants") | Q(action__in=("removed", "retired"))
    return all_audit_entries().filter(together, created_at=run.finished_at).first()
