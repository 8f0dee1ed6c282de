"""The jobs of the project, and the process that enqueues them."""

from tests.chaos.job_audit import Rules

RULES = Rules(limits={"narrow": 3}, rates={"metered": 10})

SETTINGS = f"""
TICKWHEEL["QUEUES"] = {{
    "narrow": {{"limit": {RULES.limits["narrow"]}}},
    "metered": {{"rate": "{RULES.rates["metered"]}/s"}},
}}
"""
WITHOUT_RULES = 'TICKWHEEL["QUEUES"] = ["narrow", "metered"]'

# This follows the tasks of `project`. All jobs of a function share a key, so each brings its own.
TASKS = """
from django_tickwheel import RetryLater

ENDS = os.open("ends.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@register
def job(key, seconds=0, first=None):
    run = note(key)
    time.sleep(seconds)
    os.write(ENDS, f"{run.id} {time.time_ns() // 1000}\\n".encode())
    if run.attempt == 1 and first:
        raise RetryLater(0.1) if first == "defer" else ValueError("The first attempt fails.")


@register
async def async_job(key):
    note(key)
"""

# A job's row here commits or rolls back with it, which also settles a commit whose answer was lost.
JOURNAL = "CREATE TABLE enqueued (key text PRIMARY KEY, retries integer)"

ENQUEUER = """
import itertools
import time
from contextlib import suppress

from django.db import Error, connection, transaction

from django_tickwheel import scheduler
from editor import RETRY, now, sql

MIX = [
    {},
    RETRY,
    {"delay": 0.5},
    {"priority": 10},
    {"isolated": True},
    {"function": "shop.tasks.async_job"},
    {"kwargs": {"first": "fail"}, **RETRY},
    {"kwargs": {"first": "fail"}},
    {"kwargs": {"first": "defer"}},
]
# Each burst is more than its queue lets through at once.
NARROW = [
    {"queue": "narrow", "kwargs": {"seconds": 0.2, "first": first}, **RETRY}
    for first in [None] * 10 + ["fail", "defer"]
]
METERED = [{"queue": "metered", **RETRY}] * 15
numbers = itertools.count()


def enqueue(batch, commit=True):
    specs = [{"function": "shop.tasks.job", "args": [f"job-{next(numbers)}"], **each} for each in batch]
    try:
        with transaction.atomic():
            scheduler.enqueue(**specs[0])
            scheduler.enqueue_many(specs[1:])
            keys, retries = [spec["args"][0] for spec in specs], [spec.get("retries", 0) for spec in specs]
            sql("INSERT INTO enqueued SELECT * FROM unnest(%s::text[], %s::integer[])", keys, retries)
            time.sleep(0.05)  # A node that could see them already would have time to start them.
            transaction.set_rollback(not commit)
        if not commit:
            print("rolled back\\n" * len(specs), end="")
        return True
    except Error:
        with suppress(Error):
            connection.close()
        return False


def main(end):
    is_stored = False
    for turn in itertools.count():
        # A short round has few bursts, and faults could hit them all. So each is tried until it is stored.
        if turn % 10 == 0 or not is_stored:
            is_stored = enqueue(NARROW + METERED)
        enqueue(MIX, commit=turn % 4 != 1)
        time.sleep(0.25)
        if now() > end:
            return
"""
