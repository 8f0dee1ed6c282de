import sys
from datetime import timedelta, timezone
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from tests.importers import old_tables as old
from tests.importers.helpers import instants, job, only, run_import, trigger
from tests.support.rig import NOON, after

pytestmark = pytest.mark.usefixtures("rig")

HOURLY = old.interval_trigger(timedelta(hours=1))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"day_of_week": 0, "hour": 9}, ("cron", "0 9 * * mon")),
        ({"year": 2030, "hour": 9, "second": 5}, ("cron", "5 0 9 * * * 2030")),
        (
            {"week": 10, "day_of_week": 6, "hour": 9},
            ("rrule", "FREQ=YEARLY;BYWEEKNO=10;BYDAY=SU;BYHOUR=9;BYMINUTE=0;BYSECOND=0"),
        ),
    ],
)
def test_cron_fields(fields, expected):
    job(old.cron_trigger(**fields))
    assert trigger(only("apscheduler")) == expected


def test_no_next_run_is_a_pause_and_the_phase_is_kept(rig):
    job(old.interval_trigger(timedelta(hours=1), old.LONG_AGO.replace(minute=7)), None)
    assert only("apscheduler", "--apply")["paused"]
    rig.scheduler.resume("job")
    assert rig.scheduler.upcoming("job", 1) == [after("7m")]


def test_an_interval_follows_a_next_run_that_was_set_by_hand():
    job(HOURLY, after("3h"))
    assert instants(only("apscheduler")) == [after("3h"), after("4h"), after("5h")]


def test_a_cron_job_says_that_its_next_run_was_set_by_hand():
    job(old.cron_trigger(hour=9), after("5m"))
    assert only("apscheduler")["differences"] == ["Its next run was set for 2027-03-01 12:05:00+00:00."]


def test_a_fixed_offset_becomes_a_zone():
    job(old.interval_trigger(timedelta(hours=1), timezone=timezone(timedelta(hours=2))))
    assert only("apscheduler")["next"][0] == "2027-03-01T15:00:00+02:00"


def test_a_zone_that_tzlocal_4_has_wrapped(monkeypatch):
    def wrap_zone(zone, key): ...

    class Shim:
        def __reduce__(self):
            return wrap_zone, (ZoneInfo("Europe/Berlin"), "Europe/Berlin")

    wrap_zone.__module__, wrap_zone.__qualname__ = "pytz_deprecation_shim._impl", "wrap_zone"
    for name in ("pytz_deprecation_shim", wrap_zone.__module__):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(wrap_zone=wrap_zone))
    job(old.interval_trigger(timedelta(hours=1), timezone=Shim()))
    assert only("apscheduler")["new"]["timezone"] == "Europe/Berlin"


@pytest.mark.parametrize(
    ("grace", "coalesce", "expected"),
    [
        (None, True, (None, None)),
        (None, False, ("all", None)),
        (1, True, ("skip", None)),
        (300, True, ("skip", "5m")),
    ],
)
def test_misfire(grace, coalesce, expected):
    job(HOURLY, misfire_grace_time=grace, coalesce=coalesce)
    new = only("apscheduler")["new"]
    assert (new.get("misfire"), new.get("misfire_grace")) == expected


def test_an_overdue_one_off_waits_to_be_resumed(rig, calls):
    job(old.date_trigger(due := NOON - timedelta(hours=1)), due, misfire_grace_time=1)
    run_import("apscheduler", "--apply")
    rig.start_node()
    rig.advance("5s")
    assert calls == []
    rig.scheduler.resume("job")
    rig.advance("5s")
    assert calls == [("job", due, 1)]


def test_combined_triggers_are_refused():
    job(old.look_alike("combining.OrTrigger", version=1, triggers=[]))
    assert "OrTrigger must be rewritten" in only("apscheduler")["reason"]
