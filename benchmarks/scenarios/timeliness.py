"""How soon a function starts."""

import statistics
import time

from benchmarks.contenders import APSCHEDULER, CELERY_BEAT, DJANGO_APSCHEDULER, TICKWHEEL
from benchmarks.load import Workload, trial
from benchmarks.scenarios import scenario
from benchmarks.table import Row


def until_the_last_starts(project, count, adding="add_burst", nodes=1):
    due = project.call(adding, count=count)
    if due - time.time() < 1.5:
        raise RuntimeError("Adding the burst took so long that start-up would count as lateness.")
    with project.serving(nodes):
        return max(start.lateness for start in project.wait_for_starts(count))


@scenario("table", "postgres", "sqlite", name="burst-tasks")
def burst_tasks(bench, database):
    """10,000 tasks due at one instant."""
    count = bench.size(10_000)
    work = f"{count:,} tasks due at one instant, until the last starts"
    ours, theirs = (
        bench.measure(each, database, until_the_last_starts, count)
        for each in (TICKWHEEL, DJANGO_APSCHEDULER)
    )
    yield Row(work, "s", ours, DJANGO_APSCHEDULER.name, theirs)


@scenario("table", "postgres", "sqlite")
def lateness(bench, database):
    """Median lateness at 100 runs a second."""

    def median(project):
        return trial(project, Workload(), 100, bench.seconds(4)).p50 * 1000

    ours, theirs = (bench.measure(each, database, median) for each in (TICKWHEEL, APSCHEDULER))
    times = 2 if database == "postgres" else None
    yield Row("Median lateness at 100 runs/s", "ms", ours, APSCHEDULER.name, theirs, times)


def from_adding_to_start(project, count, **tuning):
    project.call("add_idle", count=100)
    with project.serving(**tuning):
        project.wait_for_starts(1)
        began = time.time()
        project.call("add_now", count=count)
        starts = project.wait_for_starts(1 + count)
    return statistics.median(start.lateness for start in starts if start.due > began) * 1000


@scenario("table", "postgres", "sqlite", name="wake-task")
def wake_task(bench, database):
    """Another process adds a task that is due now."""
    work = "Another process adds a task due now, until it starts (median)"
    count = 5 if bench.options.quick else 21
    ours = bench.measure(TICKWHEEL, database, from_adding_to_start, count)
    # Beat polls for changes, by default every 5 s.
    theirs = bench.measure(CELERY_BEAT, database, from_adding_to_start, count, max_interval=0.1)
    under = 100 if database == "sqlite" else None
    yield Row(work, "ms", ours, "celery-beat, polling every 100 ms", theirs, under=under)
