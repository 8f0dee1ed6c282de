from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_tickwheel.instants import MINUTE, SECOND
from django_tickwheel.triggers import BrokenTrigger, Schedule, UnknownTrigger, read_schedule

from .helpers import NOW, micros, schedule


def test_an_interval_starts_one_step_after_its_anchor_and_never_drifts():
    minutely = schedule(interval="1m")
    assert minutely.first(NOW) == minutely.first(NOW - 5 * MINUTE) == NOW + MINUTE
    assert minutely.next_after(NOW + 1000 * MINUTE + 7) == NOW + 1001 * MINUTE


def test_both_bounds_are_inclusive():
    bounds = {"start_time": "2027-03-02 00:00", "end_time": "2027-03-02 00:01"}
    start = micros("2027-03-02")
    for bounded in (schedule(interval="1m", **bounds), schedule(cron="* * * * *", **bounds)):
        assert bounded.first(NOW) == start
        assert bounded.next_after(start) == start + MINUTE
        assert bounded.next_after(start + MINUTE) is None


def test_a_past_start_time_sets_the_phase_but_owes_nothing():
    assert schedule(interval="1h", start_time="2020-01-01 00:20").first(NOW) == NOW + 20 * MINUTE


def test_a_one_off_is_owed_even_if_past():
    once = schedule(at="2020-01-01")
    assert once.one_off
    assert once.first(NOW) == micros("2020-01-01")
    assert once.next_after(once.first(NOW)) is None


def test_repeat_after_counts_from_the_outcome():
    delayed = schedule(repeat_after="30s")
    assert delayed.after_outcome
    assert delayed.first(NOW) == NOW + 30 * SECOND
    assert delayed.next_after(NOW + 7) == NOW + 7 + 30 * SECOND
    assert schedule(repeat_after="30s", start_time="2028-01-01").first(NOW) == micros("2028-01-01")
    assert delayed.between(NOW, NOW + MINUTE, 10) == []


@pytest.mark.parametrize("options", [{"interval": "400d"}, {"cron": "@yearly"}, {"rrule": "FREQ=YEARLY"}])
def test_every_schedule_ends_with_the_last_year(options):
    assert schedule(**options).next_after(micros("9998-12-31 23:59:59")) is None


@pytest.mark.parametrize("options", [{"interval": "1m"}, {"cron": "* * * * *"}, {"rrule": "FREQ=MINUTELY"}])
def test_between_reaches_before_the_anchor_and_shows_an_excess(options):
    minutely = schedule(**options)
    assert minutely.between(NOW - 2 * MINUTE, NOW, 10) == [NOW - 2 * MINUTE, NOW - MINUTE, NOW]
    assert len(minutely.between(0, NOW, 10)) == 11
    assert schedule(start_time="2027-03-01 12:00", **options).between(0, NOW, 10) == [NOW]


def test_jitter_is_spread_over_instants_and_over_tasks():
    one = schedule(interval=1, jitter="10s", seed="a")
    by_instant = [one.delay(NOW + n * SECOND) for n in range(5000)]
    by_task = [schedule(interval=1, jitter="10s", seed=f"task-{n}").delay(NOW) for n in range(5000)]
    for delays in (by_instant, by_task):
        per_second = Counter(delay // SECOND for delay in delays)
        assert set(per_second) == set(range(10))
        assert all(420 < count < 580 for count in per_second.values())
    assert schedule(interval=1).delay(NOW) == 0


def test_jitter_is_the_same_in_every_process_and_release():
    assert schedule(interval=1, jitter="10s", seed="a").delay(NOW) == 6_137_330


def test_a_stored_schedule_that_cannot_be_read():
    spec = read_schedule({"interval": 1})
    with pytest.raises(UnknownTrigger, match="gone"):
        Schedule(spec._replace(trigger="gone"), NOW)
    for damage in ({"trigger_config": "0s"}, {"trigger": "cron"}, {"trigger": "rrule"}, {"timezone": "Mars"}):
        with pytest.raises(BrokenTrigger, match="cannot be read"):
            Schedule(spec._replace(**damage), NOW)


def test_threads_share_a_schedule():
    fridays = schedule(cron="0 0 * * fri")
    weeks = [micros("2027-01-01") + week * 7 * 1440 * MINUTE for week in range(2000)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fridays.next_after, weeks[:-1])) == weeks[1:]
