"""Large tables."""

import time

from benchmarks.contenders import CELERY_BEAT, DJANGO_APSCHEDULER, TICKWHEEL
from benchmarks.load import Workload, watch
from benchmarks.processes import cpu_seconds, family, megabytes
from benchmarks.scenarios import scenario
from benchmarks.table import Row

SEED = "benchmarks.programs.seed"


def idle_costs(project, count, seconds):
    """Seconds from launch to the first run, then megabytes (PSS) and the percentage of a core."""
    project.call("add_idle", count=count)
    launched = time.time()
    with project.serving() as node:
        start_up = project.wait_for_starts(1)[0].began - launched
        time.sleep(1)
        used = cpu_seconds(node.pid)
        time.sleep(seconds)
        cpu = (cpu_seconds(node.pid) - used) / seconds * 100
        return start_up, megabytes(node.pid), cpu


@scenario("table", "postgres")
def idle(bench, database):
    """1,000,000 stored tasks, none of them due."""

    def costs(contender, count):
        return bench.measure(contender, database, idle_costs, count, bench.seconds(5)) or (None,) * 3

    many, fewer = bench.size(1_000_000), bench.size(100_000)
    ours, small = costs(TICKWHEEL, many), costs(TICKWHEEL, 100)
    peers = {peer.name: costs(peer, fewer) for peer in (DJANGO_APSCHEDULER, CELERY_BEAT)}
    aspects = [("start-up", "s", None), ("memory", "MB", 100), ("CPU", "%", 1)]
    for index, (aspect, unit, under) in enumerate(aspects):
        work = f"{many:,} idle tasks: {aspect}"
        yield Row(work, unit, ours[index], "Tickwheel at 100", small[index], 1 / 1.2, under)
        for name, theirs in peers.items():
            if theirs[index] is not None:
                yield Row(work, unit, ours[index], f"{name} at {fewer:,}", theirs[index])


@scenario("real", "postgres")
def footprint(bench, database):
    """The memory of all processes of an idle node that has run a task."""
    with bench.project(database) as project:
        project.call("add_idle", count=100)
        with project.serving() as node:
            project.wait_for_starts(1)
            time.sleep(bench.seconds(10))
            used, note = megabytes(node.pid), f"processes: {len(family(node.pid))}"
    yield Row("An idle node that has run a task: memory (PSS)", "MB", used, under=100, note=note)


@scenario("table", "postgres", "sqlite")
def adding(bench, database):
    """`add` and `add_many`, validated and audited."""

    def rates(project):
        return project.call("adding_rates", single=bench.size(400), many=bench.size(20_000))

    ours, theirs = (bench.measure(each, database, rates) or (None, None) for each in (TICKWHEEL, CELERY_BEAT))
    yield Row("`add`", "tasks/s", ours[0], "celery-beat `save`", theirs[0], 4)
    yield Row("`add_many`", "tasks/s", ours[1], "celery-beat, unvalidated `bulk_create`", theirs[1], 1)


@scenario("wide", "postgres")
def overdue(bench, database):
    """100,000 tasks, all overdue after an outage."""
    count = bench.size(100_000)
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=count, due_in=-3 * 3600, interval="1h")
        launched = time.time()
        with project.serving():
            last = max(start.began for start in project.wait_for_starts(count))
    yield Row(
        f"{count:,} hourly tasks 3 hours overdue, from launch until the last starts", "s", last - launched
    )


@scenario("wide", "postgres")
def pruning(bench, database):
    """1,000 runs a second while 5,000,000 old runs are pruned."""
    rows, load = bench.size(5_000_000), bench.size(1000)
    with bench.project(database) as project:
        project.call("add_repeating", count=load, work="instant")
        project.manage("tickwheel", "prune", "--force")  # This begins the counting.
        project.call("runs", module=SEED, count=rows, days_old=60)
        # Runs of this age were counted long ago, and only such runs are pruned.
        project.sql(
            "UPDATE tickwheel_uncountedruns SET first_id = (SELECT MAX(id) + 1 FROM tickwheel_taskrun)"
        )
        launched = time.time()
        # A node begins to prune 5 s after it starts.
        result = watch(project, Workload(warm_up=5), load, bench.seconds(10))
        elapsed = time.time() - launched
        pruned = rows - project.call("count_runs", module=SEED, days_old=59)
    work = f"{load:,} runs/s while {rows:,} old runs are pruned"
    yield Row(f"{work}: p99 lateness", "ms", result.p99 * 1000, note=f"{result.missed:,} missed")
    yield Row(f"{work}: pruned, from launch", "rows/s", pruned / elapsed)


@scenario("wide", "postgres")
def reading(bench, database):
    """`stats()` and `state()` at 100,000 tasks."""
    count = bench.size(100_000)
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=count)
        project.call("runs", module=SEED, count=count)
        stats, state = project.call("reading_times")
    yield Row(f"`stats()` at {count:,} tasks", "ms", stats * 1000)
    yield Row(f"`state()` at {count:,} tasks", "ms", state * 1000)
