"""Tickwheel, on its defaults. It is served by the real `runscheduler`."""

import json
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection

from benchmarks.programs import EVERY_SECOND, ZONES, now_and_then, per_second, phases, soon
from benchmarks.programs.notes import note
from django_tickwheel import current_run, periodic, register, scheduler

moment = partial(datetime.fromtimestamp, tz=UTC)
DECLARATIONS = Path("declarations.json")


def note_run():
    note(current_run().scheduled_for.timestamp())


def look_up(number):
    User.objects.filter(pk=number).exists()


def compute(steps):
    total = 0
    for number in range(steps):
        total += number * number % 7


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


def round_trip():
    with connection.cursor() as cursor:
        return 1 / median(per_second(1, lambda: cursor.execute("SELECT 1")) for _ in range(21))


def add_idle(count):
    from benchmarks.programs import seed

    seed.tasks(count)
    scheduler.add("due", once, args=[time.time()], at=moment(time.time()))


def add_now(count):
    for now in now_and_then(count):
        scheduler.add(f"now-{now}", once, args=[now], at=moment(now))


def adding_rates(single, many):
    with scheduler:  # as on any site that has run a node, which is what switches SQLite to WAL
        pass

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
