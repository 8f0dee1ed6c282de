"""The source of the project that these tests run."""

LOST_AFTER = 3

SETTINGS = f"""
import os

TICKWHEEL = {{"LOST_AFTER": {LOST_AFTER}}}
ALSO_IMPORT = None
exec(os.environ.get("MORE_SETTINGS", ""))
"""

# Answers each line of Python with a line of JSON, as a web worker would answer requests.
CONSOLE = """
import json, sys, traceback
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.utils import timezone

from django_tickwheel import scheduler
from django_tickwheel.instants import to_micros
from django_tickwheel.models import Node, PeriodicTask, TaskRun

for line in sys.stdin:
    try:
        answer = {"value": eval(line)}
    except Exception:
        answer = {"error": traceback.format_exc()}
    if not connection.in_atomic_block:
        connection.close()
    print(json.dumps(answer, default=lambda v: to_micros(v) if isinstance(v, datetime) else str(v)))
"""

TASKS = r"""
import asyncio, json, os, signal, sys, time
from importlib import import_module

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import transaction

from django_tickwheel import current_run, register
from django_tickwheel.instants import to_micros


def write(name, **details):
    with open(name, "a") as file:
        file.write(json.dumps(details) + "\n")


def released():
    return os.path.exists(f"release-{current_run().key}")


@register
def note(label=""):
    run, now = current_run(), time.clock_gettime_ns(time.CLOCK_REALTIME) // 1000
    instant = to_micros(run.scheduled_for)
    write("starts", key=run.key, instant=instant, attempt=run.attempt, at=now, pid=os.getpid(), label=label)


@register
def wait():
    note()
    while not released() and not current_run().cancel_requested:
        time.sleep(0.02)
    write("ends", key=current_run().key)
    return "done"


@register
async def wait_in_loop():
    note()
    while not released():
        await asyncio.sleep(0.02)


@register
async def block_loop():
    wait()


@register
def stubborn():
    note()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        try:
            time.sleep(60)
        except BaseException:
            pass


@register
def report():
    print("Three of ten")
    current_run().progress(3, 10)
    wait()
    print("All ten")


@register
def query(hold=False):
    Group.objects.count()
    return wait() if hold else note()


@register
def misbehave(how):
    if how == "exit":
        sys.exit(3)
    elif how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "transaction":
        transaction.atomic().__enter__()
        Group.objects.create(name="never committed")
    elif how == "flood":
        print("first")
        for _ in range(20):
            print("x" * 1_000_000)
        print("last")
    elif how in ("nul", "surrogate"):
        text = "a\0b" if how == "nul" else "a\ud800b"
        import_module("logging").getLogger("shop").warning(text)
        raise ValueError(text)
    return {"nan": [float("nan")], "object": {"it": object()}, "text": "a\0\ud800b"}.get(how)


if settings.ALSO_IMPORT:
    import_module(f"shop.{settings.ALSO_IMPORT}")
"""

DECLARED = """
from django_tickwheel import periodic
from shop.tasks import note


@periodic(interval="250ms", misfire="all", overlap="queue")
def tick():
    note()
"""

# A fault is armed by making a file of its name. It strikes the first node that gets there.
SABOTAGE = """
import os, signal, time

from django_tickwheel import signals
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.dispatch.dispatcher import Dispatcher
from shop.tasks import write

complete, step = Changes.complete, Dispatcher.step


def strike(name, number):
    try:
        os.remove(name)
    except FileNotFoundError:
        return
    write("struck", pid=os.getpid())
    os.kill(os.getpid(), number)


def complete_but_not_commit(changes):
    complete(changes)
    if changes.moved:
        strike("freeze-in-claim", signal.SIGSTOP)
    if any(event.details.get("status") == "lost" for event in changes.events):
        strike("die-in-rescue", signal.SIGKILL)


def step_unless_hung(dispatcher):
    while os.path.exists("hang"):
        time.sleep(0.05)
    return step(dispatcher)


def stall(key, **details):
    if key == "stalls-receiver":
        write("stalled", key=key)
        time.sleep(600)


def overdue(key, **details):
    write("overdue", key=key)


def recovered(key, **details):
    write("recovered", key=key)


Changes.complete, Dispatcher.step = complete_but_not_commit, step_unless_hung
signals.run_started.connect(stall)
signals.run_succeeded.connect(stall)
signals.task_overdue.connect(overdue)
signals.task_recovered.connect(recovered)
"""

FILES = {"shop/declared.py": DECLARED, "shop/sabotage.py": SABOTAGE}
