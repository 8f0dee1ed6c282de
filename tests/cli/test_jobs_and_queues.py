import re
from datetime import timedelta

import pytest

from django_tickwheel import scheduler
from django_tickwheel.conf import get_config
from django_tickwheel.functions import registry
from django_tickwheel.models import TaskRun
from tests.cli.conftest import WORK

SCRIPT = "tests.shop.tasks.follow_script"


@pytest.fixture(autouse=True)
def queues(settings, db_rig):
    settings.TICKWHEEL = {"QUEUES": {"payments": {"limit": 2}, "mail": {"rate": "100/m"}}}
    db_rig.configure(queues=get_config().queues)


def rows(answer):
    return [re.split(" {2,}", line) for line in answer.out.splitlines()]


def ids(answer):
    return [run["id"] for run in answer.json]


def test_enqueue_takes_options_as_typed(cli):
    answer = cli(
        *("enqueue", "tests.shop.tasks.send_report", "--arg", "7", "--kwarg", "dry_run=yes"),
        *("--queue", " Payments", "--priority", "-5", "--delay", "1 hour", "--timeout", "90s"),
    )
    assert "in the queue payments. It is due at 2027-03-01" in answer.out
    (listed,) = cli("runs", "--json").json
    job = cli("show", "--run", listed["id"], "--json").json
    assert (job["queue"], job["priority"], job["ready_at"]) == ("payments", -5, "2027-03-01T13:00:00+00:00")
    assert (job["origin"], job["args"], job["kwargs"]) == ("job", [7], {"dry_run": True})
    assert (job["options"]["isolated"], scheduler.state()) == (True, {})


def test_a_bad_job_has_every_fault_named_and_is_not_stored(cli):
    answer = cli("enqueue", WORK, "--queue", "payment", "--priority", "101", "--at", "noonish", "--json")
    assert (answer.status, answer.json["options"].keys()) == (2, {"queue", "priority", "at"})
    assert "Did you mean payments?" in answer.err
    assert not TaskRun.objects.using("default").exists()


def test_flags_that_are_left_out_leave_the_functions_defaults(cli, monkeypatch):
    defaults = {"queue": "mail", "priority": 9, "critical": True, "isolated": True, "retry_delay": "1m"}
    monkeypatch.setattr(registry.find(WORK), "registered_defaults", defaults)
    cli("add", "plain", WORK, "--interval", "1h")
    options = scheduler.get("plain").options
    assert {name: options[name] for name in defaults} == defaults | {"retry_delay": timedelta(minutes=1)}
    cli("add", "own", WORK, "--interval", "1h", "--queue", "default", "--priority", "0", "--no-critical")
    options = scheduler.get("own").options
    assert [options[name] for name in ("queue", "priority", "critical")] == ["default", 0, False]
    job = TaskRun.objects.using("default").get(pk=cli("enqueue", WORK, "--no-isolated", "--json").json["id"])
    assert (job.queue, job.priority, job.options["critical"], job.isolated) == ("mail", 9, True, False)


@pytest.mark.parametrize("as_task", [False, True], ids=["job", "task"])
@pytest.mark.parametrize(
    ("end", "status", "exit_status"), [("done", "succeeded", 0), ("give up", "failed", 1)]
)
def test_waiting_follows_deferrals_and_retries(cli, node_while_waiting, as_task, end, status, exit_status):
    steps = ["later 8s", "fail", "later", end]
    # This one has the same function and instant, and must not be taken for an attempt.
    scheduler.enqueue(SCRIPT, ["later 8s", "fail", "fail", "fail"])
    if as_task:
        scheduler.add("task", SCRIPT, args=steps, interval="1d")
    command = ("run", "task") if as_task else ("enqueue", SCRIPT, *(f"--arg={step}" for step in steps))
    answer = cli(*command, "--wait", "--json")
    assert (answer.status, answer.json["status"], answer.json["checkpoint"]) == (exit_status, status, end)
    assert [run["status"] for run in answer.json["attempts"]] == ["deferred", "failed", "deferred", status]
    shown = cli("show", "--run", answer.json["attempts"][0]["id"]).out
    assert re.search(rf"^4 +{answer.json['id']} +{status}", shown, re.MULTILINE)


