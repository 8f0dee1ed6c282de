import pytest
from django.utils import translation

from django_tickwheel.triggers import describe, read_schedule

from .helpers import BERLIN, Step


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"interval": "90m", "jitter": 30}, "Every 1 hour 30 minutes, up to 30 seconds later"),
        ({"repeat_after": 30}, "30 seconds after each run ends"),
        ({"at": "2027-03-01T08:00Z", "timezone": BERLIN}, "Once at 2027-03-01 09:00 (Europe/Berlin)"),
        (
            {"interval": "2d", "start_time": "2027-01-01", "end_time": "2028-01-01", "exclude": "freeze"},
            "Every 2 days, from 2027-01-01 00:00, until 2028-01-01 23:59:59, except freeze (UTC)",
        ),
        ({"cron": "0 30 9 * * monday-friday"}, "At 09:30, Monday through Friday (UTC)"),
        ({"cron": "0 3 * april fridayL"}, "At 03:00, on the last Friday of the month, only in April (UTC)"),
        ({"cron": "0 0 * * 1-5/2"}, "At 00:00, only on Monday, Wednesday, and Friday (UTC)"),
        ({"cron": "0 0 13 2 5"}, "At 00:00, on day 13 of the month, or on Friday, only in February (UTC)"),
        (
            {"cron": "0 0 13 * 5#3"},
            "At 00:00, on day 13 of the month, or on the third Friday of the month (UTC)",
        ),
        (
            {"cron": "0 9-17 * * 0-7"},
            "At 0 minutes past the hour, between 09:00 and 17:59, Sunday through Saturday (UTC)",
        ),
        ({"cron": "0 0 L,15 * *"}, "At 00:00, on day 15 of the month, or on the last day of the month (UTC)"),
        ({"cron": "0 0 * * 1,5#3"}, "At 00:00, only on Monday, or on the third Friday of the month (UTC)"),
        ({"rrule": "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH"}, "Every 2 weeks, on Monday and Thursday (UTC)"),
        (
            {"rrule": "FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=9;BYMINUTE=0;COUNT=3"},
            "Every month, on the last Friday, at 09:00, 3 times (UTC)",
        ),
        ({"trigger": Step("30s")}, "test-step 30s"),
    ],
)
def test_words(options, words):
    assert describe(read_schedule({"timezone": "UTC", **options})) == words


@pytest.mark.parametrize("kind", ["gone", "cron", "rrule", "date", "interval"])
def test_what_cannot_be_read_is_shown_as_stored(kind):
    assert describe(read_schedule({"interval": 1})._replace(trigger=kind, trigger_config="?")) == f"{kind} ?"


def test_words_follow_the_active_language():
    spec = read_schedule({"cron": "0 9 * * mon"})
    assert "Monday" in describe(spec)
    with translation.override("de"):
        assert "Montag" in describe(spec)


@pytest.mark.parametrize(
    ("language", "monday"),
    [("de-at", "Montag"), ("ja", "月曜日"), ("zh-hans", "星期一"), ("sv", "måndag"), ("cs", "pondělí")],
)
def test_languages_whose_country_has_another_code(language, monday):
    with translation.override(language):
        words = describe(read_schedule({"cron": "0 9 * * mon", "timezone": "UTC"}))
    assert monday.lower() in words.lower()
    assert "At" not in words


@pytest.mark.parametrize(
    ("language", "options"),
    [
        ("fr", {"cron": "0 9 * * mon", "exclude": "freeze"}),
        ("sv", {"cron": "0 9 13 * fri"}),
        ("zh-hant", {"rrule": "FREQ=YEARLY;BYMONTH=5;BYDAY=1MO,2TH"}),
        ("ja", {"interval": "90m"}),
        ("cy", {"cron": "0 9 * may mon"}),
    ],
)
def test_what_cannot_all_be_translated_is_all_in_english(language, options):
    spec = read_schedule(options)
    english = describe(spec)
    with translation.override(language):
        assert describe(spec) == english


def test_a_list_with_a_wildcard_is_described_as_the_wildcard():
    assert describe(read_schedule({"cron": "15 3,* * * *"})) == describe(
        read_schedule({"cron": "15 * * * *"})
    )
