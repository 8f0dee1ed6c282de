"""Reports and the test tools, timed inside a project."""

import time
from itertools import islice
from statistics import median

from django.db import transaction

from benchmarks.programs.tickwheel import instant
from django_tickwheel import scheduler
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.testing import Simulation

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

NINETY_DAYS = {
    "`summary()`": lambda: runs.since("90d").summary(),
    "`by_function()`": lambda: runs.since("90d").by_function(),
    "`by_queue()`": lambda: runs.since("90d").by_queue(),
    "`per_day()`": lambda: runs.since("90d").per_day(),
    "`per_day()` in another zone": lambda: runs.since("90d").per_day("Asia/Kathmandu"),
    "`per_day()` of one task": lambda: tasks.first().runs.since("90d").per_day(),
    "`per_task()`": lambda: runs.since("90d").per_task(),
}


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def report_times():
    return {name: seconds(report) for name, report in REPORTS.items()}


def summarize():
    """A part of the work, so that no call outlasts its time limit. Says how many runs it counted."""
    return sum(islice(scheduler.storage.summarize(), 100))


def prune():
    return seconds(lambda: list(scheduler.storage.prune(trust_clock=True)))


def ninety_day_times():
    return {name: median(seconds(report) for _ in range(5)) for name, report in NINETY_DAYS.items()}


def simulated_week():
    with transaction.atomic(), Simulation() as simulation:
        scheduler.add("hourly", instant, args=[0], interval="1h")
        return seconds(lambda: simulation.advance("1 week"))
