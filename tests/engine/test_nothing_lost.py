"""The obvious code neither loses a run nor repeats one."""

from datetime import timedelta

import pytest

from django_tickwheel.models import TaskRun
from tests.shop.tasks import failing, follow_script, work
from tests.support.rig import NOON, after


def instants_called(calls, key):
    return [at for called, at, _ in calls if called == key]


def test_a_postponed_one_off_that_was_queued_runs_only_at_its_new_time(rig, calls):
    rig.scheduler.set_max_concurrency(1)
    rig.scheduler.add("hog", work, kwargs={"seconds": 10}, at=NOON)
    rig.scheduler.add("reminder", work, at=after("1s"))
    rig.start_node()
    rig.advance("3s")
    assert rig.scheduler.get("reminder").queued == 1
    rig.scheduler.reset("reminder", work, at=after("3d"))
    rig.advance("4d")
    assert instants_called(calls, "reminder") == [after("3d")]


@pytest.mark.parametrize("reset_after", ["1s", "5s"], ids=["while it runs", "while its retry waits"])
@pytest.mark.parametrize("paused", [False, True])
def test_a_postponed_one_off_is_not_retried(rig, calls, reset_after, paused):
    options = {"kwargs": {"seconds": 3}, "retries": 2, "retry_delay": "1m"}
    rig.scheduler.add("reminder", work, at=NOON, **options)
    failing.add("reminder")
    rig.start_node()
    rig.advance(reset_after)
    failing.clear()
    if paused:
        rig.scheduler.pause("reminder")
    rig.scheduler.reset("reminder", work, at=after("3d"), **options)
    rig.advance("10s")
    rig.scheduler.resume("reminder")
    rig.advance("4d")
    assert instants_called(calls, "reminder") == [NOON, after("3d")]


def test_a_postponed_one_off_does_not_come_back_by_retry_later(rig):
    rig.scheduler.add("reminder", follow_script, args=["later1m", "done"], kwargs={"seconds": 3}, at=NOON)
    rig.start_node()
    rig.advance("1s")
    rig.scheduler.reset("reminder", follow_script, args=["done"], at=after("1h"))
    rig.advance("2h")
    assert rig.history("reminder") == [("cancelled", NOON), ("succeeded", after("1h"))]


def test_a_one_off_keeps_its_retry_through_an_edit_of_something_else(rig, calls):
    options = {"at": NOON, "retries": 1, "retry_delay": "1m"}
    rig.scheduler.add("reminder", work, kwargs={"fail": True, "seconds": 3}, **options)
    rig.start_node()
    rig.advance("1s")
    rig.scheduler.reset("reminder", work, name="Reminder", **options)
    rig.advance("2m")
    assert rig.history("reminder") == [("failed", NOON), ("succeeded", NOON)]


@pytest.mark.parametrize("bound", [{"start_time": NOON}, {"end_time": after("1d")}])
def test_new_bounds_drop_neither_an_overdue_one_off_nor_its_retry(rig, bound):
    options = {"at": after("1s"), "retries": 1, "retry_delay": "1m"}
    rig.scheduler.add("reminder", work, kwargs={"fail": True}, **options)
    rig.advance("10s")
    rig.scheduler.reset("reminder", work, kwargs={"fail": True}, **options, **bound)
    rig.start_node()
    rig.advance("5s")
    rig.scheduler.reset("reminder", work, **options)
    rig.advance("2m")
    assert rig.history("reminder") == [("failed", after("1s")), ("succeeded", after("1s"))]


def test_a_debounced_one_off_waits_for_the_run_before_it(rig, calls):
    rig.start_node()
    for at in ("1s", "3s", "5s"):
        rig.scheduler.reset("index", work, kwargs={"seconds": 10}, at=after(at))
        rig.advance("2s")
    rig.advance("30s")
    assert instants_called(calls, "index") == [after("1s"), after("5s")]
    assert not rig.runs("index", "skipped")


@pytest.mark.parametrize("overlap", ["skip", "queue_one", "replace"])
@pytest.mark.parametrize("seconds", [3, 7])
def test_a_backfill_costs_no_live_instant(rig, overlap, seconds):
    rig.scheduler.add("sync", work, kwargs={"seconds": seconds}, cron="*/10 * * * * *", overlap=overlap)
    rig.start_node()
    queued = rig.scheduler.backfill("sync", "2027-03-01T11:58:00Z", "2027-03-01T11:59:59Z", force=True)
    assert len(queued.instants) == 12
    rig.advance("299s")
    runs = rig.runs("sync")
    assert {run.status for run in runs} == {"succeeded"}
    assert sum(run.origin == "backfill" for run in runs) == 12
    live = [run for run in runs if run.origin == "schedule"]
    assert len(live) >= 28
    assert max(run.started_at - run.scheduled_for for run in live) <= (seconds + 0.5) * 1_000_000


