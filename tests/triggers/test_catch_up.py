import random

import pytest

from django_tickwheel.instants import MINUTE, SECOND
from django_tickwheel.triggers import read_calendar

from .helpers import BERLIN, NOW, Calling, Step, at_nine, micros, schedule

TEN_YEARS_ON = micros("2037-03-01 12:00")
NIGHTS = [read_calendar("nights", windows="22:00..04:00")]


@pytest.mark.parametrize(
    "options",
    [
        {"interval": "7m"},
        {"interval": "7m", "calendars": NIGHTS},
        {"interval": "7m", "end_time": "2027-03-03"},
        {"cron": "*/5 * * * *", "timezone": BERLIN},
        {"cron": "* * * * *", "end_time": "2027-03-03"},
        {"cron": "* 0-4 9 * * *"},
        {"rrule": "FREQ=MINUTELY;INTERVAL=7;BYDAY=MO,FR"},
        {"trigger": Step("7m")},
        {"trigger": Step("7m"), "calendars": NIGHTS},
        {"trigger": Calling(lambda instant: Step("7m").next_after(instant.replace(microsecond=0)))},
        {"trigger": Calling(at_nine)},
    ],
)
def test_it_agrees_with_a_plain_walk(options):
    subject, chance = schedule(**options), random.Random(1)
    walked = [subject.first(NOW)]
    while len(walked) < 4000 and (following := subject.next_after(walked[-1])):
        walked.append(following)
    for _ in range(8):
        now = chance.randrange(walked[0], walked[-1]) if len(walked) == 4000 else TEN_YEARS_ON
        due = [instant for instant in walked if instant <= now]
        for keep in (1, 1500):
            count, exact, latest = subject.elapsed(walked[0], now, keep)
            assert latest == due[-keep:]
            assert count == len(due) if exact else len(latest) <= count <= len(due)
            assert exact or len(due) > 1000


@pytest.mark.parametrize("keep", [1, 10_000])
@pytest.mark.parametrize(
    "options", [{"interval": 1}, {"cron": "* * * * * *"}, {"rrule": "FREQ=SECONDLY"}, {"trigger": Step("1s")}]
)
def test_ten_years_of_seconds(options, keep):
    count, exact, latest = schedule(**options).elapsed(NOW + SECOND, TEN_YEARS_ON + 5, keep)
    assert latest == [TEN_YEARS_ON - back * SECOND for back in reversed(range(keep))]
    assert exact == ("interval" in options)
    assert count == (TEN_YEARS_ON - NOW) // SECOND if exact else count > keep


def test_a_dense_stretch_long_ago():
    subject = schedule(cron="* * * * 6 * 2027")
    assert subject.elapsed(subject.first(NOW), TEN_YEARS_ON, 1).latest == [micros("2027-06-30 23:59:59")]


def test_a_shared_answer_cannot_be_spoiled():
    minutely = schedule(cron="* * * * *")
    minutely.elapsed(NOW, NOW + MINUTE, 1).latest.clear()
    assert minutely.elapsed(NOW, NOW + MINUTE, 1) == (2, True, [NOW + MINUTE])


@pytest.mark.parametrize("options", [{"at": "2027-03-01 12:00"}, {"repeat_after": 1}])
def test_only_one_instant_can_be_owed(options):
    assert schedule(**options).elapsed(NOW, TEN_YEARS_ON, 10_000) == (1, True, [NOW])