def test_a_wait_that_runs_out_on_a_deferral_names_the_next_attempt(cli, node_while_waiting):
    answer = cli("enqueue", SCRIPT, "--args", '["later 300d", "done"]', "--wait-timeout", "300ms", "--json")
    assert (answer.status, answer.json["status"], answer.json["attempt"]) == (5, "queued", 2)


def test_a_queue_that_no_node_serves_is_remarked_on(cli, db_rig):
    db_rig.start_node(queues=["default"])
    assert cli("enqueue", WORK).err == ""
    assert cli("enqueue", WORK, "--queue", "mail").err == "No live node serves the queue 'mail'.\n"
    db_rig.advance("61s")
    assert cli("queues").out.endswith("\n\nmail: No live node serves the queue 'mail'.\n")


def test_queues_are_listed_and_a_limit_is_changed_live(cli, db_rig):
    db_rig.start_node()
    scheduler.enqueue_many([{"function": WORK, "kwargs": {"seconds": 60}, "queue": "payments"}] * 5)
    db_rig.advance("1s")
    assert [row[:5] for row in rows(cli("queues"))[1:]] == [
        ["default", "-", "-", "0", "0"],
        ["payments", "2", "-", "2", "3"],
        ["mail", "-", "100/1m", "0", "0"],
    ]
    assert cli("limit", "4", "--queue", "PAYMENTS").out.startswith("At most 4 at once in payments. The set")
    db_rig.advance("2s")
    payments = cli("queues", "--json").json[1]
    assert [payments[name] for name in ("limit", "running", "waiting")] == [4, 4, 1]
    assert payments["waiting_since"] == "2027-03-01T12:00:00+00:00"
    assert cli("limit", "--queue", "payments", "--json").json["limit"] == 4
    assert cli("limit", "none", "--queue", "payments").out.startswith("The queue payments has no limit.")
    assert cli("limit").out == "There is no global limit.\n"


@pytest.mark.parametrize("command", [("limit", "3"), ("limit",), ("list",), ("runs",)])
def test_a_mistyped_queue_is_refused(cli, command):
    answer = cli(*command, "--queue", "mial")
    assert (answer.status, "Did you mean mail?" in answer.err) == (2, True)


def test_a_queues_limit_is_a_number_and_has_no_policy(cli):
    assert "limit: Give a whole number" in cli("limit", "lots", "--queue", "mail").err
    assert "not allowed with" in cli("limit", "3", "--queue", "mail", "--policy", "skip").err
    assert scheduler.queues()["mail"].limit is None


def test_runs_are_filtered(cli, db_rig):
    for key in ("kept", "removed"):
        scheduler.add(key, WORK, interval="1d", queue="mail")
    kept, removed = (scheduler.run_now(key).id for key in ("kept", "removed"))
    job, deferred = scheduler.enqueue(WORK).id, scheduler.enqueue(SCRIPT, ["later 1h"], queue="mail").id
    db_rig.start_node()
    db_rig.advance("1s")
    scheduler.remove("removed")
    (waiting,) = ids(cli("runs", "--status", "Queued", "--json"))
    assert ids(cli("runs", "--jobs", "--json")) == [waiting, deferred, job]
    assert ids(cli("runs", "--queue", "Mail", "--function", "tasks:work", "--json")) == [removed, kept]
    assert (ids(cli("runs", "kept", "--json")), cli("runs", "typo").status) == ([kept], 3)
    assert rows(cli("runs", "--status", "deferred"))[1][1:4] == [f"{SCRIPT} (job)", "mail", "deferred"]
    assert "These are the last 2." in cli("runs", "--last", "2").out
    assert cli("runs", "--queue", "payments").out == "No runs.\n"


def test_the_work_of_a_queue_that_is_no_longer_declared_can_be_found(cli, settings):
    scheduler.add("a", WORK, interval="1h")
    scheduler.add("b", WORK, interval="1h", queue="mail")
    job = scheduler.enqueue(WORK, queue="mail")
    settings.TICKWHEEL = {}
    assert [row[-1] for row in rows(cli("list"))] == ["QUEUE", "default", "mail"]
    assert [task["key"] for task in cli("list", "--queue", "Mail", "--json").json] == ["b"]
    assert ids(cli("runs", "--queue", "mail", "--json")) == [job.id]
    assert rows(cli("queues"))[-1][0] == "mail (not declared)"
