"""Deletes what is past its retention, in batches small enough to go unnoticed."""

from collections.abc import Iterator
from datetime import datetime

from django.db import IntegrityError
from django.db.models import Exists, F, OuterRef
from django.db.models.functions import Coalesce

from django_tickwheel.conf import DAY
from django_tickwheel.engine.run import ALL_STATUSES, QUEUED, RUNNING
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import FINISHED
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import AuditEntry, Cluster, Node, PeriodicTask, TaskRun
from django_tickwheel.models.retention import note_pruned
from django_tickwheel.storage.database.runs import DatabaseRuns
from django_tickwheel.storage.database.table import Table

_BATCH = 1000


def prune(storage: Storage, alias: str, now: Micros) -> Iterator[tuple[str, int]]:
    config = storage.config
    if config.keep_runs is not None:
        for status in sorted(ALL_STATUSES - {QUEUED, RUNNING}):
            yield from _prune_runs(storage, alias, status, now - config.keep_runs)
    if config.keep_audit is not None:
        old = AuditEntry.objects.using(alias).filter(created_at__lt=to_datetime(now - config.keep_audit))
        while ids := list(old.order_by("created_at").values_list("pk", flat=True)[:_BATCH]):
            yield "audit entries", Table(AuditEntry, alias).delete(ids)
    yield from _prune_nodes(storage, alias, to_datetime(now - DAY))
    if config.keep_finished is not None:
        yield from _prune_finished_tasks(storage, alias, now - config.keep_finished)


def _prune_runs(storage: Storage, alias: str, status: str, cutoff: Micros) -> Iterator[tuple[str, int]]:
    """Walks the timeline index, so that the runs that stay are passed only once."""
    table, runs = Table(TaskRun, alias), DatabaseRuns(alias)
    columns = table.reading("id", "scheduled_for", "task_id", "finished_at")
    where = "status = %s AND scheduled_for < %s AND scheduled_for >= %s AND (scheduled_for > %s OR id > %s)"
    last_id, last_instant = 0, 0
    while True:
        end, start = (table.instant(instant) for instant in (cutoff, last_instant))
        with storage.dispatching():  # This is for its pinned plans.
            params = [status, end, start, start, last_id, _BATCH]
            page = table.select(columns, f"{where} ORDER BY scheduled_for, id LIMIT %s", params)
            latest = set(runs.latest_ids({task_id for _, _, task_id, _ in page if task_id}))
        if not page:
            return
        old = {i: (at, ended) for i, at, _, ended in page if i not in latest and (ended or 0) < cutoff}
        if old:
            with storage.editing():
                note_pruned(alias, status, list(old.values()))
        yield "runs", table.delete(list(old))
        last_id, last_instant = page[-1][:2]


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
            busy = {run.task_id for run in storage.runs.unfinished(ids, 1)}
            tasks = storage.tasks.load([at.id for at in locked if at.state == FINISHED and at.id not in busy])
            storage.tasks.delete(tasks)
    except IntegrityError:  # One of the project's own foreign keys protects it.
        return sum(_delete_finished(storage, [each]) for each in ids) if len(ids) > 1 else 0
    return len(tasks)


def _prune_nodes(storage: Storage, alias: str, cutoff: datetime) -> Iterator[tuple[str, int]]:
    old = Node.objects.using(alias).filter(stopped_at__lt=cutoff)
    if not old.exists():
        return
    with storage.editing():
        storage.nodes.read_limit(lock=True)  # This locks the row that takes over their counts.
        skipped = dict(old.select_for_update().values_list("pk", "skipped"))
        Cluster.objects.using(alias).update(skipped=F("skipped") + sum(skipped.values()))
        Table(Node, alias).delete(skipped)
    yield "nodes", len(skipped)
