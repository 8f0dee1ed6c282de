"""Instants that went by unserved, on both storages."""

import pytest

from tests.shop.tasks import work
from tests.support.rig import after, micros


def accounted(rig, key=None):
    return sum(run.instants for run in rig.runs(key))


def test_three_policies_over_three_missed_days(rig, calls):
    for policy in ("skip", "once", "all"):
        rig.scheduler.add(policy, work, interval="1 day", misfire=policy)
    rig.advance("3d1h")
    rig.start_node()
    rig.advance("1s")
    assert rig.history("skip") == [("missed", after("1d"))]
    assert rig.history("once") == [("missed", after("1d")), ("succeeded", after("3d"))]
    assert [instant for key, instant, _ in calls if key == "all"] == [after(f"{n}d") for n in (1, 2, 3)]
    for policy in ("skip", "once", "all"):
        assert (accounted(rig, policy), rig.scheduler.get(policy).next_run_at) == (3, after("4d"))


@pytest.mark.parametrize(("late", "status"), [("59s", "succeeded"), ("61s", "missed")])
def test_skip_runs_within_its_grace(rig, late, status):
    rig.scheduler.add("task", work, interval="1h", misfire="skip")
    rig.advance(f"1h{late}")
    rig.start_node()
    rig.advance("100ms")
    assert rig.history() == [(status, after("1h"))]


def test_the_grace_counts_from_the_jittered_time(rig):
    rig.start_node()
    rig.scheduler.add("task", work, interval="1h", jitter="30m", misfire="skip", misfire_grace="1s")
    rig.advance("3h30m")
    assert [status for status, _ in rig.history()] == ["succeeded"] * 3


def test_a_restart_just_after_the_instant_runs_it_once(rig):
    node = rig.start_node()
    rig.scheduler.add("daily", work, cron="10 12 * * *", timezone="UTC")
    rig.advance("9m59s")
    for _ in range(2):
        rig.stop(node)
        rig.advance("4s")
        node = rig.start_node()
        rig.advance("1s")
    assert rig.history() == [("succeeded", after("10m"))]


def test_a_missed_fixed_delay_goes_on(rig):
    rig.scheduler.add("task", work, repeat_after="1m", misfire="skip")
    rig.advance("1h")
    rig.start_node()
    rig.advance("61s")
    assert rig.history() == [("missed", after("1m")), ("succeeded", after("61m"))]


@pytest.mark.parametrize("schedule", [{"interval": "1s"}, {"cron": "* * * * * *"}])
def test_the_clock_jumps_ten_years_ahead(rig, calls, schedule):
    rig.start_node()
    rig.scheduler.add("task", work, **schedule)
    rig.advance("1.5s")
    rig.clock.step(micros("3650 days"))
    rig.advance("1s")
    assert [instant for _, instant, _ in calls] == [after("1s"), after("3650d1s"), after("3650d2s")]
    (missed,) = rig.runs(status="missed")
    assert missed.instants == 3650 * 86400 - 1 if "interval" in schedule else "lower bound" in missed.reason


def test_the_clock_steps_back(rig, calls):
    rig.start_node()
    rig.scheduler.add("task", work, interval="1s")
    rig.advance("2.995s")
    rig.clock.step(-micros("4s"))
    rig.scheduler.add("new", work, at=after("0s"))
    rig.advance("5.5s")
    assert [(key, instant) for key, instant, _ in calls] == [
        *(("task", after(n)) for n in (1, 2)),
        ("new", after("0s")),
        *(("task", after(n)) for n in (3, 4)),
    ]
    assert all(run.started_at >= run.scheduled_for for run in rig.runs())


def test_one_catch_up_is_limited(rig):
    rig.scheduler.add("task", work, kwargs={"seconds": 60}, interval="1s", misfire="all")
    rig.advance("10500s")
    rig.start_node()
    rig.advance("10ms")
    assert (accounted(rig), rig.scheduler.get("task").queued, rig.scheduler.get("task").running) == (
        500,
        9999,
        1,
    )
