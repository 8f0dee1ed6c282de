from datetime import UTC, datetime

import pytest

from tests.importers.helpers import REPORT, entries, instants, only, q_schedule, trigger
from tests.support.rig import NOON, after

pytestmark = pytest.mark.usefixtures("rig")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"schedule_type": "I", "minutes": 5}, ("interval", "5m")),
        ({"schedule_type": "BW"}, ("rrule", "FREQ=WEEKLY;INTERVAL=2")),
        ({"schedule_type": "M"}, ("rrule", "FREQ=MONTHLY")),
        ({"schedule_type": "C", "cron": "10 12 * * * 30"}, ("cron", "30 10 12 * * *")),
        ({"schedule_type": "C", "cron": "0 9 1 * 1"}, ("cron", "0 9 1 * mon")),
    ],
)
def test_types(values, expected):
    q_schedule(**values)
    assert trigger(only("django-q2")) == expected


@pytest.mark.parametrize(
    ("args", "kwargs", "expected"),
    [
        ("7", None, ([7], None)),
        ("(7, '2027-05-01')", "", ([7, "2027-05-01"], None)),
        ("", "team=7, dry_run=True", (None, {"team": 7, "dry_run": True})),
        ("()", "{'team': 7, 'q_options': {'group': 'g'}, 'task_name': 'x', 'save': 0}", (None, {"team": 7})),
    ],
)
def test_arguments(args, kwargs, expected):
    q_schedule(func=REPORT, args=args, kwargs=kwargs)
    new = only("django-q2")["new"]
    assert (new.get("args"), new.get("kwargs")) == expected


def test_options_carry_over_or_are_pointed_out(settings):
    q_schedule(kwargs="q_options={'timeout': 30}", hook="shop.hooks.done", cluster="slow")
    entry = only("django-q2")
    assert (entry["new"]["timeout"], entry["new"]["misfire"]) == ("30s", "all")
    assert ["shop.hooks.done" in entry["differences"][0], "slow" in entry["differences"][1]] == [True, True]
    settings.Q_CLUSTER = {"catch_up": False}
    assert "misfire" not in only("django-q2")["new"]


def test_repeats_end_or_pause_it():
    q_schedule(repeats=2, name="twin")
    q_schedule(repeats=0, name="twin")
    twice, spent = entries("django-q2", "--apply")
    assert instants(twice) == [after("10m"), after("70m")]
    assert (spent["status"], spent["paused"]) == ("stored", True)


@pytest.mark.parametrize(
    ("values", "status", "reason"),
    [
        ({"schedule_type": "O", "repeats": 0, "next_run": NOON}, "left_out", "has run"),
        ({"next_run": None}, "left_out", "no next run"),
        ({"schedule_type": "M", "next_run": datetime(2027, 3, 31, 9, tzinfo=UTC)}, "untranslatable", "April"),
        ({"schedule_type": "C", "cron": "R 9 * * *"}, "untranslatable", "jitter"),
        ({"args": "__import__('os').getpid()"}, "untranslatable", "not Python literals"),
        ({"kwargs": "fail=1)(seconds=2"}, "untranslatable", "not Python literals"),
        ({"intended_date_kwarg": "due"}, "untranslatable", "scheduled_for"),
    ],
)
def test_what_is_not_imported_says_why(values, status, reason):
    q_schedule(**values)
    entry = only("django-q2")
    assert entry["status"] == status
    assert reason in entry["reason"]
