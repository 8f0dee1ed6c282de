"""A worker that stops answering gets no more work, and its runs are neither lost nor repeated."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.processes.hazards import setting
from tests.processes.shop import LOST_AFTER

pytestmark = pytest.mark.slow


def open_for_writing(pipe):
    """False for as long as the pipe has no reader."""
    try:
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def test_a_call_that_holds_the_gil_past_lost_after_runs_once(hazards):
    pipe = hazards.site.root / "gil-pipe"
    os.mkfifo(pipe)
    hazards.nodes("", "")
    hazards.add("holder", "hold_gil", retries=2, retry_delay=0)
    hazards.started("holder")
    hazards.add_canary(max_instances=None)

    hazards.catches_up(seconds=LOST_AFTER * 2)
    assert hazards.statuses("holder") == ["running"]
    assert hazards.call("Node.objects.live().count()") >= 2

    hazards.until(lambda: open_for_writing(pipe))
    assert hazards.ended("holder").status == "succeeded"
    assert len(hazards.starts("holder")) == 1
    hazards.assert_each_instant_once()


def test_a_frozen_worker_is_replaced_and_repeats_nothing_when_it_thaws(hazards):
    (node,) = hazards.nodes(setting(PROCESSES=1))
    hazards.add("frozen", "wait", retries=1, retry_delay=0)
    (start,) = hazards.started("frozen")
    assert start.pid != node.pid
    worker = psutil.Process(start.pid)
    keys = [f"new-{number}" for number in range(5)]

    worker.send_signal(signal.SIGSTOP)
    try:
        hazards.add_many("new", len(keys), "note")
        assert {hazards.ended(key).status for key in keys} == {"succeeded"}
        assert hazards.statuses("frozen") == ["running"]
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.send_signal(signal.SIGCONT)

    hazards.release("frozen")
    assert hazards.ended("frozen").status == "succeeded"
    # Once the node has drained, whatever the thawed worker still held has had its chance to start.
    assert node.stop() == 0
    assert sorted(start.key for start in hazards.written("starts")) == ["frozen", *keys]
