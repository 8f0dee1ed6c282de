import random
import sys
from datetime import date, datetime, time

import pytest

from django_tickwheel.instants import MINUTE, to_datetime
from django_tickwheel.triggers import BrokenTrigger, CalendarRules, read_calendar

from .helpers import BERLIN, NOW, Calling, Step, micros, refusal, schedule, shown


def without(calendar, **options):
    return schedule(calendars=[read_calendar("c", **calendar)], **options)


def read(options):
    return read_calendar(**{"name": "c", **options})


def test_input_is_reduced_to_text_that_reads_back():
    rules = read_calendar(
        " Office  Closed",
        holidays=["de", "de-by", "DE/BY", "DEU bayern"],
        dates="12-24\r\n\n 2027/5/7 \n2-29",
        windows=[
            (date(2027, 12, 15), "2028-01-05"),
            (datetime(2027, 3, 1, 22), "2027-03-02T04:00:30"),
            (time(22), "4:00"),
            "12-15 to 1-5",
        ],
    )
    assert rules == CalendarRules(
        "office closed",
        ("DE", "DE-BY"),
        ("02-29", "12-24", "2027-05-07"),
        ("12-15..01-05", "2027-03-01 22:00..2027-03-02 04:00:30", "2027-12-15..2028-01-05", "22:00..04:00"),
    )
    assert {rules} == {
        read_calendar(rules.name, holidays=rules.holidays, dates=rules.dates, windows=rules.windows)
    }


@pytest.mark.parametrize(
    ("argument", "value", "says"),
    [
        ("name", " ", "printable text"),
        ("name", "x" * 101, "100 characters"),
        ("holidays", "XX", "No holidays"),
        ("holidays", "DE-XX", "no region"),
        ("dates", "01/02/2027", "day or month first"),
        ("dates", "01/02", "day or month first"),
        ("dates", "2027-02-29", "not a valid time"),
        ("dates", "2027-03-01 10:00", "as a window"),
        ("dates", 5, "Expected text"),
        ("dates", ["12-24"] * 5001, "5,000"),
        ("windows", "2027-12-15", "start and an end"),
        ("windows", "2027-12-15..2027-01-05", "end after"),
        ("windows", "2027-12-15..01-05", "alike"),
        ("windows", "10:00..10:00", "nothing or everything"),
        ("windows", [(datetime.fromisoformat("2027-01-01T00:00Z"), "2028-01-01")], "time zone"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(argument, value, says):
    assert says in refusal(argument, read, **{argument: value})


def test_a_missing_holidays_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays", None)
    assert "django-tickwheel[holidays]" in refusal("holidays", read, holidays="DE")
    with pytest.raises(BrokenTrigger, match="need a package"):
        schedule(interval=1, calendars=[CalendarRules("stored", ("FR",))])


def test_german_working_days_except_the_december_freeze():
    calendars = [read_calendar("bavaria", holidays="DE-BY"), read_calendar("freeze", windows="12-15..01-05")]
    options = {"cron": "0 9 * * mon-fri", "timezone": BERLIN, "exclude": ["Bavaria", "freeze"]}
    days = shown(3, "2027-12-14", find_calendars=lambda names: calendars, **options)
    assert days == ["2027-12-14 09:00", "2028-01-07 09:00", "2028-01-10 09:00"]  # 6 January is a holiday.


def test_days_are_those_of_the_tasks_zone():
    subject = without({"dates": "2027-03-02"}, interval="1h", timezone="Pacific/Auckland")
    assert subject.excludes(NOW)
    assert subject.first(NOW) == micros("2027-03-03 00:00+13:00")


def test_29_february_leaves_other_years_alone():
    subject = without({"dates": "02-29"}, cron="@daily")
    assert subject.next_after(micros("2027-02-28")) == micros("2027-03-01")
    assert subject.next_after(micros("2028-02-28")) == micros("2028-03-01")


def test_one_offs_and_fixed_delays():
    march = {"windows": "2027-03-01..2027-03-31"}
    assert without(march, at="2027-03-05").first(NOW) is None
    assert without(march, repeat_after="1m").next_after(NOW) == micros("2027-04-01")


def test_a_long_blackout_costs_a_few_steps():
    asked = []
    counting = Calling(lambda instant: asked.append(instant) or Step("1s").next_after(instant))
    assert without({"windows": "2027-01-01..2059-12-31"}, trigger=counting).first(NOW) == micros("2060-01-01")
    assert len(asked) < 5


def test_a_schedule_that_is_always_excluded_is_broken_unless_it_ends():
    nights = {"windows": "22:00..04:00"}
    with pytest.raises(BrokenTrigger, match="every instant for 10 years"):
        without(nights, cron="0 3 * * *").first(NOW)
    assert without(nights, cron="0 3 * * *", end_time="2028-01-01").first(NOW) is None


@pytest.mark.parametrize("day", ["2027-03-27", "2027-10-30"])
def test_skipping_agrees_with_checking_each_instant_over_a_clock_change(day):
    chance, start = random.Random(day), micros(day)
    grid = range(start, start + 2880 * MINUTE, 10 * MINUTE)
    clocks = [f"{to_datetime(instant, schedule(interval=1, timezone=BERLIN).zone):%H:%M}" for instant in grid]
    for _ in range(40):
        a, b = chance.sample([f"0{hour}:{minute}" for hour in range(5) for minute in ("00", "15", "40")], 2)
        subject = without({"windows": f"{a}..{b}"}, anchor=start, interval="10m", timezone=BERLIN)
        allowed = [
            instant
            for instant, clock in zip(grid, clocks, strict=True)
            if not (a <= clock < b if a < b else clock >= a or clock < b)
        ]
        assert subject.between(grid[0], grid[-1], 1000) == allowed, (a, b)
