"""Functions for the executors to run, in a module that a child process can import quickly."""

import asyncio
import contextvars
import ctypes
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from datetime import date
from decimal import Decimal

from django.db import connection, transaction
from django.utils import timezone, translation

from django_tickwheel.executors.context import current_run

variable = contextvars.ContextVar("variable", default="clean")
kept = []


class Hostile(Exception):
    def __repr__(self):
        raise SystemExit

    __str__ = __repr__


def echo(value=None):
    return value


async def double(number: int):
    await asyncio.sleep(0)
    print("doubled")
    return number * 2


def fail(message):
    raise ValueError(message)


def fail_badly(hostile):
    raise Hostile if hostile else ValueError("nul\0 \ud800" + "x" * 100_000 + "end")


def leave(code):
    sys.exit(code)


def awkward(kind):
    return {
        "nan": [float("nan")],
        "object": object(),
        "hostile": Hostile(),
        "nul": {"a": "\0"},
        "surrogate": "\ud800",
        "quotes": "start" + '"' * 100_000 + "end",
        "list": list(range(30_000)),
        "typed": [date(2030, 1, 2), Decimal("1.5"), True],
    }[kind]


def describe_run():
    run = current_run()
    run.progress(1, 4)
    return [run.id, run.key, run.scheduled_for.isoformat(), run.attempt, run.cancel_requested]


def dirty_context():
    found = [variable.get(), timezone.get_current_timezone_name(), translation.get_language()]
    variable.set("dirty")
    timezone.activate("Asia/Kathmandu")
    translation.activate("de")
    return found


def chatter():
    print("out\0")
    print("err \ud800", file=sys.stderr)
    sys.stdout.buffer.write(b"bytes\n")
    logging.getLogger("depot").warning("low on %s", "tea")


def flood(megabytes):
    with open(os.devnull, "w") as sink:
        real, sys.stdout.wrapped = sys.stdout.wrapped, sink
        print("first")
        for _ in range(megabytes * 100):
            print("x" * 10_000)
        print("last")
        sys.stdout.wrapped = real


def crash(how):
    print("last words")
    os._exit(3) if how == "exit" else os.kill(os.getpid(), signal.SIGKILL)


def hang():
    """Holds the GIL for ever, beside a descendant that has a session of its own."""
    descendant = subprocess.Popen(["sleep", "100"], start_new_session=sys.platform == "linux")
    current_run().progress(1, 2)
    print(os.getpid(), descendant.pid, flush=True)
    re.match(r"(a+)+$", "a" * 100 + "b")


def nap(seconds):
    print(os.getpid())
    current_run().progress(5)
    time.sleep(seconds)


def session():
    """Tells one database connection from another."""
    with connection.cursor() as cursor:
        cursor.execute(
            {"postgresql": "SELECT pg_backend_pid()", "mysql": "SELECT CONNECTION_ID()"}.get(
                connection.vendor, "SELECT 1"
            )
        )
        return cursor.fetchone()[0]


def add_group(name, then=""):
    from django.contrib.auth.models import Group

    if then == "stay in atomic":
        transaction.atomic().__enter__()
    elif then == "stay in manual":
        transaction.set_autocommit(False)
    elif then == "stay in sql":
        connection.cursor().execute("BEGIN")
    Group.objects.create(name=name)
    if then == "raise":
        raise ValueError
    if then == "duplicate":
        Group.objects.create(name=name)
    if then == "bad sql":
        connection.cursor().execute("SELECT nonsense FROM nowhere")


def hold_the_gil(seconds):
    print(os.getpid(), flush=True)
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def note_start(path, name):
    with open(path, "a") as file:
        file.write(f"{name}\n")


def where():
    return [os.getpid(), threading.current_thread() is threading.main_thread()]


def grow(megabytes):
    kept.append(b"x" * megabytes * 2**20)
    return os.getpid()


def run_programs():
    print("before")
    subprocess.run(["sh", "-c", "echo out"], check=True)
    print("between")
    subprocess.run(["sh", "-c", "echo err >&2"], check=True)


def spill(token):
    print(token[:5], end="", flush=True)
    print(token[5:], "and the rest", end="")
    raise ValueError(token)


def read_pipe(path):
    """Returns once somebody has opened that named pipe and closed it."""
    with open(path) as pipe:
        return pipe.read()


def leave_a_program(gate, done, orphaned):
    """The program writes once it has read a line from `gate`, and then makes the file `done`."""
    script = 'read line < "$0"; echo late && echo late >&2 && touch "$1"'
    if orphaned:
        subprocess.run(["sh", "-c", f"({script}) &", gate, done], check=True)
    else:
        kept.append(subprocess.Popen(["sh", "-c", script, gate, done]))
    return os.getpid()
