"""Reports and the test tools, timed inside a project."""

import time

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


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def report_times():
    return {name: seconds(report) for name, report in REPORTS.items()}


def simulated_week():
    with transaction.atomic(), Simulation() as simulation:
        scheduler.add("hourly", instant, args=[0], interval="1h")
        return seconds(lambda: simulation.advance("1 week"))
