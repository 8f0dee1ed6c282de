"""Pausing, resuming, resetting, removing, running now and cancelling, on both storages."""

from dataclasses import asdict

import pytest

from django_tickwheel import InvalidTask, RunNotFound, SchedulerNotRunning, scheduler
from tests.shop.tasks import work
from tests.support.rig import NOON, after


def test_a_pause_is_not_an_outage(rig):
    rig.start_node()
    rig.scheduler.add("daily", work, cron="0 17 * * *", timezone="UTC")
    rig.advance("4h")
    rig.scheduler.pause("daily", note="Stocktaking")
    task = rig.scheduler.get("daily")
    assert (task.state, task.next_run_at, task.pause_note) == ("paused", None, "Stocktaking")
    rig.advance("2h")
    rig.scheduler.resume("daily")
    rig.advance("1 day")
    assert rig.history() == [("succeeded", after("29h"))]


def test_a_one_off_that_passed_while_paused_runs_on_resuming_and_only_once(rig):
    rig.start_node()
    rig.scheduler.add("once", work, at=after("1h"), misfire="skip")
    for _ in range(2):
        rig.scheduler.pause("once")
        rig.advance("2h")
        rig.scheduler.resume("once")
        rig.advance("1s")
    assert rig.history() == [("succeeded", after("1h"))]


def test_a_pause_holds_waiting_runs_but_not_run_now(rig, calls):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 2.5}, interval="1s", overlap="queue")
    rig.advance("2.2s")
    rig.scheduler.pause("task")
    rig.scheduler.run_now("task")
    rig.advance("10s")
    assert [instant for _, instant, _ in calls] == [after("1s"), after("2.2s")]
    assert rig.scheduler.get("task").queued == 1
    rig.scheduler.resume("task")
    rig.advance("100ms")
    assert calls[-1][1] == after("2s")


def test_run_now_waits_for_a_slot_and_leaves_the_schedule_alone(rig):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 1}, repeat_after="1h")
    assert [rig.scheduler.run_now("task").status for _ in range(2)] == ["queued"] * 2
    rig.advance("3s")
    first, second = rig.runs()
    assert second.started_at >= first.finished_at
    assert rig.scheduler.get("task").next_run_at == after("1h")


def test_reset_keeps_the_next_instant_of_an_unchanged_schedule_and_a_pause(rig):
    rig.scheduler.reset("task", work, interval="1h")
    rig.advance("10m")
    assert rig.scheduler.reset("task", work, interval="60m", retries=2).next_run_at == after("1h")
    assert rig.scheduler.reset("task", work, interval="1h", jitter="5s").next_run_at == after("1h")
    assert rig.scheduler.reset("task", work, interval="2h").next_run_at == after("2h10m")
    rig.scheduler.pause("task")
    assert rig.scheduler.reset("task", work, interval="3h").state == "paused"


def test_waiting_runs_use_the_new_definition(rig):
    rig.scheduler.add("task", work, interval="1h")
    rig.scheduler.run_now("task")
    rig.scheduler.reset("task", work, kwargs={"fail": True}, interval="1h")
    rig.start_node()
    rig.advance("1s")
    assert rig.history() == [("failed", NOON)]


def test_edits_never_repeat_an_instant(rig, calls):
    rig.start_node()
    for at in ("1s", "1s"):
        rig.scheduler.reset("task", work, at=after(at), name=str(len(calls)))
        rig.advance("2s")
    rig.scheduler.reset("task", work, interval="1h")
    rig.scheduler.reset("task", work, at=after("1s"))
    rig.advance("2s")
    assert calls == [("task", after("1s"), 1)]


def test_an_edit_just_after_an_early_claim_does_not_repeat_it(db_rig, calls):
    db_rig.start_node()
    db_rig.scheduler.add("task", work, cron="* * * * * *")
    db_rig.advance("995ms")
    db_rig.scheduler.reset("task", work, cron="*/1 * * * * *")
    db_rig.advance("1.1s")
    assert [instant for _, instant, _ in calls] == [after("1s"), after("2s")]


