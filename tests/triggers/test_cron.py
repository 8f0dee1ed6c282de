import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from django_tickwheel.triggers import preview, read_schedule

from .helpers import BERLIN, refusal, shown


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("0 12 * * * 2028", "cannot be a year"),
        ("0 9 ? * MON-FRI *", "cannot be a year"),
        ("0 9 1 * ? *", "cannot be a year"),
        ("0 0 12 ? * 2", "Quartz"),
        ("0 0 12 ? * 6#3 2030", "Quartz"),
        ("0 0 */2 * mon", "both match or either"),
        ("0 0 1 * */2", "both match or either"),
        ("*/90 * * * *", "maximum of 59"),
        ("0 */25 * * *", "maximum of 23"),
        ("0 22-2/2 * * *", "wraps"),
        ("0 0 * * 1/2", "where it ends"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31W 4,6 *", "never fires"),
        ("0 0 0 29 2 * 2027", "never fires"),
        ("R * * * *", "jitter"),
        ("H(0-29) * * * *", "jitter"),
        ("@reboot", "not a time"),
        ("0 5 * * * /usr/bin/backup", "without the command"),
        ("0 5 * * 1 root run-parts --report /etc/cron.daily", "command: '0 5 * * 1'"),
        ("@daily backup", "command: '@daily'"),
        ("@reboot backup", "not a time"),
        ("0 5 * * *\n0 6 * * *", "several"),
        ("CRON_TZ=Berlin 0 5 * * *", "not a time zone"),
        ("0 0 0 * * * 2030-2028", "backwards"),
        ("0 0 * * L", "missing"),
        ("? * * * *", "as the minute"),
    ],
)
def test_refusals_name_the_cause(text, says):
    assert says in refusal("cron", cron=text)


@pytest.mark.parametrize(
    ("line", "stored", "zone"),
    [
        ("0 9 * * mon,wed, fri", "0 9 * * mon,wed,fri", None),
        ("0\t9 , 17 * * MON - FRI  # office", "0 9,17 * * mon-fri", None),
        ("'0 9 * * fri#3'", "0 9 * * fri#3", None),
        ("CRON_TZ=Europe/Berlin 0 9 * * *", "0 9 * * *", BERLIN),
        ('# m h dom mon dow\r\nMAILTO=ops\r\nTZ="europe/berlin"\r\n@daily\r\n', "@daily", BERLIN),
    ],
)
def test_lines_from_a_crontab(line, stored, zone):
    clean = read_schedule({"cron": stored, "timezone": zone, "start_time": "2027-01-01"})
    assert read_schedule({"cron": line, "start_time": "2027-01-01"}) == clean
    as_a_model = {"trigger": "cron", "trigger_config": line, "timezone": zone, "start_time": "2027-01-01"}
    assert read_schedule(as_a_model) == clean


def test_two_zones_are_refused():
    assert "is UTC" in refusal("cron", cron="TZ=Europe/Berlin 0 9 * * *", timezone="UTC")


def test_a_step_of_the_whole_field():
    assert shown(2, "2027-03-01 09:30", "%H:%M", cron="*/60 * * * *") == ["10:00", "11:00"]
    assert shown(2, "2027-03-01 09:30", "%d %H:%M", cron="0 */24 * * *") == ["02 00:00", "03 00:00"]


def test_times_that_only_fall_in_a_gap_are_refused():
    assert "go forward" in refusal("cron", cron="*/15 2 * 3 0L", timezone=BERLIN)


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("0 0 31W * *", ["2027-03-31", "2027-05-31", "2027-07-30"]),
        ("0 0 29W 2 *", ["2028-02-29", "2032-02-27", "2036-02-29"]),
        ("0 0 * 2 1#5", ["2044-02-29", "2072-02-29", "2112-02-29"]),
        ("0 0 * * sat-tues", ["2027-02-02", "2027-02-06", "2027-02-07"]),
    ],
)
def test_rare_days(text, days):
    assert shown(3, "2027-02-01", "%Y-%m-%d", cron=text) == days


def random_field(chance, low, high, *extras):
    a, b = sorted(chance.sample(range(low, high + 1), 2))
    return chance.choice(["*", "*", f"{a}", f"{a},{b}", f"{a}-{b}", f"{a}-{b}/2", *extras])


@pytest.mark.parametrize("zone", ["UTC", BERLIN, "America/New_York", "Asia/Kathmandu"])
def test_it_agrees_with_cronsim(zone):
    chance = random.Random(zone)
    for _ in range(150):
        fields = [
            random_field(chance, 0, 59, "*/15"),
            random_field(chance, 0, 23, "*/2", "2", "1-3"),
            random_field(chance, 1, 28, "*", "L", "LW"),
            random_field(chance, 1, 12, "*", "*", "*/3"),
            random_field(chance, 0, 7, "*", "5L", "1#2"),
        ]
        # Mostly just before a clock change in Europe or America.
        day = datetime.fromisoformat(chance.choice(["2027-03-14", "2027-03-28", "2027-10-31", "2027-11-07"]))
        after = day.replace(tzinfo=ZoneInfo(zone)) - timedelta(minutes=chance.randrange(600))
        text = " ".join(fields)
        ours = preview(12, after, cron=text, timezone=zone)
        theirs = islice(CronSim(text, after), 12)
        assert [t.astimezone(UTC) for t in ours] == [t.astimezone(UTC) for t in theirs], (text, after)


def test_a_day_that_next_comes_after_the_last_year_ends_the_schedule():
    assert preview(1, "9998-12-30", cron="0 12 29 2 *") == []