@pytest.mark.parametrize("rig", ["memory"], indirect=True)
@pytest.mark.parametrize(
    ("period", "seconds", "options"),
    [
        (1, 0.7, {}),
        (2, 1.5, {}),
        (10, 9.5, {}),
        (10, 15, {"max_instances": 2}),
        (10, 25, {"max_instances": 3}),
        (10, 3, {"retries": 1, "retry_delay": "1s"}),
    ],
)
def test_a_task_that_keeps_up_by_itself_loses_nothing_to_a_backfill(rig, period, seconds, options):
    kwargs = {"seconds": seconds, "fail": "retries" in options}
    rig.scheduler.add("sync", work, kwargs=kwargs, cron=f"*/{period} * * * * *", **options)
    rig.start_node()
    rig.advance(0.37 * period)
    rig.scheduler.backfill("sync", NOON - timedelta(seconds=7 * period), NOON, force=True)
    rig.advance(30 * period)
    assert any(run.origin == "backfill" for run in rig.runs("sync"))
    assert not rig.runs("sync", "skipped")


@pytest.mark.parametrize(
    ("rig", "seconds", "instances"),
    [pytest.param("database", 12, 1, marks=pytest.mark.django_db), ("memory", 12, 1), ("memory", 25, 2)],
    indirect=["rig"],
)
def test_a_task_that_outlasts_its_period_still_gets_through_its_backfill(rig, seconds, instances):
    rig.scheduler.add(
        "sync", work, kwargs={"seconds": seconds}, cron="*/10 * * * * *", max_instances=instances
    )
    rig.start_node()
    rig.scheduler.backfill("sync", "2027-03-01T11:59:30Z", "2027-03-01T11:59:59Z", force=True)
    rig.advance("5m")
    assert sum(run.origin == "backfill" for run in rig.runs("sync", "succeeded")) == 3
    assert rig.scheduler.get("sync").queued == 0


def test_catching_up_costs_no_live_instant(rig):
    rig.scheduler.add("sync", work, kwargs={"seconds": 3}, interval="10s", misfire="all")
    rig.advance("2m")
    rig.start_node()
    rig.advance("2m")
    assert {status for status, _ in rig.history("sync")} == {"succeeded"}


@pytest.mark.parametrize("ending", ["resume", "reset"])
def test_a_row_says_what_a_pause_left_out(db_rig, ending):
    db_rig.scheduler.add("nightly", work, cron="0 3 * * *", timezone="UTC")
    db_rig.scheduler.pause("nightly")
    db_rig.advance("2d")
    if ending == "reset":
        db_rig.scheduler.reset("nightly", work, cron="0 4 * * *", timezone="UTC")
    db_rig.scheduler.resume("nightly")
    (row,) = TaskRun.objects.all()
    assert (row.status, row.instants, row.reason) == ("skipped", 2, "The task was paused.")
    assert db_rig.scheduler.get("nightly").last_run.scheduled_for == after("15h")


def test_a_pause_that_left_out_nothing_leaves_no_row(rig):
    rig.scheduler.add("nightly", work, cron="0 3 * * *", timezone="UTC")
    rig.scheduler.pause("nightly")
    rig.advance("1h")
    rig.scheduler.resume("nightly")
    assert rig.scheduler.get("nightly").last_run is None


def test_pausing_again_keeps_the_new_note(rig):
    rig.scheduler.add("nightly", work, cron="0 3 * * *")
    for note in ("", "Supplier is down", ""):
        rig.scheduler.pause("nightly", note)
    assert rig.scheduler.get("nightly").pause_note == "Supplier is down"


@pytest.mark.parametrize(
    ("schedule", "failures"),
    [
        ({"interval": "1m"}, 3),
        ({"interval": "30m"}, 3),
        ({"interval": "31m"}, 1),
        ({"cron": "0 3 * * *"}, 1),
        ({"cron": "0,1 13 * * *"}, 1),
        ({"repeat_after": "1m"}, 3),
        ({"repeat_after": "2h"}, 1),
        ({"interval": "1m", "end_time": after("90s")}, 1),
        ({"cron": "0 3 * * *", "alert_after": 2}, 2),
    ],
)
def test_an_alert_does_not_wait_long_for_a_third_failure(rig, events, schedule, failures):
    rig.scheduler.add("billing", work, kwargs={"fail": True}, critical=True, **schedule)
    rig.start_node()
    while not (alerts := [details for name, details in events if name == "task_critical"]):
        rig.advance(rig.scheduler.get("billing").next_run_at - rig.now)
    assert [alert["consecutive_failures"] for alert in alerts] == [failures]


def test_making_up_for_an_old_instant_leaves_a_task_failing(rig):
    rig.scheduler.add("billing", work, cron="0 * * * *")
    failing.add("billing")
    rig.start_node()
    rig.advance("1h")
    failing.clear()
    rig.scheduler.backfill("billing", "2027-03-01T11:00:00Z", "2027-03-01T11:00:00Z", force=True)
    rig.advance("1s")
    assert rig.scheduler.get("billing").consecutive_failures == 1
    rig.scheduler.run_now("billing")
    rig.advance("1s")
    assert rig.scheduler.get("billing").consecutive_failures == 0
