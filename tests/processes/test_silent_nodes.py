"""A node that is dead or frozen is noticed. One that is only busy, or has the wrong time, is not."""

import signal

import psutil
import pytest

from tests.processes.project import SABOTAGED
from tests.processes.shop import LOST_AFTER

pytestmark = pytest.mark.slow

SKEWED = """
import time
from datetime import timedelta
from django.utils import timezone

def skew(seconds, real=time.time_ns, now=timezone.now):
    time.time_ns = lambda: real() + seconds * 10**9
    time.time = lambda: time.time_ns() / 1e9
    timezone.now = lambda: now() + timedelta(seconds=seconds)

skew(%d)
"""


def test_a_live_run_that_outlasts_lost_after_is_left_alone(project):
    project.nodes("", "")
    project.add_canary()
    for function in ("wait", "block_loop"):
        project.add(f"long-{function}", function, retries=1, retry_delay=0)
        project.started(f"long-{function}")
    project.catches_up(seconds=LOST_AFTER * 1.5)
    for key in ("long-wait", "long-block_loop"):
        assert project.statuses(key) == ["running"]
        project.release(key)
        assert project.ended(key).status == "succeeded"
        assert len(project.starts(key)) == 1


def test_a_node_is_killed_in_mid_run_and_its_rescuer_in_mid_rescue(project):
    (victim,) = project.nodes(SABOTAGED)
    project.add("once", "wait")
    project.add("retried", "wait", isolated=True, retries=1, retry_delay=0)
    project.started("once")
    (child,) = project.started("retried")
    child = psutil.Process(child.pid)
    project.nodes(SABOTAGED, SABOTAGED, SABOTAGED)
    project.add_canary(max_instances=None)
    project.touch("die-in-rescue")
    victim.kill()

    project.until(lambda: is_dead(child))
    project.catches_up()
    assert project.ended("once").status == "lost"
    assert project.written("struck")
    project.release("retried")
    project.until(lambda: project.statuses("retried") == ["lost", "succeeded"])
    assert [start.attempt for start in project.starts("retried")] == [1, 2]
    assert len(project.starts("once")) == len(project.runs("once")) == 1
    project.assert_each_instant_once(besides=["lost"])


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_node_frozen_inside_its_transaction_loses_its_locks_and_repeats_nothing(private_project):
    project = private_project
    nodes = project.nodes(SABOTAGED, SABOTAGED)
    project.add_canary()
    project.touch("freeze-in-claim")
    (struck,) = project.until(lambda: project.written("struck"))
    frozen, other = sorted(nodes, key=lambda node: node.pid != struck.pid)
    project.catches_up()

    frozen.send_signal(signal.SIGCONT)
    assert other.stop() == 0
    project.catches_up()
    project.assert_each_instant_once(besides=["lost"])
    # It may have frozen while its previous claim still waited for a worker. Only that run may be lost.
    lost = [run.node for run in project.runs("canary") if run.status == "lost"]
    assert len(lost) <= 1 and all(f":{frozen.pid}:" in node for node in lost)


def test_nodes_whose_clocks_are_minutes_off_start_nothing_early_and_bury_nobody(private_project):
    project = private_project
    project.nodes(SKEWED % -300)
    project.add("on-the-slow-clock", "wait")
    project.add_canary()
    project.started("on-the-slow-clock")
    project.catches_up()
    slow, _ = project.nodes(SKEWED % -300, SKEWED % 300)
    slow.send_signal(signal.SIGTERM)  # it drains, which leaves the canary to the fast one
    project.catches_up(seconds=LOST_AFTER + 0.5)

    assert project.statuses("on-the-slow-clock") == ["running"]
    project.release("on-the-slow-clock")
    assert project.ended("on-the-slow-clock").status == "succeeded"
    project.assert_each_instant_once()
