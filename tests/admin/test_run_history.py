"""What the pages say of gaps, lost runs, old keys and the people behind a run."""

from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from django_tickwheel.engine.editing.actor import acting_as
from django_tickwheel.models import Node, PeriodicTask, TaskRun
from tests.admin.browsing import ROOT, text_of
from tests.shop.tasks import work
from tests.support.rig import NOON

pytestmark = pytest.mark.usefixtures("berlin")


@pytest.fixture
def berlin(settings):
    settings.TIME_ZONE = "Europe/Berlin"


def runs():
    return TaskRun.objects.using("default").order_by("pk")


def page_of(staff, run_id):
    return staff.read(f"taskrun/{run_id}/change/")


@pytest.fixture(params=[{"cron": "0 9 * * *"}, {"interval": "1d", "start_time": "2027-03-02 09:00:00.25"}])
def gap(rig, request):
    """No node ran from 1 March to 6 March. That day's instant was run late."""
    rig.scheduler.add("job", work, timezone="Europe/Berlin", **request.param)
    rig.advance("5d")
    rig.start_node()
    rig.advance("1s")
    return runs().get(status="missed")


def test_a_gap_is_found_on_each_of_its_days_and_shows_its_end(staff, gap):
    day = {"since": "2027-03-04T00:00", "until": "2027-03-05T00:00"}
    for more in ({}, {"task": gap.task_id}, {"status": "unserved"}):
        assert staff.listed(**day, **more) == [gap.pk]
    assert staff.listed(since="2027-03-07T00:00") == staff.listed(status="failed", **day) == []
    listing = staff.read("taskrun/", **day)
    assert "4 instants, in a gap until 2027-03-06 13:00:00" in listing
    assert "Times are in Europe/Berlin." in listing
    assert "4 instants, from 2027-03-02 09:00:00 to 2027-03-05 09:00:00." in page_of(staff, gap.pk)


def test_running_a_gap_again_covers_all_of_it(rig, staff, gap):
    runs().filter(status="succeeded").update(status="failed")
    assert "4 instants to run" in text_of(staff.client.post(f"{ROOT}taskrun/{gap.pk}/again/", follow=True))
    assert "Queued 4 runs." in text_of(staff.act("run_selected_again", [gap.pk], "taskrun"))
    assert [run.scheduled_for.day for run in runs().filter(status="queued")] == [2, 3, 4, 5]
    rig.scheduler.reset("job", work, interval="1m")
    assert "Nothing was queued" in text_of(staff.act("run_selected_again", [gap.pk], "taskrun"))


def test_attempts_of_one_instant_are_run_again_once(rig, staff):
    task = rig.scheduler.add("job", work, interval="1h").id
    rows = [TaskRun(task_id=task, status="failed", scheduled_for=NOON, attempt=n) for n in (1, 2)]
    TaskRun.objects.bulk_create(rows)
    for queued in ("Queued 1 run.", "Queued 0 runs."):  # The second time, the new run is ticked too.
        assert queued in text_of(staff.act("run_selected_again", [run.pk for run in runs()], "taskrun"))


def test_a_backfill_is_cancelled_at_once_and_its_runs_say_by_whom(rig, staff):
    task = rig.scheduler.add("job", work, interval="1m").id
    with acting_as("ada"):
        rig.scheduler.backfill("job", NOON - timedelta(hours=2), NOON - timedelta(minutes=1))
        manual = rig.scheduler.run_now("job").id
    first, second = (run.pk for run in runs()[:2])
    with acting_as("bo"):
        rig.scheduler.cancel(first)
    assert "Cancel all of it" in text_of(staff.act("cancel_selected", [second + 1], "taskrun"))
    for path in (f"periodictask/{task}/backfill/", f"taskrun/{second}/change/"):
        assert "Cancel all 118 backfill runs" in staff.read(path)
    staff.post(f"periodictask/{task}/cancel-backfill/")
    assert "Started by ada (API) Cancelled by bo (API)" in page_of(staff, first)
    assert "Started by ada (API) Cancelled by admin (Admin)" in page_of(staff, second)
    assert "Started by ada (API)" in page_of(staff, manual)
    rig.start_node()
    rig.advance("1s")
    assert rig.history() == [("succeeded", NOON)]


