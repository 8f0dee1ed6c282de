"""Summaries as real nodes keep them."""

import copy
import pickle
from datetime import timedelta
from random import Random
from unittest.mock import Mock

import pytest
from django.db import connection, connections
from django.db.migrations.recorder import MigrationRecorder

from django_tickwheel import HistoryPruned
from django_tickwheel.conf import get_config
from django_tickwheel.engine.clock import SettableClock
from django_tickwheel.instants import as_project_time
from django_tickwheel.models import PeriodicTask, RunSummary, TaskRun, UncountedRuns, report
from django_tickwheel.storage.database import removed_tasks
from django_tickwheel.storage.database.storage import DatabaseStorage
from tests.models.helpers import dump, empty_tables, load
from tests.shop.tasks import follow_script, work
from tests.support.rig import NOON, micros

runs = TaskRun.objects.using("default")


def ended(at, status="succeeded", took=timedelta(), **more):
    more = {"task_key": "a", "function": "f"} | more
    return TaskRun(status=status, scheduled_for=at, started_at=at, finished_at=at + took, **more)


def prune(rig):
    return sum(count for kind, count in rig.storage.prune(trust_clock=True) if kind == "runs")


@pytest.fixture
def no_replica(settings):
    """Django follows a foreign key wherever the router reads."""
    settings.DATABASE_ROUTERS = []


@pytest.fixture
def task(db_rig, settings):
    """It has succeeded every eight hours for 100 days, and 30 days of its runs are left."""
    settings.TIME_ZONE = "UTC"
    db_rig.scheduler.add("a", work, interval="8h")
    PeriodicTask._base_manager.update(created_at=NOON - timedelta(101))
    task = PeriodicTask.objects.using("default").get()
    runs.bulk_create(ended(NOON - timedelta(hours=8 * n), task=task) for n in reversed(range(300)))
    assert prune(db_rig) == 209
    return task


def test_ninety_days_are_ninety_dates(task, settings):
    for period in (runs.since("90d"), task.runs.since("90d"), runs.filter(task__key="a").since("90d")):
        assert len(period.per_day()) == 90
        assert period.summary().runs == period.per_task()["a"].runs == period.by_queue()["default"].runs
        assert 268 <= period.summary().runs <= 270
    assert runs.since(NOON - timedelta(90)).summary().runs == 271
    assert runs.summary().runs == 300
    assert runs.filter(scheduled_for__gte=NOON - timedelta(90)).summary().runs == runs.count() == 91
    settings.TIME_ZONE = "America/Los_Angeles"
    assert sum(day.runs for day in runs.since(NOON - timedelta(90)).per_day().values()) == 271


def test_what_summaries_cannot_tell_is_refused(task):
    for ask in (
        runs.since("90d").filter(node="").summary,
        runs.filter(priority=0).since("90d").success_rate,
        runs.since(NOON - timedelta(90)).per_task,
        lambda: task.runs.since("90d").per_day("Pacific/Honolulu"),
        runs.since("90d").count,
    ):
        with pytest.raises(HistoryPruned) as caught:
            ask()
    assert runs.since(caught.value.whole_from).filter(node="").summary().runs == 91


def test_other_ways_to_write_a_queryset(task):
    tasks, recent = PeriodicTask.objects.using("default"), runs.since("2d")
    assert runs.filter(task__in=tasks.filter(key="a")).since(NOON - timedelta(60.5)).summary().runs == 182
    assert runs.exclude(task=task).summary().runs == runs.filter(task__critical=True).summary().runs == 0
    assert runs.filter(status__in=[]).summary().runs == 0
    assert runs.order_by("-pk")[:5].summary().runs == 5
    assert (
        recent.summary().runs
        == recent.distinct().summary().runs
        == (recent | runs.since("1d")).summary().runs
        == 7
    )
    assert (
        (recent & runs.since("1d")).summary().runs
        == recent.since("1d").select_related("task").summary().runs
        == 4
    )
    assert recent.union(runs.since("1d")).summary().runs == 7
    assert recent.filter(scheduled_for__lt=NOON).values("status").summary().runs == 6
    assert recent.filter(scheduled_for__date=NOON.date()).summary().runs == 2


def test_summaries_are_pruned_in_their_turn(db_rig, task):
    db_rig.clock.advance(micros("350d"))
    prune(db_rig)
    assert runs.since("400d").summary().runs >= 147
    with pytest.raises(HistoryPruned, match="KEEP_SUMMARIES") as caught:
        runs.since("430d").summary()
    assert runs.since(caught.value.whole_from).summary() == runs.summary() == task.runs.summary()


