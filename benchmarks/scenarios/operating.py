"""The API, the command line and monitoring on large tables, and start-up with many declarations."""

import time

from benchmarks.scenarios import scenario
from benchmarks.table import Row

SEED = "benchmarks.programs.seed"
PROGRAM = "benchmarks.programs.operating"

DECLARATIONS = """
from django_tickwheel import periodic

for number in range({count}):
    @periodic(key=f"declared-{{number}}", cron=f"{{number % 60}} {{number % 23}} 1 1 *")
    def declared(): ...
"""


def seconds_to_banner(project):
    launched = time.perf_counter()
    node = project.start_node()
    node.wait_for("is running", 120)
    took = time.perf_counter() - launched
    node.stop()
    return took


@scenario("wide", "postgres", "sqlite")
def operating(bench, database):
    """Calls, subcommands, health and metrics at 100,000 tasks and 1,000,000 runs, once Django has started."""
    tasks, runs = bench.size(100_000), bench.size(1_000_000)
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=tasks)
        project.call("runs", module=SEED, count=runs)
        yield Row(f"`runscheduler` to its banner at {tasks:,} tasks", "s", seconds_to_banner(project))
        for work, seconds in project.call("timings", module=PROGRAM).items():
            yield Row(f"{work} at {tasks:,} tasks and {runs:,} runs", "ms", seconds * 1000)
        yield Row(
            "`runscheduler`: CPU to print a run's line", "µs", project.call("line_cost", module=PROGRAM)
        )
    # Counting runs into the summaries takes most of this time, and too long for the full tables.
    tasks, runs = bench.size(2_000), bench.size(20_000)
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=tasks)
        project.call("runs", module=SEED, count=runs, days_old=60)
        rate = runs / project.call("prune_time", module=PROGRAM)
        yield Row(f"`tickwheel prune` of {runs:,} uncounted runs of {tasks:,} tasks", "runs/s", rate)


@scenario("wide", "postgres", "sqlite")
def declarations(bench, database):
    """From launch to the banner, with 1,000 declarations."""
    count = bench.size(1000)
    with bench.project(database) as project:
        yield Row("Start-up with no declaration", "s", seconds_to_banner(project))
        project.write("shop/tasks.py", DECLARATIONS.format(count=count))
        for which in ("new", "unchanged"):
            yield Row(f"Start-up with {count:,} {which} declarations", "s", seconds_to_banner(project))
