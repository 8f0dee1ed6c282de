"""Showing changes nothing; applying is all or nothing, and safe to repeat."""

import re
from io import StringIO

import pytest
from django.core.management import CommandError
from django.db import DatabaseError, connection
from django.test.utils import CaptureQueriesContext

from django_tickwheel.models import AuditEntry, PeriodicTask
from tests.importers import old_tables as old
from tests.importers.helpers import WORK, beat_task, entries, only, q_schedule, run_import
from tests.support.rig import NOON, after

pytestmark = pytest.mark.usefixtures("rig")


def states():
    return dict(PeriodicTask.objects.values_list("key", "state"))


def test_by_default_it_only_shows():
    beat_task("nightly", crontab={"minute": "30", "hour": "2", "timezone": "Europe/Berlin"})
    with CaptureQueriesContext(connection) as queries:
        text = run_import("celery-beat")
    assert not [q for q in queries if re.match(r"\s*(INSERT|UPDATE|DELETE)", q["sql"])]
    assert f"nightly: new\n  old      {WORK}, crontab 30 2 * * * Europe/Berlin\n" in text
    assert f"  new      {WORK}, cron 30 2 * * *, timezone=Europe/Berlin" in text
    assert "  next     2027-03-02 02:30:00+01:00, 2027-03-03 02:30:00+01:00, " in text
    assert "  differs  It is due in an hour that the clocks in Europe/Berlin skip or repeat." in text
    assert text.endswith("Schedules in celery-beat: 1 new. Nothing was stored: add --apply.\n")


def test_applied_tasks_run_in_phase_and_are_audited(rig, calls):
    beat_task("active", last_run_at=NOON.replace(hour=11, minute=50))
    beat_task("disabled", enabled=False)
    run_import("celery-beat", "--apply")
    rig.start_node()
    rig.advance("21m")
    assert calls == [("active", after("5m"), 1), ("active", after("20m"), 1)]
    assert states() == {"active": "active", "disabled": "paused"}
    assert set(AuditEntry.objects.values_list("source", "actor")) == {("cli", "import celery-beat")}


def test_one_problem_stops_them_all_unless_partial():
    beat_task("good")
    beat_task("bad", args="[")
    with pytest.raises(CommandError, match="Nothing was stored, as 1 cannot"):
        run_import("celery-beat", "--apply", stdout=(out := StringIO()))
    assert "bad: cannot be translated" in out.getvalue()
    assert states() == {}
    run_import("celery-beat", "--apply", "--partial")
    assert states() == {"good": "active"}


def test_a_failure_half_way_stores_nothing(monkeypatch):
    def fail(tasks):
        assert states() == {"active": "active"}
        raise DatabaseError("disk full")

    beat_task("active")
    beat_task("disabled", enabled=False)
    monkeypatch.setattr(PeriodicTask.objects, "bulk_create", fail)
    with pytest.raises(CommandError, match=r"Nothing was stored\. disk full"):
        run_import("celery-beat", "--apply")
    assert states() == {}


def test_repeating_keeps_later_edits_pauses_and_removals(rig):
    for name in ("same", "edited", "paused", "removed"):
        beat_task(name)
    run_import("celery-beat", "--apply")
    PeriodicTask.objects.filter(key="edited").update(retries=3)
    rig.scheduler.pause("paused")
    rig.scheduler.remove("removed")
    beat_task("later")
    assert [(each["status"], each["reason"]) for each in entries("celery-beat", "--apply")] == [
        ("present", ""),
        ("present", "The stored task is kept, though it differs in retries."),
        ("present", "The stored task is kept, though it differs in pause."),
        ("left_out", "It was imported, then removed or renamed. --again adds it."),
        ("stored", ""),
    ]
    assert states() == {"same": "active", "edited": "active", "paused": "paused", "later": "active"}
    assert PeriodicTask.objects.get(key="edited").retries == 3
    run_import("celery-beat", "--apply", "--again")
    assert states()["removed"] == "active"


def test_a_one_off_that_ran_here_never_runs_again_even_with_no_trace_left(rig, calls):
    beat_task(clocked=after("1m"))
    run_import("celery-beat", "--apply")
    rig.start_node()
    rig.advance("2m")
    run_import("celery-beat", "--apply")
    rig.advance("2m")
    rig.scheduler.remove("job")
    AuditEntry.objects.all().delete()
    run_import("celery-beat", "--apply")
    rig.advance("2m")
    assert len(calls) == 1
    assert states() == {"job": "paused"}


def test_a_key_that_another_task_has_needs_a_prefix(rig):
    rig.scheduler.add("job", WORK, interval="1h")
    beat_task("job")
    assert "--prefix" in only("celery-beat")["reason"]
    run_import("celery-beat", "--apply", "--prefix=beat-")
    assert set(states()) == {"job", "beat-job"}


def test_names_that_differ_only_in_white_space_are_refused():
    beat_task("job")
    beat_task(" job")
    assert {each["status"] for each in entries("celery-beat")} == {"untranslatable"}


def test_unregistered_functions_are_listed_ready_to_paste():
    q_schedule(func="tests.shop.tasks.unregistered")
    q_schedule(func="django.core.management.call_command", args="'clearsessions'")
    q_schedule(func='x"],\n"STORAGE": "memory", "y": ["\x1b[2J', name="\u202eevil\x1b]0;")
    text = run_import("django-q2")
    assert text.replace("\n", "").isprintable()
    assert "  next     2027-03-01 " in text
    pasted = {}
    exec(re.search(r"^TICKWHEEL = \{$.*?^\}$", text, re.M | re.S)[0], pasted)
    assert pasted["TICKWHEEL"] == {
        "FUNCTIONS": ["tests.shop.tasks.unregistered"],
        "COMMANDS": ["clearsessions"],
    }


def test_a_missing_table_is_named(monkeypatch):
    names = set(connection.introspection.table_names()) - {old.QSchedule._meta.db_table}
    monkeypatch.setattr(connection.introspection, "table_names", lambda **options: names)
    with pytest.raises(CommandError, match="has no table django_q_schedule"):
        run_import("django-q2")


@pytest.mark.parametrize("typed", ["Celery_Beat", " celery beat ", "django-celery-beat"])
def test_other_spellings_of_the_source(typed):
    assert run_import(typed) == "Schedules in celery-beat: none.\n"


@pytest.mark.parametrize(("first", "second"), [("old-", ""), ("", "old-"), ("old-", "beat-")])
def test_another_prefix_does_not_import_a_schedule_twice(first, second):
    beat_task("job")
    run_import("celery-beat", "--apply", f"--prefix={first}")
    beat_task("other-job")
    assert f"It was imported as {first}job." in run_import("celery-beat", "--apply", f"--prefix={second}")
    assert set(states()) == {f"{first}job", f"{second}other-job"}
    run_import("celery-beat", "--apply", "--again", f"--prefix={second}")
    assert f"{second}job" in states()
