"""Each kind of trigger, served by an engine, on both storages."""

from datetime import timedelta
from itertools import pairwise

import pytest

from django_tickwheel import Trigger, preview, register_trigger
from tests.shop.tasks import work
from tests.support.rig import NOON, after, micros


@register_trigger
class EveryFewSeconds(Trigger):
    type_name = "few_seconds"

    def __init__(self, seconds):
        self.seconds = seconds

    @property
    def config(self):
        return str(self.seconds)

    @classmethod
    def from_config(cls, text):
        return cls(int(text))

    def next_after(self, instant):
        return instant + timedelta(seconds=self.seconds)


def instants(calls, key=None):
    return [instant for called, instant, _ in calls if key in (None, called)]


def test_a_one_off_runs_once_on_time_and_finishes(rig, calls):
    rig.start_node()
    rig.scheduler.add("once", work, at=after("1h"))
    rig.advance("59m59.999s")
    assert calls == []
    rig.advance("1h")
    assert calls == [("once", after("1h"), 1)]
    task = rig.scheduler.get("once")
    assert (task.state, task.next_run_at, task.last_run.status) == ("finished", None, "succeeded")
    assert task.last_run.started_at == after("1h")


def test_a_one_off_in_the_past_runs_at_once(rig, calls):
    rig.start_node()
    rig.scheduler.add("late", work, at=NOON - timedelta(days=3))
    rig.advance("10ms")
    assert instants(calls) == [NOON - timedelta(days=3)]


def test_an_interval_keeps_its_grid_however_long_runs_take(rig, calls):
    rig.start_node()
    rig.scheduler.add("grid", work, kwargs={"seconds": 0.7}, interval="2s")
    rig.advance("7s")
    assert instants(calls) == [after("2s"), after("4s"), after("6s")]


def test_the_shortest_interval_misses_nothing(rig, calls):
    rig.start_node()
    rig.scheduler.add("fast", work, interval="10ms")
    rig.advance("500ms")
    assert instants(calls) == [after(timedelta(milliseconds=10 * n)) for n in range(1, 51)]


def test_each_interval_counts_from_its_own_adding(rig, calls):
    rig.start_node()
    rig.scheduler.add("a", work, interval="1h")
    rig.advance("30m")
    rig.scheduler.add("b", work, interval="1h")
    rig.advance("1h")
    assert calls == [("a", after("1h"), 1), ("b", after("1h30m"), 1)]


@pytest.mark.parametrize("fail", [False, True])
def test_repeat_after_counts_from_each_outcome(rig, calls, fail):
    rig.start_node()
    rig.scheduler.add("poll", work, kwargs={"seconds": 1, "fail": fail}, repeat_after="2s")
    rig.advance("9s")
    assert instants(calls) == [after("2s"), after("5s"), after("8s")]


def test_start_and_end_time_bound_the_instants(rig, calls):
    rig.start_node()
    rig.scheduler.add("bounded", work, interval="1h", start_time=after("90m"), end_time=after("3h30m"))
    rig.advance("1 day")
    assert instants(calls) == [after("90m"), after("150m"), after("210m")]
    assert rig.scheduler.get("bounded").state == "finished"


def test_seven_in_the_morning_in_four_zones(rig, calls):
    zones = ["America/Los_Angeles", "Asia/Kathmandu", "Pacific/Kiritimati", "UTC"]
    rig.start_node()
    for zone in zones:
        rig.scheduler.add(zone, work, cron="0 7 * * *", timezone=zone)
    expected = {zone: preview(3, cron="0 7 * * *", timezone=zone) for zone in zones}
    rig.advance("72h")
    for zone in zones:
        assert instants(calls, zone) == expected[zone]
        assert [(instant.hour, instant.minute) for instant in expected[zone]] == [(7, 0)] * 3


@pytest.mark.parametrize(
    ("schedule", "span"),
    [
        ({"cron": "0 5 * * 7"}, "3 weeks"),
        ({"interval": "0.5s"}, "1.5s"),
        ({"rrule": "FREQ=WEEKLY;BYDAY=TU;BYHOUR=9"}, "3 weeks"),
        ({"trigger": "few_seconds", "trigger_config": "2"}, "6s"),
        ({"trigger": EveryFewSeconds(2)}, "6s"),
    ],
)
def test_a_schedule_runs_exactly_as_previewed(rig, calls, schedule, span):
    rig.start_node()
    expected = preview(3, **schedule)
    rig.scheduler.add("task", work, **schedule)
    assert rig.scheduler.upcoming("task", 3) == expected
    rig.advance(span)
    assert instants(calls) == expected


def test_jitter_varies_by_instant_and_never_accumulates(rig, calls):
    rig.start_node()
    rig.scheduler.add("spread", work, interval="1m", jitter="30s")
    rig.advance("10m45s")
    assert instants(calls) == [after(f"{n}m") for n in range(1, 11)]
    delays = [run.started_at - run.scheduled_for for run in rig.runs()]
    assert all(0 <= delay <= micros("30s") for delay in delays)
    assert all(a != b for a, b in pairwise(delays))


def test_jitter_longer_than_the_interval_misses_nothing(rig, calls):
    rig.start_node()
    rig.scheduler.add("wide", work, interval="1m", jitter="5m", end_time=after("12m"))
    rig.advance("20m")
    assert instants(calls) == [after(f"{n}m") for n in range(1, 13)]
    assert all(run.started_at - run.scheduled_for <= micros("5m") for run in rig.runs())


def test_a_date_as_the_end_includes_its_day(rig):
    schedule = {"cron": "0 9 * * *", "timezone": "UTC", "start_time": "2027-03-02", "end_time": "2027-03-04"}
    rig.scheduler.add("task", work, **schedule)
    assert [instant.day for instant in rig.scheduler.upcoming("task")] == [2, 3, 4]
