"""Retries, failure counts, alerts and the events that tell of them, on both storages."""

import logging
from datetime import timedelta
from itertools import pairwise

import pytest

from django_tickwheel import signals
from tests.shop.tasks import failing, work
from tests.support.rig import after, micros


def named(events, name):
    return [details for sent, details in events if sent == name]


def assert_spread(runs, *delays):
    for (earlier, later), delay in zip(pairwise(runs), delays, strict=True):
        assert micros(delay) <= later.started_at - earlier.finished_at <= 1.1 * micros(delay) + 1000


def test_retries_back_off_and_count_as_one_failure(rig, calls, events, caplog):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"fail": True}, interval="1h", retries=3)
    rig.advance("1h30m")
    assert calls == [("task", after("1h"), attempt) for attempt in (1, 2, 3, 4)]
    assert_spread(rig.runs(), "10s", "20s", "40s")
    assert [event["will_retry"] for event in named(events, "run_failed")] == [True, True, True, False]
    (error,) = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert (error.exc_info[0], error.tickwheel["consecutive_failures"]) == (ValueError, 1)
    assert "ValueError: It broke." in rig.runs()[0].error
    assert rig.scheduler.get("task").next_run_at == after("2h")


def test_back_off_is_capped(rig):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"fail": True}, at=rig.now, retries=3, retry_delay="40m")
    rig.advance("5h")
    assert_spread(rig.runs(), "40m", "60m", "60m")


def test_runs_that_fail_together_do_not_come_back_together(rig):
    rig.start_node()
    rig.scheduler.enqueue_many([{"function": work, "kwargs": {"fail": True}, "retries": 1}] * 50)
    rig.advance("12s")
    waits = [run.ready_at - run.scheduled_for for run in rig.runs() if run.attempt == 2]
    assert len(set(waits)) == 50
    assert micros(10) <= min(waits) < micros(10.2) < micros(10.8) < max(waits) <= micros(11)


@pytest.mark.parametrize("critical", [True, False])
def test_three_failures_raise_one_alert_and_never_change_the_schedule(rig, events, critical):
    rig.start_node()
    rig.scheduler.add("task", work, interval="1m", critical=critical)
    failing.add("task")
    rig.advance("2m")
    assert named(events, "task_critical") == []
    rig.advance("3m")
    task = rig.scheduler.get("task")
    assert (task.consecutive_failures, task.state, task.alerting) == (5, "active", critical)
    failing.clear()
    rig.advance("2m")
    assert [event["consecutive_failures"] for event in named(events, "task_critical")] == [3] * critical
    assert len(named(events, "task_recovered")) == critical
    assert rig.scheduler.get("task").consecutive_failures == 0


def test_one_failure_of_a_critical_one_off_is_an_alert(rig, events):
    rig.start_node()
    rig.scheduler.add("once", work, kwargs={"fail": True}, at=rig.now, critical=True)
    rig.advance("1s")
    assert len(named(events, "task_critical")) == 1


def test_a_stuck_run_is_announced_once_and_recovers(rig, events):
    rig.configure(overdue_after=micros("2s"))
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 5.5}, interval="1s")
    rig.advance("3.5s")
    assert named(events, "task_overdue") == []
    rig.advance("3.2s")
    assert [name for name, _ in events if name.startswith("task_")][-2:] == ["task_overdue", "task_recovered"]
    assert len(named(events, "task_overdue")) == 1


def test_a_hung_dispatch_loop_raises_an_overdue_alert(rig, events):
    node = rig.start_node()
    rig.scheduler.add("task", work, interval="1s", critical=True)
    node.parts.remove("dispatcher")
    rig.advance("80s")
    assert [event["critical"] for event in named(events, "task_overdue")] == [True]
    node.parts.append("dispatcher")
    rig.advance("1s")
    assert (len(named(events, "task_overdue")), len(named(events, "task_recovered"))) == (1, 1)


def test_the_life_of_a_task_in_signals_and_log(rig, events, caplog, django_capture_on_commit_callbacks):
    caplog.set_level(logging.INFO, "django_tickwheel.audit")
    rig.start_node()
    with django_capture_on_commit_callbacks(execute=True):
        rig.scheduler.add("task", work, kwargs={"seconds": 1.5}, interval="1s")
    rig.advance("2.6s")
    with django_capture_on_commit_callbacks(execute=True):
        rig.scheduler.pause("task")
        rig.scheduler.remove("task")
    life = [
        "task_scheduled",
        "run_started",
        "run_skipped",
        "run_succeeded",
        "task_changed",
        "task_unscheduled",
    ]
    assert [name for name, _ in events] == life
    assert [record.tickwheel["event"] for record in caplog.records] == life
    assert named(events, "run_succeeded")[0]["duration"] == timedelta(seconds=1.5)
    assert "still going" in named(events, "run_skipped")[0]["reason"]


def test_a_receiver_that_raises_harms_nothing(rig):
    def broken(**details):
        raise RuntimeError

    signals.run_started.connect(broken)
    rig.start_node()
    rig.scheduler.add("task", work, interval="1s")
    rig.advance("2s")
    signals.run_started.disconnect(broken)
    assert [status for status, _ in rig.history()] == ["succeeded"] * 2
