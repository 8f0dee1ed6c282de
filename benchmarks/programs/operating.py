"""Times the API's calls, the subcommands and the monitoring views inside a seeded project."""

import io
import os
import shlex
import time
from datetime import date, timedelta
from functools import partial
from importlib import import_module

from django.core.management import call_command
from django.db import connection
from django.test import RequestFactory, override_settings

from django_tickwheel import scheduler
from django_tickwheel.engine.run import SUCCEEDED, Run
from django_tickwheel.executors.console import NonBlockingStream
from django_tickwheel.management.failures import Exit, Failure
from django_tickwheel.management.run_lines import RunLines
from django_tickwheel.models import Cluster, PeriodicTask
from django_tickwheel.monitoring import views

FUNCTION = "benchmarks.programs.tickwheel.instant"
WEEK = (date.today() - timedelta(8), date.today() - timedelta(1))
BATCH = 1000


def timings():
    """The seconds that each piece of work takes, by its name."""
    command("preview --cron @daily")  # Imports and the connection are part of starting up.
    import_module("django_tickwheel.monitoring.metrics")
    scheduler.storage.now()
    found = {}
    for name, action in all_work():
        began = time.perf_counter()
        action()
        found[name] = time.perf_counter() - began
    return found


def all_work():
    """Each piece of work with its name. Whatever is done between two of them is not timed."""
    yield from calls()
    for name, line in command_lines():
        yield f"`tickwheel {name}`", partial(command, line)
    with override_settings(TICKWHEEL={"MONITORING_TOKEN": "token"}):
        yield "Health URL", partial(request, views.health, 503)  # No node is running.
        yield "Metrics URL, counting tasks", partial(request, views.metrics, 200)
        yield "Metrics URL, within a minute of that", partial(request, views.metrics, 200)
    make_all_overdue()
    yield "Health URL, all tasks overdue", partial(request, views.health, 503)
    yield "`tickwheel list --overdue`, all tasks overdue", partial(command, "list --overdue")


def prune_time():
    began = time.perf_counter()
    command("prune")
    return time.perf_counter() - began


def calls():
    options = {"function": FUNCTION, "args": [0]}
    specs = [{"key": f"many-{number}", "interval": "1d", **options} for number in range(BATCH)]
    yield "`add`", lambda: scheduler.add("one", cron="*/2 * * * *", **options)
    yield "`reset`", lambda: scheduler.reset("task-1", cron="0 9 * * *", **options)
    yield f"`add_many` of {BATCH:,}", lambda: scheduler.add_many(specs)
    changed = [spec | {"interval": "2d"} for spec in specs]
    yield f"`add_many` of {BATCH:,}, replacing", lambda: scheduler.add_many(changed, replace=True)
    for name in ("get", "upcoming", "pause", "resume", "run_now", "remove"):
        yield f"`{name}`", partial(getattr(scheduler, name), "task-2")
    yield "`run_again`", partial(scheduler.run_again, scheduler.get("task-3").last_run.id)
    yield "`cancel`", partial(scheduler.cancel, scheduler.run_now("task-4").id)
    yield "`backfill` of 5,760 instants", lambda: scheduler.backfill("one", *WEEK)
    yield "`cancel_backfill` of those", lambda: scheduler.cancel_backfill("one")
    for name in ("stats", "queues", "hold", "holds", "release", "state"):
        yield f"`{name}`", getattr(scheduler, name)
    yield "`set_max_concurrency`", lambda: scheduler.set_max_concurrency(100)
    yield "`set_calendar`", lambda: scheduler.set_calendar("closed", dates=["2030-01-01"])


def command_lines():
    for line in (
        *("list", "list --failing", "list 4242", "list --json", "show task-7", "stats", "queues"),
        *("runs", "runs task-7", "runs --status failed", "runs --jobs", "runs --function missing"),
        *("health", "health --local", "run task-7", "limit 100", "hold", "release", "fix-clock"),
    ):
        yield line, line
    keys = " ".join(f"many-{number}" for number in range(BATCH))
    yield "show --run", f"show --run {scheduler.get('task-8').last_run.id}"
    yield "preview", "preview --cron '0 9 * * mon-fri'"
    yield "add", f"add new {FUNCTION} --arg 0 --cron '*/2 * * * *'"
    yield "enqueue", f"enqueue {FUNCTION} --arg 0"
    yield "backfill", f"backfill new {WEEK[0]} {WEEK[1]} --yes"
    yield "cancel", f"cancel {scheduler.run_now('task-9').id}"
    for name in ("pause", "resume", "remove"):
        yield f"{name} KEY", f"{name} task-7"
        yield f"{name} KEY1 ... KEY{BATCH}", f"{name} {keys}"


def command(line):
    try:
        call_command("tickwheel", *shlex.split(line), stdout=io.StringIO(), stderr=io.StringIO())
    except Failure as failure:
        if (line.split()[0], failure.returncode) != ("health", Exit.NO):  # No node is running.
            raise


def request(view, status):
    response = view(RequestFactory().get("/", headers={"Authorization": "Bearer token"}))
    assert response.status_code == status, response.content


def make_all_overdue():
    Cluster.objects.update(holds=None)  # A recent hold would excuse the wait.
    table, span = PeriodicTask._meta.db_table, 7 * 86_400_000_000
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {table} SET due_at = due_at - {span}, next_at = next_at - {span}")
        if connection.vendor == "postgresql":
            cursor.execute(f"VACUUM ANALYZE {table}")


def line_cost(batches=400, size=500):
    """The microseconds of CPU that a run's line takes, including those of the thread that writes it."""
    now, runs = time.time_ns() // 1000, []
    for number in range(size):
        runs.append(run := Run(number, f"task-{number}", None, now, now))
        run.state, run.started_at, run.finished_at = SUCCEEDED, now, now + number * 20
    stream = NonBlockingStream(os.open(os.devnull, os.O_WRONLY))
    lines = RunLines(io.TextIOWrapper(stream, "utf-8", line_buffering=True).write)
    began = time.process_time()
    for _ in range(batches):
        lines(runs)
    stream.drain()
    return (time.process_time() - began) / (batches * size) * 1e6
