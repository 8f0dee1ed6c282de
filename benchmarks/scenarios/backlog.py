"""How fast one task works off its queued runs, which it must take one at a time."""

import time

from benchmarks import proxy
from benchmarks.bench import SERVERS
from benchmarks.scenarios import scenario
from benchmarks.table import Row


def draining_rate(project, count, seconds):
    project.call("add_backlog", count=count)
    with project.serving():
        closes = min(start.began for start in project.wait_for_starts(1)) + seconds
        while time.time() < closes + 0.5 and len(project.starts()) < count:
            time.sleep(0.5)
        began = sorted(start.began for start in project.starts() if start.began < closes)
    return (len(began) - 1) / (began[-1] - began[0] if len(began) >= count else seconds)


@scenario("real", "postgres")
def backlog(bench, database):
    """One task with 10,000 queued runs: directly, and with 7 ms added to each round trip."""
    count, seconds = bench.size(10_000), bench.seconds(10)
    work = f"One task with {count:,} queued runs"
    with bench.project(database) as project:
        yield Row(work, "runs/s", draining_rate(project, count, seconds))
    if database in SERVERS:
        with bench.project(database) as project, proxy.delayed(bench.server(database).port, 0.007) as port:
            project.add_settings(f"DATABASES['default']['PORT'] = {port}")
            note = f"`SELECT 1` takes {project.call('round_trip') * 1000:.1f} ms"
            yield Row(f"{work}, 7 ms away", "runs/s", draining_rate(project, count, seconds), note=note)
