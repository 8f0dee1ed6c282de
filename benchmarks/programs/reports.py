"""Reports and the test tools, timed inside a project."""

import time
from datetime import UTC, datetime, timedelta
from itertools import islice
from statistics import median

from django.db import connection, transaction

from benchmarks.programs import DAY, seed
from benchmarks.programs.tickwheel import instant
from django_tickwheel import scheduler
from django_tickwheel.instants import SECOND, to_micros
from django_tickwheel.models import PeriodicTask, RunSummary, TaskRun
from django_tickwheel.models.run_summary import OVER_TIME
from django_tickwheel.models.tally import Tally
from django_tickwheel.storage.database.summary_rows import SummaryChanges, SummaryKey
from django_tickwheel.testing import Simulation

FUNCTIONS, QUEUES = 20, 4

runs, tasks = TaskRun.objects, PeriodicTask.objects

REPORTS = {
    "`failures(since)`, last hour": lambda: list(runs.failures("1h")),
    "`summary()`, last hour": lambda: runs.since("1h").summary(),
    "`summary()`, last day": lambda: runs.since("1d").summary(),
    "`per_day()`, one task": lambda: tasks.first().runs.per_day(),
    "`success_rate()`, all": runs.success_rate,
    "`summary()`, all": runs.summary,
    "`per_task()`, all": runs.per_task,
    "`per_day()`, all": lambda: runs.per_day("Europe/Berlin"),
    "`slowest()`, all": lambda: list(runs.slowest()),
    "`overdue()`": lambda: list(tasks.overdue()),
    "`failing()`": lambda: list(tasks.failing()),
    "`without_success()`, counted": lambda: tasks.without_success("1d").count(),
}

# Each is asked of the runs of 90 days.
NINETY_DAYS = {
    "`summary()`": lambda period: period.summary(),
    "`by_function()`": lambda period: period.by_function(),
    "`by_queue()`": lambda period: period.by_queue(),
    "`per_day()`": lambda period: period.per_day(),
    "`per_day()` in another zone": lambda period: period.per_day("Asia/Kathmandu"),
    "`per_day()` of one task": lambda period: period.filter(task__key="task-1").per_day(),
    "`per_day()` of one `task_key`": lambda period: period.filter(task_key="task-1").per_day(),
    "`per_task()`": lambda period: period.per_task(),
    "`per_task()`, and each `p95_duration`": lambda period: [
        summary.p95_duration for summary in period.per_task().values()
    ],
}

# Each is asked of half a day, which no summary by function or task can answer.
HALF_A_DAY = ("`summary()`", "`by_function()`", "`per_task()`")


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_seconds(report, period):
    return median(seconds(lambda: report(period)) for _ in range(5))


def midnight(date):
    return datetime.fromisoformat(date).replace(tzinfo=UTC)


def report_times():
    return {name: seconds(report) for name, report in REPORTS.items()}


def add_runs(count, days, until):
    """Add runs of all tasks, or jobs if there are none, over so many days before that date.

    Durations range from 2 ms to 1 s and lateness from 0.3 to 50 ms, so that the histograms are full.
    """
    first, total = getattr(tasks.order_by("pk").first(), "pk", 0), tasks.count()
    start = to_micros(midnight(until) - timedelta(days))
    due = f"{start} + (n - 1) * {days * DAY * SECOND // count}"
    started = f"{due} + 300 + n * 7919 %% 223 * (n * 7919 %% 223)"
    finished = f"{started} + 2000 + n * 104729 %% 997 * (n * 104729 %% 997)"
    owner = f"n %% {total or FUNCTIONS}"
    function = seed.concat("'shop.tasks.function_'", f"({owner} %% {FUNCTIONS})")
    of_tasks = {"task": f"{first} + {owner}", "task_key": seed.concat("'task-'", f"(1 + {owner})")}
    seed.copy(
        TaskRun(node="seed", origin="schedule" if total else "job"),
        seed.series(count),
        function=function,
        queue=seed.concat("'queue-'", f"({owner} %% {QUEUES})"),
        status=f"CASE WHEN n %% {seed.FAILS_EVERY} = 0 THEN 'failed'"
        " WHEN n %% 1009 = 0 THEN 'timed_out' ELSE 'succeeded' END",
        scheduled_for=seed.instant(due),
        ready_at=seed.instant(due),
        started_at=seed.instant(started),
        finished_at=seed.instant(finished),
        **(of_tasks if total else {"task_key": function}),
    )


def repeat_summaries(days):
    """Store the summaries of the one day that has runs again, for each of so many days before it."""
    rows = RunSummary.objects.filter(level__in=OVER_TIME)
    changes = SummaryChanges(connection.alias)
    for level, *row in rows.values_list("level", *SummaryKey._fields, *Tally._fields):
        key, tally = (
            SummaryKey._make(row[: len(SummaryKey._fields)]),
            Tally._make(row[len(SummaryKey._fields) :]),
        )
        times = {
            name: getattr(tally, name) for name in ("first_scheduled", "last_scheduled", "last_finished")
        }
        for day in range(1, days + 1):
            earlier = {name: at - day * DAY * SECOND for name, at in times.items()}
            changes.add(level, key, tally._replace(**earlier))
    changes.prepare()
    changes.write()
    if connection.vendor == "postgresql":
        connection.cursor().execute(f"VACUUM ANALYZE {RunSummary._meta.db_table}")


def summarize():
    """A part of the work, so that no call outlasts its time limit. Says how many runs it counted."""
    return sum(islice(scheduler.storage.summarize(), 100))


def prune():
    return seconds(lambda: list(scheduler.storage.prune(trust_clock=True)))


def ninety_day_times(until, count):
    period = runs.since(midnight(until) - timedelta(90))
    assert period.summary().runs == count
    return {name: median_seconds(report, period) for name, report in NINETY_DAYS.items()}


def half_day_times(until):
    period = runs.since(midnight(until) - timedelta(hours=12))
    return {name: median_seconds(NINETY_DAYS[name], period) for name in HALF_A_DAY}


def simulated_week():
    with transaction.atomic(), Simulation() as simulation:
        scheduler.add("hourly", instant, args=[0], interval="1h")
        return seconds(lambda: simulation.advance("1 week"))
