"""Times the subcommands and the monitoring views inside a seeded project."""

import io
import os
import shlex
import time
from datetime import date, timedelta
from importlib import import_module

from django.core.management import call_command
from django.test import RequestFactory, override_settings

from django_tickwheel import scheduler
from django_tickwheel.engine.run import SUCCEEDED, Run
from django_tickwheel.executors.console import NonBlockingStream
from django_tickwheel.management.failures import Exit, Failure
from django_tickwheel.management.run_lines import RunLines
from django_tickwheel.monitoring import views

FUNCTION = "benchmarks.programs.tickwheel.instant"


def timed(action, *args):
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def command(line):
    try:
        call_command("tickwheel", *shlex.split(line), stdout=io.StringIO(), stderr=io.StringIO())
    except Failure as failure:
        if (line.split()[0], failure.returncode) != ("health", Exit.NO):  # no node is running
            raise


def timings():
    command("preview --cron @daily")  # imports are part of starting up
    import_module("django_tickwheel.monitoring.metrics")
    week = f"{date.today() - timedelta(8)} {date.today() - timedelta(1)}"
    lines = {line: line for line in ("list", "list --failing", "list 4242", "list --json", "stats", "health")}
    lines |= {
        "health --local": "health --local",
        "show": "show task-7",
        "preview": "preview --cron '0 9 * * mon-fri'",
        "add": f"add new {FUNCTION} --arg 0 --cron '*/2 * * * *'",
        "pause": "pause task-7",
        "resume": "resume task-7",
        "run": "run task-7",
        "backfill (5,041 instants)": f"backfill new {week} --yes",
        "remove": "remove task-8",
        "limit": "limit 100",
        "cancel": f"cancel {scheduler.run_now('task-9').id}",
        "prune (nothing old)": "prune",
    }
    found = {f"`tickwheel {name}`": timed(command, line) for name, line in lines.items()}
    request = RequestFactory().get("/", headers={"Authorization": "Bearer token"})
    with override_settings(TICKWHEEL={"MONITORING_TOKEN": "token", "KEEP_RUNS": "6d"}):
        found["Health URL"] = timed(views.health, request)
        found["Metrics URL, counting tasks"] = timed(scrape, request)
        found["Metrics URL, within a minute of that"] = timed(scrape, request)
        found["`tickwheel prune` (a seventh of the runs)"] = timed(command, "prune")
    return found


def scrape(request):
    response = views.metrics(request)
    assert response.status_code == 200, response.content


def line_cost(batches=400, size=500):
    """Microseconds of CPU, including the thread that writes."""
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
