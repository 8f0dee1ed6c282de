"""How much of the machine a node gives to its functions, up to its capacity and past it."""

from benchmarks.contenders import DJANGO_APSCHEDULER, TICKWHEEL
from benchmarks.load import Workload, best_rate, trial
from benchmarks.scenarios import scenario
from benchmarks.scenarios.sustained import compare
from benchmarks.table import Row

BARE = "benchmarks.programs.bare"
# A busy worker is slow to write its notes, so they are given a second to arrive.
QUERIES = Workload("query", warm_up=2, allowed_lateness=1)


@scenario("real", "postgres")
def overload(bench, database):
    """One-query tasks offered at ten times the node's best rate."""
    with bench.project(database) as project:
        best = best_rate(project, bench, QUERIES, 2000)
        offered = round(10 * best)
        flooded = Workload("query", warm_up=5, allowed_lateness=1)
        rate = trial(project, flooded, offered, bench.seconds(15)).rate
    yield Row(f"One-query tasks, {offered:,} offered a second", "runs/s", rate, "its best rate", best, 0.8)


@scenario("real", "postgres", name="cores-python")
def cores_python(bench, database):
    """Functions of 5 ms of Python, against bare loops on all cores."""
    seconds = bench.seconds(10)
    with bench.project(database) as project:
        steps = project.call("steps_taking", module=BARE, seconds=0.005)
        bare, cores = project.call("rate", module=BARE, work="compute", argument=steps, seconds=seconds)
        workload = Workload("computing", {"args": [steps]}, warm_up=3, allowed_lateness=1)
        # A little more is offered than the cores can do, so that they never lack work.
        rate = trial(project, workload, round(1.2 * bare), seconds).rate
    yield Row("Functions of 5 ms of Python", "runs/s", rate, f"bare loops in {cores} processes", bare, 0.9)


@scenario("real", "postgres", name="cores-query")
def cores_query(bench, database):
    """Functions of one ORM query, against bare loops on all cores."""
    with bench.project(database) as project:
        bare, cores = project.call("rate", module=BARE, work="look_up", argument=1, seconds=bench.seconds(10))
        rate = best_rate(project, bench, QUERIES, 2000)
    yield Row("Functions of one ORM query", "runs/s", rate, f"bare loops in {cores} processes", bare)


@scenario("real", "postgres")
def empty(bench, database):
    """Empty functions: the rate against django-apscheduler's, and lateness at 100 runs a second."""
    yield from compare(
        bench, database, "Empty functions", Workload(), 12_000, [(DJANGO_APSCHEDULER, 700, 50)]
    )
    if result := bench.measure(TICKWHEEL, database, trial, Workload(), 100, bench.seconds(10)):
        yield Row("Empty functions at 100 runs/s: median lateness", "ms", result.p50 * 1000, under=1)
