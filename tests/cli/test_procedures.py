"""The procedures of docs/how-to/operations.md, on a settable clock."""

import io
import json
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

from django_tickwheel.api import recovery
from django_tickwheel.models import Alert, Cluster, PeriodicTask, TaskRun
from django_tickwheel.monitoring.health import check_health
from tests.shop.tasks import failing, follow_script, work
from tests.support.rig import NOON, after, micros

YEAR = micros("365d")


def tickwheel(*arguments):
    out = io.StringIO()
    call_command("tickwheel", *arguments, "--json", stdout=out)
    return json.loads(out.getvalue())


@pytest.fixture(autouse=True)
def time_passes_during_a_wait(db_rig, monkeypatch):
    monkeypatch.setattr(recovery.time, "sleep", lambda seconds: db_rig.advance(seconds))


def test_a_maintenance_window(db_rig, calls):
    db_rig.scheduler.add("sync", work, kwargs={"seconds": 5}, interval="10s")
    db_rig.start_node()
    db_rig.advance("11s")
    assert tickwheel("hold", "--note", "Upgrade")["running"] == 1
    db_rig.advance("10s")
    assert (tickwheel("hold")["running"], len(calls)) == (0, 1)
    assert tickwheel("release")["holds"] == []
    db_rig.advance("1s")
    assert calls[-1][1] == after("20s")


@pytest.mark.parametrize("typed", ["0", " 00 ", "-1"])
def test_a_limit_of_zero_is_refused(db_rig, typed):
    tickwheel("limit", "3")
    with pytest.raises(CommandError, match=r'"hold".*"none"'):
        tickwheel("limit", typed)
    assert tickwheel("limit")["max_concurrency"] == 3


def test_a_staging_copy_sends_nothing_of_the_originals(db_rig, calls, settings, mailoutbox):
    db_rig.configure(environment="production")
    db_rig.scheduler.add("newsletter", work, interval="1h")
    db_rig.scheduler.enqueue(work, delay="10m")
    db_rig.kill(db_rig.start_node())  # This is how a copy finds the original's node.
    Alert.objects.create(created_at=db_rig.now, kind="task_critical", task_key="newsletter", unsent=True)
    db_rig.advance("90m")
    for name in ("", "staging"):
        db_rig.configure(environment=name)
        with pytest.raises(
            ImproperlyConfigured, match=r"belongs to the environment 'production'.*tickwheel adopt"
        ):
            db_rig.start_node()
    settings.TICKWHEEL = {"ENVIRONMENT": "staging"}
    assert tickwheel("adopt")["holds"]
    skipped = tickwheel("skip", "--until", "now")
    assert (skipped["instants"], skipped["runs"]) == (1, 1)
    tickwheel("release")
    db_rig.start_node()
    db_rig.advance("40m")
    assert (calls, mailoutbox) == ([("newsletter", after("2h"), 1)], [])


@pytest.mark.parametrize("command", [["adopt"], ["skip", "--until", "now"]])
def test_a_database_that_is_in_use_is_not_taken_for_a_copy(db_rig, command):
    db_rig.start_node()
    with pytest.raises(CommandError, match="is running on this database"):
        tickwheel(*command)


def test_a_running_node_stops_when_its_database_is_replaced(db_rig, calls, caplog):
    db_rig.configure(environment="staging")
    db_rig.scheduler.add("tick", work, interval="1s")
    db_rig.start_node()
    Cluster.objects.update(environment="production")
    db_rig.advance("3s")
    assert calls == []
    assert any(
        message.startswith("This node starts nothing: This database belongs") for message in caplog.messages
    )


def test_a_restored_backup_repeats_nothing(db_rig, calls):
    add = db_rig.scheduler.add
    add("under way", work, at=NOON, kwargs={"seconds": 60}, retries=3)
    add("each", work, interval="1h", misfire="all")
    add("delay", work, repeat_after="2h")
    add("done since", work, at=after("1h"))
    add("still owed", work, at=after("4h"))
    db_rig.scheduler.enqueue(work, delay="1h")
    node = db_rig.start_node()
    db_rig.advance("1s")
    db_rig.kill(node)  # The backup is from this moment. The original went on for three hours.
    db_rig.advance("270m")
    calls.clear()
    with pytest.raises(CommandError, match="Only past work"):
        tickwheel("skip", "--until", after("1d").isoformat())
    skipped = tickwheel("skip", "--until", after("3h").isoformat())
    assert (skipped["instants"], skipped["runs"]) == (5, 2)
    db_rig.start_node()
    db_rig.advance("31m")
    assert sorted((key, at) for key, at, _ in calls) == [
        ("delay", after("5h")),
        ("each", after("4h")),
        ("each", after("5h")),
        ("still owed", after("4h")),
    ]
    assert TaskRun.objects.filter(reason__contains="copied or restored").count() == 5


