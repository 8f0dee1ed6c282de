import io

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_tickwheel import scheduler
from django_tickwheel.models import TaskRun
from tests.cli.conftest import WORK

MORNING = ("2027-03-01 08:00Z", "2027-03-01 11:00Z")


@pytest.fixture(autouse=True)
def tasks(db_rig):
    scheduler.add_many({"key": key, "function": WORK, "cron": "0 * * * *"} for key in "ab")


def test_pause_resume_and_remove(cli):
    assert cli("pause", "b", "a", "--note", "Stocktaking").out == "a is paused.\nb is paused.\n"
    assert scheduler.get("a").pause_note == "Stocktaking"
    assert cli("resume", "a", "--json").json[0]["next_run_at"] == "2027-03-01T13:00:00+00:00"
    assert cli("remove", "a", "a ", "--json").json == {"removed": ["a"]}
    assert list(scheduler.state()) == ["b"]


@pytest.mark.parametrize("verb", ["pause", "remove"])
def test_one_unknown_key_changes_nothing(cli, verb):
    assert cli(verb, "a", "typo").status == 3
    assert scheduler.get("a").state == "active"


@pytest.mark.parametrize("verb", ["pause", "resume", "remove"])
def test_many_keys_take_as_many_queries_as_two(cli, verb):
    def count_queries(keys):
        scheduler.add_many(
            {"key": key, "function": WORK, "cron": "0 * * * *", "paused": verb == "resume"} for key in keys
        )
        with CaptureQueriesContext(connection) as queries:
            assert cli(verb, *keys).status == 0
        return len(queries)

    assert count_queries("cd") == count_queries("efghijkl")


def test_limit_is_shown_set_and_lifted(cli):
    assert cli("limit").out == "There is no global limit.\n"
    cli("limit", "4")
    assert cli("limit", "--policy", "SKIP", "--json").json == {
        "max_concurrency": 4,
        "concurrency_policy": "skip",
    }
    assert cli("limit", "lots").status == 2
    assert cli("limit", "none", "--json").json["max_concurrency"] is None


def test_run_queues_and_warns_when_nothing_would_start_it(cli, db_rig):
    answer = cli("run", "a", "--json")
    assert (answer.json["status"], "No node is running" in answer.err) == ("queued", True)
    db_rig.start_node()
    assert cli("run", "a").err == ""


def test_run_wait_shows_the_output(cli, node_while_waiting):
    scheduler.add("report", "tests.shop.tasks.send_report", args=[7], interval="1h")
    answer = cli("run", "report", "--wait")
    assert (answer.status, answer.out.endswith("OUTPUT\nReport for team 7\n")) == (0, True)


def test_run_wait_follows_retries_to_the_last_failure(cli, node_while_waiting):
    scheduler.add("bad", WORK, kwargs={"fail": True}, interval="1h", retries=2, retry_delay="1s")
    answer = cli("run", "bad", "--wait", "--json")
    assert (answer.status, answer.json["status"], answer.json["attempt"]) == (1, "failed", 3)


def test_run_wait_gives_up_at_its_timeout_and_leaves_the_run(cli):
    assert cli("run", "a", "--timeout", "10ms").status == 5
    assert scheduler.get("a").queued == 1


def test_cancel(cli, db_rig):
    scheduler.add("long", WORK, kwargs={"seconds": 30}, interval="1h")
    queued, running, done = (scheduler.run_now(key).id for key in ("a", "long", "b"))
    assert cli("cancel", queued, "--json").json["status"] == "cancelled"
    db_rig.start_node()
    db_rig.advance("1s")
    assert "asked to stop" in cli("cancel", running).out
    late = cli("cancel", done)
    assert (late.status, "succeeded" in late.out) == (1, True)


@pytest.mark.parametrize(("typed", "status", "queued"), [(" Yes\n", 0, 4), ("\n", 1, 0), ("", 1, 0)])
def test_backfill_counts_and_then_asks(cli, monkeypatch, typed, status, queued):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stdin", Keyboard(typed))
    answer = cli("backfill", "a", *MORNING)
    assert answer.err.startswith("Instants to queue: 4, from 2027-03-01")
    assert (answer.status, scheduler.get("a").queued) == (status, queued)


def test_backfill_in_a_script_needs_yes(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "Add --yes" in cli("backfill", "a", *MORNING).err
    plan = cli("backfill", "a", *MORNING, "--dry-run", "--json").json
    assert (len(plan["instants"]), scheduler.get("a").queued) == (4, 0)
    assert cli("backfill", "a", *MORNING, "--yes", "--json").json["queued"] == 4
    assert "Left out as succeeded or under way: 4" in cli("backfill", "a", *MORNING).out


def test_backfill_past_the_history_needs_force(cli):
    old = ("backfill", "a", "2026-01-01", "2026-01-02", "--yes")
    refused = cli(*old)
    assert refused.status == 2
    assert "To include them, add --force." in refused.err
    assert cli(*old, "--force").out == "Queued 48.\n"


def test_prune_deletes_what_is_past_its_retention(cli, db_rig):
    node = db_rig.start_node()
    db_rig.advance("3h")
    db_rig.stop(node)
    assert cli("prune", "--json").json["runs"] == 0
    db_rig.clock.advance(40 * 86_400_000_000)
    assert cli("prune").out == "Deleted runs: 4, audit entries: 0, finished tasks: 0, nodes: 1.\n"
    assert TaskRun.objects.using("default").count() == 2


def test_a_backfill_says_that_a_pause_holds_it_up(cli):
    assert "paused" not in cli("backfill", "a", *MORNING, "--yes").err
    cli("pause", "b")
    assert "b is paused, so these wait until it is resumed." in cli("backfill", "b", *MORNING, "--yes").err


@pytest.mark.parametrize(
    "words",
    [
        ["hold", "--queue", "default", "--queue", "mail"],
        ["add", "c", WORK, "--cron", "0 9 * * *", "--cron", "0 17 * * *"],
        ["add", "c", WORK, "--cron", "@daily", "--exclude", "us", "--exclude", "de"],
        ["enqueue", WORK, "--kwargs", '{"fail": true}', "--kwargs", '{"seconds": 1}'],
        ["enqueue", WORK, "--kwarg", "seconds=1", "--kwarg", "seconds=2"],
    ],
)
def test_a_second_value_does_not_replace_the_first_in_silence(cli, words):
    answer = cli(*words)
    assert answer.status
    assert "given twice" in answer.err
    assert (len(scheduler.state()), TaskRun.objects.count(), len(scheduler.holds())) == (2, 0, 0)


def test_skipping_up_to_time_zero_is_not_skipping_up_to_now(cli):
    run = scheduler.run_now("a")
    assert cli("skip", "--until", "1970-01-01 00:00Z", "--json").json["runs"] == 0
    assert TaskRun.objects.get(pk=run.id).status == "queued"


def test_runs_are_found_by_key_with_no_task(cli):
    run, job = scheduler.run_now("a"), scheduler.enqueue(WORK)
    cli("remove", "a")
    assert [each["id"] for each in cli("runs", " a", "--json").json] == [run.id]
    assert [each["id"] for each in cli("runs", WORK, "--json").json] == [job.id]
    assert cli("runs", "a", "--status", "failed").out == "No runs.\n"
    assert cli("runs", "c").status == 3
