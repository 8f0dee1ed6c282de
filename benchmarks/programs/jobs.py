"""Tickwheel's jobs, on its defaults."""

import time

from benchmarks.programs import now_and_then, per_second, tickwheel
from benchmarks.programs.notes import note_at_once
from django_tickwheel import register, scheduler
from django_tickwheel.engine.jobs import MOST_JOBS


@register
def picked_up(due: float) -> None:
    note_at_once("pickups", due)


@register(queue="full")
def hold(number: int) -> None:
    tickwheel.note_run()
    time.sleep(3600)


def enqueue_now(count):
    for now in now_and_then(count):
        scheduler.enqueue(picked_up, args=[now])


def enqueue_singly(count):
    return per_second(count, lambda: [scheduler.enqueue(tickwheel.instant, args=[n]) for n in range(count)])


def enqueue_together(count, work="instant", argument=1):
    """Returns the seconds that it took."""
    function, began = hold if work == "hold" else getattr(tickwheel, work), time.perf_counter()
    for done in range(0, count, MOST_JOBS):
        scheduler.enqueue_many([{"function": function, "args": [argument]}] * min(MOST_JOBS, count - done))
    return time.perf_counter() - began
