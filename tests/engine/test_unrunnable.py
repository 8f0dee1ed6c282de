"""Tasks that a node cannot run: missing code, broken triggers, damaged rows."""

import sys
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.db import connection

from django_tickwheel import Trigger, register_trigger
from django_tickwheel.functions import registry
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database.storage import DatabaseStorage
from tests.shop.tasks import send_report, work
from tests.support.rig import after


@register_trigger
class Moody(Trigger):
    type_name, config, mood = "moody", "", "fine"

    @classmethod
    def from_config(cls, text):
        return cls()

    def next_after(self, instant):
        if Moody.mood == "raises":
            raise RuntimeError("Not today.")
        return instant + timedelta(seconds=-1 if Moody.mood == "backwards" else 1)


def sql(assignment):
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE tickwheel_periodictask SET {assignment} WHERE name = 'victim'")


def forget_function(monkeypatch):
    find = registry.find
    monkeypatch.setattr(registry, "find", lambda path: None if "send_report" in path else find(path))


def test_a_task_whose_function_is_gone_is_flagged_and_recovers(rig, monkeypatch):
    rig.scheduler.add("victim", send_report, args=[1], interval="1s")
    rig.scheduler.add("canary", work, interval="1s")
    with monkeypatch.context() as patch:
        forget_function(patch)
        node = rig.start_node()
        rig.advance("3s")
        assert "send_report" in rig.scheduler.get("victim").problem
        assert (rig.history("victim"), len(rig.history("canary"))) == ([], 3)
        rig.stop(node)
    rig.scheduler.cancel(rig.scheduler.run_now("victim").id)
    rig.start_node()
    rig.advance("200ms")
    assert rig.history("victim") == [("missed", after("1s")), ("succeeded", after("3s"))]
    assert rig.scheduler.get("victim").problem == ""


@pytest.mark.parametrize("paused", [False, True])
def test_a_run_that_waits_for_a_function_that_is_gone_is_overdue(rig, monkeypatch, events, paused):
    rig.scheduler.add("victim", send_report, args=[1], at=after("1d"))
    rig.scheduler.run_now("victim")
    if paused:
        rig.scheduler.pause("victim")
    forget_function(monkeypatch)
    rig.start_node()
    rig.advance("70s")
    reasons = [details["reason"] for name, details in events if name == "task_overdue"]
    assert ["send_report" in reason for reason in reasons] == ([] if paused else [True])


def test_a_node_leaves_alone_a_task_that_a_newer_node_can_run(db_rig, monkeypatch):
    db_rig.scheduler.add("victim", send_report, args=[1], at=db_rig.now)
    db_rig.kill(db_rig.start_node())
    forget_function(monkeypatch)
    db_rig.start_node()
    db_rig.advance("2s")
    task = db_rig.scheduler.get("victim")
    assert (task.problem, task.state, task.last_run) == ("", "active", None)


@pytest.mark.parametrize("mood", ["raises", "backwards"])
def test_a_broken_trigger_fails_its_instant_once_and_recovers(rig, monkeypatch, mood):
    rig.start_node()
    rig.scheduler.add("victim", work, trigger=Moody())
    rig.scheduler.add("canary", work, interval="1s")
    monkeypatch.setattr(Moody, "mood", mood)
    rig.advance("7.5s")
    assert (rig.history("victim"), len(rig.history("canary"))) == ([("failed", after("1s"))], 7)
    assert rig.runs("victim")[0].reason == rig.scheduler.get("victim").problem != ""
    monkeypatch.setattr(Moody, "mood", "fine")
    rig.advance("4s")
    assert rig.history("victim")[-1] == ("succeeded", after("11s"))
    assert sum(run.instants for run in rig.runs("victim")) == 11


