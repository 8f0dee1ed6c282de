"""Deletes what is past its retention, in batches small enough to go unnoticed."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db import IntegrityError
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from django_tickwheel.conf import DAY
from django_tickwheel.engine.run import ALL_STATUSES, QUEUED, RUNNING
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import FINISHED
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import AuditEntry, Cluster, Node, PeriodicTask, TaskRun
from django_tickwheel.storage.database.table import Table

_BATCH = 1000


def prune(storage: Storage, alias: str, now: Micros) -> Iterator[tuple[str, int]]:
    config = storage.config
    if config.keep_runs is not None:
        for status in sorted(ALL_STATUSES - {QUEUED, RUNNING}):
            yield from _prune_runs(alias, status, to_datetime(now - config.keep_runs))
    if config.keep_audit is not None:
        old = AuditEntry.objects.using(alias).filter(created_at__lt=to_datetime(now - config.keep_audit))
        while ids := list(old.order_by("created_at").values_list("pk", flat=True)[:_BATCH]):
            yield "audit entries", Table(AuditEntry, alias).delete(ids)
    yield from _prune_nodes(storage, alias, to_datetime(now - DAY))
    if config.keep_finished is not None:
        yield from _prune_finished_tasks(storage, alias, now - config.keep_finished)


def _prune_runs(alias: str, status: str, cutoff: datetime) -> Iterator[tuple[str, int]]:
    """Walks the timeline index, so that the runs that stay are passed only once."""
    runs, table = TaskRun.objects.using(alias), Table(TaskRun, alias)
    superseded = Exists(runs.filter(task=OuterRef("task"), pk__gt=OuterRef("pk")))
    old = runs.filter(status=status, scheduled_for__lt=cutoff).order_by("scheduled_for", "pk")
    page: QuerySet[Any] = old
    while ids := list(page.values_list("pk", flat=True)[:_BATCH]):
        last = runs.filter(pk=ids[-1]).values_list("scheduled_for", flat=True).first()
        expired = runs.filter(Q(task=None) | superseded, pk__in=ids).exclude(finished_at__gte=cutoff)
        yield "runs", table.delete(list(expired.values_list("pk", flat=True)))
        if last is not None:  # otherwise another node has just deleted this page
            page = old.filter(Q(scheduled_for__gt=last) | Q(pk__gt=ids[-1]), scheduled_for__gte=last)


def _prune_finished_tasks(storage: Storage, alias: str, cutoff: Micros) -> Iterator[tuple[str, int]]:
    recent = (
        TaskRun.objects.using(alias).filter(task=OuterRef("pk")).exclude(finished_at__lt=to_datetime(cutoff))
    )
    old = (
        PeriodicTask.objects.using(alias)
        .alias(ended_at=Coalesce("served_at", "anchor"))
        .filter(~Exists(recent), state=FINISHED, declared_in="", ended_at__lt=cutoff)
        .order_by("pk")
    )
    after = 0
    while ids := list(old.filter(pk__gt=after).values_list("pk", flat=True)[: _BATCH // 4]):
        after = ids[-1]
        yield "finished tasks", _delete_finished(storage, ids)


def _delete_finished(storage: Storage, ids: list[int]) -> int:
    try:
        with storage.dispatching():
            locked = storage.tasks.try_lock(ids).values()
            tasks = storage.tasks.load([at.id for at in locked if at.state == FINISHED and not at.waiting])
            storage.tasks.delete(tasks)
    except IntegrityError:  # one of the project's own foreign keys protects it
        return sum(_delete_finished(storage, [each]) for each in ids) if len(ids) > 1 else 0
    return len(tasks)


def _prune_nodes(storage: Storage, alias: str, cutoff: datetime) -> Iterator[tuple[str, int]]:
    old = Node.objects.using(alias).filter(stopped_at__lt=cutoff)
    if not old.exists():
        return
    with storage.editing():
        storage.nodes.lock_cluster(wait=True)
        skipped = dict(old.select_for_update().values_list("pk", "skipped"))
        Cluster.objects.using(alias).update(skipped=F("skipped") + sum(skipped.values()))
        Table(Node, alias).delete(skipped)
    yield "nodes", len(skipped)
