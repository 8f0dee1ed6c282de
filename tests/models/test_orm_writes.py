"""The ORM as a way in."""

import json
from datetime import datetime, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import F, Value
from django.db.models.functions import Concat
from django.db.models.signals import post_save

from django_tickwheel import InvalidTask, TaskExists, TaskNotFound
from django_tickwheel.models import AuditEntry, Calendar, PeriodicTask, TaskRun
from tests.models.helpers import at
from tests.shop.tasks import work
from tests.support.rig import after

tasks = PeriodicTask.objects.using("default")
runs = TaskRun.objects.using("default")


def hourly(key="task", **fields):
    return PeriodicTask(
        **{"key": key, "function": work, "trigger": "interval", "trigger_config": "1h", **fields}
    )


def test_create_validates_schedules_and_signals(db_rig, calls):
    seen = []

    def note(instance, created, **details):
        seen.append((instance.pk, created))

    post_save.connect(note, PeriodicTask)
    task = PeriodicTask.objects.create(key="task", function=work, trigger="cron", trigger_config="0 * * * *")
    task.save()
    assert seen == [(task.pk, True), (task.pk, False)]
    assert (task.function, task.name, task.next_run_at) == ("tests.shop.tasks.work", "task", at("1h"))
    db_rig.start_node()
    db_rig.advance("1h")
    assert (runs.get().scheduled_for, runs.get().task_id) == (at("1h"), task.pk)
    assert runs.filter(scheduled_for=at("1h")).get().lateness == timedelta(0)


def test_bad_rows_are_refused_whichever_way_they_come(db_rig):
    bad = {"trigger_config": "5M"}
    with pytest.raises(ValidationError) as caught:
        hourly(**bad).full_clean(exclude=["function"], validate_constraints=False)
    assert "trigger_config" in caught.value.message_dict
    hourly().save()
    for write in (
        hourly("other", **bad).save,
        lambda: PeriodicTask.objects.bulk_create([hourly("good"), hourly("other", **bad)]),
        lambda: PeriodicTask.objects.update(**bad),
        lambda: PeriodicTask.objects.update(function="os.system"),
        lambda: PeriodicTask.objects.update(state="retired"),
        lambda: PeriodicTask.objects.update(due_at=0),
        hourly().save,
    ):
        with pytest.raises(InvalidTask):
            write()
    assert list(tasks.values_list("key", "trigger_config")) == [("task", "1h")]


def test_a_stale_copy_neither_rewinds_nor_unpauses_nor_reverts(db_rig, calls):
    db_rig.start_node()
    hourly().save()
    stale = tasks.get()
    db_rig.advance("1h")
    db_rig.scheduler.reset("task", work, interval="1h", retries=4)
    stale.kwargs["fail"] = False
    stale.save()
    assert (stale.next_run_at, stale.retries, tasks.get().kwargs) == (at("2h"), 4, {"fail": False})
    db_rig.scheduler.pause("task")
    stale.name = "Renamed"
    stale.save()
    db_rig.advance("2h")
    assert (tasks.get().state, tasks.get().name, len(calls)) == ("paused", "Renamed", 1)
    db_rig.scheduler.remove("task")
    with pytest.raises(TaskNotFound):
        stale.save()


def test_update_fields_and_deferred_fields(db_rig):
    hourly().save()
    task = tasks.only("name").get()
    task.name, task.retries = "Renamed", 3
    task.save(update_fields=["name"])
    assert list(tasks.values_list("name", "retries")) == [("Renamed", 0)]


def test_update_reschedules_pauses_and_takes_expressions(db_rig):
    PeriodicTask.objects.bulk_create([hourly("a"), hourly("b", retries=2), hourly("c", state="paused")])
    changes = {"trigger_config": "2h", "retries": F("retries") + 1, "name": Concat("key", Value("!"))}
    assert PeriodicTask.objects.filter(state="active").update(**changes) == 2
    assert PeriodicTask.objects.filter(key="b").update(state="paused", pause_note="Later") == 1
    assert list(tasks.order_by("key").values_list("name", "retries", "next_run_at", "pause_note")) == [
        ("a!", 1, at("2h"), ""),
        ("b!", 3, None, "Later"),
        ("c", 0, None, ""),
    ]
    assert AuditEntry.objects.using("default").filter(action="changed").count() == 2
    with pytest.raises(TaskExists):
        PeriodicTask.objects.filter(key="a").update(key="b")
    with pytest.raises(TaskExists):
        PeriodicTask.objects.update(key="same")


