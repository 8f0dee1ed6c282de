"""What the pages read. Each query follows an index or has a bound, so that large tables stay quick."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db import connections
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from django_tickwheel.conf import get_config
from django_tickwheel.engine.run import summarize
from django_tickwheel.functions.masking import secrets_by_task
from django_tickwheel.instants import Micros, in_utc, to_micros
from django_tickwheel.models import Alert, AuditEntry, Node, PeriodicTask, TaskRun
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.stored_sentences import translated

Status = TaskRun.Status
Origin = TaskRun.Origin
State = PeriodicTask.State

LARGE_TASK_COLUMNS = ("args", "kwargs", "meta")
FEW_TASKS = 500  # Fewer than these are named by id, rather than searched for a second time.
_BATCH = 900  # SQLite may take as few as 999 parameters.


def all_tasks() -> QuerySet[Any]:
    return PeriodicTask.objects.using(write_alias()).defer(*LARGE_TASK_COLUMNS)


def all_runs() -> QuerySet[Any]:
    return TaskRun.objects.using(write_alias()).all()


def all_alerts() -> QuerySet[Any]:
    return Alert.objects.using(write_alias()).defer("details").order_by("-pk")


def all_audit_entries() -> QuerySet[AuditEntry]:
    return AuditEntry.objects.using(write_alias()).all()


def all_nodes() -> Any:
    return Node.objects.using(write_alias()).defer("functions", "triggers", "declarations")


def with_liveness(nodes: QuerySet[Any]) -> Any:
    """Gives each node `is_live`, which its badge and its load are shown by."""
    return nodes.annotate(is_live=Exists(Node.objects.live().filter(pk=OuterRef("pk"))))


def in_order(rows: QuerySet[Any], ids: Sequence[int]) -> list[Any]:
    """The rows with these ids, in the order of the ids. A row that has just been deleted is left out."""
    found = rows.in_bulk(ids)
    return [found[pk] for pk in ids if pk in found]


def in_batches(rows: QuerySet[Any], ids: Sequence[int]) -> Iterator[QuerySet[Any]]:
    for start in range(0, len(ids), _BATCH):
        yield rows.filter(pk__in=ids[start : start + _BATCH])


def narrowed(tasks: QuerySet[Any]) -> QuerySet[Any]:
    """The same tasks. If they are few they are given by id, so that the table is searched only once."""
    ids = list(tasks.order_by().values_list("pk", flat=True)[:FEW_TASKS])
    return all_tasks().filter(pk__in=ids) if len(ids) < FEW_TASKS else tasks


def of_visible_tasks(rows: QuerySet[Any], visible: QuerySet[Any]) -> QuerySet[Any]:
    """Leaves out the runs or alerts of the tasks that a project's `get_queryset` hides."""
    if not visible.query.where:
        return rows
    return rows.exclude(task_key__in=all_tasks().exclude(pk__in=visible.values("pk")).values("key"))


def owed_before(now: Micros) -> Micros:
    """An instant before this time that no node has come to is shown as "due, not started"."""
    return now - get_config().overdue_after


def owes_instants(task: PeriodicTask, now: Micros) -> bool:
    return task.next_at is not None and task.next_at < owed_before(now)


def brief(runs: QuerySet[Any]) -> QuerySet[Any]:
    """Leaves out the large columns, which no list shows."""
    return runs.defer("output", "result", "args", "kwargs", "options", "meta", "checkpoint")


def scrub_failures(runs: Iterable[TaskRun]) -> None:
    """Masks the secrets in each run's reason and error, which version 1.0 stored whole."""
    explained = [run for run in runs if run.reason or run.error]
    secrets = secrets_by_task(all_tasks().defer(None), (run.task_id for run in explained))
    for run in explained:
        run.reason, run.error = map(secrets[run.task_id].scrub, (run.reason, run.error))


def summary_of(run: TaskRun) -> str:
    """The run must have been through `scrub_failures`, as a secret that is cut short cannot be found."""
    return translated(summarize(run.reason, run.error))


def history(task: Any, runs: QuerySet[Any] | None = None) -> QuerySet[Any]:
    """The runs of a task, given as its id or as a reference to it, newest first."""
    runs = all_runs() if runs is None else runs
    if connections[runs.db].vendor == "postgresql":
        # Where one task has most runs, an equality makes the planner walk the primary key for every task.
        return runs.filter(task__gte=task, task__lte=task).order_by("-task_id", "-pk")
    return runs.filter(task=task).order_by("-pk")


def recent_runs(task_ids: Sequence[int], count: int) -> dict[int, list[TaskRun]]:
    """The latest few runs of each task, oldest first, in two queries."""
    oldest = Subquery(history(OuterRef("pk")).values("pk")[count - 1 : count])
    starts = all_tasks().filter(pk__in=task_ids).values_list("pk", oldest)
    found = defaultdict(list)
    if wanted := [Q(task=task, pk__gte=start or 0) for task, start in starts]:
        runs = all_runs().filter(Q(*wanted, _connector=Q.OR))
        for run in sorted(
            runs.only("task", "status", "scheduled_for", "finished_at"), key=lambda run: run.pk
        ):
            found[run.task_id].append(run)
    return found


def latest_on_timeline(runs: QuerySet[Any], parts: Iterable[Q], count: int) -> list[int]:
    """The ids of the runs with the latest instants. Each part names one status, which opens the index."""
    newest = runs.order_by("-scheduled_for", "-pk").values_list("scheduled_for", "pk")
    rows = [(to_micros(in_utc(at)), pk) for part in parts for at, pk in newest.filter(part)[:count]]
    return [pk for _at, pk in sorted(rows, reverse=True)[:count]]