def test_a_backfill_of_older_instants_is_reported_while_its_runs_are_kept(db_rig):
    start, end = NOON - timedelta(600), NOON - timedelta(590)
    db_rig.scheduler.add("a", work, cron="0 3 * * *")
    db_rig.scheduler.backfill("a", start, end, force=True)
    db_rig.start_node()
    db_rig.advance("2s")
    prune(db_rig)
    assert runs.summary().succeeded == runs.between(start, end).per_task()["a"].succeeded == 10
    db_rig.clock.advance(micros("31d"))
    prune(db_rig)
    assert runs.summary().succeeded == 0


def test_a_job_cancelled_centuries_ahead_does_not_slow_reports(db_rig, monkeypatch):
    db_rig.scheduler.cancel(db_rig.scheduler.enqueue(work, at="2400-01-01").id)
    runs.bulk_create([ended(NOON)])
    list(db_rig.storage.summarize())
    monkeypatch.setattr(report, "days_around", days := Mock(wraps=report.days_around))
    assert [day.year for day in runs.since("7d").per_day("Asia/Tokyo")] == [2027, 2400]
    assert days.call_count < 1000


def test_what_was_pruned_before_the_upgrade_is_not_made_up(db_rig):
    applied = MigrationRecorder.Migration.objects.filter(app="tickwheel")
    applied.update(applied=as_project_time(db_rig.now))
    applied.filter(name="0001_initial").update(applied=as_project_time(db_rig.now) - timedelta(days=100))
    at = NOON - timedelta(20)  # That version did not link a retry to its first attempt.
    runs.bulk_create([ended(at, "failed", function=""), ended(at, function="", attempt=2)])
    db_rig.clock.advance(micros("30d"))
    assert prune(db_rig) == 2
    assert (runs.since("55d").success_rate(), runs.since("55d").instant_success_rate()) == (0.5, 1)
    with pytest.raises(HistoryPruned):
        runs.since("90d").summary()


def test_a_node_counts_retries_by_attempt_and_by_instant(db_rig):
    db_rig.start_node()
    db_rig.scheduler.add("bad", work, kwargs={"fail": True}, at=NOON, retries=2, retry_delay="1s")
    db_rig.scheduler.enqueue(follow_script, ["later 1s", "done"])
    db_rig.advance("1m")
    runs.all().delete()
    summary = runs.summary()
    assert (summary.failed, summary.failed_instants, summary.succeeded_instants) == (3, 1, 1)
    assert (summary.success_rate, summary.instant_success_rate) == (0.25, 0.5)


def test_percentiles_are_within_five_percent(db_rig):
    chance = Random(0)
    spans = {f"{n}": sorted(timedelta(0, 10 ** chance.uniform(-4, 5)) for _ in range(20)) for n in range(15)}
    runs.bulk_create(ended(NOON, took=took, task_key=key) for key in spans for took in spans[key])
    before = runs.per_task()
    list(db_rig.storage.summarize())
    assert runs.per_task() == before
    for key, summary in before.items():
        assert summary.p50_duration / spans[key][9] == pytest.approx(1, abs=0.05)
        assert summary.p95_duration / spans[key][18] == pytest.approx(1, abs=0.05)
        assert summary.p95_lateness == timedelta()
    assert runs.none().summary().p50_duration is None


def test_failures_can_stay_longer_and_then_skew_no_rate(db_rig, settings):
    settings.TICKWHEEL = {"KEEP_FAILURES": "90d"}
    db_rig.storage.config = get_config()
    runs.bulk_create(
        ended(NOON - timedelta(n), status) for n in (100, 60) for status in ("lost", "succeeded")
    )
    assert prune(db_rig) == 3
    assert (runs.failures("80d").count(), runs.success_rate()) == (1, 0.5)
    assert runs.failures("80d").per_task()["a"].failed == 1
    assert runs.between("70d", "50d").failures().count() == len(runs.filter(status="lost").since("80d")) == 1
    for ask in (
        runs.filter(node="").success_rate,
        runs.since("80d").count,
        runs.since("110d").failures().count,
    ):
        with pytest.raises(HistoryPruned):
            ask()


@pytest.mark.parametrize("kept", ["90d", None])
def test_a_last_attempt_stays_as_long_as_the_failure_before_it(db_rig, settings, kept):
    settings.TICKWHEEL = {"KEEP_FAILURES": kept}
    db_rig.storage.config = get_config()
    then = NOON - timedelta(60)
    for first, *later in (
        ["failed", "succeeded"],
        ["deferred", "lost", "deferred", "succeeded"],
        ["failed", "cancelled"],
        ["failed", "failed"],
        ["deferred", "succeeded"],
    ):
        (run := ended(then, first)).save(using="default")
        runs.bulk_create(ended(then, s, attempt=n, first_attempt_id=run.pk) for n, s in enumerate(later, 2))
    # Version 1.0 did not link its retries.
    runs.bulk_create([ended(then, "failed", function=""), ended(then, function="", attempt=2)])
    pruned = prune(db_rig)
    summary = runs.failures("80d").summary()
    assert (summary.failed, summary.failed_instants, pruned) == (6, 1, 4)
    db_rig.clock.advance(micros("31d"))
    assert prune(db_rig) == (10 if kept else 0)


