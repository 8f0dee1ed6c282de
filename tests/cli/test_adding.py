from datetime import timedelta
from functools import partial

import pytest

from django_tickwheel import scheduler
from django_tickwheel.models import AuditEntry
from tests.cli.conftest import WORK

REPORT = "tests.shop.tasks.send_report"


def test_add_takes_options_as_typed_and_answers_in_words(cli):
    answer = cli(
        *("add", " report ", REPORT, "--arg", "7", "--kwarg", "day=2030-01-02", "--kwarg", "dry_run=yes"),
        *("--cron", "0 9 * * MON-fri", "--timezone", "europe/berlin", "--retries", "2", "--critical"),
        *("--overlap", "Queue one", "--timeout", "90 seconds"),
    )
    assert answer.status == 0
    assert "Monday through Friday (Europe/Berlin). Next run: 2027-03-02" in answer.out
    options = scheduler.get("report").options
    assert (options["args"], options["kwargs"]) == ([7], {"day": "2030-01-02", "dry_run": True})
    assert (options["retries"], options["critical"], options["overlap"]) == (2, True, "queue_one")
    assert options["timeout"] == timedelta(seconds=90)


def test_arguments_may_be_json(cli):
    cli("add", "report", REPORT, "--args", "[7]", "--kwargs", '{"day": null}', "--interval", "1h")
    options = scheduler.get("report").options
    assert (options["args"], options["kwargs"]) == ([7], {"day": None})


def test_changes_are_credited_to_the_user(cli, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "deployer")
    cli("add", "a", WORK, "--interval", "1h")
    assert list(AuditEntry.objects.using("default").values_list("source", "actor")) == [("cli", "deployer")]


def test_a_taken_key_needs_replace(cli):
    cli("add", "a", WORK, "--interval", "1h")
    refused = cli("add", "a", WORK, "--interval", "2h")
    assert (refused.status, "exists already" in refused.err) == (2, True)
    assert (
        cli("add", "a", WORK, "--interval", "2h", "--replace", "--json").json["schedule"] == "Every 2 hours"
    )


def test_replacing_can_pause_a_task_and_never_resumes_one(cli):
    add = partial(cli, "add", "a", WORK, "--interval", "1h", "--replace", "--json")
    assert [add(*flags).json["state"] for flags in ([], ["--paused"], [])] == ["active", "paused", "paused"]


def test_every_fault_is_named_and_nothing_is_stored(cli):
    answer = cli("--json", "add", "a", "os.getcwd", "--interval", "5M", "--retries", "many")
    assert answer.status == 2
    assert answer.json["options"].keys() == {"function", "interval", "retries"}
    assert "retries: Give a whole number." in answer.err
    assert not scheduler.state()


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--args", "[7", "not JSON"), ("--args", "[" * 100_000, "recursion"), ("--kwarg", "day", "NAME=VALUE")],
    ids=["broken", "deep", "no value"],
)
def test_malformed_arguments_are_explained(cli, option, value, cause):
    assert cause in cli("add", "a", REPORT, "--interval", "1h", option, value).err


def test_preview_reads_the_schedule_back_without_a_query(cli, django_assert_num_queries):
    with django_assert_num_queries(0):
        answer = cli("preview", "--cron", "30 0 9 * * *", "--timezone", "Asia/Tokyo", "--count", "2")
    words, _, *instants = answer.out.splitlines()
    assert "09:00:30" in words
    assert instants == ["Tue 2027-03-02 09:00:30+09:00", "Wed 2027-03-03 09:00:30+09:00"]


def test_preview_says_when_a_schedule_ends(cli):
    schedule = ("--at", "2030-01-01 09:00Z", "--timezone", "UTC")
    assert cli("preview", *schedule).out.endswith("No further instant.\n")
    assert cli("preview", *schedule, "--json").json["instants"] == ["2030-01-01T09:00:00+00:00"]
    assert cli("preview", "--cron", "0 0 30 2 *").status == 2
