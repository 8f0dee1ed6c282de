"""Deletes what is past its retention, in batches small enough to go unnoticed."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db import IntegrityError
from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce

from django_tickwheel.conf import DAY
from django_tickwheel.engine.retention import prunable
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import FINISHED
from django_tickwheel.instants import MINUTE, Micros, to_datetime
from django_tickwheel.models import Alert, AuditEntry, Cluster, Node, PeriodicTask, Submission, TaskRun
from django_tickwheel.models.time_sql import ENDED
from django_tickwheel.storage.database.counting import Counting
from django_tickwheel.storage.database.run_pruning import RunPruning, prune_summaries
from django_tickwheel.storage.database.table import Table

_BATCH = 1000
_OLD: Micros = 60 * MINUTE


def prune(
    storage: Storage, now: Micros, since: Micros | None, *, thorough: bool
) -> Iterator[tuple[str, int]]:
    """Yields what each batch deleted, and how many. With `since`, only runs from then on are pruned."""
    config, alias = storage.config, storage.alias
    # With no old runs there is nothing to prune, and `Storage.summarize` counts at a gentler pace.
    if thorough or _has_runs_before(alias, now - min(config.keep_runs or _OLD, _OLD)):
        yield from (("runs", 0) for _ in Counting(storage, now).batches(thorough=True))
        yield from (("runs", count) for count in RunPruning(storage).batches(now, since, thorough=thorough))
    if since is not None:
        return
    if config.summaries_kept is not None and config.failures_kept is not None:
        cutoffs = now - config.summaries_kept, now - config.failures_kept
        yield from (("summaries", count) for count in prune_summaries(storage, *cutoffs))
    yield from _prune_old("audit entries", AuditEntry.objects.using(alias), now, config.keep_audit)
    yield from _prune_old("alerts", Alert.objects.using(alias).filter(unsent=False), now, config.keep_runs)
    yield from _prune_old("sent forms", Submission.objects.using(alias), now, DAY)
    yield from _prune_nodes(storage, to_datetime(now - DAY))
    if config.keep_finished is not None:
        yield from _prune_finished_tasks(storage, now - config.keep_finished)


def _has_runs_before(alias: str, instant: Micros) -> bool:
    runs = TaskRun.objects.using(alias).filter(scheduled_for__lt=to_datetime(instant))
    # With this order, each query reads one entry of the timeline index.
    return any(runs.filter(status=status).order_by("scheduled_for").values("pk")[:1] for status in ENDED)


def _prune_old(kind: str, rows: QuerySet[Any], now: Micros, kept: Micros | None) -> Iterator[tuple[str, int]]:
    if kept is not None:
        old = rows.filter(created_at__lt=to_datetime(now - kept))
        while ids := list(old.order_by("created_at").values_list("pk", flat=True)[: _BATCH // 2]):
            yield kind, old.filter(pk__in=ids).delete()[0]


def _prune_finished_tasks(storage: Storage, cutoff: Micros) -> Iterator[tuple[str, int]]:
    """The query only narrows the search. `prunable` decides, once the tasks are locked."""
    tasks = PeriodicTask.objects.using(storage.alias).alias(ended_at=Coalesce("served_at", "anchor"))
    candidates = tasks.filter(state=FINISHED, ended_at__lt=cutoff).order_by("pk")
    after = 0
    while ids := list(candidates.filter(pk__gt=after).values_list("pk", flat=True)[: _BATCH // 4]):
        after = ids[-1]
        yield "finished tasks", _delete_finished(storage, ids, cutoff)


def _delete_finished(storage: Storage, ids: list[int], cutoff: Micros) -> int:
    try:
        with storage.dispatching():
            tasks = prunable(storage.tasks.load(storage.tasks.try_lock(ids)), storage.runs, cutoff)
            storage.tasks.delete(tasks)
    except IntegrityError:  # One of the project's own foreign keys protects a task of the batch.
        return sum(_delete_finished(storage, [each], cutoff) for each in ids) if len(ids) > 1 else 0
    return len(tasks)


def _prune_nodes(storage: Storage, cutoff: datetime) -> Iterator[tuple[str, int]]:
    alias = storage.alias
    old = Node.objects.using(alias).filter(stopped_at__lt=cutoff)
    if not old.exists():
        return
    with storage.editing():
        storage.nodes.read_cluster(lock=True)  # This locks the row that takes over their counts.
        skipped = dict(old.select_for_update().values_list("pk", "skipped"))
        Cluster.objects.using(alias).update(skipped=F("skipped") + sum(skipped.values()))
        Table(Node, alias).delete(skipped)
    yield "nodes", len(skipped)
