"""A trivial one-second task, and loads that might delay it. Each `add_` returns when its load begins."""

import json
import math
import time
from datetime import date, timedelta
from itertools import combinations, islice

from django.db import transaction

from benchmarks.programs import ZONES, phases, soon
from benchmarks.programs.notes import note_at_once
from benchmarks.programs.tickwheel import moment, note_run, spec
from django_tickwheel import current_run, register, scheduler

MOST_REGIONS = 50
MOST_ENTRIES = 5000
EACH_MINUTE = {"cron": "* * * * *"}


@register
def canary() -> None:
    note_at_once("canary", current_run().scheduled_for.timestamp())


@register
def endless_loop() -> None:
    note_at_once("starts", current_run().scheduled_for.timestamp())
    while True:
        sum(number * number for number in range(1000))


@register
def endless_parsing() -> None:
    note_at_once("starts", current_run().scheduled_for.timestamp())
    order = json.dumps({"id": 123456, "customer": "Ada Lovelace", "total": 19.9, "items": [1, 2, 3]})
    text = f"[{','.join([order] * (20_000_000 // (len(order) + 1)))}]"
    while True:
        json.loads(text)


@register
def take_list(numbers: list[int]) -> None:
    note_run()


def add_canary():
    """Its instants are the whole seconds."""
    scheduler.add("canary", canary, interval=1, start_time=moment(math.ceil(time.time())))


def add_endless(count, work):
    due = soon(0, 1)
    scheduler.add_many(
        {"key": f"task-{number}", "function": f"{__name__}.{work}", "at": moment(due)}
        for number in range(count)
    )
    return due


def add_flood(count):
    due = soon(count, per_second=10_000)
    scheduler.add_many(spec(number, "slow", at=moment(due)) for number in range(count))
    return max(due, time.time())


def add_before_an_instant(specs):
    """Commit just before the canary is due, so that even a short stall on reading the tasks shows."""
    with transaction.atomic():
        scheduler.add_many(specs)
        time.sleep((0.85 - time.time()) % 1)
    return time.time()


def add_lists(count):
    numbers = list(range(30_000))
    return add_before_an_instant(
        spec(number, function=f"{__name__}.take_list", args=[numbers], interval=1, start_time=moment(phase))
        for number, phase in enumerate(phases(count, soon(0, 1)))
    )


def add_excluding(count):
    """Tasks on every combination of five full calendars, in five zones. Nothing near today is left out."""
    names, regions = [f"calendar-{number}" for number in range(5)], regions_at_work()
    for number, name in enumerate(names):
        days = [date.today() + timedelta(3 + number + 2 * each) for each in range(MOST_ENTRIES)]
        windows = [f"{day + timedelta(1)} 0{number}:00..{day + timedelta(1)} 0{number}:30" for day in days]
        scheduler.set_calendar(name, holidays=regions, dates=days, windows=windows)
    choices = [list(each) for size in range(1, 6) for each in combinations(names, size)]
    first = soon(0, 1)
    return add_before_an_instant(
        spec(
            number,
            exclude=choices[number % len(choices)],
            timezone=ZONES[number % len(ZONES)],
            **(
                {"interval": 10, "start_time": moment(first + number % 97 / 10)}
                if number % 4
                else EACH_MINUTE
            ),
        )
        for number in range(count)
    )


def regions_at_work():
    """A holiday today would keep the tasks from falling due, and so from being loaded."""
    import holidays

    near = [date.today() + timedelta(days) for days in (-1, 0, 1)]
    countries = holidays.list_supported_countries(include_aliases=False)
    working = (code for code in countries if not any(day in holidays.country_holidays(code) for day in near))
    return list(islice(working, MOST_REGIONS))
