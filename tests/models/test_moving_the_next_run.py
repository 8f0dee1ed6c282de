"""Setting `next_run_at`. It gives a one-off another time, as `reset` would."""

import pytest

from django_tickwheel import InvalidTask
from django_tickwheel.models import PeriodicTask, TaskRun
from tests.shop.tasks import work
from tests.support.rig import NOON, after


@pytest.mark.parametrize(("first", "then"), [("1h", "3h"), ("3h", "1h")])
@pytest.mark.parametrize("meanwhile", ["nothing", "a pause", "another edit"])
def test_it_runs_only_at_its_new_time(db_rig, calls, first, then, meanwhile):
    db_rig.scheduler.add("reminder", work, at=after(first))
    task = PeriodicTask.objects.get()
    task.next_run_at = after(then)
    task.save()
    if meanwhile == "a pause":
        db_rig.scheduler.pause("reminder")
        db_rig.scheduler.resume("reminder")
    elif meanwhile == "another edit":
        task.timezone = "Europe/Berlin"
        task.save()
    db_rig.start_node()
    db_rig.advance("4h")
    assert calls == [("reminder", after(then), 1)]


def test_it_keeps_its_retries(db_rig, calls):
    db_rig.scheduler.add("reminder", work, kwargs={"fail": True}, at=after("1d"), retries=1, retry_delay="1s")
    PeriodicTask.objects.update(next_run_at=NOON)
    db_rig.start_node()
    db_rig.advance("3s")
    assert calls == [("reminder", NOON, 1), ("reminder", NOON, 2)]


def test_overdue_instants_that_are_passed_over_leave_a_record(db_rig):
    db_rig.scheduler.add("hourly", work, interval="1h")
    db_rig.advance("5h30m")
    PeriodicTask.objects.update(next_run_at=after("1d"))
    assert list(TaskRun.objects.values_list("status", "instants")) == [("missed", 5)]
    assert db_rig.scheduler.get("hourly").next_run_at == after("1d")


@pytest.mark.parametrize("trigger", [{"at": after("1h")}, {"interval": "1h"}])
def test_a_time_at_which_it_could_never_run_is_refused(db_rig, trigger):
    db_rig.scheduler.set_calendar("closed", dates=["2027-03-03"])
    db_rig.scheduler.add("reminder", work, exclude="closed", timezone="UTC", **trigger)
    with pytest.raises(InvalidTask, match="next_run_at"):
        PeriodicTask.objects.update(next_run_at=after("2d"))
    assert db_rig.scheduler.get("reminder").next_run_at == after("1h")