def test_bulk_update_and_conflicts(db_rig):
    created = PeriodicTask.objects.bulk_create([hourly("a"), hourly("b")])
    for task, config in zip(created, ("2h", "3h"), strict=True):
        task.trigger_config = config
    PeriodicTask.objects.bulk_update(created, ["trigger_config"])
    PeriodicTask.objects.bulk_create([hourly("a"), hourly("c")], ignore_conflicts=True)
    PeriodicTask.objects.bulk_create(
        [hourly("c", trigger_config="4h")], update_conflicts=True, update_fields=["trigger_config"]
    )
    assert list(tasks.order_by("key").values_list("next_run_at", flat=True)) == [at("2h"), at("3h"), at("4h")]


def test_the_next_instant_can_be_moved_but_not_onto_a_served_one(db_rig, calls):
    db_rig.start_node()
    hourly().save()
    PeriodicTask.objects.update(next_run_at=at("10m"))
    db_rig.advance("1h")
    assert [instant for _, instant, _ in calls] == [after("10m"), after("1h")]
    with pytest.raises(InvalidTask, match="already served"):
        PeriodicTask.objects.update(next_run_at=at("1h"))


def test_deleting_keeps_the_history_and_accounts_for_what_was_owed(db_rig):
    node = db_rig.start_node()
    (task := hourly()).save()
    db_rig.advance("1h")
    db_rig.stop(node)
    db_rig.scheduler.run_now("task")
    db_rig.advance("2h")
    assert task.delete() == (1, {"tickwheel.PeriodicTask": 1})
    assert list(runs.order_by("pk").values_list("task", "task_key", "status", "instants")) == [
        (None, "task", "succeeded", 1),
        (None, "task", "cancelled", 1),
        (None, "task", "missed", 2),
    ]


def test_deleting_unfinished_runs_does_not_stall_a_fixed_delay(db_rig, calls):
    db_rig.start_node()
    db_rig.scheduler.add(
        "task", work, kwargs={"seconds": 1, "fail": True}, repeat_after="1s", retries=1, retry_delay=2
    )
    db_rig.advance("1.5s")
    runs.all().delete()
    db_rig.advance("1s")
    runs.all().delete()
    db_rig.advance("3s")
    assert [attempt for *_, attempt in calls] == [1, 1]


def test_a_dump_restores_schedules_without_repeating_anything(db_rig, calls, tmp_path):
    node = db_rig.start_node()
    Calendar.objects.create(name="Closed", dates="2027-12-24")
    db_rig.scheduler.add("done", work, at=after("1m"))
    db_rig.scheduler.add("grid", work, interval="1h", exclude=["closed"])
    db_rig.scheduler.add("paused", work, interval="1h")
    db_rig.scheduler.pause("paused")
    db_rig.advance("90m")
    db_rig.stop(node)
    db_rig.scheduler.run_now("paused")
    call_command("dumpdata", "tickwheel", output=tmp_path / "dump.json", verbosity=0)
    PeriodicTask.objects.all().delete()
    Calendar.objects.all().delete()
    runs.all().delete()
    calls.clear()
    for _ in range(2):
        call_command("loaddata", tmp_path / "dump.json", verbosity=0)
    db_rig.start_node()
    db_rig.advance("1h")
    assert [(key, instant) for key, instant, _ in calls] == [("paused", after("90m")), ("grid", after("2h"))]
    assert dict(tasks.values_list("key", "state")) == {
        "done": "finished",
        "grid": "active",
        "paused": "paused",
    }


def test_a_fixture_written_by_hand(db_rig, tmp_path):
    fields = {
        "key": "task",
        "function": "tests.shop.tasks.work",
        "trigger": "interval",
        "trigger_config": "1h",
    }
    path = tmp_path / "tasks.json"
    path.write_text(json.dumps([{"model": "tickwheel.periodictask", "fields": fields}]))
    call_command("loaddata", path, verbosity=0)
    assert tasks.get().next_run_at == at("1h")
    path.write_text(path.read_text().replace("1h", "1 month"))
    with pytest.raises(InvalidTask, match="Months"):
        call_command("loaddata", path, verbosity=0)


def test_a_calendar_in_use_can_be_edited_but_not_renamed_or_deleted(db_rig):
    calendar = Calendar.objects.create(name="Closed", dates="2027-03-02")
    db_rig.scheduler.add("task", work, interval="1d", timezone="UTC", exclude=["closed"])
    calendar.dates = "2027-03-05"
    calendar.save()
    assert tasks.get().next_run_at == at("1d")
    calendar.name = "Shut"
    for write in (calendar.save, calendar.delete):
        with pytest.raises(InvalidTask, match="still excluded by tasks: task"):
            write()


