"""The project that the nodes run, and the process that edits its tasks."""

SETTINGS = """
DEBUG = False
TICKWHEEL = {"LOST_AFTER": 4, "SHUTDOWN_GRACE": 3}
"""

TASKS = """
import os
import time

from django_tickwheel import current_run, register
from django_tickwheel.instants import to_micros

# One write to a file opened for appending is whole, and outlives its process.
LOG = os.open("starts.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note():
    run, now = current_run(), time.time_ns() // 1000
    os.write(LOG, f"{run.id} {run.key} {to_micros(run.scheduled_for)} {run.attempt} {now}\\n".encode())
    return run


@register
def quick(version=0):
    note()


@register
async def coroutine(version=0):
    note()


@register
def slow(version=0):
    note()
    time.sleep(0.7)


@register
def flaky(version=0):
    if note().attempt == 1:
        raise ValueError("The first attempt always fails.")
"""

# Nodes then read a task's next instant without locking it, so two can win the same one.
WITHOUT_GUARD = """
from django_tickwheel.storage.database.dialects import PostgreSQL

assert PostgreSQL.try_lock
PostgreSQL.try_lock = ""
"""

# Each edit adds a row here in its own transaction: what the task's grid became (no step: none), and
# between which two times.
JOURNAL = """
CREATE TABLE journal (id serial PRIMARY KEY, key text, origin bigint, step bigint, began bigint, ended bigint)
"""

EDITOR = """
import random
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from django.db import Error, connection, transaction

from django_tickwheel import scheduler
from django_tickwheel.instants import to_datetime, to_timedelta

STEP = 500_000
JOURNAL = "INSERT INTO journal VALUES (DEFAULT, %s, %s, %s, %s, %s)"


def now():
    return time.time_ns() // 1000


def spec(number, origin, step, end):
    options = {"function": "shop.tasks.quick", "misfire": "all", "overlap": "queue"}
    if number < 3:
        options = {"function": "shop.tasks.slow", "overlap": ["skip", "queue_one", "replace"][number]}
    elif number < 6:
        options |= {"function": "shop.tasks.flaky", "retries": 1, "retry_delay": 0.1}
    else:
        options |= {
            0: {"misfire": "once", "overlap": "skip"},
            1: {"misfire": "skip", "misfire_grace": 1},
            2: {"jitter": 0.3},
            3: {"function": "shop.tasks.coroutine"},
            4: {"retries": 1, "retry_delay": 0.1},
            5: {},
        }.get(number % 10, {"max_instances": None})
    bounds = {"start_time": to_datetime(origin), "end_time": to_datetime(end)}
    return {"key": f"task-{number}", "interval": to_timedelta(step), **bounds, **options}


def sql(statement, *params):
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def journalled(key, origin, step):
    began = now()
    yield
    sql(JOURNAL, key, origin, step, began, now())


def edit(number, end, action):
    key = f"task-{number}"
    history = sql("SELECT origin, step FROM journal WHERE key = %s ORDER BY id", key)
    origin, step = next(grid for grid in reversed(history) if grid[1])
    if not history[-1][1]:
        with journalled(key, origin, step):
            scheduler.resume(key)
    elif action == "pause":
        with journalled(key, origin, None):
            scheduler.pause(key)
    elif action == "run_now":
        scheduler.run_now(key)
    elif action == "arguments":
        scheduler.reset(**spec(number, origin, step, end), kwargs={"version": now()})
    elif action in ("interval", "replace"):
        # A microsecond apart, no two grids of one task share an instant.
        origin, step = origin + 1, random.choice([STEP - 100_000, STEP])
        with journalled(key, origin, step):
            if action == "replace":
                scheduler.remove(key)
            scheduler.reset(**spec(number, origin, step, end))


def attempt(*args):
    try:
        with transaction.atomic():
            edit(*args)
        print("edited")
        return True
    except Error:
        with suppress(Error):
            connection.close()
        time.sleep(0.1)
        return False


def main(rate, seconds, seed):
    random.seed(seed)
    count = rate * STEP // 1_000_000
    start = (now() // 1000 + 1000 + count // 2) * 1000
    end = start + int(seconds * 1_000_000)
    origins = [start + number * STEP // count // 1000 * 1000 for number in range(count)]
    with transaction.atomic():
        scheduler.add_many(spec(number, origin, STEP, end) for number, origin in enumerate(origins))
        for number, origin in enumerate(origins):
            sql(JOURNAL, f"task-{number}", origin, STEP, 0, now())
    Path("period").write_text(f"{start} {end}\\n")
    paused = []
    while now() < end - 2_000_000:
        time.sleep(0.1)
        number = random.randrange(count)
        action = random.choice(["pause", "run_now", "arguments", "interval", "replace"])
        paused += [number] * (action == "pause")
        attempt(number, end, action)
        if len(paused) > 3 and attempt(paused[0], end, "resume"):
            paused.pop(0)
    for number in paused:
        while not attempt(number, end, "resume"):
            pass
"""