def test_a_lost_run_has_no_duration_and_its_node_is_not_live(rig, staff):
    task = rig.scheduler.add("job", work, kwargs={"seconds": 600}, interval="1d").id
    run, node = rig.scheduler.run_now("job").id, rig.start_node()
    rig.advance("7s")
    rig.kill(node)
    rig.advance("1m")
    assert "Silent" in staff.read("node/")
    assert "Its node is not live" in page_of(staff, run)
    rig.start_node()
    rig.advance("40s")
    assert (runs().get().status, runs().get().duration) == ("lost", None)
    assert "Duration Unknown" in page_of(staff, run)
    assert "Median duration \N{EN DASH}" in staff.read(f"periodictask/{task}/")
    Node.objects.filter(name=node.name).update(lost=True)
    assert f"{node.name} Lost" in staff.read("node/")


@pytest.mark.parametrize(
    "change", [datetime(2027, 3, 28, 1, tzinfo=UTC), datetime(2027, 10, 31, 1, tzinfo=UTC)]
)
def test_spans_across_a_clock_change_without_use_tz(rig, settings, change):
    settings.USE_TZ = False
    connection.ensure_timezone()
    before, after = change - timedelta(seconds=15), change + timedelta(seconds=15)
    TaskRun.objects.create(status="succeeded", scheduled_for=before, started_at=before, finished_at=after)
    TaskRun.objects.create(status="running", scheduled_for=before, started_at=after)
    first, second = runs()
    assert first.duration == second.lateness == timedelta(seconds=30)


def test_a_time_that_the_filter_cannot_place_gets_a_message_and_the_other_filters_stay(rig, staff):
    times = [datetime(2026, 10, 25, hour, 45, tzinfo=UTC) for hour in (0, 1)]
    rows = [TaskRun(status=status, scheduled_for=at) for at in times for status in ("failed", "lost")]
    TaskRun.objects.bulk_create(rows)
    for since, words in [("2026-10-25T02:30", "happens twice"), ("2026-03-29T02:30", "does not exist")]:
        assert words in staff.read("taskrun/", since=since, status="failed")
        assert len(staff.listed(since=since, status="failed")) == 2


def test_runs_and_the_trail_are_found_after_a_key_is_renamed_or_used_again(rig, staff):
    def add(key, name):
        return rig.scheduler.add(key, work, name=name, interval="1h").id, rig.scheduler.run_now(key).id

    _, removed = add("report", "Old sales")
    rig.scheduler.remove("report")
    _, reused = add("report", "New figures")
    task, renamed = add("first", "Mail")
    rig.scheduler.pause("first", "Under its first key")
    for key in ("second", "third"):
        PeriodicTask.objects.filter(pk=task).update(key=key)
    assert staff.listed(q="first") == staff.listed(q="second") == staff.listed(q="third") == [renamed]
    _, newcomer = add("first", "Other")
    rig.scheduler.pause("first", "Of the newcomer")

    assert staff.listed(q="report") == staff.listed(q="report", task=task) == [reused, removed]
    assert staff.listed(q="first") == [newcomer, renamed]
    assert removed in staff.listed(q="old SALES")
    for page in staff.read(f"periodictask/{task}/"), staff.read("auditentry/", task_key="third"):
        assert "Under its first key" in page
        assert "Of the newcomer" not in page


def test_a_one_off_is_not_shown_in_utc(rig, staff):
    task = rig.scheduler.add("job", work, at="2027-06-01 09:00", timezone="Asia/Tokyo").id
    page = staff.read(f"periodictask/{task}/")
    assert "Once 2027-06-01 09:00:00 JST" in page
    assert "2027-06-01T" not in page
