import random
from datetime import datetime, timedelta
from itertools import islice

import pytest
from dateutil.rrule import rrulestr

from django_tickwheel.errors import InvalidTask
from django_tickwheel.triggers import preview

from .helpers import BERLIN, NOW, micros, refusal, schedule, shown


def random_rule(chance):
    def some(*values):
        return ",".join(map(str, chance.sample(values, chance.randint(1, 3))))

    freq = chance.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"])
    parts = {
        "INTERVAL": chance.choice([2, 3, 5, 7, 13]),
        "BYMONTH": some(*range(1, 13)),
        "BYDAY": some("MO", "TU", "WE", "FR", "SU"),
        "BYHOUR": some(*range(24)),
        "BYMINUTE": some(*range(60)),
        "BYSECOND": some(*range(60)),
        "WKST": chance.choice(["SU", "TH"]),
        "COUNT": chance.randint(1, 12),
    }
    if freq != "WEEKLY":
        parts["BYMONTHDAY"] = some(1, 13, 29, 31, -1, -3)
    if freq in ("YEARLY", "MONTHLY") and chance.random() < 0.4:
        parts["BYDAY"] = some("1MO", "2TU", "-1FR", "4SU", "-2WE")
    elif freq == "YEARLY":
        parts |= {"BYWEEKNO": some(1, 20, 52, 53, -1), "BYYEARDAY": some(1, 100, 366, -1)}
    chosen = {name: value for name, value in parts.items() if chance.random() < 0.3}
    if any(name.startswith("BY") for name in chosen) and chance.random() < 0.3:
        chosen["BYSETPOS"] = some(1, 2, -1, -2)
    return ";".join(f"{name}={value}" for name, value in {"FREQ": freq, **chosen}.items())


@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_dateutil(seed):
    chance, compared = random.Random(seed), 0
    for _ in range(100):
        rule = random_rule(chance)
        start = datetime(2027, 1, 1) + timedelta(seconds=chance.randrange(10**8))
        if "WEEKLY" in rule and "BYSETPOS" in rule:  # dateutil cuts the first week short at the start.
            start -= timedelta((start.weekday() - (6 if "WKST=SU" in rule else 3 * ("WKST" in rule))) % 7)
        if "SECONDLY" in rule and ("BYHOUR" in rule or "BYSETPOS" in rule):
            continue  # dateutil takes seconds over these.
        try:
            ours = preview(10, "2026-01-01", rrule=rule, start_time=start, timezone="UTC")
        except InvalidTask as refused:
            assert "never fires" in refused.messages[0]
            continue
        if "BYWEEKNO" in rule and "DAY=" not in rule:  # dateutil takes the whole week.
            rule += f";BYDAY={start:%a}"[:-1].upper()
        assert [t.replace(tzinfo=None) for t in ours] == list(islice(rrulestr(rule, dtstart=start), 10)), rule
        compared += 1
    assert compared > 75


@pytest.mark.parametrize("after", ["2027-03-28 00:10", "2027-10-31 00:10"])
@pytest.mark.parametrize(
    ("rule", "cron"),
    [
        ("FREQ=DAILY;BYHOUR=2;BYMINUTE=30", "30 2 * * *"),
        ("FREQ=HOURLY;BYHOUR=1,2,3", "0 1-3 * * *"),
        ("FREQ=HOURLY", "0 * * * *"),
        ("FREQ=MINUTELY;INTERVAL=30;BYHOUR=2", "*/30 2 * * *"),
    ],
)
def test_daylight_saving_is_as_for_cron(rule, cron, after):
    common = {"form": "%c%z", "timezone": BERLIN, "start_time": "2027-01-01"}
    assert shown(6, after, rrule=rule, **common) == shown(6, after, cron=cron, **common)


def test_a_rule_thousands_of_years_old():
    old = schedule(rrule="FREQ=SECONDLY;INTERVAL=10", start_time="1970-01-01")
    assert old.next_after(micros("9000-01-01 00:00:01")) == micros("9000-01-01 00:00:10")


