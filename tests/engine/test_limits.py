"""Overlap policies, workers and the global limit, on both storages."""

from itertools import pairwise

import pytest

from django_tickwheel.engine.dispatch import scheduling
from tests.shop.tasks import failing, work
from tests.support.rig import after, micros, peak


@pytest.mark.parametrize(
    ("overlap", "outcomes"),
    [
        ("skip", "succeeded skipped skipped succeeded"),
        ("queue", "succeeded succeeded succeeded succeeded"),
        ("queue_one", "succeeded succeeded skipped succeeded"),
        ("replace", "cancelled cancelled cancelled succeeded"),
    ],
)
def test_overlap(rig, overlap, outcomes):
    rig.start_node()
    rig.scheduler.add(
        "task", work, kwargs={"seconds": 2.5}, interval="1s", overlap=overlap, end_time=after("4s")
    )
    rig.advance("12s")
    assert rig.history() == [(status, after(n)) for n, status in enumerate(outcomes.split(), 1)]
    started = [run for run in rig.runs() if run.started_at]
    assert all(a.scheduled_for < b.scheduled_for for a, b in pairwise(started))
    assert peak(started) == 1
    assert all(run.reason for run in rig.runs(status="skipped"))


def test_replace_keeps_only_the_newest_behind_a_run_that_will_not_stop(rig):
    node = rig.start_node()
    rig.scheduler.add(
        "task", work, kwargs={"seconds": 3.5}, interval="1s", overlap="replace", end_time=after("4s")
    )
    rig.advance("1.5s")
    node.executors[0].cancel = lambda run: None
    rig.advance("8s")
    assert [status for status, _ in rig.history()] == ["succeeded", "skipped", "skipped", "succeeded"]


@pytest.mark.parametrize("limit", [1, 2])
def test_replace_works_off_what_waits_behind_runs_that_will_not_stop(rig, limit):
    node = rig.start_node()
    slow = {"kwargs": {"seconds": 1.4 * limit}, "interval": "1s", "max_instances": limit}
    rig.scheduler.add("task", work, **slow, overlap="queue")
    rig.advance("60.1s")
    assert rig.scheduler.get("task").queued > 12
    node.executors[0].cancel = lambda run: None
    rig.scheduler.reset("task", work, **slow, overlap="replace")
    rig.advance("20s")
    task = rig.scheduler.get("task")
    assert task.queued <= limit
    assert len(rig.runs()) + task.running + task.queued == 80


@pytest.mark.parametrize(("limit", "expected"), [(3, 3), (None, 5), (0, 5)])
def test_max_instances(rig, limit, expected):
    rig.start_node()
    rig.scheduler.add(
        "task", work, kwargs={"seconds": 5.5}, interval="1s", max_instances=limit, end_time=after("5s")
    )
    rig.advance("11s")
    assert peak(rig.runs()) == expected


def test_a_run_that_ends_just_before_the_next_instant_causes_no_skip(rig):
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 0.999}, interval="1s", end_time=after("4s"))
    rig.advance("5s")
    assert rig.history() == [("succeeded", after(n)) for n in range(1, 5)]


def test_a_slow_failing_task_with_retries_never_overlaps_or_delays_a_canary(rig):
    rig.start_node()
    rig.scheduler.add("slow", work, kwargs={"seconds": 2.4}, interval="1s", retries=1, retry_delay="1s")
    rig.scheduler.add("canary", work, interval="200ms")
    failing.add("slow")
    rig.advance("2s")
    failing.clear()
    rig.advance("8s")
    assert peak(rig.runs("slow")) == 1
    assert {run.status for run in rig.runs("slow")} == {"failed", "skipped", "succeeded"}
    assert [run.started_at - run.scheduled_for for run in rig.runs("canary")] == [0] * 50


def test_runs_that_lack_a_worker_wait_in_order_and_show_their_lateness(rig):
    rig.configure(workers=2)
    rig.start_node()
    for key in "ab":
        rig.scheduler.add(key, work, kwargs={"seconds": 4}, at=rig.now)
    rig.scheduler.add("starved", work, interval="1s", end_time=after("3s"))
    rig.advance("3.5s")
    assert (rig.scheduler.stats().instances, rig.scheduler.stats().queued) == (2, 3)
    rig.advance("1s")
    assert rig.history("starved") == [("succeeded", after(n)) for n in (1, 2, 3)]
    assert rig.runs("starved")[0].started_at - rig.runs("starved")[0].scheduled_for == micros("3s")


def test_runs_claimed_for_a_function_that_turns_slow_are_handed_back(rig, calls):
    rig.configure(workers=2)
    rig.start_node()
    rig.scheduler.add("quick", work, at=rig.now)
    rig.scheduler.add_many(
        {"key": str(n), "function": work, "kwargs": {"seconds": 1}, "at": after("1s")} for n in range(6)
    )
    rig.advance("1.3s")
    assert (rig.scheduler.stats().instances, rig.scheduler.stats().queued) == (2, 4)
    rig.advance("4s")
    assert sorted(key for key, *_ in calls) == [*"012345", "quick"]


def add_five(rig):
    rig.start_node()
    rig.scheduler.add_many(
        {"key": key, "function": work, "kwargs": {"seconds": 1}, "at": after("1s")} for key in "abcde"
    )


def test_the_global_limit_blocks(rig):
    rig.scheduler.set_max_concurrency(2)
    add_five(rig)
    rig.advance("4.1s")
    assert (len(rig.runs(status="succeeded")), peak(rig.runs())) == (5, 2)


def test_the_global_limit_skips(rig):
    rig.scheduler.set_max_concurrency(2, "skip")
    add_five(rig)
    rig.advance("3s")
    assert (len(rig.runs(status="succeeded")), rig.scheduler.stats().skipped) == (2, 3)
    assert "global limit of 2" in rig.runs(status="skipped")[0].reason


def test_the_global_limit_is_resized_while_running(rig):
    rig.scheduler.set_max_concurrency(1)
    add_five(rig)
    rig.advance("1.2s")
    rig.scheduler.set_max_concurrency(4)
    rig.advance("100ms")
    assert rig.scheduler.stats().instances == 4
    rig.scheduler.set_max_concurrency(1)
    rig.advance("800ms")
    assert (rig.scheduler.stats().instances, rig.scheduler.stats().queued) == (3, 1)
    rig.advance("2s")
    assert len(rig.runs(status="succeeded")) == 5


def test_instants_past_the_limit_of_waiting_runs_are_skipped(rig, monkeypatch):
    monkeypatch.setattr(scheduling, "MAX_QUEUED", 2)
    rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 60}, interval="1s", overlap="queue")
    rig.advance("5s")
    assert rig.history() == [("skipped", after("4s")), ("skipped", after("5s"))]
    assert "runs waiting" in rig.runs()[0].reason


def test_even_the_shortest_interval_queues_when_it_lacks_a_worker(rig):
    rig.configure(workers=1)
    rig.start_node()
    rig.scheduler.add("hog", work, kwargs={"seconds": 0.5}, at=rig.now)
    rig.scheduler.add("starved", work, interval="10ms", end_time=after("300ms"))
    rig.advance("1s")
    assert [status for status, _ in rig.history("starved")] == ["succeeded"] * 30
