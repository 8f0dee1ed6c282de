"""Reports over a large history, and the test tools."""

import time
from datetime import UTC, datetime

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
    """Count and prune 10,000,000 runs of 1,000 tasks, and report on their 90 days."""
    tasks, runs, today = bench.size(1000), bench.size(10_000_000), datetime.now(UTC).date().isoformat()
    with bench.project(database) as project:
        project.call("tasks", module=SEED, count=tasks)
        project.call("add_runs", module=PROGRAM, count=runs, days=90, until=today)
        began = time.perf_counter()
        summarize(project)
        yield Row(f"Summarizing {runs:,} runs", "s", time.perf_counter() - began)
        yield Row("Pruning two thirds of them", "s", project.call("prune", module=PROGRAM))
        yield from ninety_days(project, tasks, runs, today)


@scenario("wide", "postgres", "sqlite", "mariadb")
def summaries(bench, database):
    """The reports of `history` in far less time: one day's runs are counted, and their summaries repeated."""
    daily, today = bench.size(111_112), datetime.now(UTC).date().isoformat()
    for tasks in (bench.size(1000), 10, 0):
        with bench.project(database) as project:
            if tasks:
                project.call("tasks", module=SEED, count=tasks)
            project.call("add_runs", module=PROGRAM, count=daily, days=1, until=today)
            summarize(project)
            # The period then begins within a task's row of two weeks, as it mostly does.
            project.call("repeat_summaries", module=PROGRAM, days=90 + 14)
            yield from ninety_days(project, tasks, 90 * daily, today)
            if tasks > 10:
                for name, seconds in project.call("half_day_times", module=PROGRAM, until=today).items():
                    yield Row(f"Half a day, {daily // 2:,} runs: {name}", "ms", seconds * 1000)


def summarize(project):
    while project.call("summarize", module=PROGRAM):
        pass


def ninety_days(project, tasks, runs, until):
    owners = f"of {tasks:,} tasks" if tasks else "that are jobs"
    for name, seconds in project.call("ninety_day_times", module=PROGRAM, until=until, count=runs).items():
        if tasks or "task" not in name:
            yield Row(f"90 days, {runs:,} runs {owners}: {name}", "ms", seconds * 1000, under=300)
