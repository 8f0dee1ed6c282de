"""Several nodes on one database."""

import pytest

from django_tickwheel.models import Node, TaskRun
from tests.shop.tasks import work
from tests.support.rig import after, micros


@pytest.fixture
def rig(db_rig):
    db_rig.configure(lost_after=micros("2s"))
    return db_rig


def statuses(key):
    return list(
        TaskRun.objects.using("default").filter(task_key=key).order_by("pk").values_list("status", flat=True)
    )


def test_racing_nodes_start_each_instant_once(rig, calls):
    for _ in range(3):
        rig.start_node()
    rig.scheduler.add("task", work, interval="500ms")
    rig.advance("2s")
    rig.kill(rig.nodes[0])
    rig.advance("2s")
    assert [instant for _, instant, _ in calls] == [after(n / 2) for n in range(1, 9)]


def test_nodes_share_work_and_limits(rig):
    rig.configure(workers=2)
    rig.start_node(), rig.start_node()
    rig.scheduler.set_max_concurrency(3)
    rig.scheduler.add_many(
        {"key": key, "function": work, "kwargs": {"seconds": 1}, "at": rig.now} for key in "abcde"
    )
    rig.advance("500ms")
    assert (rig.scheduler.stats().instances, rig.scheduler.stats().queued) == (3, 2)
    rig.advance("2s")
    assert len(rig.runs(status="succeeded")) == 5
    assert len({run.node for run in rig.runs()}) == 2


def test_a_long_run_on_a_live_node_is_neither_lost_nor_started_again(rig):
    rig.start_node(), rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 4.5}, interval="1s", end_time=after("4s"))
    rig.advance("6s")
    assert statuses("task") == ["succeeded", "skipped", "skipped", "skipped"]


def test_an_outcome_not_yet_written_causes_no_skip_on_another_node(rig):
    first = rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 0.9}, interval="1s", end_time=after("2s"))
    rig.advance("1.8s")
    rig.start_node()
    first.parts.remove("dispatcher")
    rig.advance("700ms")
    first.parts.append("dispatcher")
    rig.advance("2s")
    assert statuses("task") == ["succeeded", "succeeded"]


@pytest.mark.parametrize(("retries", "expected"), [(0, ["lost"]), (1, ["lost", "succeeded"])])
def test_a_dead_nodes_run_is_lost_even_if_its_rescuer_dies_too(rig, retries, expected):
    first = rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 1}, at=rig.now, retries=retries, retry_delay=0)
    rig.advance("500ms")
    rig.kill(first)
    rescuer = rig.start_node()
    rescuer.parts.remove("dispatcher")
    rig.advance("2.5s")
    rig.kill(rescuer)
    assert statuses("task") == ["running"]
    last = rig.start_node()
    rig.advance("4s")
    assert statuses("task") == expected
    assert [node.name for node in Node.objects.using("default").filter(stopped_at=None)] == [last.name]


def test_an_instant_behind_a_silent_node_waits_and_then_follows_its_misfire_policy(rig):
    first = rig.start_node()
    rig.scheduler.add(
        "task", work, kwargs={"seconds": 0.5}, interval="1s", misfire="all", end_time=after("3s")
    )
    rig.advance("1.2s")
    rig.kill(first)
    rig.start_node()
    rig.advance("4s")
    assert statuses("task") == ["lost", "succeeded", "succeeded"]


def test_a_late_outcome_corrects_its_own_row_and_nothing_newer(rig):
    frozen = rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 1}, at=rig.now)
    rig.advance("500ms")
    rig.kill(frozen)
    rig.start_node()
    rig.advance("3s")
    assert statuses("task") == ["lost"]
    rig.nodes.append(frozen)
    rig.advance("1s")
    assert (statuses("task"), rig.scheduler.get("task").consecutive_failures) == (["succeeded"], 1)
    assert "fell silent" in rig.scheduler.get("task").last_run.reason


def test_a_claim_that_went_stale_is_checked_again(rig, calls):
    node = rig.start_node()
    rig.scheduler.add("task", work, at=after("1s"))
    rig.advance("995ms")
    assert statuses("task") == ["running"]
    rig.kill(node)
    rig.scheduler.pause("task")
    rig.advance("1100ms")
    rig.nodes.append(node)
    rig.advance("1s")
    assert (calls, statuses("task")) == ([], ["queued"])
    rig.scheduler.resume("task")
    rig.advance("1s")
    assert calls == [("task", after("1s"), 1)]


def test_a_clock_step_makes_no_live_node_look_dead(rig):
    rig.start_node(), rig.start_node()
    rig.scheduler.add("task", work, kwargs={"seconds": 4}, at=rig.now)
    rig.advance("2.5s")
    rig.clock.step(micros("1h"))
    rig.advance("2s")
    assert [run.status for run in rig.runs()] == ["succeeded"]