def test_counting_goes_on_when_ids_begin_again(db_rig, task):
    runs.all().delete()
    db_rig.clock.advance(micros("1h"))
    ended(db_rig.now, id=1).save(using="default")
    for _ in range(2):
        list(db_rig.storage.summarize())
        assert runs.summary().runs == 301


@pytest.mark.skipif(connection.vendor == "sqlite", reason="It has one writer.")
@pytest.mark.django_db(transaction=True)
def test_a_run_whose_transaction_commits_late_is_counted():
    storage = DatabaseStorage(get_config(), clock := SettableClock(0))
    storage.now = clock.now
    connections["slow"] = slow = connections.create_connection("default")
    slow.set_autocommit(False)

    def count():
        for _ in range(5):
            clock.advance(micros("10s"))
            list(storage.summarize())

    try:
        TaskRun.objects.using("slow").bulk_create([ended(NOON)])
        runs.bulk_create([ended(NOON)])
        count()
        slow.commit()
        assert runs.summary().runs == 2
        count()
    finally:
        slow.close()
        del connections["slow"]
    runs.all().delete()
    assert runs.summary().runs == 2
    if connection.vendor == "mysql":  # On PostgreSQL, any transaction on the server keeps a range open.
        assert UncountedRuns.objects.using("default").count() == 1


@pytest.mark.usefixtures("no_replica")
@pytest.mark.parametrize("options", [{}, {"format": "xml", "natural_foreign": True, "natural_primary": True}])
def test_a_dump_brings_its_summaries_once(db_rig, task, tmp_path, options):
    before, path = task.runs.since("90d").per_day(), dump(tmp_path, **options)
    empty_tables()
    for _ in range(2):
        load(path)
        prune(db_rig)
        assert PeriodicTask.objects.using("default").get().runs.since("90d").per_day() == before
    db_rig.clock.advance(micros("10d"))
    assert prune(db_rig)
    load(path)
    runs.bulk_create([ended(db_rig.now)])
    prune(db_rig)
    assert runs.summary().runs == 301


def test_another_sites_runs_are_counted_and_its_summaries_are_left(db_rig, task, tmp_path):
    path, above = dump(tmp_path), runs.latest("pk").pk + 1
    empty_tables()
    runs.bulk_create([ended(NOON, task_key="ours", id=above)])
    list(db_rig.storage.summarize())
    UncountedRuns.objects.using("default").filter(last_id__lt=above).delete()
    load(path)
    assert runs.summary().runs == 92
    prune(db_rig)
    assert {key: each.runs for key, each in runs.per_task().items()} == {"a": 91, "ours": 1}


@pytest.mark.usefixtures("no_replica")
@pytest.mark.parametrize("through_the_orm", [False, True])
def test_a_long_history_is_detached_by_a_node(db_rig, task, monkeypatch, through_the_orm):
    monkeypatch.setattr(removed_tasks, "_BATCH", 40)
    waiting, task_id = db_rig.scheduler.run_now("a"), task.id
    task.delete() if through_the_orm else db_rig.scheduler.remove("a")
    assert (runs.get(pk=waiting.id).status, runs.earliest("pk").task) == ("cancelled", None)
    assert runs.filter(task=task_id).exists()
    db_rig.start_node()
    db_rig.advance("20s")
    assert not runs.filter(task=task_id).exists()
    assert not RunSummary.objects.using("default").filter(task=task_id).exists()
    assert runs.per_task()["a"].runs == 301


def test_state_is_of_its_moment_and_asks_nothing_later(db_rig, django_assert_num_queries):
    odd = {"fail": False, "seconds": 0.0}
    db_rig.scheduler.add_many({"key": f'é"{n}', "function": work, "interval": "1h"} for n in range(120))
    db_rig.scheduler.add("odd", work, kwargs=odd, interval="1s", name="a\\b 😀", critical=True)
    db_rig.start_node()
    db_rig.advance("1s")
    state, one = db_rig.scheduler.state(), db_rig.scheduler.get("odd")
    db_rig.scheduler.pause("odd")
    names = [name for name in dir(one) if not name.startswith("_")]
    with django_assert_num_queries(0):
        for each in (state["odd"], copy.deepcopy(state["odd"]), pickle.loads(pickle.dumps(one))):
            assert [getattr(each, name) for name in names] == [getattr(one, name) for name in names]
        assert [task.key for task in state.values() if task.last_run] == ["odd"]
