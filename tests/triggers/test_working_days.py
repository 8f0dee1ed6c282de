import random
from datetime import date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import pytest

from django_tickwheel.instants import MINUTE, to_datetime, to_micros
from django_tickwheel.triggers import (
    BrokenTrigger,
    describe,
    excluded_days,
    preview_with_excluded,
    read_calendar,
    read_schedule,
)

from .helpers import BERLIN, NOW, Calling, Step, at_nine, micros, refusal, schedule, shown

HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEKDAYS = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9;BYMINUTE=0;BYSECOND=0"
US = {"exclude": "us", "find_calendars": lambda names: [read_calendar("us", holidays="US")]}


def test_first_last_and_fourth_working_days_of_2027():
    last = shown(12, "2027-01-01", "%m-%d", cron="0 9 LW * *", on_excluded="previous", **US)
    assert (last[4], last[11]) == ("05-28", "12-30")
    assert shown(1, "2026-12-31", "%m-%d", cron="0 9 1W * *", on_excluded="next", **US) == ["01-04"]
    fourth = {"rrule": f"{WEEKDAYS};BYSETPOS=4", **US}
    assert shown(1, "2026-12-31", "%m-%d", **fourth) == ["01-06"]
    assert shown(2, "2026-12-31", "%m-%d", on_excluded="recount", **fourth) == ["01-07", "02-04"]


@pytest.mark.parametrize("typed", [" Previous ", "PREV", "previous working day", "preceding"])
def test_spellings(typed):
    spec = read_schedule({"cron": "0 9 * * *", "timezone": "UTC", "exclude": "us", "on_excluded": typed})
    assert describe(spec) == "At 09:00, moved to the previous working day if excluded by us (UTC)"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"cron": "@daily", "on_excluded": "nearest"}, "skip, next, previous, recount"),
        ({"cron": "@daily", "on_excluded": False}, "Expected text"),
        ({"cron": "@daily", "on_excluded": "recount"}, "BYSETPOS"),
        ({"rrule": WEEKDAYS, "on_excluded": "recount"}, "BYSETPOS"),
        ({"rrule": "FREQ=DAILY;BYHOUR=1,2;BYSETPOS=1", "on_excluded": "recount"}, "within one day"),
        ({"repeat_after": "1h", "on_excluded": "next"}, "waits"),
        ({"trigger": Step("1h"), "on_excluded": "next"}, "counts from its last"),
    ],
)
def test_refusals(options, says):
    assert says in refusal("on_excluded", **options)


def test_a_trigger_whose_every_instant_moves():
    assert shown(2, "2027-01-01", "%F", cron="0 9 25 12 *", on_excluded="next", **US) == [
        "2027-12-27",
        "2028-12-26",
    ]


def test_a_custom_trigger_moves_too():
    days = shown(3, "2027-05-29 12:00", "%m-%d", trigger=Calling(at_nine), on_excluded="next", **US)
    assert days == ["05-30", "06-01", "06-02"]


def test_a_skipped_time_moves_as_the_time_that_it_names():
    easter = [read_calendar("c", dates="2027-03-28")]
    subject = schedule(calendars=easter, cron="30 2 * * sun", timezone=BERLIN, on_excluded="next")
    assert subject.next_after(micros("2027-03-27")) == micros("2027-03-29 02:30+02:00")


@pytest.mark.parametrize("options", [{"on_excluded": "next"}, {"on_excluded": "recount"}])
def test_a_time_that_is_excluded_every_day_has_nowhere_to_go(options):
    mornings = [read_calendar("c", windows="08:00..10:00")]
    with pytest.raises(BrokenTrigger, match="10 years"):
        schedule(calendars=mornings, rrule=f"{WEEKDAYS};BYSETPOS=1", **options).first(NOW)


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        ({"cron": "0 9 LW * *"}, [("05-31", None), ("12-31", None)]),
        ({"cron": "0 9 LW * *", "on_excluded": "previous"}, [("05-31", "05-28"), ("12-31", "12-30")]),
        (
            {"rrule": f"{WEEKDAYS};BYSETPOS=4", "on_excluded": "recount"},
            [("01-06", "01-07"), ("07-06", "07-07"), ("09-06", "09-07")],
        ),
    ],
)
def test_a_preview_shows_what_calendars_did(options, moves):
    calendars = [read_calendar("us", holidays="US"), read_calendar("other", dates="03-20")]
    found = preview_with_excluded(
        12, "2027-01-01", find_calendars=lambda names: calendars, exclude="us, other", **options
    )
    assert [
        (f"{each.instant:%m-%d}", each.moved_to and f"{each.moved_to:%m-%d}") for each in found.excluded
    ] == moves
    assert {each.calendars for each in found.excluded} == {("us",)}


