from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_tickwheel.triggers import describe_duration, format_duration, parse_duration

SPELLINGS = {
    0.5: ["500ms", "0.5s", ".5", "500 MS", 0.5, Decimal("0.5"), "PT0.5S", "00:00:00.5"],
    90: [90, "90", "90 seconds", " 1m  30s ", "1 minute and 30 seconds", "1 Min, 30 sec"],
    300: ["PT5M", "pt5m", "00:05:00", "5m", timedelta(minutes=5)],
    5400: ["1h30m", "1.5h", "1H30M", "1:30:00"],
    172_800: ["2 Days", "P2D", "2 00:00:00", "2 days, 0:00:00", "48:00:00"],
    604_800: ["1w", "P1W"],
}


@pytest.mark.parametrize(("seconds", "typed"), [(s, typed) for s, all in SPELLINGS.items() for typed in all])
def test_spellings(seconds, typed):
    assert parse_duration(typed) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("5:00", "'5h00m' or '5m00s'"),
        ("5M", "write '5m'"),
        ("1 month", "'30d'"),
        ("P1M", "vary in length"),
        ("1y", "vary in length"),
        ("1,5h", "not a duration"),
        ("1h30", "not a duration"),
        ("", "not a duration"),
        ("PT", "not a duration"),
        ("1h 2h", "twice"),
        ("-5s", "negative"),
        (timedelta(seconds=-1), "negative"),
        (True, "not bool"),
        (None, "not NoneType"),
        (float("nan"), "NaN"),
        (float("inf"), "100 years"),
        (10**400, "100 years"),
        ("36526d", "100 years"),
        ("9" * 50 + ":00:00", "100 years"),
        ("1" * 201, "200 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(typed, says):
    with pytest.raises(ValueError, match=says):
        parse_duration(typed)


def test_writing():
    assert format_duration(timedelta(minutes=90)) == "1h30m"
    assert format_duration(timedelta()) == "0s"
    assert describe_duration(timedelta(days=2, seconds=1)) == "2 days 1 second"


@settings(derandomize=True, deadline=None)
@given(st.timedeltas(timedelta(), timedelta(days=36_525)))
def test_what_is_written_reads_back(span):
    for text in (format_duration(span), describe_duration(span), str(span)):
        assert parse_duration(text) == span
