"""Tickwheel, on its defaults. It is served by the real `runscheduler`."""

import json
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from django.conf import settings
from django.core.management import call_command

from benchmarks.programs import EVERY_SECOND, ZONES, median_rates, now_and_then, per_second, phases, soon
from benchmarks.programs.notes import note, note_at_once
from benchmarks.programs.work import compute, look_up
from django_tickwheel import current_run, periodic, register, scheduler
from django_tickwheel.engine.jobs import MOST_JOBS

moment = partial(datetime.fromtimestamp, tz=UTC)
DECLARATIONS = Path("declarations.json")


def note_run():
    note(current_run().scheduled_for.timestamp())


@register
def instant(number: int) -> None:
    note_run()


@register
def query(number: int) -> None:
    note_run()
    look_up(number)


@register
def computing(steps: int) -> None:
    note_run()
    compute(steps)


@register
async def coroutine(number: int) -> None:
    note_run()


@register
def slow(number: int) -> None:
    note_run()
    time.sleep(0.05)


@register
def failing(number: int) -> None:
    note_run()
    raise ValueError(f"Order {number} has no address")


@register
def printing(number: int) -> None:
    note_run()
    print(f"Order {number} is on its way")


@register
def once(due: float) -> None:
    note(due)


@register
def picked_up(due: float) -> None:
    note_at_once("pickups", due)


@register
def hold(number: int) -> None:
    note_run()
    time.sleep(3600)


def spec(number, work="instant", **options):
    return {"key": f"task-{number}", "function": f"{__name__}.{work}", "args": [number], **options}


def add_repeating(count, work, cron=False, slow_tasks=0, limit=None, **options):
    if getattr(settings, "TICKWHEEL", {}).get("STORAGE") == "memory":
        DECLARATIONS.write_text(json.dumps({"count": count, "work": work, **options}))
        return
    call_command("flush", interactive=False, verbosity=0)
    if limit:
        scheduler.set_max_concurrency(limit)
    slow_numbers = {count * each // slow_tasks for each in range(slow_tasks)}
    scheduler.add_many(
        spec(number, "slow" if number in slow_numbers else work, **schedule, **options)
        for number, schedule in enumerate(schedules(count, cron))
    )


def schedules(count, cron=False):
    first = soon(count, per_second=8000)
    if cron:
        zones = (ZONES[number % len(ZONES)] for number in range(count))
        return [{"cron": EVERY_SECOND, "timezone": zone, "start_time": moment(first)} for zone in zones]
    return [{"interval": 1, "start_time": moment(phase)} for phase in phases(count, first)]


def declare(count, work, **options):
    for number, schedule in enumerate(schedules(count)):
        periodic(key=f"task-{number}", args=[number], **schedule, **options)(globals()[work])


def add_burst(count):
    due = soon(count, per_second=4000) + 2
    scheduler.add_many(spec(number, at=moment(due)) for number in range(count))
    return due


def add_backlog(count):
    """Backfill a task whose next live instant is minutes away."""
    step, last = 240, int(time.time()) - 1
    first = moment(last - (count - 1) * step)
    scheduler.add(**spec(0, interval=step, start_time=first))
    assert len(scheduler.backfill("task-0", first, moment(last), force=True).instants) == count


def add_idle(count):
    from benchmarks.programs import seed

    seed.tasks(count)
    scheduler.add("due", once, args=[time.time()], at=moment(time.time()))


def add_now(count):
    for now in now_and_then(count):
        scheduler.add(f"now-{now}", once, args=[now], at=moment(now))


def enqueue_now(count):
    for now in now_and_then(count):
        scheduler.enqueue(picked_up, args=[now])


def enqueue_together(count, work="instant", argument=None, **options):
    function = globals()[work]
    for first in range(0, count, MOST_JOBS):
        numbers = range(first, min(first + MOST_JOBS, count))
        scheduler.enqueue_many([{"function": function, "args": [argument or n], **options} for n in numbers])


def enqueue_burst(count):
    due = soon(count, per_second=20_000) + 3
    enqueue_together(count, "once", due, at=moment(due))
    return due


def run_a_node():
    """Any real site has run one, which is what switches SQLite to WAL."""
    with scheduler:
        pass


def enqueue_rates(**sizes):
    run_a_node()
    return median_rates(lambda number: scheduler.enqueue(instant, args=[number]), enqueue_together, **sizes)


def adding_rates(single, many):
    run_a_node()

    def add_singly():
        for number in range(single):
            scheduler.add(**spec(number, interval="1h"))

    def add_together():
        scheduler.add_many(spec(single + number, interval="1h") for number in range(many))

    return per_second(single, add_singly), per_second(many, add_together)


def reading_times():
    """Seconds that `stats()` and `state()` take: the best of three."""
    return [1 / max(per_second(1, read) for _ in range(3)) for read in (scheduler.stats, scheduler.state)]


# A node on memory storage has only the tasks that its own code declares.
if DECLARATIONS.exists() and "runscheduler" in sys.argv:
    declare(**json.loads(DECLARATIONS.read_text()))
