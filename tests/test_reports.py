import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from django_tickwheel.engine.run import ALL_STATUSES
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.models.summary import Summary
from tests.shop.tasks import work
from tests.support.brute_force import TIMED, by_hand
from tests.support.rig import NOON, micros

pytestmark = pytest.mark.django_db

HOUR, TICK = timedelta(hours=1), timedelta(microseconds=1)
runs, tasks = TaskRun.objects, PeriodicTask.objects


def row(due, status="succeeded", key="a", late=TICK, took=TICK, jitter=None, **more):
    began = None if status in ("queued", "skipped", "missed") else due + (jitter or 0 * TICK) + late
    ended = began and status != "running" and began + took
    run = TaskRun(task_key=key, status=status, scheduled_for=due, ready_at=jitter and due + jitter, **more)
    run.started_at, run.finished_at = began, ended or None
    return run


def keys(queryset):
    return [each.key if isinstance(each, PeriodicTask) else each.task_key for each in queryset]


@pytest.fixture
def history():
    chance, first = random.Random(0), datetime(2026, 10, 23, tzinfo=UTC)

    def span(seconds):
        return timedelta(
            0, chance.randrange(seconds), chance.choice([0, 1, 999_999, chance.randrange(10**6)])
        )

    rows = [
        row(
            first + span(4 * 86_400),
            chance.choice(sorted(ALL_STATUSES)),
            chance.choice(["job", "JOB", "jöb"]),
            late=span(90),
            took=span(200_000),
            jitter=chance.choice([None, TICK + span(60)]),
            function="shop.tasks.work",
            instants=chance.randrange(1, 9),
        )
        for _ in range(300)
    ]
    runs.bulk_create(rows)
    return rows


def test_summaries_are_exact_to_the_microsecond(history):
    assert runs.summary() == by_hand(history)
    assert runs.success_rate() == by_hand(history).success_rate
    per_task = runs.order_by("id").per_task()
    assert list(per_task) == ["JOB", "job", "jöb"]
    assert per_task == {key: by_hand([run for run in history if run.task_key == key]) for key in per_task}


@pytest.mark.parametrize("name", ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/St_Johns"])
def test_days_are_those_of_the_current_zone(history, name):
    zone, days = ZoneInfo(name), {}
    for run in history:
        days.setdefault(run.scheduled_for.astimezone(zone).date(), []).append(run)
    with timezone.override(zone):
        assert list(runs.per_day().items()) == [(day, by_hand(days[day])) for day in sorted(days)]


@pytest.mark.parametrize(
    ("zone", "day", "half_hours"),
    [
        ("Europe/Berlin", date(2027, 3, 28), 46),
        ("Europe/Berlin", date(2026, 10, 25), 50),
        ("America/Havana", date(2024, 3, 10), 46),  # has no midnight
        ("Australia/Lord_Howe", date(2027, 4, 4), 49),
    ],
)
def test_a_day_on_which_the_clocks_change(zone, day, half_hours):
    first = datetime(day.year, day.month, day.day, tzinfo=UTC) - 24 * HOUR
    runs.bulk_create(row(first + n * HOUR / 2 - edge) for n in range(144) for edge in (0 * TICK, TICK))
    assert runs.per_day(zone)[day].runs == 2 * half_hours
    with timezone.override(zone):
        assert runs.between(day, str(day + timedelta(1))).count() == 2 * half_hours


def test_means_and_rates():
    assert (runs.summary(), runs.per_task(), runs.per_day(), runs.success_rate()) == (Summary(), {}, {}, None)
    assert (Summary().mean_duration, Summary().mean_lateness) == (None, None)
    runs.bulk_create([row(NOON, took=HOUR), row(NOON, "failed", late=7 * TICK, took=3 * HOUR)])
    runs.bulk_create([row(NOON, "lost", took=9 * HOUR), row(NOON, "skipped")])
    summary = runs.summary()
    assert (summary.mean_duration, summary.mean_lateness, summary.success_rate) == (2 * HOUR, 3 * TICK, 1 / 3)


def test_the_worst_runs_come_first(history):
    timed = [run.duration for run in history if run.status in TIMED]
    assert [run.duration for run in runs.slowest(5)] == sorted(timed, reverse=True)[:5]
    late = sorted((run.lateness for run in history if run.started_at), reverse=True)
    assert [run.lateness for run in runs.most_late()] == late[:10]


@pytest.mark.parametrize("when", [NOON - HOUR, HOUR, "1h", " 60 Minutes", 3600, "2027-03-01 12:00+01:00"])
def test_a_period_starts_at_a_moment_or_that_long_ago(db_rig, when):
    runs.bulk_create([row(NOON - HOUR - TICK), *(row(NOON - HOUR, status) for status in ALL_STATUSES)])
    assert sorted(run.status for run in runs.since(when)) == sorted(ALL_STATUSES)


@pytest.mark.parametrize("when", ["last week", "1 month", "2027-13-01", None])
def test_an_unreadable_period_is_refused(when):
    with pytest.raises(ValueError):
        runs.since(when)


def test_failures_go_by_when_they_ended(db_rig):
    old = NOON - 5 * HOUR
    runs.bulk_create([row(old, "failed", "old"), row(old, "timed_out", "long", took=5 * HOUR)])
    runs.bulk_create([row(NOON, "lost", "new"), row(NOON), row(NOON, "cancelled")])
    assert keys(runs.failures("1h")) == ["new", "long"]
    assert runs.failures().count() == 3


def test_questions_about_tasks(db_rig):
    add = db_rig.scheduler.add
    add("sound", work, interval="10m")
    add("shaky", work, kwargs={"fail": True}, interval="25m")
    add("broken", work, kwargs={"fail": True}, interval="9m", critical=True)
    add("paused", work, interval="1m")
    db_rig.scheduler.pause("paused")
    db_rig.start_node()
    db_rig.advance("30m")
    add("new", work, interval="1d")
    assert keys(tasks.failing()) == ["broken", "shaky"]
    assert keys(tasks.failing(2)) == keys(tasks.alerting()) == ["broken"]
    assert keys(tasks.due_within("10m")) == ["broken", "sound"]
    assert sorted(keys(tasks.without_success("15m"))) == ["broken", "shaky"]
    assert tasks.get(key="sound").runs.summary().succeeded == 3
    assert not tasks.overdue()
    db_rig.clock.advance(micros("8m"))
    assert keys(tasks.overdue()) == ["broken"]
