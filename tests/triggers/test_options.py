from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from django_tickwheel.triggers import parse_moment, parse_zone, preview, read_schedule

from .helpers import BERLIN, micros, refusal, shown


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("2027-03-01 09:00", "2027-03-01 08:00"),
        (" 2027-3-1  9:00 ", "2027-03-01 08:00"),
        ("2027-03-01t09:00z", "2027-03-01 09:00"),
        ("2027-03-01 09:00 UTC", "2027-03-01 09:00"),
        ("2027-03-01", "2027-02-28 23:00"),
        (date(2027, 3, 1), "2027-02-28 23:00"),
        (datetime(2027, 3, 1, 9, tzinfo=UTC), "2027-03-01 09:00"),
        (datetime(2027, 10, 31, 2, 30, fold=1), "2027-10-31 01:30"),
    ],
)
def test_moments(typed, utc):
    assert parse_moment(typed, ZoneInfo(BERLIN)) == micros(utc)


def test_a_date_whose_midnight_is_skipped_starts_after_the_gap():
    assert parse_moment("2027-09-05", ZoneInfo("America/Santiago")) == micros("2027-09-05 01:00-03:00")


@pytest.mark.parametrize("typed", ["america/new york", " America / New_York ", ZoneInfo("America/New_York")])
def test_zones(typed):
    assert parse_zone(typed).key == "America/New_York"


def test_the_default_zone_is_the_setting(settings):
    settings.TIME_ZONE = "Asia/Shanghai"
    assert read_schedule({"cron": "@daily", "timezone": None}).timezone == "Asia/Shanghai"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"interval": 5400}, {"trigger": " Interval", "trigger_config": "1.5h", "name": "ignored"}),
        ({"cron": " 0  9 * * MON\n"}, {"trigger": "cron", "trigger_config": "0 9 * * mon"}),
        ({"at": "2027-03-01 10:00+01:00"}, {"trigger": "at", "trigger_config": "2027-03-01T09:00Z"}),
        ({"rrule": "rrule:byday=tu, mo;interval=1;freq=weekly;"}, {"rrule": "FREQ=WEEKLY;BYDAY=MO,TU"}),
        ({"interval": 1, "exclude": "Freeze, a  b"}, {"interval": 1, "exclude": ["A B", "freeze", "FREEZE"]}),
        ({"interval": "10ms", "timezone": UTC}, {"interval": 0.01, "timezone": "utc", "jitter": 0}),
    ],
)
def test_equal_schedules_compare_equal_and_read_back(one, other):
    spec = read_schedule(one)
    assert spec == read_schedule(other)
    assert spec[:2] == read_schedule({"trigger": spec.trigger, "trigger_config": spec.trigger_config})[:2]


@pytest.mark.parametrize(
    ("option", "options", "says"),
    [
        ("trigger", {}, "Give one of"),
        ("trigger", {"trigger": "nope"}, "Unknown trigger type"),
        ("trigger", {"trigger": 5}, "instance of Trigger"),
        ("trigger_config", {"trigger": "cron", "trigger_config": "x"}, "5 fields"),
        ("trigger_config", {"interval": 1, "trigger_config": "x"}, "only with"),
        ("interval", {"interval": "9ms"}, "10 ms"),
        ("repeat_after", {"repeat_after": 0}, "10 ms"),
        ("cron", {"cron": "1," * 500 + "1 * * * *"}, "1,000 characters"),
        ("cron", {"cron": 5}, "Expected text"),
        ("at", {"at": "2027-03-28 02:30", "timezone": BERLIN}, "does not exist"),
        ("at", {"at": "2027-10-31 02:30", "timezone": BERLIN}, "happens twice"),
        ("at", {"at": "01/02/2027"}, "day or month first"),
        ("at", {"at": "2027-02-30 10:00"}, "not a valid time"),
        ("at", {"at": datetime.max}, "1970 to 9998"),
        ("at", {"at": datetime.min}, "1970 to 9998"),
        ("at", {"at": 1_800_000_000}, "not int"),
        ("at", {"at": "2027-03-02", "end_time": "2027-03-01"}, "never fires"),
        ("end_time", {"interval": 1, "start_time": "2027-03-02", "end_time": "2027-03-01"}, "before"),
        ("timezone", {"interval": 1, "timezone": "../etc/passwd"}, "not a time zone"),
        ("timezone", {"interval": 1, "timezone": timezone(timedelta(hours=2))}, "IANA"),
        ("jitter", {"interval": 1, "jitter": -1}, "negative"),
        ("exclude", {"interval": 1, "exclude": 5}, "list of calendar names"),
        ("exclude", {"interval": 1, "exclude": ["a\0"]}, "printable"),
        ("exclude", {"interval": 1, "exclude": ["a"] * 51}, "limit is 50"),
    ],
)
def test_refusals(option, options, says):
    assert says in refusal(option, **options)


def test_two_triggers_are_both_blamed():
    with pytest.raises(Exception, match="exactly one") as refused:
        read_schedule({"interval": 1, "cron": "@daily"})
    assert set(refused.value.message_dict) == {"interval", "cron"}


@pytest.mark.parametrize(
    ("option", "value"),
    [("crno", "@daily"), ("count", -1), ("count", 10_001), ("after", "soon"), ("exclude", "x")],
)
def test_preview_refusals(option, value):
    assert refusal(option, lambda options: preview(**options), interval=1, **{option: value})


def test_preview_is_in_the_zone_and_after_is_exclusive():
    (instant,) = preview(1, cron="@daily", timezone=BERLIN)
    assert instant.tzinfo.key == BERLIN
    assert timedelta() < instant - datetime.now(UTC) <= timedelta(hours=25)
    assert shown(5, "2027-03-01", at="2027-03-01") == []
    assert shown(5, "2027-03-01", at="2027-03-02") == ["2027-03-02 00:00"]
