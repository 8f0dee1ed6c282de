"""Questions about runs that follow an index, so that their cost does not grow with the history."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connections
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery, Window

from django_tickwheel.engine.run import summarize
from django_tickwheel.instants import in_utc, to_micros
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.stored_sentences import translated


def all_tasks() -> QuerySet[Any]:
    return PeriodicTask.objects.using(write_alias()).defer("args", "kwargs", "meta")


def all_runs() -> QuerySet[Any]:
    return TaskRun.objects.using(write_alias()).all()


def brief(runs: QuerySet[Any]) -> QuerySet[Any]:
    """Without the output and the JSON."""
    return runs.defer("output", "result", "args", "kwargs", "options", "meta", "checkpoint")


def summary_of(run: TaskRun) -> str:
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
    """The ids of the runs with the latest instants. Each part is of one status, as the index has it."""
    newest = runs.order_by("-scheduled_for", "-pk").values_list("scheduled_for", "pk")
    rows = [(to_micros(in_utc(at)), pk) for part in parts for at, pk in newest.filter(part)[:count]]
    return [pk for _at, pk in sorted(rows, reverse=True)[:count]]


def first_and_count(tasks: QuerySet[Any], count: int) -> tuple[list[PeriodicTask], int]:
    """The first few, and how many there are, in one pass over the table."""
    rows = list(tasks.values_list("pk", Window(Count("*")))[:count])
    found = all_tasks().in_bulk([pk for pk, _total in rows])
    return [found[pk] for pk, _total in rows if pk in found], rows[0][1] if rows else 0
