"""Prometheus metrics, read from the database. Neither their number nor their cost grows with the history."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime, timedelta
from heapq import nlargest
from time import monotonic
from typing import Any, NamedTuple

from django.db.models import Count, Q, QuerySet
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from django_tickwheel.api import operations, scheduler
from django_tickwheel.api.operations import write_alias
from django_tickwheel.instants import SECOND, in_utc, to_datetime
from django_tickwheel.models import Alert, PeriodicTask, TaskRun
from django_tickwheel.models.task_reports import ALERTING, FAILING
from django_tickwheel.models.time_sql import ENDED
from django_tickwheel.monitoring.health import LARGE_TABLE, check_health
from django_tickwheel.monitoring.history_metrics import UNFINISHED, function_metrics, last_successes
from django_tickwheel.snapshots import QueueSnapshot

MOST_RUNS_COUNTED = 100_000
MOST_TASKS_LABELLED = 500
_CENSUS_SECONDS = 60
_RECENT = timedelta(minutes=5)
_SAMPLED_RUNS = 1000
_NEVER_STARTED = {TaskRun.Status.QUEUED, TaskRun.Status.SKIPPED, TaskRun.Status.MISSED}


class _Census(NamedTuple):
    """The figures that take a pass over the task table. For a large table they are kept for a minute."""

    taken_at: float
    states: Counter[str]
    failing: int
    alerting: int
    labelled: list[int]  # These are the ids of the tasks that get metrics of their own.


class Metrics(Collector):
    def __init__(self) -> None:
        self._census: _Census | None = None

    def collect(self) -> Iterator[Metric]:
        yield from _cluster_metrics()
        yield from self._task_metrics(PeriodicTask.objects.using(write_alias()))
        queues, runs = scheduler.queues().values(), TaskRun.objects.using(write_alias())
        now = to_datetime(operations.now())
        yield from _queue_metrics(queues, now)
        yield from _run_metrics(runs, now)
        paced = {queue.name for queue in queues if queue.limit or queue.rate}
        yield from _lateness_metrics(runs, now, paced)
        yield from function_metrics(write_alias())

    def _task_metrics(self, tasks: QuerySet[Any]) -> Iterator[Metric]:
        census = self._census
        if (
            not census
            or census.states.total() <= LARGE_TABLE
            or monotonic() - census.taken_at > _CENSUS_SECONDS
        ):
            census = self._census = _take_census(tasks)
        states = {state: census.states[state] for state in PeriodicTask.State.values}
        yield _gauges("tasks", "Stored tasks.", "state", states)
        yield _gauge("tasks_failing", "Active tasks whose latest instant failed.", census.failing)
        yield _gauge("tasks_alerting", "Active tasks with an alert that is not over.", census.alerting)
        rows = tasks.filter(pk__in=census.labelled).values_list("key", "consecutive_failures", "next_at")
        failures = {key: count for key, count, _ in rows}
        yield _gauges("task_consecutive_failures", "Failed instants in a row.", "key", failures)
        next_runs = {key: instant / SECOND for key, _, instant in rows if instant is not None}
        yield _gauges("task_next_run_timestamp_seconds", "The next instant.", "key", next_runs)
        last = last_successes(tasks.db, census.labelled, operations.now())
        successes = {key: at / SECOND for key, at in last.items()}
        yield _gauges(
            "task_last_success_timestamp_seconds", "When it last succeeded, or 0.", "key", successes
        )


def _take_census(tasks: QuerySet[Any]) -> _Census:
    counts = tasks.aggregate(
        failing=Count("pk", filter=FAILING),
        alerting=Count("pk", filter=ALERTING),
        **{state: Count("pk", filter=Q(state=state)) for state in PeriodicTask.State.values},
    )
    failing, alerting = counts.pop("failing"), counts.pop("alerting")
    notable = tasks.filter(Q(critical=True) | Q(declared_in__gt="")).exclude(state=PeriodicTask.State.RETIRED)
    labelled = notable.order_by("-critical", "pk").values_list("pk", flat=True)[:MOST_TASKS_LABELLED]
    return _Census(monotonic(), Counter(counts), failing, alerting, list(labelled))


def _cluster_metrics() -> Iterator[Metric]:
    health = check_health()
    yield _gauge("healthy", "1 if the health check passes.", not health.problems)
    yield _gauge("nodes", "Live nodes.", len(health.nodes))
    yield _gauge(
        "nodes_hung", "Live nodes whose dispatch loop stands still.", sum(n.hung for n in health.nodes)
    )
    yield _gauge("workers", "Worker threads of live nodes.", sum(node.workers for node in health.nodes))
    yield _gauge("tasks_overdue", "Tasks that nobody is serving, up to 10,000.", health.overdue)
    yield _gauge("runs_stuck", "Runs that have outlasted their warn_after.", health.stuck)
    yield _gauge("tasks_ahead_of_clock", "Tasks that a wrong clock has silenced.", health.ahead_of_clock)
    yield _gauge("database_writable", "0 if the database refuses writes.", health.writable)
    ahead = operations.clock_offset(operations.now()) / SECOND
    yield _gauge("clock_offset_seconds", "How far the database's clock is ahead of this host's.", ahead)
    unsent = Alert.objects.using(write_alias()).filter(unsent=True)[:MOST_RUNS_COUNTED].count()
    yield _gauge("alerts_unsent", "Alerts that wait to be mailed, up to 100,000.", unsent)
    if health.nodes:
        oldest = min(node.dispatched_at for node in health.nodes).timestamp()
        yield _gauge("dispatch_timestamp_seconds", "The last dispatch of the slowest live node.", oldest)
    limit, _policy = operations.global_limit()
    yield _gauge("max_concurrency", "The global limit on runs.", limit or float("inf"))
    yield CounterMetricFamily("tickwheel_skipped", "Instants ever skipped.", operations.total_skipped())


def _queue_metrics(queues: Collection[QueueSnapshot], now: datetime) -> Iterator[Metric]:
    def gauges(name: str, meaning: str, read: Callable[[QueueSnapshot], float]) -> Metric:
        return _gauges(f"queue_{name}", meaning, "queue", {queue.name: read(queue) for queue in queues})

    yield gauges("running", "Running runs.", lambda queue: queue.running)
    yield gauges(
        "waiting", "Runs that are due and wait to start, up to 100,000.", lambda queue: queue.waiting
    )
    yield gauges(
        "oldest_wait_seconds",
        "How long the first of them has waited.",
        lambda queue: max(0, (now - (queue.waiting_since or now)).total_seconds()),
    )
    yield gauges("limit", "The limit in force.", lambda queue: queue.limit or float("inf"))
    yield gauges("held", "1 while it is on hold.", lambda queue: queue.held)
    yield gauges("nodes", "Live nodes that serve it.", lambda queue: len(queue.nodes))


def _run_metrics(runs: QuerySet[Any], now: datetime) -> Iterator[Metric]:
    def count(status: str, **filters: Any) -> int:
        # Selecting the indexed column lets the index alone answer.
        return runs.filter(status=status, **filters).values("status")[:MOST_RUNS_COUNTED].count()

    unfinished = {status: count(status) for status in UNFINISHED}
    yield _gauges("runs", "Unfinished runs, up to 100,000.", "status", unfinished)
    # A job that was cancelled before its time has ended, but its instant is still to come.
    recent = {status: count(status, scheduled_for__range=(now - _RECENT, now)) for status in ENDED}
    yield _gauges("recent_runs", "Ended runs for the last five minutes, up to 100,000.", "status", recent)


def _lateness_metrics(runs: QuerySet[Any], now: datetime, paced: Collection[str]) -> Iterator[Metric]:
    """Runs wait on purpose in the `paced` queues, which have a limit or a rate, so those do not count."""
    # Each status is read apart, because the newest rows of all may be nothing but waiting jobs.
    timeline = runs.order_by("-scheduled_for", "-pk").values_list(
        "scheduled_for", "pk", "queue", "started_at", "ready_at"
    )
    rows = [
        row
        for status in sorted(set(TaskRun.Status.values) - _NEVER_STARTED)
        for row in timeline.filter(status=status, scheduled_for__lte=now)[:_SAMPLED_RUNS]
    ]
    starts = [
        (in_utc(started), in_utc(ready))
        for _, _, queue, started, ready in nlargest(_SAMPLED_RUNS, rows)
        if started and ready and queue not in paced
    ]
    since = now - _RECENT
    if lateness := sorted((started - ready).total_seconds() for started, ready in starts if started >= since):
        for name, share in (("median", 0.5), ("p99", 0.99)):
            value = lateness[int(share * len(lateness))]
            yield _gauge(f"lateness_{name}_seconds", "How late the newest runs started.", value)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tickwheel_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"tickwheel_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family


metrics = Metrics()
