"""Runs that must wait their turn: under a queue's limit, and behind one another in a task."""

from benchmarks.draining import draining_rate, our_rate
from benchmarks.scenarios import scenario
from benchmarks.table import Row


@scenario("targets", "postgres")
def limit(bench, database):
    """Empty jobs in a queue with a limit of 10."""
    with bench.project(database, settings="TICKWHEEL = {'QUEUES': {'limited': {'limit': 10}}}") as project:
        rate = our_rate(project, bench.size(40_000), bench.seconds(5), queue="limited")
    yield Row("Empty jobs under a queue limit of 10", "runs/s", rate, "a fixed target", 3140, 1)


@scenario("targets", "postgres")
def backlog(bench, database):
    """One task with 10,000 queued runs, which it must take one at a time."""
    count = bench.size(10_000)
    with bench.project(database) as project:
        project.call("add_backlog", count=count)
        rate = draining_rate(project, count, bench.seconds(5))
    yield Row(f"One task with {count:,} queued runs", "runs/s", rate, "a fixed target", 800, 1)
