"""Whether a trivial one-second task starts on time beside other work."""

import math
import time

from benchmarks import processes
from benchmarks.load import percentile
from benchmarks.scenarios import scenario
from benchmarks.table import Row
from tests.support.waiting import wait_until

PROGRAM = "benchmarks.programs.canary"
LAST_CHANCE = 3  # Seconds that the last instant is given to start.


def watch_canary(bench, database, load, adder, *, memory=False, **arguments):
    """The load is added to a running node, so that the stall of first reading it is watched too."""
    with bench.project(database, tasks=f"import {PROGRAM}") as project:
        project.call("add_canary", module=PROGRAM)
        with project.serving() as node:
            wait_until(lambda: project.starts("canary"), 60, explain=node.output)
            first = math.ceil(project.call(adder, module=PROGRAM, **arguments))
            instants, peak = range(first, first + bench.seconds(20)), 0
            while time.time() < instants[-1] + LAST_CHANCE:
                time.sleep(0.5)
                if memory:
                    peak = max(peak, processes.megabytes(node.pid))
            starts = [start for start in project.starts("canary") if round(start.due) in instants]
            others = len(project.starts())
    started, lateness = len({start.due for start in starts}), [start.lateness * 1000 for start in starts]
    work = f"A 1 s task beside {load}"
    note = f"{started} of {len(instants)} started; the load started {others:,} runs"
    yield Row(f"{work}: not started", "instants", len(instants) - started, under=1, note=note)
    worst = f"worst start {percentile(lateness, 1):,.1f} ms"
    # An instant that never started counts as endlessly late, or a starved task would look punctual.
    median = percentile(lateness + [math.inf] * (len(instants) - started), 0.5)
    yield Row(f"{work}: median lateness", "ms", median, under=250, note=worst)
    if memory:
        yield Row(f"{work}: the node's peak memory (PSS)", "MB", peak)


@scenario("real", "postgres", name="beside-loops")
def beside_loops(bench, database):
    """A 1 s task beside 8 endless loops of pure Python."""
    yield from watch_canary(bench, database, "8 Python loops", "add_endless", count=8, work="endless_loop")


@scenario("real", "postgres", name="beside-json")
def beside_json(bench, database):
    """A 1 s task beside a function that parses 20 MB of JSON in a loop."""
    load = "a loop of `json.loads` on 20 MB"
    yield from watch_canary(bench, database, load, "add_endless", count=1, work="endless_parsing")


@scenario("real", "postgres", name="beside-flood")
def beside_flood(bench, database):
    """A 1 s task beside 100,000 one-off tasks of 50 ms, all due at once."""
    count = bench.size(100_000)
    yield from watch_canary(
        bench, database, f"{count:,} tasks of 50 ms due at once", "add_flood", count=count
    )


@scenario("real", "postgres", name="beside-lists")
def beside_lists(bench, database):
    """A 1 s task beside 1,000 others whose argument is a list of 30,000 integers."""
    count = bench.size(1000)
    load = f"{count:,} 1 s tasks with lists of 30,000 integers"
    yield from watch_canary(bench, database, load, "add_lists", memory=True, count=count)


@scenario("real", "postgres", name="beside-calendars")
def beside_calendars(bench, database):
    """A 1 s task beside 2,000 that exclude combinations of five calendars of the largest size."""
    count = bench.size(2000)
    load = f"{count:,} tasks that exclude full calendars"
    yield from watch_canary(bench, database, load, "add_excluding", count=count)
