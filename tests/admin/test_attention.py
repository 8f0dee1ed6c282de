"""What the overview and a task's page tell whoever is on call."""

import re
from datetime import timedelta

import pytest

from django_tickwheel.admin import PeriodicTaskAdmin
from django_tickwheel.admin.overview import attention, incidents
from django_tickwheel.instants import MINUTE, to_datetime
from django_tickwheel.models import Alert, Node, PeriodicTask, TaskRun
from django_tickwheel.monitoring import health
from django_tickwheel.monitoring.metrics import _take_census
from tests.admin.browsing import overwrite, stored
from tests.shop import tasks
from tests.shop.tasks import work


def task_page(staff, key="job"):
    return staff.read(f"periodictask/{stored(key).pk}/")


def test_a_failing_task_says_why_since_when_and_its_last_success(rig, staff, staff_with, monkeypatch):
    rig.scheduler.add("job", work, interval="10s", critical=True)
    rig.start_node()
    rig.advance("15s")
    assert "The health check passes No task is failing" in staff.read("cluster/")
    monkeypatch.setattr(tasks, "failing", {"job"})
    rig.advance("30s")
    told = "3 failures in a row, the first 25 s ago . ValueError: It broke. See the run Last success 35 s ago"
    assert told in staff.read("cluster/")
    assert told in task_page(staff)
    latest = TaskRun.objects.filter(status="failed").latest("pk")
    assert f'taskrun/{latest.pk}/change/">See the run' in staff.get("cluster/").text
    assert "Latest alerts job 5 s ago" in staff.read("cluster/")

    viewer = staff_with("view_periodictask")
    for page in (viewer.read("cluster/"), task_page(viewer)):
        assert "3 failures in a row." in page
        assert not re.search("It broke|[Ss]ucce|ateness|uration|alerts|Skipped|Failed", page)

    monkeypatch.setattr(incidents, "MOST_SEARCHED", 2)
    assert "3 failures in a row. ValueError: It broke. See the run No success in its last 2" in task_page(
        staff
    )


def test_a_task_that_failed_in_a_backfill_says_why(rig, staff, monkeypatch):
    rig.scheduler.add("job", work, cron="0 * * * *")
    rig.start_node()
    rig.scheduler.run_now("job")
    rig.advance("5s")
    monkeypatch.setattr(tasks, "failing", {"job"})
    now = to_datetime(rig.clock.now())
    rig.scheduler.backfill("job", now - timedelta(minutes=90), now - timedelta(minutes=30))
    rig.advance("5s")
    assert re.search(r"It failed \d s ago . ValueError: It broke. See the run Last success", task_page(staff))


def test_a_task_whose_only_successes_are_backfills_says_so(rig, staff, monkeypatch):
    rig.scheduler.add("job", work, cron="* * * * *")
    rig.start_node()
    monkeypatch.setattr(tasks, "failing", {"job"})
    rig.advance("65s")
    assert "See the run No success on record" in task_page(staff)
    monkeypatch.setattr(tasks, "failing", set())
    now = to_datetime(rig.clock.now())
    rig.scheduler.backfill("job", now - timedelta(minutes=32), now - timedelta(minutes=30))
    rig.advance("5s")
    for page in (task_page(staff), staff.read("cluster/")):
        assert "See the run Only backfills have succeeded" in page
    monkeypatch.setattr(incidents, "MOST_SEARCHED", 2)
    assert "Only backfills succeeded in its last 2 runs" in task_page(staff)


def test_a_renamed_task_keeps_its_alerts(rig, staff):
    rig.scheduler.add("old", work, kwargs={"fail": True}, interval="10s", critical=True, alert_after=1)
    rig.start_node()
    rig.advance("15s")
    PeriodicTask.objects.filter(key="old").update(key="job")
    rig.advance("1s")
    Alert.objects.create(created_at=to_datetime(rig.clock.now()), task_key="old", reason="Of a newcomer.")
    assert "Latest alerts old 6 s ago" in task_page(staff)
    assert "newcomer" not in task_page(staff)


def test_the_admin_and_the_metrics_count_the_same_tasks_as_failing(rig, staff):
    for key in ("active", "paused", "finished", "retired"):
        rig.scheduler.add(key, work, interval="1h")
        overwrite(key, state=key, consecutive_failures=1)
    page = staff.read("cluster/")
    assert _take_census(PeriodicTask.objects.using("default")).failing == 1
    for words in ("Failing 1 of 4", "Paused after a failure", "Ended in failure"):
        assert words in page
    assert len(staff.get("periodictask/", health="failing").context["cl"].result_list) == 1
    assert len(staff.get("periodictask/", health="failed").context["cl"].result_list) == 2


def test_the_worst_tasks_come_first_and_a_count_at_its_bound_says_so(rig, staff, monkeypatch):
    for number in range(1, 8):
        rig.scheduler.add(f"k{number}", work, interval="1h", critical=number == 2)
        overwrite(f"k{number}", consecutive_failures=number)
    failing = staff.get("cluster/").context["attention"]["failing"]
    assert [each.task.key for each in failing.incidents] == ["k2", "k7", "k6", "k5", "k4"]
    assert "Failing 7 of 7" in staff.read("cluster/")
    monkeypatch.setattr(attention, "MOST_COUNTED", 6)
    rig.clock.advance(120 * MINUTE)
    page = staff.read("cluster/")
    assert "Failing 6+ of 7 tasks Overdue 6+" in page
    assert page.count("All 6+ of these") == 2


