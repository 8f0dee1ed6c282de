"""The project that the nodes run, and the process that edits its tasks."""

SETTINGS = """
DEBUG = False
TICKWHEEL = {"LOST_AFTER": 4, "SHUTDOWN_GRACE": 3}
"""

TASKS = """
import ctypes
import multiprocessing
import os
import resource
import sys
import time

from django.contrib.auth.models import User

from django_tickwheel import current_run, register
from django_tickwheel.instants import to_micros

# One write to a file opened for appending is whole, and outlives its process.
LOG = os.open("starts.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
CRASHES = os.open("crashes.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(key=None):
    run, now = current_run(), time.time_ns() // 1000
    line = f"{run.id} {key or run.key} {to_micros(run.scheduled_for)} {run.attempt} {now} {os.getpid()}\\n"
    os.write(LOG, line.encode())
    return run


def turn(run, seconds):
    # True for about one instant in that many seconds, as instants are half a second apart.
    return run.attempt == 1 and to_micros(run.scheduled_for) // 500_000 % (2 * seconds) == 0


def die(run):
    os.write(CRASHES, f"{os.getpid()}\\n".encode())
    if run.id % 2:
        os._exit(3)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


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


@register
def query(version=0):
    User.objects.filter(pk=note().id).exists()


@register
def burn(version=0):
    note()
    sum(number * number for number in range(500_000))


@register
def fork(version=0):
    note()
    if not (child := os.fork()):
        sys.exit(0)
    os.waitpid(child, 0)


@register
def pool(version=0):
    if turn(note(), 2):
        with multiprocessing.get_context("fork").Pool(2) as children:
            children.map(abs, range(10))


@register
def crash(version=0):
    if turn(run := note(), 2):
        die(run)


@register
def crash_rarely(version=0):
    if turn(run := note(), 7):
        die(run)


@register
def hang(version=0):
    if turn(note(), 2):
        time.sleep(3600)


@register
def hold_gil(version=0):
    if turn(run := note(), 9):
        # A call through PyDLL keeps the GIL. The longer one outlasts LOST_AFTER.
        ctypes.PyDLL(None).sleep(5 if run.id % 2 else 2)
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
RETRY = {"retries": 1, "retry_delay": 0.1}

# The first tasks are these, one of each.
SPECIAL = [
    ("slow", {"overlap": "skip"}),
    ("slow", {"overlap": "queue_one"}),
    ("slow", {"overlap": "replace"}),
    *[("flaky", {"misfire": "all", "overlap": "queue", **RETRY})] * 3,
    ("burn", {}),
    ("burn", {"isolated": True}),
    ("fork", {}),
    ("pool", {}),
    ("crash", {"isolated": True}),
    ("crash", {"isolated": True, **RETRY}),
    ("crash_rarely", RETRY),
    ("hang", {"timeout": 1}),
    ("hang", {"timeout": 1, **RETRY}),
    ("hold_gil", {}),
]


def now():
    return time.time_ns() // 1000


def kind(number):
    if number < len(SPECIAL):
        return SPECIAL[number]
    function, options = {
        0: ("quick", {"misfire": "once", "overlap": "skip"}),
        1: ("quick", {"misfire": "skip", "misfire_grace": 1}),
        2: ("quick", {"jitter": 0.3}),
        3: ("coroutine", {}),
        4: ("quick", RETRY),
        5: ("quick", {}),
        6: ("query", {"max_instances": None}),
    }.get(number % 10, ("quick", {"max_instances": None}))
    return function, {"misfire": "all", "overlap": "queue", **options}


def key_of(number):
    return f"{kind(number)[0]}-{number}"


def spec(number, origin, step, end):
    function, options = kind(number)
    task = {"key": key_of(number), "function": f"shop.tasks.{function}", "interval": to_timedelta(step)}
    return {**task, "start_time": to_datetime(origin), "end_time": to_datetime(end), **options}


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
    key = key_of(number)
    history = sql("SELECT origin, step FROM journal WHERE key = %s ORDER BY id", key)
    origin, step = history[-1]
    # A pause is not journalled, as its instants have to be accounted for like any others.
    if scheduler.get(key).state == "paused":
        scheduler.resume(key)
    elif action == "pause":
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
            sql(JOURNAL, key_of(number), origin, STEP, 0, now())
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
