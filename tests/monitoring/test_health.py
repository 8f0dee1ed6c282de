import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_tickwheel import scheduler
from django_tickwheel.conf import get_config
from django_tickwheel.models import Node, TaskRun
from django_tickwheel.monitoring import health
from django_tickwheel.monitoring.health import check_health

WORK = "tests.shop.tasks.work"


def exit_status(*flags):
    try:
        call_command("tickwheel", "health", *flags, stdout=StringIO())
    except CommandError as error:
        return error.returncode
    return 0


@pytest.fixture
def queues(settings, db_rig):
    settings.TICKWHEEL = {"QUEUES": {"payments": {"limit": 1}, "mail": {"rate": "1/m"}, "pdf": {}}}
    db_rig.configure(queues=get_config().queues)


def test_it_takes_a_live_node(db_rig):
    assert (exit_status(), exit_status("--local")) == (1, 1)
    node = db_rig.start_node()
    db_rig.advance("5m")
    assert (exit_status(), exit_status("--local")) == (0, 0)
    db_rig.stop(node)
    assert "No node is running" in check_health().problems[0]


def test_a_killed_node_counts_until_it_is_lost(db_rig):
    node = db_rig.start_node()
    node.parts.clear()
    db_rig.clock.advance(29_000_000)
    assert check_health().status == "ok"
    db_rig.clock.advance(2_000_000)
    assert check_health().status == "failing"


def test_another_hosts_node_does_not_count_locally(db_rig):
    db_rig.start_node()
    Node.objects.update(host="elsewhere")
    assert (exit_status(), exit_status("--local")) == (0, 1)


def test_a_hung_dispatch_loop_fails_health_shows_overdue_and_alerts(db_rig, events):
    scheduler.add("canary", WORK, interval="1s")
    node = db_rig.start_node()
    db_rig.advance("2s")
    node.parts.remove("dispatcher")
    db_rig.advance("35s")
    assert check_health().problems == [f"The dispatch loop of node {node.name} has stood still for 35 s."]
    assert exit_status("--local") == 1
    db_rig.advance("35s")
    assert check_health().problems[1] == "Overdue tasks: 1 (canary)."
    assert [details["key"] for name, details in events if name == "task_overdue"] == ["canary"]
    node.parts.append("dispatcher")
    db_rig.advance("2s")
    assert exit_status() == 0


def test_overdue_tasks_fail_only_the_cluster_form_and_are_counted_up_to_a_bound(db_rig, monkeypatch):
    monkeypatch.setattr(health, "MOST_COUNTED", 7)
    scheduler.add_many({"key": f"t{n}", "function": WORK, "interval": "1s"} for n in range(9))
    db_rig.clock.advance(120_000_000)
    db_rig.start_node()
    assert (exit_status(), exit_status("--local")) == (1, 0)
    assert check_health().problems[0].startswith("Overdue tasks: 7 or more")


@pytest.mark.parametrize("outage", [0, 100])
def test_tasks_on_hold_are_not_overdue_however_many_they_are(db_rig, queues, monkeypatch, outage):
    monkeypatch.setattr("django_tickwheel.models.task_reports._OUTAGE", outage)
    monkeypatch.setattr(health, "MOST_COUNTED", 7)
    scheduler.add_many({"key": f"t{n}", "function": WORK, "interval": "1s", "queue": "pdf"} for n in range(9))
    scheduler.add("other", WORK, interval="1s")
    scheduler.hold(queue="pdf")
    db_rig.clock.advance(120_000_000)
    assert check_health().problems[1] == "Overdue tasks: 1 (other)."
    scheduler.release("pdf")
    assert check_health().overdue == 1
    db_rig.clock.advance(61_000_000)
    found = check_health()
    assert (found.overdue, found.problems[1].count(","), found.problems[1][-5:]) == (7, 5, "...).")


def test_json_is_one_value_even_when_failing(db_rig):
    with pytest.raises(CommandError):
        call_command("tickwheel", "health", "--json", stdout=(out := StringIO()))
    assert json.loads(out.getvalue())["status"] == "failing"


def test_jobs_that_no_node_serves_fail_it_with_the_reason(db_rig, queues):
    db_rig.start_node(queues=["default"])
    scheduler.enqueue_many({"function": WORK, "queue": "pdf", "priority": n} for n in range(2))
    scheduler.enqueue(WORK, queue="mail", delay="1d")
    db_rig.advance("59s")
    assert check_health().status == "ok"
    db_rig.advance("2s")
    assert check_health().problems == ["Work has waited for 61 s. No live node serves the queue 'pdf'."]
    assert (exit_status(), exit_status("--local")) == (1, 0)
    db_rig.start_node(queues=["pdf"])
    db_rig.advance("1s")
    assert check_health().status == "ok"


def test_jobs_whose_functions_are_gone_are_named_up_to_a_bound(db_rig):
    for number, job in enumerate(scheduler.enqueue_many([{"function": WORK}] * 7)):
        TaskRun.objects.filter(pk=job.id).update(function=f"shop.gone{number}")
    db_rig.start_node()
    db_rig.advance("61s")
    *named, rest = check_health().problems
    assert (len(named), "has the function 'shop.gone" in named[0], rest[-3:]) == (5, True, " 2.")


@pytest.mark.parametrize("queue", ["payments", "mail", "pdf"])
def test_a_full_queue_that_is_moving_is_healthy(db_rig, queues, queue):
    scheduler.set_queue_limit("pdf", 1)
    scheduler.enqueue_many([{"function": WORK, "kwargs": {"seconds": 20}, "queue": queue}] * 6)
    scheduler.add("behind them", WORK, at=db_rig.now + timedelta(seconds=1), queue=queue)
    node = db_rig.start_node()
    db_rig.advance("65s")
    assert (scheduler.get("behind them").queued, check_health().problems) == (1, [])
    db_rig.stop(node)
    db_rig.start_node(queues=["default"])
    assert check_health().problems[0] == "Overdue tasks: 1 (behind them)."