def test_a_stuck_run_shows_on_the_overview_and_on_its_tasks_page_and_its_own(rig, staff, staff_with):
    rig.scheduler.add("job", work, kwargs={"seconds": 60}, interval="1h", warn_after="10s")
    rig.start_node()
    run = rig.scheduler.run_now("job")
    rig.advance("30s")
    pages = ["cluster/", f"periodictask/{stored().pk}/", f"taskrun/{run.id}/change/"]
    for path in pages:
        assert staff.read(path).count("is taking longer than it should") == 1, path
    assert "The health check does not pass" in staff.read("cluster/")
    assert "1 run is stuck" in staff_with("view_periodictask").read("cluster/")
    rig.advance("40s")
    for path in pages:
        assert "taking longer" not in staff.read(path)
    assert "The health check passes" in staff.read("cluster/")


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"warn_after": "10s"}, "has gone on for more than 10s. Stuck"),
        ({}, "keeps the next ones from starting. Stuck"),
        ({"queue": "mail"}, "serves the queue 'mail'. Overdue"),
    ],
)
def test_an_alert_tells_a_stuck_run_from_overdue_work(rig, queues, staff, options, told):
    rig.scheduler.add("job", work, kwargs={"seconds": 600}, interval="30s", **options)
    rig.start_node(queues=["default"])
    rig.advance("200s")
    assert told in staff.read("cluster/").partition("Latest alerts")[2]
    assert told in task_page(staff).partition("Latest alerts")[2]


def test_faults_of_the_whole_cluster_are_worded(rig, staff, staff_with, monkeypatch):
    rig.scheduler.add("job", work, interval="1h")
    node, other = rig.start_node(), rig.start_node()
    rig.advance("1s")
    rig.kill(other)
    rig.advance("3m")
    now = rig.clock.now()
    overwrite("job", served_at=now + 600 * MINUTE)
    Node.objects.filter(name=node.name).update(all_stuck=True)
    Alert.objects.create(created_at=to_datetime(now - 20 * MINUTE), kind="task_critical", unsent=True)
    page = staff.read("cluster/")
    for words in (
        f"The node {other.name} was lost",
        f"Stuck runs hold all the workers of the node {node.name}",
        "An alert that was raised 20 min ago has not been mailed",
        "job It is silent until the clock catches up",
    ):
        assert words in page
    assert node.name not in staff_with("view_periodictask").read("cluster/")

    rig.kill(node)
    rig.advance("5s")
    monkeypatch.setattr(health, "why_unwritable", lambda alias: "The disk is full.")
    page = staff.read("cluster/")
    assert "The database cannot be written" in page
    assert "Ahead of the clock" in page


def test_a_silent_node_is_named_and_its_runs_are_not_timed(rig, staff):
    rig.scheduler.add("job", work, kwargs={"seconds": 600}, interval="1h")
    node = rig.start_node()
    rig.scheduler.run_now("job")
    rig.advance("5s")
    assert re.search(rf"Running now job .*?{node.name} \d", staff.read("cluster/"))
    rig.kill(node)
    rig.clock.advance(10 * MINUTE)
    assert "No scheduler is running. The last one was heard from 10 min" in staff.read("cluster/")
    other = rig.start_node()
    rig.advance("1s")
    page = staff.read("cluster/")
    assert f"The node {node.name} is silent. It was last heard from 10 min" in page
    assert f"The node {other.name}" not in page
    assert f"{node.name} Unknown" in page


def test_no_link_leads_to_more_when_every_task_is_listed(rig, staff):
    for key, failures in (("failing", 1), ("alerting", 0)):
        rig.scheduler.add(key, work, interval="1h")
        overwrite(key, consecutive_failures=failures, alerts=1)
    assert "of these" not in staff.read("cluster/")


def test_a_lost_run_has_no_part_in_the_durations(rig, staff):
    task, at = rig.scheduler.add("job", work, interval="1h"), to_datetime(rig.clock.now())
    for status, seconds in [("succeeded", 7), ("lost", 119)]:
        times = {"scheduled_for": at, "started_at": at, "finished_at": at + timedelta(seconds=seconds)}
        TaskRun.objects.create(task_id=task.id, status=status, **times)
    assert "Median duration 7 s at most 7 s" in task_page(staff)


def test_tasks_that_a_project_hides_are_not_named(rig, staff, monkeypatch):
    for key in ("ours", "theirs"):
        rig.scheduler.add(key, work, kwargs={"fail": True}, interval="10s", critical=True, alert_after=1)
        rig.scheduler.add(f"{key}-slow", work, kwargs={"seconds": 60}, interval="5s", warn_after="1s")
    rig.start_node()
    rig.advance("15s")
    ours = PeriodicTask.objects.filter(key__startswith="ours")
    monkeypatch.setattr(PeriodicTaskAdmin, "get_queryset", lambda self, request: ours.all())
    for page in (staff.read("cluster/"), staff.read("cluster/timeline/")):
        assert "ours-slow" in page
        assert "theirs" not in page