@pytest.mark.parametrize(
    "damage",
    [
        "trigger_config = 'soon'",
        "timezone = 'Mars/Olympus'",
        "overlap = 'whatever'",
        "args = '{\"a\": 1}'",
        "exclude = '5'",
        "exclude = '[\"gone\"]'",
        "max_instances = -1",
        'kwargs = \'{"seconds": "0", "surprise": 1}\'',
    ],
)
def test_a_row_damaged_by_sql_gets_an_honest_record_and_can_be_mended(db_rig, damage):
    db_rig.scheduler.add("victim", work, interval="1s")
    db_rig.scheduler.add("canary", work, interval="1s")
    sql(damage)
    db_rig.start_node()
    db_rig.advance("1.9s")
    assert db_rig.history("victim") == [("failed", after("1s"))]
    assert db_rig.runs("victim")[0].summary
    assert db_rig.history("canary") == [("succeeded", after("1s"))]
    db_rig.scheduler.reset("victim", work, interval="1s")
    db_rig.advance("1.5s")
    assert db_rig.history("victim")[-1][0] == "succeeded"


def test_a_damaged_next_instant_is_recorded_and_heals(db_rig):
    db_rig.scheduler.add("victim", work, interval="1s")
    sql("next_at = 4000000000000000000")
    db_rig.start_node()
    db_rig.advance("7s")  # past the next review of parked tasks
    db_rig.advance("1s")  # and past a poll after it
    assert (db_rig.history()[0][0], db_rig.history()[-1]) == ("failed", ("succeeded", after("8s")))


def test_a_path_from_the_database_is_never_imported(db_rig, tmp_path):
    db_rig.scheduler.add("victim", work, at=db_rig.now)
    column = connection.ops.quote_name("function")
    sql(f"{column} = 'os.mkdir', args = '[\"{tmp_path / 'made'}\"]'")
    db_rig.start_node()
    db_rig.advance("2s")
    assert not (tmp_path / "made").exists()
    assert "os.mkdir" in db_rig.scheduler.get("victim").problem


def test_a_pause_by_sql_is_respected(db_rig, calls):
    db_rig.start_node()
    db_rig.scheduler.add("victim", work, interval="1s")
    db_rig.advance("1.5s")
    sql("state = 'paused'")
    db_rig.advance("2s")
    assert len(calls) == 1


def test_a_row_from_a_data_migration_is_validated_and_scheduled(db_rig, calls):
    plain = PeriodicTask._base_manager.using("default")
    rows = [
        PeriodicTask(key=key, function="tests.shop.tasks.work", trigger="interval", trigger_config=config)
        for key, config in (("good", "2 seconds"), ("bad", "2 fortnights"))
    ]
    plain.bulk_create(rows)
    db_rig.start_node()
    db_rig.advance("2.5s")
    assert calls == [("good", after("2s"), 1)]
    assert "fortnights" in db_rig.scheduler.get("bad").problem


def start_node_without_holidays(db_rig):
    lacking = DatabaseStorage(db_rig.storage.config)
    read = lacking.calendars._rules

    def read_without_package(row):
        with patch.dict(sys.modules, holidays=None):
            return read(row)

    lacking.calendars._rules = read_without_package
    with patch.object(db_rig.scheduler, "_storage", lacking):
        db_rig.start_node()


@pytest.mark.parametrize("others", [0, 1])
def test_a_node_that_lacks_holidays_leaves_those_tasks_to_others_and_loses_no_instant(db_rig, others):
    db_rig.scheduler.set_calendar("germany", holidays=["DE"])
    db_rig.scheduler.add("one", work, interval="1s", exclude=["germany"], misfire="all")
    start_node_without_holidays(db_rig)
    for _ in range(others):
        db_rig.start_node()
    db_rig.advance("3s")
    problem = db_rig.scheduler.get("one").problem
    assert (problem == "") if others else ("install 'django-tickwheel[holidays]'" in problem)
    db_rig.start_node()
    db_rig.advance("2s")
    assert [status for status, _ in db_rig.history("one")] == ["succeeded"] * 5


def test_a_node_that_lacks_holidays_restarts_the_delay_of_a_lost_run(db_rig):
    db_rig.scheduler.set_calendar("germany", holidays=["DE"])
    db_rig.scheduler.add("one", work, kwargs={"seconds": 3600}, repeat_after="1m", exclude=["germany"])
    first = db_rig.start_node()
    db_rig.advance("61s")
    db_rig.kill(first)
    start_node_without_holidays(db_rig)
    db_rig.advance("40s")
    (run,) = db_rig.runs("one")
    assert run.status == "lost"
    assert db_rig.storage.tasks.find(["one"])[0].cursor.next_at == run.finished_at + 60_000_000
