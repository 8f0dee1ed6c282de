from datetime import timedelta

import pytest

from django_tickwheel.admin import TaskRunAdmin
from django_tickwheel.admin.runs import run_list
from django_tickwheel.instants import as_project_time
from django_tickwheel.models import TaskRun
from tests.admin.browsing import ROOT, overwrite
from tests.shop.tasks import send_report, work
from tests.support.rig import NOON

STATUSES = ("succeeded", "failed", "lost", "skipped", "running")


def walk(staff, **query):
    """The ids on every page, following "Older"."""
    listing = staff.get("taskrun/", **query).context["cl"]
    ids = [run.pk for run in listing.result_list]
    while listing.older_url:
        listing = staff.client.get(f"{ROOT}taskrun/{listing.older_url}").context["cl"]
        ids += [run.pk for run in listing.result_list]
    return ids


@pytest.mark.parametrize("short_history", [50_000, 2])
def test_run_filters_combine_and_page_without_gap_or_repeat(rig, staff, monkeypatch, short_history):
    monkeypatch.setattr(run_list, "_SHORT_HISTORY", short_history)
    monkeypatch.setattr(TaskRunAdmin, "list_per_page", 4)
    tasks = [rig.scheduler.add(key, work, interval="1h") for key in ("mail", "mail-digest")]
    TaskRun.objects.bulk_create(
        TaskRun(
            task_id=tasks[n % 2].id,
            status=STATUSES[n % 5],
            scheduled_for=as_project_time(NOON - timedelta(minutes=25 * (n * 3 % 4))),
        )
        for n in range(20)
    )
    by_id, by_instant = (TaskRun.objects.order_by(*order) for order in (["-pk"], ["-scheduled_for", "-pk"]))
    recent = by_instant.filter(scheduled_for__gte=NOON - timedelta(hours=1))
    first = tasks[0].id
    for query, expected in [
        ({"task": first}, by_id.filter(task=first)),
        ({"q": " mail "}, by_id.filter(task=first)),
        ({"q": "DIGEST"}, by_id.exclude(task=first)),
        ({"q": "ail", "status": "failures"}, by_instant.filter(status__in=["failed", "lost"])),
        ({"status": "running"}, by_instant.filter(status="running")),
        ({"within": "hour", "task": first}, recent.filter(task=first)),
        ({"since": "2027-03-01T11:00Z", "until": NOON.isoformat()}, recent.filter(scheduled_for__lt=NOON)),
    ]:
        assert walk(staff, **query) == [run.pk for run in expected] != [], query


@pytest.mark.parametrize(
    "path",
    [
        *(f"taskrun/?{query}" for query in ("task=x", "before=x", "since=soon", f"before={10**30}", "q=%00")),
        *(f"periodictask/?{query}" for query in ("p=9", "p=-1", "health=x", "o=99", "function=%00")),
        *("cluster/?period=x", "taskrun/?status=x", "taskrun/?task=", f"periodictask/{10**30}/"),
    ],
)
def test_a_mistyped_address_is_no_server_error(staff, path):
    assert staff.client.get(ROOT + path).status_code in (200, 302, 400)


def test_tasks_are_searched_filtered_and_sorted(rig, staff):
    rig.scheduler.add("a", work, interval="2h")
    rig.scheduler.add("b", send_report, name="Team Report", args=[1], cron="@hourly")
    rig.scheduler.add("c", work, interval="1h")
    rig.scheduler.pause("c")
    overwrite("a", declared_in="shop/tasks.py:3", consecutive_failures=2)
    for query, keys in [
        ({}, "abc"),
        ({"q": "team REPORT"}, "b"),
        ({"state__exact": "paused"}, "c"),
        ({"health": "failing"}, "a"),
        ({"trigger": "interval", "source": "database"}, "c"),
        ({"source": "code"}, "a"),
        ({"function": "tests.shop.tasks.work"}, "ac"),
        ({"state__exact": "active", "o": "4"}, "ba"),
    ]:
        listed = staff.get("periodictask/", **query).context["cl"].result_list
        assert "".join(task.key for task in listed) == keys, query


def test_a_long_task_list_is_counted_and_paged(rig, staff):
    rig.scheduler.add_many({"key": f"k{n:03}", "function": work, "interval": "1h"} for n in range(503))
    listing = staff.get("periodictask/", p=11).context["cl"]
    assert (listing.result_count, [task.key for task in listing.result_list]) == (
        503,
        ["k500", "k501", "k502"],
    )
