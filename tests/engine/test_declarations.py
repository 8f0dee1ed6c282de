"""Schedules declared in code, across deploys."""

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_tickwheel import InvalidTask, acting_as, register_calendar
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.editing import declarations
from django_tickwheel.functions import Declaration
from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun
from tests.shop.tasks import work
from tests.support.rig import after

WORK = "tests.shop.tasks.work"


@pytest.fixture
def deploy(db_rig, monkeypatch):
    """Start a node whose code declares these keys, with these intervals or options."""

    def start(**declared):
        given = [
            Declaration(key, WORK, {"interval": it} if isinstance(it, str) else it, "shop/tasks.py:7")
            for key, it in declared.items()
        ]
        monkeypatch.setattr(declarations, "declarations", lambda: given)
        return db_rig.start_node(declares=True)

    yield start
    declared_calendars.clear()


def states(rig):
    return {key: task.state for key, task in rig.scheduler.state().items()}


def config(rig, key="a"):
    return rig.scheduler.get(key).options["trigger_config"]


def test_an_unchanged_declaration_keeps_its_next_instant_and_a_pause_survives(db_rig, deploy):
    node = deploy(a="1h", b="1h")
    db_rig.scheduler.pause("b")
    db_rig.advance("10m")
    db_rig.stop(node)
    deploy(a="60m", b="2h")
    assert db_rig.scheduler.get("a").next_run_at == after("1h")
    assert (states(db_rig), config(db_rig, "b")) == ({"a": "active", "b": "paused"}, "2h")


def test_a_dropped_declaration_is_retired_with_its_history_and_comes_back(db_rig, deploy):
    node = deploy(a="1h", b="1h", held="1h")
    db_rig.scheduler.add("c", work, interval="1h")
    db_rig.scheduler.pause("held")
    db_rig.advance("1h")
    db_rig.stop(node)
    assert "retired" not in states(db_rig).values()
    node = deploy(a="1h")
    assert states(db_rig) == {"a": "active", "b": "retired", "held": "retired", "c": "active"}
    assert TaskRun.objects.using("default").filter(task__key="b").count() == 1
    db_rig.stop(node)
    deploy(a="1h", b="1h", held="1h")
    assert (states(db_rig)["b"], states(db_rig)["held"]) == ("active", "paused")


def test_a_rolling_deploy(db_rig, deploy):
    old = deploy(a="1h", b="1h")
    deploy(a="2h")
    db_rig.advance("2s")
    assert (config(db_rig), states(db_rig)["b"]) == ("2h", "active")
    restarted = deploy(a="1h", b="1h")
    db_rig.stop(old)
    db_rig.advance("2s")
    assert (config(db_rig), states(db_rig)["b"]) == ("2h", "active")
    db_rig.stop(restarted)
    db_rig.advance("2s")
    assert (config(db_rig), states(db_rig)["b"]) == ("2h", "retired")


def test_a_rollback_takes_effect_when_the_newer_nodes_are_gone(db_rig, deploy):
    db_rig.stop(deploy(a="1h"))
    newer = deploy(a="2h")
    deploy(a="1h")
    db_rig.advance("2s")
    assert config(db_rig) == "2h"
    db_rig.stop(newer)
    db_rig.advance("2s")
    assert config(db_rig) == "1h"


def test_a_moved_function_keeps_its_task(db_rig, deploy, monkeypatch):
    def start(path):
        given = [Declaration(path, "tests.shop.tasks.send_report", {"interval": "1h", "args": [1]}, "x.py:1")]
        monkeypatch.setattr(declarations, "declarations", lambda: given)
        return db_rig.start_node(declares=True)

    start("tests.shop.old.send_report")
    db_rig.scheduler.pause("tests.shop.old.send_report")
    task_id = db_rig.scheduler.get("tests.shop.old.send_report").id
    newer = start("tests.shop.tasks.send_report")
    start("tests.shop.old.send_report")
    assert states(db_rig) == {"tests.shop.tasks.send_report": "paused"}
    assert db_rig.scheduler.get("tests.shop.tasks.send_report").id == task_id
    db_rig.advance("2s")
    db_rig.stop(newer)
    db_rig.advance("2s")
    assert states(db_rig) == {"tests.shop.old.send_report": "paused"}


