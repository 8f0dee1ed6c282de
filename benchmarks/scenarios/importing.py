"""Switching from another scheduler."""

import time

from benchmarks.scenarios import scenario
from benchmarks.table import Row


@scenario("wide", "postgres")
def importing(bench, database):
    """`tickwheel import` of 100,000 schedules from each package, shown and then applied."""
    count = bench.size(100_000)
    for source in ("celery-beat", "apscheduler", "django-q2"):
        with bench.project(database) as project:
            project.call("fill", module="benchmarks.programs.old_schedules", source=source, count=count)
            for work, flags, status in (("shown", [], "new"), ("applied", ["--apply"], "stored")):
                began = time.perf_counter()
                output = project.manage("tickwheel", "import", source, *flags, timeout=900).stdout
                seconds = time.perf_counter() - began
                if f": {count:,} {status}." not in (summary := output.splitlines()[-1]):
                    raise RuntimeError(summary)
                yield Row(f"Import {count:,} from {source}: {work}", "s", seconds, under=60)
