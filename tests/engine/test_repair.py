"""A task goes on when the run that it was waiting for is deleted."""

from django_tickwheel.models import TaskRun
from tests.shop.tasks import work


def test_the_runs_behind_a_deleted_one_start(db_rig):
    db_rig.scheduler.add("task", work, interval="1h")
    first, *others = (db_rig.scheduler.run_now("task") for _ in range(3))
    TaskRun.objects.filter(pk=first.id).delete()
    db_rig.start_node()
    db_rig.advance("1s")
    assert [run.id for run in db_rig.runs(status="succeeded")] == [run.id for run in others]


def test_a_fixed_delay_goes_on_when_its_retry_is_deleted(db_rig):
    db_rig.start_node()
    db_rig.scheduler.add("task", work, kwargs={"fail": True}, repeat_after="2s", retries=1, retry_delay="1h")
    db_rig.advance("3s")
    assert TaskRun.objects.filter(status="queued").delete()[0] == 1
    for _ in range(5):
        db_rig.advance("1s")
    assert [run.attempt for run in db_rig.runs()] == [1, 1]