def random_case(chance):
    """Clocks change within each period: on a Sunday in Berlin, and around midnight on weekdays in Cairo."""
    zone = ZoneInfo(chance.choice([BERLIN, "Africa/Cairo"]))
    first = chance.choice(
        [date(2027, 4, 18) if "Cairo" in zone.key else date(2027, 3, 16), date(2027, 10, 18)]
    )
    windows = []
    for _ in range(chance.randint(1, 5)):
        start = datetime.combine(first, datetime.min.time()) + timedelta(chance.randrange(4, 18))
        start += timedelta(hours=chance.choice([0, 0, 5, 12]))
        windows.append((start, start + timedelta(hours=chance.choice([7, 24, 24, 48, 120]))))
    night = chance.random() < 0.2
    calendar = read_calendar("c", windows=windows + ["04:00..07:00"] * night)

    def excluded(wall):
        return any(a <= wall < b for a, b in windows) or (night and 4 <= wall.hour < 7)

    return zone, micros(str(first)), calendar, excluded


def assert_agrees(subject, expected, start, end, chance):
    assert subject.between(start, end, 10_000) == expected
    for after in [*chance.choices(range(start, end), k=5), *chance.choices(expected or [start], k=3)]:
        if later := [instant for instant in expected if instant > after]:
            assert subject.first(after) == later[0]
    if expected:
        assert subject.elapsed(expected[0], end, 3) == (len(expected), True, expected[-3:])
    assert not any(map(subject.excludes, expected))


@pytest.mark.parametrize("seed", range(4))
def test_moves_agree_with_moving_each_instant_in_turn(seed):
    chance = random.Random(seed)
    for _ in range(30):
        zone, start, calendar, excluded = random_case(chance)
        start, end = (
            start + chance.randrange(0, 8 * DAY, MINUTE),
            start + chance.randrange(14 * DAY, 30 * DAY),
        )
        trigger = chance.choice(
            [
                {"cron": chance.choice(["0 9 * * *", "0 6,18 * * sun,thu", "30 */2 * * sun,thu"])},
                {"interval": chance.choice(["1d", "7h", "170m", "3d"])},
                {"rrule": "FREQ=DAILY;INTERVAL=2;BYHOUR=13;COUNT=6"},
                {"at": to_datetime(chance.randrange(start, end))},
            ]
        )
        options = {
            "start_time": to_datetime(start),
            "end_time": to_datetime(end),
            "timezone": zone,
            **trigger,
        }
        step = chance.choice([1, -1])
        targets = {}
        for source in schedule(**options).between(start, end, 10_000):
            wall, target = to_datetime(source, zone).replace(tzinfo=None), source
            if excluded(wall):
                while excluded(wall) or wall.weekday() > 4:
                    wall += timedelta(step)
                    if abs(to_micros(wall.replace(tzinfo=zone)) - source) > 40 * DAY:
                        break
                target = to_micros(wall.replace(tzinfo=zone, fold=0))
                if to_datetime(target, zone).replace(tzinfo=None) != wall:  # The clocks skip it.
                    target -= target % HOUR
            targets[source] = target if start <= target <= end else None
        options["on_excluded"] = "next" if step > 0 else "previous"
        subject = schedule(calendars=[calendar], **options)
        expected = sorted(set(targets.values()) - {None})
        if "at" in trigger:
            assert [subject.first(end)] == (expected or [None])
        else:
            assert_agrees(subject, expected, start, end, chance)
        changed = [(source, target) for source, target in targets.items() if source != target]
        by_day = groupby(changed, lambda pair, zone=zone: to_datetime(pair[0], zone).date())
        assert [
            (to_micros(each.instant), each.moved_to and to_micros(each.moved_to))
            for each in excluded_days(read_schedule(options), NOW, [calendar], start, end)
        ] == [next(pairs) for _, pairs in by_day]


def test_recounting_agrees_with_counting_the_days_that_are_left():
    chance = random.Random(1)
    for _ in range(40):
        zone, start, calendar, excluded = random_case(chance)
        positions = chance.sample([1, 2, 4, 5, -1, -2], 2)
        monday = to_datetime(start).replace(tzinfo=None, hour=9)
        monday -= timedelta(monday.weekday())
        expected = set()
        for week in range(4):
            left = [at for day in range(5) if not excluded(at := monday + timedelta(7 * week + day))]
            expected |= {left[n - (n > 0)] for n in positions if abs(n) <= len(left)}
        rule = f"{WEEKDAYS.replace('MONTHLY', 'WEEKLY')};BYSETPOS={positions[0]},{positions[1]}"
        subject = schedule(calendars=[calendar], rrule=rule, timezone=zone, on_excluded="recount")
        start = to_micros(monday.replace(tzinfo=zone))
        instants = sorted(to_micros(wall.replace(tzinfo=zone)) for wall in expected)
        assert_agrees(subject, instants, start, start + 27 * DAY, chance)
