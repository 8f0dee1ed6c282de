"""An instance writes what was changed on it since its last write, unless that was rolled back."""

import json
import pickle
from contextlib import contextmanager

import pytest
from django.core.management import call_command
from django.db import transaction

from django_tickwheel import register
from django_tickwheel.models import AuditEntry, Calendar, PeriodicTask
from tests.models.helpers import at
from tests.shop.tasks import work
from tests.support.rig import after


@register
def take(value): ...


@pytest.fixture
def task(db_rig):
    db_rig.scheduler.add("a", work, at=after("1h"))
    return PeriodicTask.objects.get()


def save(instance, **values):
    vars(instance).update(values)
    instance.save()


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def test_an_earlier_save_in_the_transaction_does_not_override_a_later_one(task):
    with transaction.atomic():
        save(task, next_run_at=after("5h"))
        save(task, trigger_config=after("7h").isoformat())
        assert task.next_run_at == at("7h")
        save(task, state="paused")
    assert PeriodicTask.objects.get().state == "paused"


def test_nor_does_it_undo_a_call_in_between(db_rig, task):
    with transaction.atomic():
        save(task, state="paused")
        db_rig.scheduler.resume("a")
        save(task, name="Reminder")
    assert PeriodicTask.objects.get().state == "active"


def test_a_save_that_a_savepoint_undid_is_written_again_once(task):
    save(task, retries=1)
    with rolled_back():
        save(task, retries=2)
    task.save()
    assert PeriodicTask.objects.get().retries == 2
    PeriodicTask.objects.update(retries=3)
    task.save()
    assert pickle.loads(pickle.dumps(task)).retries == 3


def test_a_change_back_after_bulk_update_is_saved(task):
    task.state = "paused"
    PeriodicTask.objects.bulk_update([task], ["state"])
    save(task, state="active")
    assert PeriodicTask.objects.get().state == "active"


def test_a_stale_calendar_undoes_nothing(db_rig):
    calendar = Calendar.objects.create(name="closed", dates="2027-05-01")
    Calendar.objects.update(name="shut", dates="2027-06-01")
    with rolled_back():
        save(calendar, windows="22:00..04:00")
    calendar.save()
    assert Calendar.objects.values_list("name", "dates", "windows").get() == (
        "shut",
        "2027-06-01",
        "22:00..04:00",
    )


def test_a_fixture_keeps_the_functions_defaults_when_it_is_loaded_again(db_rig, tmp_path):
    fields = {"key": "a", "function": "tests.shop.tasks.follow_script", "trigger": "interval"}
    fixture = tmp_path / "tasks.json"
    fixture.write_text(
        json.dumps([{"model": "tickwheel.periodictask", "fields": fields | {"trigger_config": "1h"}}])
    )
    for _ in range(2):
        call_command("loaddata", fixture, verbosity=0)
        assert PeriodicTask.objects.values_list("retries", "priority").get() == (2, 5)


@pytest.mark.parametrize(("old", "new"), [(1, True), ({"a": 1, "b": 2}, {"b": 2, "a": 1})])
def test_arguments_that_only_python_calls_equal_are_a_change(db_rig, old, new):
    db_rig.scheduler.add("a", take, args=[old], interval="1h")
    save(PeriodicTask.objects.get(), args=[new])
    assert repr(PeriodicTask.objects.get().args) == repr([new])
    db_rig.scheduler.reset("a", take, args=[old], interval="1h")
    assert repr(PeriodicTask.objects.get().args) == repr([old])
    assert AuditEntry.objects.filter(action="changed").count() == 2


def test_a_dump_that_pauses_a_task_says_why(db_rig, task, tmp_path):
    db_rig.scheduler.pause("a", "Stocktaking")
    call_command("dumpdata", "tickwheel.periodictask", output=tmp_path / "dump.json", verbosity=0)
    db_rig.scheduler.resume("a")
    call_command("loaddata", tmp_path / "dump.json", verbosity=0)
    assert db_rig.scheduler.get("a").pause_note == "Stocktaking"


def test_renaming_a_calendar_is_audited(db_rig):
    save(Calendar.objects.create(name="closed"), name="shut")
    assert AuditEntry.objects.latest("pk").changes == {"name": ["closed", "shut"]}
