"""The metrics that come from the summaries, and that pruning therefore never lowers."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate

from django.db.models import Max, OuterRef, Q, Subquery
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.models import PeriodicTask, RunSummary, TaskRun
from django_tickwheel.models.histogram import PER_DECADE, Histogram
from django_tickwheel.models.run_summary import BY_TASK, EVER, LONGEST
from django_tickwheel.models.tally import Tally, merged
from django_tickwheel.models.time_sql import ENDED

UNFINISHED = [TaskRun.Status.QUEUED.value, TaskRun.Status.RUNNING.value]
_SUCCESSES = [TaskRun.Status.SUCCEEDED, TaskRun.Status.SENT]
# The histogram's upper bounds run from 1 ms to 10,000 s.
_BUCKETS = range(3 * PER_DECADE, 10 * PER_DECADE + 1, PER_DECADE // 2)


def function_metrics(alias: str) -> Iterator[Metric]:
    found = defaultdict[str, defaultdict[str, list[tuple[int, ...]]]](lambda: defaultdict(list))
    for row in (
        RunSummary.objects.using(alias).filter(level=EVER).values_list(*Tally._fields, "function", "status")
    ):
        found[row[-2]][row[-1]].append(row)
    ended = CounterMetricFamily(
        "tickwheel_runs_ended", "Runs that have ever ended.", labels=["function", "status"]
    )
    durations = HistogramMetricFamily(
        "tickwheel_run_duration_seconds", "How long runs took.", labels=["function"]
    )
    for function, by_status in sorted(found.items()):
        # Every status is there from the start, or `increase()` would miss a function's first failure.
        tallies = [merged(by_status[status]) for status in ENDED]
        for status, tally in zip(ENDED, tallies, strict=True):
            ended.add_metric([function, status], tally.runs)
        every = merged(tallies)
        up_to = [*accumulate(Histogram(every.durations).counts())]
        buckets = [
            (f"{10 ** (n / PER_DECADE) / SECOND:g}", up_to[n] if n < len(up_to) else every.timed)
            for n in _BUCKETS
        ]
        durations.add_metric([function], [*buckets, ("+Inf", every.timed)], every.total_duration / SECOND)
    yield ended
    yield durations


def last_successes(alias: str, ids: Collection[int], now: Micros) -> dict[str, Micros]:
    """When each critical task among `ids` last succeeded, by its key. The time is 0 if it never has."""
    successes = RunSummary.objects.using(alias).filter(level=BY_TASK, status__in=_SUCCESSES)
    successes = successes.filter(first_scheduled__lte=now)  # A wrong clock may have left later ones.
    own = successes.filter(task=OuterRef("pk")).order_by("-task_id", "-level", "-first_scheduled")
    tasks = PeriodicTask.objects.using(alias).filter(pk__in=ids, critical=True)
    newest = list(tasks.values_list("pk", "key", Subquery(own.values("first_scheduled")[:1])))
    recent = [
        Q(task=pk, level=BY_TASK, first_scheduled__gte=at - LONGEST[BY_TASK]) for pk, _, at in newest if at
    ]
    ends = successes.filter(Q(*recent, _connector=Q.OR)) if recent else successes.none()
    last = dict(ends.values_list("task").annotate(Max("last_finished")))
    return {key: last.get(pk, 0) for pk, key, _ in newest}
