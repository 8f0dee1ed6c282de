import socket

import pytest

from django_tickwheel.monitoring.health import check_health
from django_tickwheel.monitoring.metrics import metrics
from tests.shop.tasks import work
from tests.support.rig import NOON

HANGS = {"kwargs": {"seconds": 8}, "warn_after": "3s"}


def incidents(events):
    return [(name, details["key"]) for name, details in events if name in ("task_overdue", "task_recovered")]


@pytest.mark.parametrize(
    "schedule", [{"at": NOON}, {"repeat_after": "1s"}, {"cron": "1 0 12 * * *", "timezone": "UTC"}]
)
def test_a_run_that_goes_on_too_long_is_an_incident_and_is_not_killed(rig, events, schedule):
    rig.scheduler.add("billing", work, critical=True, **schedule, **HANGS)
    rig.start_node()
    rig.advance("3s")
    assert not incidents(events)
    rig.advance("4s")
    assert incidents(events) == [("task_overdue", "billing")]
    rig.advance("2.5s")
    assert incidents(events) == [("task_overdue", "billing"), ("task_recovered", "billing")]
    (run,) = rig.runs("billing", "succeeded")
    assert (
        next(d["reason"] for n, d in events if n == "task_overdue")
        == f"Run {run.id} has gone on for more than 3s."
    )


@pytest.mark.parametrize(("setting", "count"), [(2_000_000, 1), (None, 0)])
def test_a_job_goes_by_the_setting(rig, events, setting, count):
    rig.configure(warn_after=setting)
    rig.scheduler.enqueue(work, kwargs={"seconds": 8})
    rig.start_node()
    rig.advance("7s")
    assert incidents(events) == [("task_overdue", "tests.shop.tasks.work")] * count


def test_health_and_metrics_show_it_and_the_local_check_waits_for_all_workers(db_rig):
    db_rig.configure(workers=2)
    db_rig.scheduler.add("first", work, at=NOON, kwargs={"seconds": 12}, warn_after="3s")
    node = db_rig.start_node()
    db_rig.advance("2s")
    db_rig.scheduler.add("second", work, at=db_rig.now, **HANGS)
    db_rig.advance("3s")
    assert check_health().problems == ["Runs past their warn_after: 1 (first)."]
    assert check_health(socket.gethostname()).problems == []
    assert next(m.samples[0].value for m in metrics.collect() if m.name == "tickwheel_runs_stuck") == 1
    db_rig.advance("3s")
    assert check_health(socket.gethostname()).problems == [
        f"The workers of node {node.name} are all held by runs that are past their warn_after."
    ]
    db_rig.advance("7s")
    assert check_health().problems == []


def test_the_success_of_another_run_does_not_end_the_incident(rig, events):
    rig.scheduler.add("billing", work, at=NOON, max_instances=2, **HANGS)
    rig.start_node()
    rig.advance("5s")
    rig.scheduler.reset("billing", work, at=rig.now, max_instances=2, warn_after="3s")
    rig.advance("2s")
    assert (len(rig.runs("billing", "succeeded")), incidents(events)) == (1, [("task_overdue", "billing")])
    rig.advance("2s")
    assert incidents(events)[1:] == [("task_recovered", "billing")]


def test_a_run_whose_row_is_held_by_its_checkpoint_recovers_too(db_rig, events, monkeypatch):
    db_rig.scheduler.add("billing", work, at=NOON, **HANGS)
    db_rig.start_node()
    db_rig.advance("1s")
    with monkeypatch.context() as held:
        held.setattr(db_rig.storage.runs, "find", lambda ids, lock=None: {})  # SKIP LOCKED finds nothing.
        db_rig.advance("4s")
    db_rig.advance("4s")
    assert incidents(events) == [("task_overdue", "billing"), ("task_recovered", "billing")]
