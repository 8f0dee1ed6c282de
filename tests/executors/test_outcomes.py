"""What holds on every executor."""

import json

import pytest
from django.db import connection

from django_tickwheel.executors.context import CurrentRun, current_run
from django_tickwheel.executors.results import result_text
from django_tickwheel.text import TEXT_LIMIT
from tests.executors import samples


def test_success(bench):
    run = bench.wait(call := bench.submit(samples.echo, {"a": [1]}))
    assert (run.status, json.loads(run.result), run.error, run.output) == ("succeeded", {"a": [1]}, "", "")
    assert call in bench.started and run.started_at <= run.finished_at <= bench.clock.now()
    assert bench.run(samples.echo).result is None


def test_an_async_function(bench):
    run = bench.run(samples.double, "21")
    assert (run.status, run.result, run.output) == ("succeeded", "42", "doubled\n")


def test_a_traceback_has_none_of_our_frames(bench):
    run = bench.run(samples.fail, "no tea")
    assert run.status == "failed" and run.error.endswith("ValueError: no tea\n")
    assert "samples.py" in run.error and "django_tickwheel/" not in run.error
    assert isinstance(run.exception, ValueError) or bench.kind in ("workers", "isolated")


def test_arguments_that_no_longer_fit(bench):
    run = bench.run(samples.double, "many")
    assert run.status == "failed" and "number: Input should be a valid integer" in run.error


def test_any_error_is_storable(bench):
    error = bench.run(samples.fail_badly, False).error
    assert len(error.encode()) <= TEXT_LIMIT and "nul\\x00 \\ud800" in error and error.endswith("end\n")
    assert "Hostile" in bench.run(samples.fail_badly, True).error


def test_system_exit(bench):
    statuses = [bench.run(samples.leave, code).status for code in (None, 0, 2, "why")]
    assert statuses == ["succeeded", "succeeded", "failed", "failed"]


def test_current_run(bench):
    run = bench.make(samples.describe_run)
    run.id, run.attempt, run.scheduled_for = 7, 2, 1_000_000
    bench.executor.submit([run])
    assert json.loads(bench.wait(run).result) == [7, "key", "1970-01-01T00:00:01+00:00", 2, False]
    assert run.ended.progress == (1, 4)
    assert current_run() is None


@pytest.mark.parametrize("numbers", [(-1,), (1.5,), ("1",), (1, -1), (2**63,)])
def test_progress_is_checked(numbers):
    with pytest.raises((TypeError, ValueError)):
        CurrentRun(None).progress(*numbers)


def test_no_context_leaks_to_the_next_run(bench, settings):
    results = [json.loads(bench.run(samples.dirty_context).result) for _ in range(3)]
    assert results == [["clean", settings.TIME_ZONE, "en-us"]] * 3


def test_output(bench):
    assert bench.run(samples.chatter).output == "out\\x00\nerr \\ud800\nbytes\nWARNING depot: low on tea\n"


def test_a_flood_of_output_keeps_both_ends(bench):
    run = bench.wait(call := bench.submit(samples.flood, 20))
    assert run.output.startswith("first\n") and run.output.endswith("last\n")
    assert "cut from 20,002,011 characters" in run.output and len(run.output) <= TEXT_LIMIT
    assert len(call.output.take()[0]) <= 3 * TEXT_LIMIT


@pytest.mark.parametrize("bench", ["threads", "coroutines", "inline"], indirect=True)
def test_a_run_cancelled_beforehand_never_starts(bench):
    call = bench.make(samples.echo)
    call.cancel_requested = True
    bench.executor.submit([call])
    assert (bench.wait(call), call in bench.started) == (None, False)


def test_a_stale_claim_is_handed_back(bench):
    bench.wait(call := bench.submit(samples.echo, within=-1))
    assert call.status == ("succeeded" if bench.kind == "inline" else "handed back")


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("nan", "[nan]"),
        ("object", "<object object"),
        ("hostile", "<Hostile>"),
        ("nul", "{'a': '\\x00'}"),
        ("surrogate", "\\ud800"),
        ("quotes", '"end'),
        ("list", "29999]"),
    ],
)
def test_an_awkward_result_becomes_a_string(kind, part):
    text = result_text(samples.awkward(kind))
    assert len(text.encode()) <= TEXT_LIMIT
    assert part in json.loads(text) and "\0" not in json.loads(text)


def test_dates_and_decimals_are_stored_as_text():
    assert json.loads(result_text(samples.awkward("typed"))) == ["2030-01-02", "1.5", True]


@pytest.mark.django_db
@pytest.mark.parametrize("depth", [30, 31, 32, 33, 500])
def test_the_database_accepts_a_deep_result(depth):
    text = result_text(json.loads("[" * depth + "1" + "]" * depth))
    assert text.startswith("[") == (depth <= 31)
    with connection.cursor() as cursor:
        sql = "SELECT %s::jsonb IS NOT NULL" if connection.vendor == "postgresql" else "SELECT JSON_VALID(%s)"
        cursor.execute(sql, [text])
        assert cursor.fetchone()[0]