def test_count_gives_that_many_runs_with_or_without_a_start_time():
    assert shown(9, "2027-03-01 12:00:00.5", "%d", rrule="FREQ=DAILY;COUNT=2") == ["02", "03"]
    assert shown(9, "2027-01-01", "%d", rrule="FREQ=DAILY;COUNT=2", start_time="2027-03-01 12:00:00.5") == [
        "01",
        "02",
    ]
    assert schedule(rrule="FREQ=DAILY;COUNT=2", start_time="2020-01-01").first(NOW) is None


@pytest.mark.parametrize(
    ("until", "count"), [("20270303", 3), ("2027-03-03", 3), ("20270303T083000", 2), ("20270303T080000Z", 3)]
)
def test_until_is_inclusive(until, count):
    rule = f"FREQ=DAILY;UNTIL={until}"
    assert len(preview(9, "2027-01-01", rrule=rule, start_time="2027-03-01 09:00", timezone=BERLIN)) == count


def test_plain_and_numbered_weekdays_add_up():
    assert shown(3, "2027-03-01", "%a %d", rrule="FREQ=MONTHLY;BYDAY=TU,1FR") == [
        "Tue 02",
        "Fri 05",
        "Tue 09",
    ]


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("", "FREQ must be"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL takes"),
        ("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "never fires, or"),
        ("FREQ=SECONDLY;BYHOUR=1;BYSETPOS=2", "never fires, or"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=MO", "give it a start time"),
        ("FREQ=YEARLY;BYMONTH=2", "give it a start time"),
        ("FREQ=DAILY;COUNT=10001", "10,000"),
        ("FREQ=DAILY;INTERVAL=29;BYMONTHDAY=1;COUNT=9999", "use UNTIL"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20300101", "COUNT with UNTIL"),
        ("FREQ=DAILY;UNTIL=20300230", "Write UNTIL"),
        ("FREQ=WEEKLY;BYDAY=1MO", "does not allow"),
        ("FREQ=WEEKLY;BYMONTHDAY=1", "does not allow"),
        ("FREQ=MONTHLY;BYDAY=6MO", "too far"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "cannot be 0"),
        ("FREQ=DAILY;BYSETPOS=1", "another BY part"),
        ("FREQ=DAILY;FREQ=DAILY", "twice"),
        ("FREQ=YEARLY;BYEASTER=0", "not part of a rule"),
        ("DTSTART:20270101\nRRULE:FREQ=DAILY", "start time"),
        ("RRULE:FREQ=DAILY\nEXDATE:20270101", "exclude a calendar"),
    ],
)
def test_refusals_name_the_cause(rule, says):
    assert says in refusal("rrule", rrule=rule)


def test_a_rule_that_never_fires_from_its_start_time():
    assert "never fires" in refusal("rrule", rrule="FREQ=HOURLY;INTERVAL=2;BYHOUR=3", start_time="2027-01-01")
    assert "never fires" in refusal("rrule", rrule="FREQ=DAILY;UNTIL=20260101", start_time="2027-01-01")


def test_a_week_number_alone_takes_the_weekday_of_the_start():
    days = shown(2, "2027-01-01", "%a %F", rrule="FREQ=YEARLY;BYWEEKNO=20", start_time="2027-01-06")
    assert days == ["Wed 2027-05-19", "Wed 2028-05-17"]


@pytest.mark.parametrize(
    ("rule", "first"),
    [
        ("FREQ=DAILY;BYHOUR=9", "09:00:00"),
        ("FREQ=HOURLY;BYMINUTE=45", "14:45:00"),
        ("FREQ=MINUTELY;INTERVAL=10;BYHOUR=14", "14:47:00"),
        ("FREQ=DAILY", "14:37:12"),
    ],
)
def test_a_named_time_owes_nothing_to_the_moment_of_adding(rule, first):
    assert shown(1, "2027-03-01 14:37:12", "%T", rrule=rule) == [first]
