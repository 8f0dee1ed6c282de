"""Fills the tables as migration 0001 made them. Today's models do not fit those, so it uses that state's."""

import time

from django.db import connection
from django.db.migrations.loader import MigrationLoader

from benchmarks.programs import DAY, seed
from benchmarks.programs.seed import MICROS, concat, copy, instant, series
from django_tickwheel.models import PeriodicTask, TaskRun

WAITS_EVERY = 100  # One task in this many has a queued run.


def fill(tasks, runs):
    apps = MigrationLoader(connection).project_state(("tickwheel", "0001_initial")).apps
    task_model, run_model = (apps.get_model("tickwheel", name) for name in ("PeriodicTask", "TaskRun"))
    now = int(time.time() * MICROS)
    key, due = concat("'task-'", "n"), f"{now + DAY * MICROS} + n * 1000"
    waits = f"CASE WHEN n %% {WAITS_EVERY} = 0 THEN {{}} ELSE {{}} END".format
    function = "benchmarks.programs.tickwheel.instant"
    copy(
        task_model(function=function, args=[0], trigger="interval", trigger_config="2d", timezone="UTC"),
        series(tasks),
        key=key,
        name=key,
        anchor=f"{due} - {2 * DAY * MICROS}",
        next_at=due,
        due_at=due,
        next_run_at=instant(due),
        waiting=waits(1, 0),
        waiting_at=waits(now, "NULL"),
    )
    seed.runs(runs - tasks // WAITS_EVERY, task_model=task_model, run_model=run_model)
    copy(
        run_model(status="queued", origin="manual"),
        f"{task_model._meta.db_table} task WHERE task.waiting = 1",
        task="task.id",
        task_key=f"task.{connection.ops.quote_name('key')}",
        scheduled_for=instant("task.waiting_at"),
        ready_at=instant("task.waiting_at"),
    )


def counts():
    return PeriodicTask.objects.count(), TaskRun.objects.count()
