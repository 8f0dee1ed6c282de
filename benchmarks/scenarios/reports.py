"""Reports over a large history, and the test tools."""

import time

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


@scenario("wide", "postgres", "sqlite", "mariadb")
def history(bench, database):
    """Reports on 90 days of 1,000 tasks and 10,000,000 runs, of which 30 days are kept."""
    tasks, runs = bench.size(1000), bench.size(10_000_000)
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=tasks)
        project.call("runs", module=SEED, count=runs, days=90)
        began = time.perf_counter()
        while project.call("summarize", module=PROGRAM):
            pass
        yield Row(f"Summarizing {runs:,} runs", "s", time.perf_counter() - began)
        yield Row("Pruning two thirds of them", "s", project.call("prune", module=PROGRAM))
        for name, seconds in project.call("ninety_day_times", module=PROGRAM).items():
            yield Row(f"90 days, {runs:,} runs: {name}", "ms", seconds * 1000)
