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


def addresses():
    ids = PeriodicTask.objects.values_list("pk", flat=True)
    first, last, pages = ids.first(), ids.last(), ids.count() // 50
    middle = TaskRun.objects.order_by("pk").last().pk // 2
    task_lists = ["", f"?p={pages}", "?q=task-777", "?q=task", "?q=nothing", "?o=4", "?state__exact=paused"]
    run_filters = ["", "status=failed", "status=succeeded", "status=lost", "within=week", f"before={middle}"]
    return {
        "Overview": [f"cluster/?period={period}" for period in ("hour", "day", "week")],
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


def time_pages():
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

    return {page: [measure(address) for address in variants] for page, variants in addresses().items()}
