"""What a function can decide about its own run: deferring, giving up, checkpoints and stopping."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connection, connections, transaction

from django_tickwheel import RetryLater, RunLost
from django_tickwheel.executors.context import CurrentRun
from django_tickwheel.models import TaskRun
from tests.shop.tasks import follow_script, work
from tests.support.rig import micros


@pytest.fixture(params=["job", "task"])
def start(request, rig):
    def start(function, *args, **options):
        if request.param == "job":
            rig.scheduler.enqueue(function, args, **options)
        else:
            rig.scheduler.add("task", function, args=args, at=rig.now, **options)

    return start


def statuses(rig):
    return [run.status for run in rig.runs()]


def under_way(node):
    (call,) = node.engine.claims.calls()
    return CurrentRun(call)


def test_deferring_is_no_failure_and_spends_no_retry(rig, start, events):
    rig.start_node()
    start(follow_script, "later 30s", "fail", "later", "later", "fail", "fail", retry_delay="1s")
    rig.advance("1m")
    assert statuses(rig) == ["deferred", "failed", "deferred", "deferred", "failed", "failed"]
    first, second, third, fourth, *_ = rig.runs()
    assert (second.started_at - first.finished_at, fourth.started_at - third.finished_at) == (micros(30), 0)
    assert [details["will_retry"] for name, details in events if name == "run_failed"] == [True, True, False]


def test_giving_up_leaves_the_retries_unused(rig, start):
    rig.start_node()
    start(follow_script, "give up")
    rig.advance("1m")
    assert [(run.status, run.summary) for run in rig.runs()] == [("failed", "The card was declined.")]


def test_each_attempt_gets_the_latest_checkpoint(rig, start):
    rig.start_node()
    start(follow_script, "fail", "later", "done")
    rig.advance("1m")
    assert json.loads(rig.runs()[-1].outcome.result) == "later"


def test_the_next_instant_starts_without_one(rig):
    rig.start_node()
    rig.scheduler.add("task", follow_script, args=["done"], interval="1s")
    rig.advance("2s")
    assert [run.outcome.result for run in rig.runs()] == [None, None]


def test_a_fixed_delay_counts_from_the_last_attempt(rig):
    rig.start_node()
    rig.scheduler.add("task", follow_script, args=["later 30s", "done"], repeat_after="20s")
    rig.advance("60s")
    assert rig.scheduler.get("task").next_run_at.timestamp() * 1e6 == rig.runs()[1].finished_at + micros(20)


@pytest.mark.parametrize(("retries", "expected"), [(0, ["lost"]), (1, ["lost", "lost", "lost", "succeeded"])])
def test_an_orderly_shutdown_spends_no_retry(rig, start, retries, expected):
    start(work, kwargs={"seconds": 10}, retries=retries)
    for _ in range(3):
        node = rig.start_node()
        rig.advance("1s")
        node.engine.dispatcher.draining = True
        node.engine.dispatcher.cut_off("Told to stop.")
        rig.stop(node)
    rig.start_node()
    rig.advance("11s")
    assert statuses(rig) == expected


def test_a_run_is_stopping_once_its_node_drains(rig, start):
    node = rig.start_node()
    start(work, kwargs={"seconds": 10})
    rig.advance("1s")
    assert not under_way(node).stopping
    node.engine.dispatcher.draining = True
    rig.advance(0)
    assert under_way(node).stopping


def test_a_lost_run_is_told_and_can_store_nothing(db_rig):
    frozen = db_rig.start_node()
    job = db_rig.scheduler.enqueue(work, kwargs={"seconds": 100}, retries=1)
    db_rig.advance("1s")
    run = under_way(frozen)
    run.checkpoint({"done": 1})
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        run.checkpoint({"done": 2})
        1 / 0  # noqa: B018
    db_rig.kill(frozen)
    other = db_rig.start_node()
    db_rig.advance("45s")
    assert not run.stopping
    db_rig.nodes.append(frozen)
    db_rig.advance(0)
    assert (run.stopping, under_way(other).stopping) == (True, False)
    with pytest.raises(RunLost):
        run.checkpoint({"done": 3})
    assert (under_way(other).last_checkpoint, under_way(other).first_attempt_id) == ({"done": 1}, job.id)
    assert list(TaskRun.objects.values_list("checkpoint", flat=True)) == [{"done": 1}] * 2


@pytest.mark.django_db(transaction=True)
def test_a_node_that_freezes_inside_a_checkpoint_is_not_waited_for(db_rig):
    if connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL can end another's transaction.")
    frozen = db_rig.start_node()
    db_rig.scheduler.enqueue(work, kwargs={"seconds": 100}, retries=1)
    db_rig.advance("1s")
    run = under_way(frozen)
    run.checkpoint(1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(transaction.set_autocommit, False).result()
        thread.submit(run.checkpoint, 2).result()
        db_rig.kill(frozen)
        other = db_rig.start_node()
        db_rig.advance("60s")
        with pytest.raises(DatabaseError):
            thread.submit(transaction.commit).result()
        thread.submit(connections.close_all).result()
    assert under_way(other).last_checkpoint == 1


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "not JSON serializable"),
        ("\0", "NUL"),
        ("ü" * 200_000, "256 kB"),
        ([{1: 2}], "keys must be text"),
    ],
)
def test_a_checkpoint_that_cannot_be_stored_says_why(rig, value, words):
    node = rig.start_node()
    rig.scheduler.enqueue(work, kwargs={"seconds": 10})
    rig.advance(0)
    with pytest.raises(ValueError, match=words):
        under_way(node).checkpoint(value)


def test_a_bad_delay_is_refused_where_it_is_raised():
    with pytest.raises(ValueError, match="after='soon'"):
        RetryLater("soon")


def test_cancelling_an_attempt_that_has_just_failed_cancels_its_retry(rig, calls):
    rig.scheduler.add("a", work, interval="1h", retries=2, kwargs={"fail": True})
    run = rig.scheduler.run_now("a")
    rig.start_node()
    rig.advance("1s")
    assert rig.scheduler.cancel(run.id).status == "cancelled"
    rig.advance("1m")
    assert len(calls) == 1