def test_code_owns_the_definition(db_rig, deploy):
    deploy(a="1h")
    with pytest.raises(InvalidTask, match=r"shop/tasks\.py:7"):
        db_rig.scheduler.reset("a", work, interval="2h")
    with pytest.raises(InvalidTask, match=r"shop/tasks\.py:7"):
        db_rig.scheduler.remove("a")
    assert db_rig.scheduler.run_now("a").status == "queued"


def test_a_bad_declaration_keeps_the_node_from_starting(deploy):
    with pytest.raises(ImproperlyConfigured, match=r"shop/tasks.py:7 \(a\): interval"):
        deploy(a="often")


def test_a_declared_calendar_follows_deploys(db_rig, deploy):
    options = {"interval": "1 day", "timezone": "UTC", "exclude": ["closed"]}
    for day, expected in (("2027-03-02", "2d"), ("2027-03-03", "1d"), ("2027-03-02", "1d")):
        declared_calendars.clear()
        register_calendar("closed", dates=[day])
        deploy(a=options)
        assert db_rig.scheduler.get("a").next_run_at == after(expected)
    with pytest.raises(InvalidTask, match="declared in code"):
        db_rig.scheduler.set_calendar("closed", dates=["2027-03-04"])


def test_a_calendar_that_silences_a_task_sets_it_aside_and_lets_the_node_start(db_rig, deploy):
    register_calendar("closed", dates=["2027-12-24"])
    db_rig.scheduler.add("staff", work, cron="0 9 * * *", exclude=["closed"])
    declared_calendars.clear()
    register_calendar("closed", windows=["08:00..10:00"])
    deploy()
    assert "years" in db_rig.scheduler.get("staff").problem


def test_every_change_is_audited_with_its_actor(db_rig, deploy):
    db_rig.scheduler.add("a", work, interval="1h")
    with acting_as("staff", source="admin"):
        db_rig.scheduler.pause("a", note="Maintenance")
    db_rig.scheduler.reset("a", work, interval="2h")
    node = deploy(a="3h")
    trail = (
        AuditEntry.objects.using("default").order_by("pk").values_list("action", "source", "actor", "changes")
    )
    assert list(trail)[1:] == [
        ("paused", "admin", "staff", {"state": ["active", "paused"]}),
        ("changed", "api", "", {"trigger_config": ["1h", "2h"]}),
        ("changed", "deploy", node.name, {"trigger_config": ["2h", "3h"]}),
    ]


def test_a_deploy_that_changes_a_calendar_and_its_task_applies_both(db_rig, deploy):
    options = {"cron": "0 9 * * *", "timezone": "UTC", "exclude": ["freeze"]}
    register_calendar("freeze", dates=["2027-03-02..2027-03-20"])
    db_rig.stop(deploy(a=options))
    declared_calendars.clear()
    register_calendar("freeze", dates=["2027-04-02"])
    deploy(a=options | {"retries": 1})
    assert db_rig.scheduler.get("a").next_run_at == after("21h")


def test_code_owns_the_time_of_a_one_off(db_rig, deploy, calls):
    deploy(a={"at": after("2h")})
    with pytest.raises(InvalidTask, match=r"next_run_at.*declared in code"):
        PeriodicTask.objects.update(next_run_at=after("1h"))
    db_rig.advance("3h")
    assert calls == [("a", after("2h"), 1)]


@pytest.mark.parametrize("interval", ["1h", "2h"])
def test_reset_takes_over_a_retired_task(db_rig, deploy, calls, interval):
    db_rig.stop(deploy(a="1h"))
    node = deploy()
    task = db_rig.scheduler.reset("a", work, interval=interval)
    assert (task.state, task.declared_in) == ("active", "")
    db_rig.stop(node)
    deploy()
    db_rig.advance(interval)
    assert calls == [("a", after(interval), 1)]


def test_a_rollback_to_a_one_off_older_than_the_history_lets_the_node_start(db_rig, deploy, calls):
    node = deploy(a={"at": after("1h")})
    db_rig.advance("2h")
    db_rig.stop(node)
    node = deploy(a={"at": after("40d")})
    db_rig.advance("41d")
    db_rig.stop(node)
    deploy(a={"at": after("1h")})
    db_rig.advance("1s")
    assert (len(calls), states(db_rig)) == (2, {"a": "finished"})
