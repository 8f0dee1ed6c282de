import re
import sys

import pytest

from django_tickwheel import scheduler
from django_tickwheel.importers.plan import READERS
from django_tickwheel.management.commands.tickwheel import SUBCOMMANDS
from django_tickwheel.management.subcommands.importing import SOURCES
from django_tickwheel.management.terminal import table
from django_tickwheel.models import TaskRun
from tests.cli.conftest import WORK


@pytest.fixture
def history(db_rig):
    scheduler.add("good", WORK, interval="1m")
    scheduler.add("bad", WORK, kwargs={"fail": True}, interval="1m")
    scheduler.add("nightly", WORK, name="Stock Count", cron="0 3 * * *", timezone="UTC")
    scheduler.pause("nightly", "Until Monday")
    db_rig.start_node()
    db_rig.advance("61s")


def keys(answer):
    return [task["key"] for task in answer.json]


def test_list_shows_state_outcome_and_schedule(cli, history):
    minutely = scheduler.get("good").schedule
    rows = [re.split(" {2,}", line) for line in cli("list").out.splitlines()]
    assert [(row[0], row[1], row[3], row[4]) for row in rows] == [
        ("KEY", "STATE", "LAST RUN", "SCHEDULE"),
        ("bad", "active, 1 failed", "failed", minutely),
        ("good", "active", "succeeded", minutely),
        ("nightly", "paused", "-", "At 03:00 (UTC)"),
    ]


def test_failing_finds_tasks_in_any_state(cli, history):
    scheduler.pause("bad")
    assert keys(cli("list", "--json", "--failing")) == ["bad"]
    assert keys(cli("list", "--json", "--failing", "--state", "active")) == []


def test_list_filters(cli, history, db_rig):
    assert keys(cli("list", "--json", "--failing")) == ["bad"]
    assert keys(cli("list", "--json", "--state", "Paused")) == ["nightly"]
    assert keys(cli("list", "--json", "stock c")) == ["nightly"]
    assert keys(cli("list", "--json", "--overdue")) == []
    db_rig.nodes[0].parts.clear()
    db_rig.clock.advance(600_000_000)
    assert keys(cli("list", "--json", "--overdue")) == ["bad", "good"]
    assert cli("list", "%").out == "No tasks.\n"


def test_a_long_table_says_that_it_is_cut_and_json_is_whole(cli, django_assert_max_num_queries):
    scheduler.add_many({"key": f"t{n:03}", "function": WORK, "interval": "1h"} for n in range(120))
    with django_assert_max_num_queries(6):
        text = cli("list").out
    assert ("t099" in text, "t100" in text, "the first 100" in text) == (True, False, True)
    assert "the first" not in cli("list", "--limit", "0").out
    assert len(cli("list", "--json").json) == 120


def test_show_gives_the_definition_the_future_and_the_past(cli, history):
    task = cli("show", "bad", "--json").json
    assert task["options"]["kwargs"] == {"fail": True}
    assert task["upcoming"][0] and task["next_run_at"] == "2027-03-01T12:02:00+00:00"
    (run,) = task["runs"]
    assert (run["scheduled_for"], run["reason"]) == ("2027-03-01T12:01:00+00:00", "ValueError: It broke.")
    assert "Traceback" in cli("show", "--run", run["id"]).out
    assert "Until Monday" in cli("show", "nightly").out


def test_stats(cli, history):
    stats = cli("stats", "--json").json
    assert (stats["total"], stats["pending"], stats["paused"]) == (3, 2, 1)
    assert re.search(r"^active +2$", cli("stats").out, re.MULTILINE)


def test_no_escape_sequence_reaches_the_terminal(cli):
    hostile = "\x1b]0;title\x07\x9b2J\r\u202e"
    scheduler.add("a\u202eb", WORK, interval="1h")
    scheduler.pause("a\u202eb", hostile + "\nstate  active")
    run = scheduler.run_now("a\u202eb")
    TaskRun.objects.filter(pk=run.id).update(output=hostile, error=hostile, reason=hostile, result=[hostile])
    commands = [("list",), ("show", "a\u202eb"), ("show", "--run", run.id), ("show", hostile)]
    for answer in [cli(*command, *flag) for command in commands for flag in ((), ("--json",))]:
        assert (answer.out + answer.err).replace("\n", "").isprintable()
    assert r"\x1b]0;title\x07\x9b2J\r\u202e\nstate  active" in cli("show", "a\u202eb").out


def test_columns_line_up_under_wide_characters():
    assert table([("日本", 1), ("abcde", 2)]) == "日本   1\nabcde  2"


@pytest.mark.parametrize("command", [("show", "x"), ("show", "--run", 9), ("run", "x"), ("cancel", 10**17)])
def test_what_does_not_exist_has_its_own_status(cli, command):
    answer = cli(*command, "--json")
    assert (answer.status, answer.json["error"]) == (3, answer.err)


def test_memory_storage_is_refused_rather_than_shown_empty(cli, settings):
    settings.TICKWHEEL = {"STORAGE": "memory"}
    assert cli("list").status == 4
    assert cli("preview", "--interval", "1h").status == 0


def test_the_importers_load_only_for_import(cli, monkeypatch, capsys):
    assert list(READERS) == SOURCES
    monkeypatch.delitem(sys.modules, "django_tickwheel.importers.plan")
    cli("stats")
    assert "django_tickwheel.importers.plan" not in sys.modules
    for name in SUBCOMMANDS:
        with pytest.raises(SystemExit):
            cli(name, "--help")
        assert "--json" in (usage := capsys.readouterr().out)
    assert "celery" in usage