def test_a_clock_that_was_a_year_ahead(db_rig, calls):
    add = db_rig.scheduler.add
    add("hourly", work, interval="1h")
    add("ends", work, cron="0 * * * *", end_time=after("30d"))
    add("ran early", work, at=after("3h"))
    add("was missed", work, at=after("3h"), misfire="skip")
    add("retried", work, at=after("2h"), retries=1, retry_delay="1m")
    PeriodicTask.objects.filter(key="hourly").update(critical=True)
    node = db_rig.start_node()
    db_rig.advance("1h")
    db_rig.advance("6s")
    db_rig.stop(node)
    history = set(TaskRun.objects.values_list("pk", flat=True))

    db_rig.clock.step(YEAR)
    db_rig.scheduler.configure(storage="database")  # A new process knows nothing of the earlier time.
    failing.add("retried")
    add("added then", work, interval="1h")
    node = db_rig.start_node()
    db_rig.advance("2s")
    db_rig.advance("10s")
    db_rig.kill(node)
    db_rig.clock.step(-YEAR)
    failing.clear()
    calls.clear()

    assert history <= set(TaskRun.objects.values_list("pk", flat=True))
    nobody, ahead = check_health().problems
    assert nobody.startswith("No node is running")
    assert "4 (added then, ends, hourly, was missed)" in ahead
    assert "tickwheel fix-clock" in ahead
    assert tickwheel("fix-clock")["tasks"] == 4
    db_rig.start_node()
    db_rig.advance("125m")
    assert check_health().problems == []
    assert sorted(key for key, _, _ in calls) == sorted(
        [*["hourly", "ends", "added then"] * 2, "was missed", "retried"]
    )


def test_a_wrong_clock_strands_no_deferred_run_and_excuses_no_later_delay(db_rig):
    db_rig.clock.step(YEAR)
    db_rig.scheduler.hold()
    db_rig.scheduler.release()
    db_rig.scheduler.enqueue(follow_script, args=["later1m", "done"])
    node = db_rig.start_node()
    db_rig.advance("1s")
    db_rig.stop(node)
    db_rig.clock.step(-YEAR)
    tickwheel("fix-clock")
    db_rig.scheduler.add("tick", work, interval="10s")
    db_rig.advance("2m")
    assert check_health().overdue == 1
    db_rig.start_node()
    db_rig.advance("1s")
    assert TaskRun.objects.get(attempt=2).status == "succeeded"


def test_setting_a_task_back_does_not_repeat_the_instant_that_ran_early(db_rig, calls):
    db_rig.scheduler.add("nightly", work, cron="30 12 * * *", timezone="UTC")
    node = db_rig.start_node()
    db_rig.clock.step(micros("1h"))
    db_rig.advance("1s")
    db_rig.stop(node)
    db_rig.clock.step(-micros("1h"))
    tickwheel("fix-clock")
    assert db_rig.scheduler.get("nightly").next_run_at == calls[0][1] + timedelta(days=1)


def test_pruning_goes_on_three_days_after_a_long_outage_or_when_forced(db_rig):
    db_rig.scheduler.enqueue(work)
    node = db_rig.start_node()
    db_rig.advance("6s")
    db_rig.stop(node)
    db_rig.clock.step(micros("40d"))
    assert tickwheel("prune")["runs"] == 0
    db_rig.advance("3d")
    assert tickwheel("prune")["runs"] == 1
    db_rig.scheduler.cancel(db_rig.scheduler.enqueue(work).id)
    db_rig.clock.step(micros("40d"))
    assert (tickwheel("prune")["runs"], tickwheel("prune", "--force")["runs"]) == (0, 1)
