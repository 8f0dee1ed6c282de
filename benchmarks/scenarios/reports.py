"""Reports over a large history, and the test tools."""

from benchmarks.scenarios import scenario
from benchmarks.table import Row

SEED, PROGRAM = "benchmarks.programs.seed", "benchmarks.programs.reports"


@scenario("wide", "postgres", "sqlite", "mariadb")
def reports(bench, database):
    """Reports at 100,000 tasks and 1,000,000 runs, and a simulated week."""
    tasks, runs = bench.size(100_000), bench.size(1_000_000)
    with bench.project(database) as project:
        week = project.call("simulated_week", module=PROGRAM)
        yield Row("A simulated week of an hourly task", "ms", week * 1000)
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=tasks)
        project.call("runs", module=SEED, count=runs)
        for name, seconds in project.call("report_times", module=PROGRAM).items():
            yield Row(f"{tasks:,} tasks, {runs:,} runs: {name}", "ms", seconds * 1000)