def test_nothing_stale_fires(rig, calls):
    rig.start_node()
    for key in ("moved", "removed", "paused"):
        rig.scheduler.add(key, work, at=after("1s"))
    rig.advance("950ms")
    rig.scheduler.reset("moved", work, at=after("2s"))
    rig.scheduler.remove("removed")
    rig.scheduler.pause("paused")
    rig.advance("2s")
    assert calls == [("moved", after("2s"), 1)]


def test_removing_cancels_waiting_runs_and_lets_a_running_one_finish(rig, calls):
    rig.start_node()
    rig.scheduler.add(
        "task", work, kwargs={"seconds": 3, "fail": True}, interval="1s", overlap="queue", retries=1
    )
    rig.advance("2.5s")
    rig.scheduler.remove("task")
    rig.advance("30s")
    assert len(calls) == 1
    assert rig.history() == [("failed", after("1s"))]
    assert (rig.scheduler.stats().queued, rig.scheduler.stats().instances) == (0, 0)


def test_cancel_stops_a_waiting_and_a_running_run_without_a_retry(rig, calls):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 60}, interval="1h", retries=3)
    running, waiting = rig.scheduler.run_now("task"), rig.scheduler.run_now("task")
    rig.advance("1s")
    assert rig.scheduler.cancel(f" {waiting.id}").status == "cancelled"
    assert rig.scheduler.cancel(running.id).status == "running"
    rig.advance("30s")
    task = rig.scheduler.get("task")
    assert (len(calls), task.running, task.queued, task.consecutive_failures) == (1, 0, 0, 0)
    assert [run.status for run in rig.runs()] == ["cancelled"]
    with pytest.raises(RunNotFound):
        rig.scheduler.cancel(10**30)


def test_cancelling_a_retry_restarts_a_fixed_delay(rig):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"fail": True}, repeat_after="1m", retries=1, retry_delay="1h")
    rig.advance("2m")
    rig.scheduler.cancel(rig.scheduler.get("task").last_run.id)
    assert rig.scheduler.get("task").next_run_at == after("3m")


def test_run_again_keeps_the_instant(rig, calls):
    rig.start_node()
    rig.scheduler.add("once", work, at=after("1s"))
    rig.advance("1m")
    rig.scheduler.run_again(rig.runs()[0].id)
    rig.advance("1s")
    assert calls == [("once", after("1s"), 1)] * 2


def test_stats_and_state(rig):
    rig.start_node()
    rig.scheduler.add("busy", work, kwargs={"seconds": 60}, interval="1s", max_instances=2)
    rig.scheduler.add("done", work, at=NOON)
    rig.scheduler.add("paused", work, interval="1s")
    rig.scheduler.pause("paused")
    rig.advance("4.5s")
    rig.scheduler.run_now("busy")
    rig.scheduler.set_max_concurrency(7)
    assert asdict(rig.scheduler.stats()) == {
        "total": 3,
        "pending": 1,
        "paused": 1,
        "finished": 1,
        "running": 1,
        "instances": 2,
        "queued": 1,
        "skipped": 2,
        "max_concurrency": 7,
        "concurrency_policy": "block",
    }
    state = rig.scheduler.state()
    assert (state["busy"].running, state["busy"].next_run_at) == (2, after("5s"))
    assert (state["done"].last_run.status, state["paused"].last_run) == ("succeeded", None)
    with pytest.raises(AttributeError):
        state["busy"].state = "paused"


def test_a_bad_limit_is_refused(rig):
    with pytest.raises(InvalidTask, match="block, skip"):
        rig.scheduler.set_max_concurrency(3, "drop")
    assert rig.scheduler.stats().max_concurrency is None


def test_the_shared_scheduler_on_memory_refuses_writes_that_nobody_would_see(settings):
    settings.TICKWHEEL = {"STORAGE": "Memory"}
    with pytest.raises(SchedulerNotRunning):
        scheduler.add("task", work, interval="1h")
    with scheduler:
        assert scheduler.add("task", work, interval="1h").state == "active"


def test_a_pause_during_a_run_keeps_the_fixed_delay(rig, calls):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 3}, repeat_after="1s", overlap="queue")
    rig.advance("1.5s")
    rig.scheduler.pause("task")
    rig.scheduler.resume("task")
    rig.advance("4s")
    assert [instant for _, instant, _ in calls] == [after("1s"), after("5s")]
