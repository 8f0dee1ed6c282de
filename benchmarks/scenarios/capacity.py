"""How much of the machine a node gives to its functions, up to its capacity and past it."""

from benchmarks.contenders import CORES, DJANGO_APSCHEDULER, TICKWHEEL
from benchmarks.draining import beside_peers, jobs_rate
from benchmarks.load import Workload, best_rate, held_for, trial
from benchmarks.scenarios import scenario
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


def beside_bare_loops(bench, database, title, tasks, bare, processes, times, **work):
    """The rows of one function: as tasks, whose rate is known, and as jobs."""
    loops = f"bare loops in {processes} processes"
    yield Row(f"{title}, as 1 s tasks", "runs/s", tasks, loops, bare, times)
    jobs = jobs_rate(bench, database, round(bare * (bench.seconds(5) + 1)), **work)
    yield Row(f"{title}, as jobs", "runs/s", jobs, loops, bare, times)
    yield from beside_peers(bench, database, f"{title}, as jobs", jobs, most=bare, **work)


@scenario("targets", "postgres", name="cores-query")
def cores_query(bench, database):
    """Functions of one ORM query, as tasks and as jobs, against bare loops on all cores."""
    # A loop that waits for a distant database leaves its core idle, so more of them share it.
    processes = CORES * (8 if bench.options.delay else 1)
    with bench.project(database) as project:
        bare = project.call(
            "rate", BARE, work="look_up", argument=1, seconds=bench.seconds(4), processes=processes
        )
        if load := bench.options.load:
            tasks = trial(project, QUERIES, load, bench.seconds(30), announce=True).rate
        else:
            tasks = best_rate(project, bench, QUERIES, round(0.9 * bare), seconds=4)
    yield from beside_bare_loops(bench, database, "One ORM query", tasks, bare, processes, 0.7, work="query")


@scenario("targets", "postgres", name="cores-python")
def cores_python(bench, database):
    """Functions of 5 ms of Python, as tasks and as jobs, against bare loops on all cores."""
    with bench.project(database) as project:
        steps = project.call("steps_taking", BARE, seconds=0.005)
        bare = project.call(
            "rate", BARE, work="compute", argument=steps, seconds=bench.seconds(3), processes=CORES
        )
        workload = Workload("computing", {"args": [steps]}, warm_up=3, allowed_lateness=1)
        # A little more is offered than the cores can do, so that they never lack work.
        load = bench.options.load or round(1.2 * bare)
        tasks = trial(project, workload, load, bench.seconds(5), announce=bool(bench.options.load)).rate
    work = {"work": "computing", "argument": steps}
    yield from beside_bare_loops(bench, database, "5 ms of Python", tasks, bare, CORES, 0.9, **work)


@scenario("targets", "postgres")
def empty(bench, database):
    """The most empty one-second tasks that are held for 60 s, against django-apscheduler's best rate."""
    seconds = bench.seconds(60)
    ours, note = bench.measure(TICKWHEEL, database, held_for, bench, Workload(), 16_000, seconds) or (
        None,
        "",
    )
    theirs = bench.measure(DJANGO_APSCHEDULER, database, best_rate, bench, Workload(), 450)
    work = f"Empty 1 s tasks, held for {seconds} s"
    yield Row(
        work, "runs/s", ours, f"{DJANGO_APSCHEDULER.name} at its best, however late", theirs, 60, note=note
    )
