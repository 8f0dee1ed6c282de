"""Fills the tables that the admin reads, and times its pages through Django's test client."""

import time
from statistics import median

from django.contrib.auth.models import User
from django.db import connection
from django.db.models import Min
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from benchmarks.programs import DAY
from benchmarks.programs.seed import FAILS_EVERY, MICROS, concat, copy, instant, series
from django_tickwheel import scheduler
from django_tickwheel.models import AuditEntry, Calendar, PeriodicTask, TaskRun

OUTAGE = 3 * 3600
# A seeded task is due in a day, so this much earlier it was due when the outage began.
SHIFT = (DAY + OUTAGE) * MICROS


def fill(runs, days, share):
    """Runs over the last `days`, `share` of them the first task's; failing tasks; an audit entry per task."""
    first, tasks = PeriodicTask.objects.aggregate(Min("id"))["id__min"], PeriodicTask.objects.count()
    owner = f"CASE WHEN n %% 100 < {share * 100} THEN 0 ELSE n %% {tasks} END"
    due = f"{int((time.time() - days * DAY) * MICROS)} + n * {int(days * DAY * MICROS / runs)}"
    fails = f"CASE WHEN n %% {FAILS_EVERY} = 0 THEN '{{}}' ELSE '{{}}' END".format
    PeriodicTask.objects.filter(pk__lt=first + 100).update(consecutive_failures=2)
    copy(
        TaskRun(node="seed"),
        series(runs),
        task=f"{first} + {owner}",
        task_key=concat("'task-'", f"(1 + {owner})"),
        status=fails("failed", "succeeded"),
        error=fails("ValueError: the order has no address", ""),
        scheduled_for=instant(due),
        ready_at=instant(due),
        started_at=instant(f"{due} + 500"),
        finished_at=instant(f"{due} + 2000 + n %% 97 * 1000"),
    )
    entry = AuditEntry(
        created_at=timezone.now(), action="added", source="api", changes={"retries": [None, 1]}
    )
    copy(entry, series(tasks), task_key=concat("'task-'", "n"))
    scheduler.set_calendar("freeze", windows="12-15..01-05")


def begin_outage():
    """Make every task overdue."""
    _shift_tasks(-SHIFT)


def end_outage():
    """Give every task a missed row for the outage, and a next instant that is a day away again."""
    _shift_tasks(SHIFT)
    ended = int(time.time() * MICROS)
    copy(
        TaskRun(node="seed", status="missed", instants=OUTAGE // 60),
        PeriodicTask._meta.db_table,
        task="id",
        task_key=connection.ops.quote_name("key"),
        scheduled_for=instant(f"{ended - OUTAGE * MICROS} + id * 600"),
        finished_at=instant(f"{ended} - id * 100"),
    )


def fail_all():
    """Make every task a failing one with an open alert."""
    _update_tasks("consecutive_failures = 3 + id %% 5, alerts = 1")


def _shift_tasks(micros):
    shifted = ", ".join(f"{column} = {column} + {micros}" for column in ("anchor", "next_at", "due_at"))
    _update_tasks(f"next_run_at = {instant(f'next_at + {micros}')}, {shifted}")


def _update_tasks(assignments):
    """The ORM would validate and audit each task, which takes minutes."""
    table = PeriodicTask._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {table} SET {assignments}", [])
        if connection.vendor == "postgresql":
            cursor.execute(f"VACUUM ANALYZE {table}")


def addresses():
    ids = PeriodicTask.objects.values_list("pk", flat=True)
    first, last, pages = ids.first(), ids.last(), ids.count() // 50
    middle = TaskRun.objects.order_by("pk").last().pk // 2
    task_lists = ["", f"?p={pages}", "?q=task-777", "?q=task", "?q=nothing", "?o=4", "?state__exact=paused"]
    run_filters = ["", "status=failed", "status=succeeded", "status=lost", "within=week", f"before={middle}"]
    return {
        "Overview": [f"cluster/?period={period}" for period in ("hour", "day", "week", "quarter")],
        "Timeline": [f"cluster/timeline/?{q}" for q in ("", "reach=week", "q=task-777", "q=task&p=5000")],
        "Task list": [f"periodictask/{q}" for q in (*task_lists, "?health=failing", "?health=overdue")],
        "Task page": [f"periodictask/{first}/", f"periodictask/{last}/"],
        "Add, edit and delete": [
            "periodictask/add/",
            *(f"periodictask/{first}/{page}/" for page in ("change", "delete")),
        ],
        "Backfill": [f"periodictask/{first}/backfill/?force=on&start=2020-01-01&end={timezone.now().date()}"],
        "Run list": [
            f"taskrun/?{task}&{query}".replace("?&", "?")
            for task in ("", f"task={first}", f"task={last}", "q=task-1", "q=sk-777")
            for query in run_filters
        ],
        "Run page": [f"taskrun/{middle}/change/"],
        "Audit, nodes and calendars": [
            *("auditentry/", "auditentry/?q=task-777", "auditentry/?action__exact=paused", "node/"),
            *("calendar/", f"calendar/{Calendar.objects.get().pk}/change/"),
        ],
    }


def addresses_in_trouble():
    """The pages that show overdue and failing tasks, and outages."""
    usual = addresses()
    return {
        "Overview": usual["Overview"],
        "Timeline": usual["Timeline"],
        "Task list": [f"periodictask/?health={kind}" for kind in ("", "failing", "overdue", "alerting")],
        "Task page": usual["Task page"],
        "Run list": [f"taskrun/?{query}" for query in ("", "status=missed", "status=missed&within=hour")],
    }


def time_pages(in_trouble=False):
    """For each kind of page: the median seconds, the number of queries and the address of each variant."""
    client = Client()
    client.force_login(User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0])

    def load(address):
        began = time.perf_counter()
        response = client.get(f"/admin/tickwheel/{address}")
        assert response.status_code == 200, f"{address} answered {response.status_code}"
        return time.perf_counter() - began

    def measure(address):
        with CaptureQueriesContext(connection) as queries:
            load(address)
        count = len(queries)  # the next request clears them
        return median(load(address) for _ in range(3)), count, address

    pages = addresses_in_trouble() if in_trouble else addresses()
    return {page: [measure(address) for address in variants] for page, variants in pages.items()}