def test_a_repeated_hour_is_stored_unambiguously(db_rig, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Berlin"
    db_rig.clock.step(
        (after(0).replace(month=10, day=30, hour=23, minute=45) - after(0)) // timedelta(microseconds=1)
    )
    db_rig.start_node()
    db_rig.scheduler.add("task", work, cron="30 * * * *")
    db_rig.advance("2h")
    first, second = runs.order_by("scheduled_for")
    assert (first.scheduled_for.hour, second.scheduled_for.hour, second.pk) == (2, 2, first.pk + 1)


def test_date_lookups_are_in_local_time_without_use_tz(db, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Berlin"
    moments = [
        datetime(2027, 1, 1, 0, 30),
        datetime(2027, 3, 28, 1, 59, 59, 999999),
        datetime(2027, 3, 28, 3),
    ]
    for moment in moments:
        runs.create(task_key="task", status="failed", scheduled_for=moment)
    assert list(runs.order_by("pk").values_list("scheduled_for__date", "scheduled_for__time")) == [
        (moment.date(), moment.time()) for moment in moments
    ]
    assert runs.filter(scheduled_for__year=2027).count() == 3
    assert runs.filter(scheduled_for__date="2027-01-01", scheduled_for__hour__lt=1).count() == 1


def test_the_migration_matches_the_models(db):
    call_command("makemigrations", "tickwheel", "--check", "--dry-run", verbosity=0)


def test_update_or_create(db_rig):
    defaults = {"function": "tests.shop.tasks.work", "trigger": "interval"}
    for config in ("1h", "2h"):
        tasks.update_or_create(key="task", defaults=defaults | {"trigger_config": config})
    assert tasks.get().next_run_at == at("2h")


def test_saving_again_after_a_rollback_writes_again(db_rig):
    (task := hourly()).save()
    task.state = "paused"
    with transaction.atomic():
        task.save()
        transaction.set_rollback(True)
    task.save()
    assert tasks.get().state == "paused"


def test_fields_left_out_of_one_save_are_written_by_the_next(db_rig):
    (task := hourly()).save()
    task.name, task.retries = "Renamed", 3
    task.save(update_fields=["name"])
    task.save()
    assert tasks.get().retries == 3


def test_nothing_given_to_a_new_task_is_dropped(db_rig):
    PeriodicTask.objects.bulk_create([hourly("a", pk=9000), hourly("b")])
    assert tasks.get(key="a").pk == 9000
    with pytest.raises(InvalidTask, match="start_time"):
        hourly("c", next_run_at=at("5m")).save()


def test_reloading_a_fixture_undoes_no_pause_and_reschedules_by_its_calendars(db_rig, tmp_path):
    Calendar.objects.create(name="closed", dates="2027-12-24")
    for key in ("active", "paused"):
        hourly(key, trigger_config="1d", timezone="UTC", exclude=["closed"]).save()
    call_command("dumpdata", "tickwheel", output=(path := tmp_path / "dump.json"), verbosity=0)
    path.write_text(path.read_text().replace("2027-12-24", "2027-03-02"))
    db_rig.scheduler.pause("paused")
    call_command("loaddata", path, verbosity=0)
    assert dict(tasks.values_list("state", "next_run_at")) == {"active": at("2d"), "paused": None}


def test_a_restore_accounts_for_the_gap_and_keeps_tasks_whose_code_is_gone(db_rig, tmp_path):
    hourly("kept", misfire="all").save()
    hourly("orphan", function="tests.shop.tasks.send_report", args=[1]).save()
    call_command("dumpdata", "tickwheel", output=(path := tmp_path / "dump.json"), verbosity=0)
    path.write_text(path.read_text().replace("send_report", "gone"))
    PeriodicTask.objects.all().delete()
    AuditEntry.objects.using("default").delete()
    db_rig.advance("2h30m")
    for _ in range(2):
        call_command("loaddata", path, verbosity=0)
    assert AuditEntry.objects.using("default").count() == 2
    db_rig.start_node()
    db_rig.advance("1s")
    assert db_rig.history() == [("succeeded", after("1h")), ("succeeded", after("2h"))]
    assert "gone" in tasks.get(key="orphan").problem


def test_a_node_cancels_a_run_that_a_removal_could_not_see(db_rig):
    db_rig.scheduler.add("kept", work, interval="1h", kwargs={"seconds": 60})
    for _ in range(2):
        db_rig.scheduler.run_now("kept")
    for task_id in (None if connection.vendor == "mysql" else 10**9 + 1, 10**9):
        runs.create(task_id=task_id, task_key="gone", status="queued", scheduled_for=at(0))
    db_rig.start_node()
    db_rig.advance("10s")
    assert list(runs.order_by("pk").values_list("status", flat=True)) == [
        "running",
        "queued",
        *["cancelled"] * 2,
    ]
