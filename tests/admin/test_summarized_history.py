"""The chart and the grid of days, where the runs have been pruned."""

from datetime import timedelta

import pytest

from django_tickwheel.admin.activity import charts
from django_tickwheel.admin.activity.day_grid import day_grid
from django_tickwheel.models import PeriodicTask, TaskRun
from tests.shop.tasks import work
from tests.support.rig import NOON


@pytest.fixture
def task(db_rig, settings):
    """It ran twice a day for 60 days, but for a failure and three missed instants, and was then pruned."""
    settings.TIME_ZONE = "UTC"
    db_rig.scheduler.add("a", work, interval="12h", timezone="UTC")
    task = PeriodicTask.objects.using("default").get()
    times = [NOON - timedelta(hours=12 * n) for n in reversed(range(120))]
    runs = [TaskRun(task=task, status="succeeded", scheduled_for=at, finished_at=at) for at in times]
    runs[20].status, runs[22].status, runs[22].instants = "failed", "missed", 3
    TaskRun.objects.bulk_create(runs)
    assert sum(count for kind, count in db_rig.storage.prune() if kind == "runs") == 59
    return task


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_the_chart_of_ninety_days(task, admin_client, settings, zone):
    settings.TIME_ZONE = zone
    chart = charts.runs_over_time(charts.PERIODS["quarter"], "")
    assert {name: count for name, _, count in chart["legend"]} == {
        "succeeded": 118,
        "unserved": 3,
        "failures": 1,
    }
    assert (len(chart["columns"]), chart["pruned"], chart["cut_short"]) == (90, False, False)
    assert admin_client.get("/admin/tickwheel/cluster/?period=quarter").status_code == 200


def test_the_chart_says_what_nothing_knows(task, db_rig):
    db_rig.configure(keep_summaries=1)
    list(db_rig.storage.prune())
    chart = charts.runs_over_time(charts.PERIODS["quarter"], "")
    assert chart["pruned"]
    assert {sum(column["bar"].parts.values()) for column in chart["columns"]} == {2}


def test_a_tasks_days_outlive_its_runs(task):
    days = {day.date: day.counts for week in day_grid(task, "-1", "/runs/")["weeks"] for day in week}
    assert days[(NOON - timedelta(40)).date()] == [("succeeded", 2, False)]
    assert days[(NOON - timedelta(49)).date()] == [("failures", 1, False), ("succeeded", 1, False)]
    assert days[(NOON - timedelta(48)).date()] == [("unserved", 3, False), ("succeeded", 1, False)]


def test_an_outage_counts_once_while_pruning_passes_over_it(db_rig, settings):
    settings.TIME_ZONE = "UTC"
    db_rig.scheduler.add("a", work, interval="1h", timezone="UTC")
    task = PeriodicTask.objects.using("default").get()
    first = NOON.replace(hour=0) - timedelta(32)
    before, end = first - timedelta(hours=1), first + timedelta(hours=96)
    skipped = first + timedelta(minutes=30)
    TaskRun.objects.bulk_create(
        [
            TaskRun(task=task, status="succeeded", scheduled_for=before, finished_at=before),
            TaskRun(task=task, status="skipped", scheduled_for=skipped, finished_at=skipped),
            TaskRun(task=task, status="missed", scheduled_for=first, finished_at=end, instants=96),
            TaskRun(task=task, status="succeeded", scheduled_for=NOON, finished_at=NOON),
        ]
    )
    assert sum(count for kind, count in db_rig.storage.prune() if kind == "runs") == 2
    days = {day.date: day.counts for week in day_grid(task, "-1", "/runs/")["weeks"] for day in week}
    counts = [days[(first + timedelta(n)).date()] for n in range(4)]
    assert counts == [[("unserved", count, False)] for count in (25, 24, 24, 24)]
