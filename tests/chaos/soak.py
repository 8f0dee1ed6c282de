"""Shows that memory, threads, files and connections level off over all of a node, with DEBUG=True."""

import sys
import time
from argparse import ArgumentParser
from statistics import median
from typing import NamedTuple

from tests.chaos.processes import usage
from tests.support.servers import Postgres
from tests.support.site import Site
from tests.support.waiting import wait_until

SETTINGS = """
DEBUG = True
TICKWHEEL = {"KEEP_RUNS": 20}
"""

TASKS = """
import asyncio
import logging
import os
import time

from django.contrib.auth.models import User

from django_tickwheel import current_run, register

COUNTER = os.open("runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@register
def plain():
    os.write(COUNTER, b".")


@register
def printing():
    plain()
    print("A line about", current_run().id)
    logging.getLogger("shop").warning("A warning about %s", current_run().id)
    return {"id": current_run().id}


@register
def failing():
    plain()
    ballast = "x" * 10_000 + str(current_run().id)  # kept for as long as the traceback is
    raise ValueError(len(ballast))


@register
def querying(seconds=0):
    plain()
    User.objects.filter(pk=current_run().id).exists()
    time.sleep(seconds)


@register
async def coroutine(seconds=0):
    plain()
    await User.objects.filter(pk=current_run().id).aexists()
    await asyncio.sleep(seconds)
"""

LOAD = """
from django.utils import timezone
from django_tickwheel import scheduler

# Pools grow on demand. Filling them first leaves no honest reason for a later rise.
scheduler.add_many(
    {"key": f"{name}-{n}", "function": f"shop.tasks.{name}", "args": [2], "at": timezone.now()}
    for name in ("querying", "coroutine")
    for n in range(16)
)
mix = ["coroutine"] + ["failing"] * 2 + ["querying"] * 3 + ["printing"] * 5 + ["plain"] * 89
# Fixed delays take whatever rate the machine can give, so no backlog builds up.
triggers = [{"interval": 1}] + [{"repeat_after": 0.05}] * 2
scheduler.add_many(
    {"key": f"task-{n}", "function": f"shop.tasks.{mix[n % 100]}", **triggers[n % 3]} for n in range(1500)
)
"""

CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
# Over half a million runs, 5 MB is 10 bytes a run.
ALLOWED_RISE = {"megabytes": 5, "processes": 0, "threads": 0, "files": 0, "connections": 0}


class Sample(NamedTuple):
    runs: int
    megabytes: float
    processes: int
    threads: int
    files: int
    connections: int


def still_growing(samples):
    """What is usually higher in the last quarter of the runs than it ever was in the second."""
    total = samples[-1].runs
    early = [sample for sample in samples if total / 4 <= sample.runs <= total / 2]
    late = [sample for sample in samples if sample.runs >= total * 3 / 4]
    return [
        name
        for name, allowed in ALLOWED_RISE.items()
        if median(getattr(s, name) for s in late) > max(getattr(s, name) for s in early) + allowed
    ]


def soak(runs):
    with Postgres() as postgres, Site(TASKS, settings=SETTINGS, database_url=postgres.url) as site:
        site.python(LOAD)
        node, counter, samples = site.start_node(), site.root / "runs", []
        wait_until(counter.exists, 60, explain=node.output)
        shown, progress_at = 0, time.monotonic()
        print("".join(f"{name:>13}" for name in Sample._fields))
        while not samples or samples[-1].runs < runs:
            time.sleep(0.25)
            done = counter.stat().st_size
            if not samples or done > samples[-1].runs:
                progress_at = time.monotonic()
            assert node.running and time.monotonic() < progress_at + 30, node.output()[-3000:]
            samples.append(Sample(done, *usage(node), site.sql(CONNECTIONS)[0][0]))
            if done * 10 // runs > shown:
                shown = done * 10 // runs
                print("".join(f"{value:>13,.0f}" for value in samples[-1]), flush=True)
        print("Rows kept:", dict(site.sql("SELECT status, count(*) FROM tickwheel_taskrun GROUP BY 1")))
        return samples


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    runs = parser.parse_args().runs
    if runs < 50_000:
        parser.error("Fewer than 50,000 runs are too few to show a trend.")
    if growing := still_growing(soak(runs)):
        sys.exit(f"Still growing: {', '.join(growing)}.")
    print("Everything has levelled off.")
