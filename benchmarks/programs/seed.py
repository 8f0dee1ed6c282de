"""Large tables, filled by one SQL statement each. From a scenario:

project.call("tasks", module="benchmarks.programs.seed", count=100_000)
project.call("runs", module="benchmarks.programs.seed", count=1_000_000)
"""

import time
from datetime import timedelta

from django.db import connection
from django.db.models import Count, Min
from django.utils import timezone

from benchmarks.programs import DAY
from django_tickwheel import scheduler
from django_tickwheel.models import PeriodicTask, TaskRun

MICROS = 1_000_000
FAILS_EVERY = 53  # a prime, so that failures fall on all tasks

# Per database: a table of n from 1 to {0}; the instant {0} microseconds after 1970; text {0} then number {1}.
DIALECTS = {
    "postgresql": (
        "generate_series(1::bigint, {0}) AS series(n)",
        "timestamptz 'epoch' + ({0}) * interval '1 microsecond'",
        "{0} || {1}",
    ),
    "sqlite": (
        "(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {0}) SELECT n FROM s)",
        "datetime(({0}) / 1000000, 'unixepoch')"
        " || replace(printf('.%%06d', ({0}) %% 1000000), '.000000', '')",
        "{0} || {1}",
    ),
    "mysql": (
        "(SELECT seq AS n FROM seq_1_to_{0}) AS series",
        "TIMESTAMPADD(MICROSECOND, {0}, '1970-01-01 00:00:00')",
        "CONCAT({0}, {1})",
    ),
}
series, instant, concat = (template.format for template in DIALECTS[connection.vendor])


def tasks(count, due_in=DAY, spread=60, interval="2d", function="benchmarks.programs.tickwheel.instant"):
    """Add task-1 to task-`count`, first due `due_in` seconds from now and over the next `spread`."""
    scheduler.add("example", function, args=[0], interval=interval)
    example = PeriodicTask.objects.get(key="example")
    scheduler.remove("example")
    example.created_at = timezone.now() + timedelta(seconds=min(due_in, 0) - 90 * DAY)
    due = f"{int((time.time() + due_in) * MICROS)} + n * {int(spread * MICROS / count)}"
    key = concat("'task-'", "n")
    anchor = f"{due} - {example.next_at - example.anchor}"
    varying = {"key": key, "name": key, "anchor": anchor, "next_at": due, "due_at": due}
    copy(example, series(count), next_run_at=instant(due), **varying)


def runs(count, days_old=0, days=7, task_model=PeriodicTask, run_model=TaskRun):
    """Add finished runs, shared out among the tasks, over `days` that ended `days_old` days ago."""
    first, total = task_model.objects.aggregate(Min("id"), Count("id")).values()
    due = f"{int((time.time() - (days_old + days) * DAY) * MICROS)} + n * {int(days * DAY * MICROS / count)}"
    fails = f"CASE WHEN n %% {FAILS_EVERY} = 0 THEN '{{}}' ELSE '{{}}' END".format
    copy(
        run_model(node="seed"),
        f"{series(count)} LEFT JOIN {task_model._meta.db_table} task ON task.id = {first} + n %% {total}",
        task="task.id",
        task_key=f"task.{connection.ops.quote_name('key')}",
        function=f"task.{connection.ops.quote_name('function')}",
        status=fails("failed", "succeeded"),
        error=fails("ValueError: the order has no address", ""),
        scheduled_for=instant(due),
        ready_at=instant(due),
        started_at=instant(f"{due} + 500"),
        finished_at=instant(f"{due} + 2000 + n %% 97 * 1000"),
    )


def count_runs(days_old):
    return TaskRun.objects.filter(scheduled_for__lt=timezone.now() - timedelta(days_old)).count()


def copy(example, source, **varying):
    """Insert a row like `example` for each row of `source`. `varying` gives the SQL of fields that differ."""
    meta = example._meta
    fields = [field for field in meta.concrete_fields if not field.primary_key]
    columns = ", ".join(connection.ops.quote_name(field.column) for field in fields)
    values = ", ".join(varying.get(field.name, "%s") for field in fields)
    constants = [
        field.get_db_prep_save(field.value_from_object(example), connection)
        for field in fields
        if field.name not in varying
    ]
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {meta.db_table} ({columns}) SELECT {values} FROM {source}", constants)
        if connection.vendor == "postgresql":
            # A table that grew over time has had these, and autovacuum would do them mid-measurement.
            cursor.execute(f"VACUUM ANALYZE {meta.db_table}")
            cursor.execute("CHECKPOINT")
