"""`start` and `stop`, on real threads, on both storages."""

import threading
from datetime import UTC, datetime

import pytest

from django_tickwheel import Scheduler, register, signals
from tests.shop.tasks import work
from tests.support.waiting import wait_until

entered, release = threading.Event(), threading.Event()


@register
def block():
    entered.set()
    release.wait(30)


@pytest.fixture(params=[pytest.param("database", marks=pytest.mark.django_db(transaction=True)), "memory"])
def scheduler(request):
    entered.clear(), release.clear()
    scheduler = Scheduler(request.param, tick="2ms", wheel_size=8, workers=2)
    yield scheduler
    release.set()
    scheduler.stop(wait=True)


def status(scheduler, key):
    return getattr(scheduler.get(key).last_run, "status", None)


def test_start_and_stop_are_idempotent_and_announced(scheduler, events, calls):
    scheduler.add("later", work, interval="1h")
    for round_ in range(2):
        scheduler.start(), scheduler.start()
        scheduler.add(f"now{round_}", work, at=datetime.now(UTC))
        wait_until(lambda: len(calls) > round_)  # noqa: B023
        scheduler.stop(), scheduler.stop(wait=True)
        assert not scheduler.running
    announced = [(name, details["active_tasks"]) for name, details in events if name.startswith("scheduler")]
    assert announced == [("scheduler_started", 1), ("scheduler_shutdown", 1)] * 2


def test_stop_returns_at_once_and_lets_runs_finish(scheduler):
    scheduler.start()
    scheduler.add("task", block, at=datetime.now(UTC))
    assert entered.wait(30)
    scheduler.stop()
    assert status(scheduler, "task") == "running"
    release.set()
    scheduler.stop(wait=True)
    assert status(scheduler, "task") == "succeeded"


def test_a_run_that_outlasts_the_grace_is_lost_with_that_reason(scheduler, settings):
    settings.TICKWHEEL = {"SHUTDOWN_GRACE": "50ms"}
    with scheduler:
        scheduler.add("task", block, at=datetime.now(UTC))
        assert entered.wait(30)
    assert status(scheduler, "task") == "lost"
    assert "shutdown grace" in scheduler.get("task").last_run.reason


def test_a_stalled_receiver_holds_up_no_run(scheduler, calls):
    def stall(**details):
        release.wait(30)

    signals.run_started.connect(stall)
    scheduler.start()
    scheduler.add("task", work, interval="20ms")
    wait_until(lambda: len(calls) >= 5)
    signals.run_started.disconnect(stall)
    assert not release.is_set()
