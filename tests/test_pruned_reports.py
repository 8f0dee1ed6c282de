from datetime import timedelta

import pytest
from django.db.migrations.recorder import MigrationRecorder

from django_tickwheel import HistoryPruned
from django_tickwheel.instants import as_project_time
from django_tickwheel.models import PeriodicTask, TaskRun
from tests.shop.tasks import work

runs = TaskRun.objects


@pytest.fixture
def rig(db_rig):
    """It has a task that has succeeded every ten days for 60 days, and has pruned nothing yet."""
    db_rig.scheduler.add("old", work, interval="10d")
    node = db_rig.start_node()
    node.parts.remove("maintenance")
    for _ in range(6):
        db_rig.clock.advance(10 * 86_400 * 10**6)
        node.engine.heartbeat_step()
        db_rig.advance("1s")
    return db_rig


def prune(rig):
    return sum(count for what, count in rig.storage.prune() if what == "runs")


def test_a_period_with_pruned_runs_is_refused(rig, settings):
    assert runs.since("90d").count() == 6
    assert prune(rig) == 3
    settings.TICKWHEEL = {"KEEP_RUNS": "1000d"}  # That brings nothing back.
    for ask in (runs.since("90d").filter(attempt=1).summary, runs.between("45d", "35d").count):
        with pytest.raises(HistoryPruned, match="whole from") as caught:
            ask()
    assert runs.since(caught.value.whole_from).count() == 3
    with pytest.raises(HistoryPruned):
        list(PeriodicTask.objects.get().runs.since("90d"))


def test_what_pruning_has_not_touched_is_answered(rig):
    prune(rig)
    rig.scheduler.add("new", work, interval="1d")
    assert runs.since("30d").summary().runs == runs.count() == 3
    assert not runs.between("90d", "70d")
    assert not runs.failures("90d")
    assert not PeriodicTask.objects.get(key="new").runs.since("90d")
    assert not PeriodicTask.objects.without_success("45d")


def test_failures_and_successes_that_may_be_gone_are_not_denied(rig):
    runs.exclude(pk=runs.earliest("scheduled_for").pk).update(status="failed")
    prune(rig)
    for report in (runs.failures("90d"), PeriodicTask.objects.without_success("55d")):
        with pytest.raises(HistoryPruned):
            list(report)
    assert PeriodicTask.objects.without_success("45d").count() == 1


def test_what_the_first_release_pruned_counts(db_rig):
    applied = MigrationRecorder.Migration.objects.filter(app="tickwheel")
    applied.update(applied=as_project_time(db_rig.now))
    assert not runs.since("90d")
    applied.filter(name="0001_initial").update(applied=as_project_time(db_rig.now) - timedelta(days=100))
    assert not runs.since("30d")
    with pytest.raises(HistoryPruned):
        runs.since("90d").count()
