"""The admin's pages over large tables."""

from benchmarks.scenarios import scenario
from benchmarks.table import Row

SEED = "benchmarks.programs.seed"
PAGES = "benchmarks.programs.admin_pages"


@scenario("wide", "postgres", "sqlite")
def admin(bench, database):
    """Every admin page at 100,000 tasks and 1,000,000 runs."""
    tasks, runs = bench.size(100_000), bench.size(1_000_000)
    # Each shape gives the days that its runs span, and the share of them that one task has.
    shapes = {"over a week": (7, 0), "all in the chart's range, 90% of one task": (0.9, 0.9)}
    for shape, (days, share) in shapes.items():
        with bench.project(database, settings="ALLOWED_HOSTS = ['testserver']") as project:
            project.call("tasks", module=SEED, count=tasks)
            project.call("fill", module=PAGES, runs=runs, days=days, share=share)
            pages = project.call("time_pages", module=PAGES)
        for page, variants in pages.items():
            seconds, _queries, slowest = max(variants)
            note = f"at most {max(queries for _seconds, queries, _name in variants)} queries"
            note += f"; slowest of {len(variants)}: {slowest}" if len(variants) > 1 else ""
            work = f"{page}, {tasks:,} tasks and {runs:,} runs {shape}"
            yield Row(work, "ms", seconds * 1000, under=300, note=note)
