"""Jobs: what they cost to enqueue, how soon they start, and how many a node gets through."""

import os
import time
from contextlib import contextmanager

from benchmarks.load import percentile
from benchmarks.processes import kill_family, megabytes
from benchmarks.project import PEER_SETTINGS
from benchmarks.scenarios import scenario
from benchmarks.scenarios.capacity import BARE
from benchmarks.table import Row
from tests.support.waiting import wait_until

OURS, THEIRS = "benchmarks.programs.jobs", "benchmarks.programs.tasks_db"
CORES = len(os.sched_getaffinity(0))
PEER = "django-tasks-db"
WORKERS = f"{PEER}, {CORES} workers"


def open_project(bench, database, program):
    if program == OURS:
        settings = "TICKWHEEL = {'QUEUES': {'full': {'limit': 5}}}"
        return bench.project(database, tasks=f"import {OURS}", settings=settings)
    # It is one of the tests' own packages, so it runs on the same Django as Tickwheel.
    settings = PEER_SETTINGS + "TASKS = {'default': {'BACKEND': 'django_tasks_db.DatabaseBackend'}}"
    return bench.project(database, apps=("django_tickwheel", "django_tasks_db"), settings=settings)


@contextmanager
def serving(project, program):
    if program == OURS:
        with project.serving():
            yield
        return
    # A worker runs one task at a time, so it gets a process for each core.
    project.serving_now = [project.start("manage.py", "db_worker", "-v", "0") for _ in range(CORES)]
    try:
        yield
    finally:
        for worker in project.serving_now:
            kill_family(worker)


def pick_up_times(project, program, count):
    """Milliseconds from each call of `enqueue` to its function, after one job to warm up."""
    for size in (1, count):
        for file in project.note_files("pickups"):
            file.unlink()
        project.call("enqueue_now", module=program, count=size)
        wait_until(lambda size=size: len(project.starts("pickups")) == size, 60)
    return [start.lateness * 1000 for start in project.starts("pickups")]


def draining_rate(project, program, count, seconds, **work):
    """Starts a second while a backlog lasts. The first fifth of the time is left for warming up."""
    project.call("enqueue_together", module=program, count=count, **work)
    project.sql("ANALYZE" if project.database == "postgres" else "SELECT 1")
    with serving(project, program):
        closes = min(start.began for start in project.wait_for_starts(1)) + seconds
        began = [start.began for start in project.starts_after(closes + 1) if start.began < closes]
    first, last = min(began), max(began)
    opens = first + (last - first) / 5
    return sum(at >= opens for at in began) / (last - opens)


@scenario("real", "postgres")
def jobs(bench, database):
    """Enqueueing, pick-up and throughput of jobs, beside django-tasks-db and bare loops."""

    def both(measure):
        for program in (OURS, THEIRS):
            with open_project(bench, database, program) as project:
                yield measure(project, program)

    ours, theirs = both(lambda project, program: project.call("enqueue_singly", program, count=1000))
    yield Row("One `enqueue`, committed", "ms", 1000 / ours, PEER, 1000 / theirs)
    for count in map(bench.size, (10_000, 100_000)):
        ours, theirs = both(
            lambda project, program, n=count: project.call("enqueue_together", program, count=n)
        )
        yield Row(f"`enqueue_many` of {count:,}", "s", ours, f"{PEER}, in one transaction", theirs)

    def pick_up(project, program):
        with serving(project, program):
            return pick_up_times(project, program, bench.size(100))

    ours, theirs = both(pick_up)
    for name, share in [("median", 0.5), ("p99", 0.99)]:
        yield Row(
            f"Pick-up of a job, {name}", "ms", percentile(ours, share), WORKERS, percentile(theirs, share)
        )

    seconds = bench.seconds(8)
    with bench.project(database) as project:
        steps = project.call("steps_taking", module=BARE, seconds=0.005)
    for title, work, loop, argument, counts in [
        ("Empty jobs", "instant", None, 1, {OURS: 200_000, THEIRS: 10_000}),
        ("Jobs of one ORM query", "query", "look_up", 1, {OURS: 60_000, THEIRS: 10_000}),
        ("Jobs of 5 ms of Python", "computing", "compute", steps, {OURS: 10_000, THEIRS: 10_000}),
    ]:
        rates = {}
        for program, count in counts.items():
            with open_project(bench, database, program) as project:
                rates[program] = draining_rate(
                    project, program, bench.size(count), seconds, work=work, argument=argument
                )
        yield Row(title, "runs/s", rates[OURS], WORKERS, rates[THEIRS])
        if loop:
            with bench.project(database) as project:
                bare, cores = project.call("rate", module=BARE, work=loop, argument=argument, seconds=seconds)
            yield Row(title, "runs/s", rates[OURS], f"bare loops in {cores} processes", bare)


@scenario("real", "postgres", name="full-queue")
def full_queue(bench, database):
    """Pick-up and memory with 1,000,000 jobs waiting in another queue, which is at its limit."""
    waiting, samples = bench.size(1_000_000), bench.size(200)
    with open_project(bench, database, OURS) as project, project.serving() as node:
        project.call("enqueue_together", OURS, count=5, work="hold")
        project.wait_for_starts(5)
        before, small = pick_up_times(project, OURS, samples), megabytes(node.pid)
        project.call("enqueue_together", OURS, count=waiting, work="hold")
        # This outlasts OVERDUE_AFTER, so the node's upkeep also meets the backlog.
        after, sizes, until = [], [], time.monotonic() + bench.seconds(70)
        while time.monotonic() < until:
            after += pick_up_times(project, OURS, max(1, samples // 4))
            sizes.append(megabytes(node.pid))
        assert len(project.starts()) == 5, "The full queue let another job start."
    work = f"With {waiting:,} jobs in a full queue"
    for name, share in [("median", 0.5), ("p99", 0.99)]:
        yield Row(
            f"{work}: pick-up, {name}", "ms", percentile(after, share), "with none", percentile(before, share)
        )
    yield Row(f"{work}: the node's most memory", "MB", max(sizes), "with none", small, times=0.9)
