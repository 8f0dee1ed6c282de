"""How long `migrate` takes on a large site of the first release."""

import time

from benchmarks.scenarios import scenario
from benchmarks.table import Row

PROGRAM = "benchmarks.programs.first_schema"


def seconds_to_migrate(project):
    began = time.perf_counter()
    project.manage("migrate", timeout=3600)
    return time.perf_counter() - began


@scenario("real", "postgres", "sqlite", "mariadb")
def migrate(bench, database):
    """`migrate` from migration 0001, with 100,000 tasks and 1,000,000 runs."""
    tasks, runs = bench.size(100_000), bench.size(1_000_000)
    with bench.project(database, migrate=False) as project:
        for target in ["auth"], ["admin"], ["sessions"], ["tickwheel", "0001"]:
            project.manage("migrate", *target, "--skip-checks")
        project.call("fill", module=PROGRAM, tasks=tasks, runs=runs)
        took = seconds_to_migrate(project)
        if (found := project.call("counts", module=PROGRAM)) != [tasks, runs]:
            raise RuntimeError(f"The migration left {found} tasks and runs, not {[tasks, runs]}.")
        note = f"{seconds_to_migrate(project):.1f} s with nothing to apply"
    yield Row(f"`migrate` from 0001 with {tasks:,} tasks and {runs:,} runs", "s", took, note=note)
