"""The admin's pages over large tables."""

from contextlib import contextmanager

from benchmarks.scenarios import scenario
from benchmarks.table import Row

SEED = "benchmarks.programs.seed"
PAGES = "benchmarks.programs.admin_pages"

# Each function of PAGES brings the tables from the state before it into the next one.
TROUBLES = {
    "begin_outage": "every task overdue",
    "end_outage": "an outage's missed row for every task",
    "fail_all": "those rows, and every task failing",
}


@scenario("wide", "postgres", "sqlite")
def admin(bench, database):
    """Every admin page at 100,000 tasks and 1,000,000 runs, also in and after an outage."""
    tasks, runs = bench.size(100_000), bench.size(1_000_000)
    size = f"{tasks:,} tasks and {runs:,} runs"

    @contextmanager
    def filled(days, share):
        with bench.project(database, settings="ALLOWED_HOSTS = ['testserver']") as project:
            project.call("tasks", module=SEED, count=tasks)
            project.call("fill", module=PAGES, runs=runs, days=days, share=share)
            yield project

    with filled(days=7, share=0) as project:
        yield from rows(project.call("time_pages", module=PAGES), f"{size} over a week")
        for function, trouble in TROUBLES.items():
            project.call(function, module=PAGES)
            yield from rows(project.call("time_pages", module=PAGES, in_trouble=True), f"{size}, {trouble}")
    with filled(days=0.9, share=0.9) as project:
        shape = f"{size} all in the chart's range, 90% of one task"
        yield from rows(project.call("time_pages", module=PAGES), shape)


def rows(pages, shape):
    for page, variants in pages.items():
        seconds, _queries, slowest = max(variants)
        note = f"at most {max(queries for _seconds, queries, _name in variants)} queries"
        note += f"; slowest of {len(variants)}: {slowest}" if len(variants) > 1 else ""
        yield Row(f"{page}, {shape}", "ms", seconds * 1000, under=300, note=note)
