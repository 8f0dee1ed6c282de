import pytest

from django_tickwheel.models import AuditEntry, Node, TaskRun
from django_tickwheel.storage.database import run_pruning
from tests.shop.tasks import work
from tests.support.rig import after, micros

runs = TaskRun.objects.using("default")


def test_old_runs_go_in_batches_but_each_tasks_latest_and_the_unfinished_stay(db_rig, monkeypatch):
    monkeypatch.setattr(run_pruning, "_BATCH", 3)
    node = db_rig.start_node()
    for key in ("kept", "removed", "waiting"):
        db_rig.scheduler.add(key, work, interval="1h")
    db_rig.scheduler.add_many({"key": f"once{n}", "function": work, "at": after("1h")} for n in range(5))
    db_rig.advance("5h")
    db_rig.stop(node)
    db_rig.scheduler.remove("removed")
    db_rig.scheduler.run_now("waiting")
    db_rig.advance("31 days")
    batches = [count for kind, count in db_rig.storage.prune() if kind == "runs"]
    assert (sum(batches), max(batches)) == (14, 3)
    assert sorted(runs.values_list("task_key", "status")) == [
        ("kept", "succeeded"),
        *((f"once{n}", "succeeded") for n in range(5)),
        ("waiting", "queued"),
    ]


def test_a_recent_backfill_of_old_instants_stays(db_rig):
    db_rig.start_node()
    db_rig.scheduler.add("task", work, interval="1h")
    db_rig.scheduler.backfill("task", "2027-01-01 00:00", "2027-01-01 02:00", force=True)
    db_rig.advance("10s")
    list(db_rig.storage.prune())
    assert runs.count() == 3


def test_a_clock_that_jumps_ahead_prunes_nothing(db_rig):
    db_rig.start_node()
    db_rig.scheduler.add("task", work, interval="1s", end_time=after("3s"))
    db_rig.advance("3s")
    db_rig.clock.step(micros("3650 days"))
    list(db_rig.storage.prune())
    assert runs.count() == 3


def test_a_node_prunes_by_itself_and_the_count_of_skips_survives(db_rig):
    node = db_rig.start_node()
    db_rig.scheduler.add("task", work, kwargs={"seconds": 2.5}, interval="1s", end_time=after("4s"))
    db_rig.advance("7s")
    db_rig.stop(node)
    db_rig.advance("366 days")
    node = db_rig.start_node()
    db_rig.advance("1 day")
    db_rig.advance("1s")
    assert list(runs.values_list("status", flat=True)) == ["succeeded"]
    assert [each.name for each in Node.objects.using("default")] == [node.name]
    assert not AuditEntry.objects.using("default").exists()
    assert db_rig.scheduler.stats().skipped == 2


@pytest.mark.parametrize(
    ("kept", "left"), [(None, ["active", "old", "recent"]), ("1d", ["active", "recent"])]
)
def test_finished_tasks_are_kept_for_ever_unless_told_otherwise(rig, kept, left):
    rig.configure(keep_finished=kept and micros(kept))
    rig.start_node()
    rig.scheduler.add("active", work, interval="30d")
    rig.scheduler.add("old", work, at=after("1h"))
    rig.scheduler.add("recent", work, at=after("40h"))
    rig.advance("2d")
    list(rig.storage.prune())
    assert sorted(rig.scheduler.state()) == left


def test_runs_that_stay_are_not_all_passed_over_again(db_rig, monkeypatch):
    monkeypatch.setattr(run_pruning, "_BATCH", 2)
    monkeypatch.setattr(run_pruning, "_MOST_PASSED", 4)
    node = db_rig.start_node()
    db_rig.scheduler.add_many(
        {"key": f"once{n}", "function": work, "at": after(f"{n + 1}s")} for n in range(20)
    )
    db_rig.advance("21s")
    db_rig.stop(node)
    db_rig.advance("31 days")
    list(db_rig.storage.prune())
    db_rig.scheduler.remove("once19")
    passes = [[count for kind, count in db_rig.storage.prune() if kind == "runs"] for _ in range(5)]
    assert max(map(len, passes)) <= 4
    assert ([sum(each) for each in passes], runs.count()) == ([0, 0, 0, 0, 1], 19)
