"""Large calendars are read once, however many tasks, combinations and zones use them."""

import random
from datetime import date, timedelta
from itertools import combinations
from unittest.mock import Mock, patch

import pytest

from django_tickwheel import scheduler
from django_tickwheel.models import Calendar
from django_tickwheel.triggers import BrokenTrigger, calendar_syntax, exclusions, read_calendar
from django_tickwheel.triggers.stretches import JoinedStretches, Stretches

from .helpers import BERLIN, NOW, schedule


def counted(monkeypatch, module, name):
    monkeypatch.setattr(module, name, spy := Mock(wraps=getattr(module, name)))
    return spy


def days(count):
    return [date(2027, 1, 1) + timedelta(number) for number in range(count)]


@pytest.mark.django_db
def test_loading_tasks_again_parses_no_entry_until_a_calendar_changes(monkeypatch):
    names = ["a", "b", "c"]
    for name in names:
        Calendar(name=name, dates="\n".join(map(str, days(20)))).save()

    def load(size, zone):
        found = scheduler.storage.calendars.find(names)
        chosen = combinations(found.values(), size)
        return [schedule(calendars=each, interval="1h", timezone=zone).excludes(NOW) for each in chosen]

    load(1, "UTC")
    parsed = counted(monkeypatch, calendar_syntax, "parse_point")
    assert load(1, "UTC") + load(2, BERLIN) + load(3, "Asia/Tokyo") == [False] * 7
    assert parsed.call_count == 0

    scheduler.set_calendar("b", dates="2027-03-01")
    assert sorted(load(1, "UTC")) == [False, False, True]


@pytest.mark.parametrize("count", [300, 5000])
def test_tasks_with_one_cron_share_a_long_search_even_if_it_fails(monkeypatch, count):
    mornings = [read_calendar("mornings", windows=[f"{day} 08:00..{day} 10:00" for day in days(count)])]

    def answer():
        try:
            return schedule(calendars=mornings, cron="0 9 * * *").next_after(NOW)
        except BrokenTrigger as error:
            return str(error)

    first = answer()
    assert isinstance(first, str) == (count == 5000)
    looked = counted(monkeypatch, exclusions, "wall_at")
    assert answer() == first
    assert looked.call_count == 0


@pytest.mark.parametrize("seed", range(20))
def test_joined_stretches_answer_as_merged_ones(seed):
    chance = random.Random(seed)
    parts = [[(at, at + chance.randrange(5)) for at in chance.sample(range(100), 15)] for _ in range(3)]
    joined = JoinedStretches(map(Stretches, parts))
    merged = Stretches(each for part in parts for each in part)
    for point in chance.choices(range(-2, 108), k=500):
        assert joined.remaining(point) == merged.remaining(point)


def test_each_entry_is_parsed_once():
    with patch.object(calendar_syntax, "parse_point", wraps=calendar_syntax.parse_point) as parse:
        rules = read_calendar("c", dates="2027-12-24\n2027-12-31", windows="2027-08-01..2027-08-14")
        assert rules.stretches.once
    assert parse.call_count == 4
