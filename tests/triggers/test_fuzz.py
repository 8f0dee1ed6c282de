"""Damaged input gives a working result or a refusal, never a crash."""

import random
import re

import pytest

from django_tickwheel.errors import InvalidTask
from django_tickwheel.triggers import BrokenTrigger, Schedule, describe, read_calendar, read_schedule

from .helpers import NOW, schedule
from .test_cron_cases import VALID
from .test_rrule import random_rule

ZONES = ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Kiritimati", "America/Santiago"]
ODD = [
    *"*/,-#?LW.:;= \0\ud800\u0663\u00b2\u0131%",
    "..",
    "0",
    "7",
    "29",
    "31",
    "60",
    "366",
    "9998",
    "9" * 30,
    "",
]
DURATIONS = ["1h30m", "90 seconds", "P1DT5M", "2 days, 00:05:00.5", "1.5"]
MOMENTS = ["2027-03-28 02:30", "9998-12-31T23:59:59.5+01:00", "1970-01-01"]
ENTRIES = {
    "holidays": ["DE-BY", "us/ca"],
    "dates": ["2027-12-24", "02-29"],
    "windows": ["2027-01-15..2028-01-05", "12-15 10:00..03-05", "22:00..04:00", "1970-01-01..9998-12-31"],
}


def damage(chance, text):
    tokens = re.findall(r"\d+|[A-Za-z]+|.", text)
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(tokens))
        number = str(chance.randrange(10 ** chance.randint(1, 4)))
        tokens[at : at + chance.randrange(2)] = [
            chance.choice([number, chance.choice(ODD), chance.choice(tokens)])
        ]
    return "".join(tokens)


def random_input(chance, kind):
    if kind in ENTRIES:
        return {kind: [damage(chance, chance.choice(ENTRIES[kind])) for _ in range(chance.randint(1, 2))]}
    samples = {"cron": [case["expr"] for case in VALID], "interval": DURATIONS, "at": MOMENTS}
    text = random_rule(chance) if kind == "rrule" else chance.choice(samples[kind])
    start = chance.choice([None, None, "2020-02-29 02:30", "9998-12-30"])
    return {kind: damage(chance, text), "timezone": chance.choice(ZONES), "start_time": start}


def works(kind, options):
    """Whether the input was accepted. If so, its stored form reads back and gives rising instants."""
    try:
        read = read_calendar("c", **options) if kind in ENTRIES else read_schedule(options)
    except InvalidTask as refused:
        assert list(refused.message_dict) == [kind]
        return False
    if kind in ENTRIES:
        assert read_calendar("c", **{kind: getattr(read, kind)}) == read
        subject = schedule(interval="7h", calendars=[read], timezone="Europe/Berlin")
    else:
        assert read_schedule(options | {kind: read.trigger_config}) == read
        assert not describe(read).startswith(read.trigger)
        subject = Schedule(read, NOW)
    try:
        instants = subject.between(NOW, 2**62, 5)
    except BrokenTrigger as broken:
        assert re.search("calendars leave out|so rarely", str(broken))
        return True
    assert instants == sorted(set(instants))
    assert not any(map(subject.excludes, instants))
    return True


@pytest.mark.parametrize("kind", ["cron", "interval", "at", "rrule", *ENTRIES])
def test_damaged_input(kind):
    chance = random.Random(kind)
    assert {works(kind, random_input(chance, kind)) for _ in range(250)} == {True, False}
