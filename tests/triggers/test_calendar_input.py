"""Dates, lists and .ics files as people keep them."""

import random
from io import BytesIO
from textwrap import indent
from zoneinfo import ZoneInfo

import pytest

from django_tickwheel.errors import InvalidTask
from django_tickwheel.triggers import parse_moment, read_calendar

from .helpers import BERLIN, NOW, micros, refusal, schedule, shown
from .test_calendars import read
from .test_fuzz import damage

EVE = ["2027-12-24"]
READABLE = [
    *[
        ("dates", text, EVE)
        for text in [
            "2027-12-24,Closed",
            '"Christmas Eve, half day";"2027-12-24"',
            "2027-12-24 - 2nd day of the break # 2027-12-25 stays open",
            "Christmas Eve 2027: 2027/12/24",
            "20271224",
            "2027-12-24 Weekly market closed",
            "2027-12-24 Eastern Orthodox Easter",
            "2027-12-24,Annual leave,1 day",
            "2027-12-24 12 Days of Christmas",
            "24.12.2027",
            "12/24/2027\tClosed",
            "Friday, December 24th, 2027",
            "24-Dec-2027",
            "2027-12-24 00:00:00",
            "2027-12-24 Christmas (observed for December 25)",
            "2027-12-24, 24th of December",
            "\ufeffOur holidays 2027\r\n\r\nNo.;Date;Name\r\n1;2027-12-24;Eve\r\n;;\r\n",
        ]
    ],
    ("dates", "24 Dec, 31.12.", ["12-24", "12-31"]),
    ("dates", "2027-12-24 Eve, 2027-12-25 Day", [*EVE, "2027-12-25"]),
    ("dates", "03/04/2027 Spring\n24/12/2027 Eve", ["2027-04-03", *EVE]),
    ("dates", "24.12.2027 - 31.12.2027 Closed", ["2027-12-24..2027-12-31"]),
    ("dates", "Start,End\n2027-12-24,2027-12-31", ["2027-12-24..2027-12-31"]),
    ("dates", "Weekends", ["weekends"]),
    ("windows", "22:00-04:00", ["22:00..04:00"]),
    ("windows", "Nightly backup: 22:00-04:00", ["22:00..04:00"]),
    ("windows", "10pm to 4:30 AM # backups", ["22:00..04:30"]),
    ("windows", "Freeze: Dec 15 \u2013 Jan 5", ["12-15..01-05"]),
    ("windows", "2027-03-01 22:00-04:00, Upgrade", ["2027-03-01 22:00..2027-03-02 04:00"]),
    ("windows", "Freeze,20271215,20280105", ["2027-12-15..2028-01-05"]),
    ("windows", "2:00-4:00 pm", ["14:00..16:00"]),
    ("windows", "11:00-1:00 pm", ["11:00..13:00"]),
    ("windows", "12:00-1:00 am", ["00:00..01:00"]),
    ("windows", "9:00am-5:00", ["09:00..17:00"]),
    ("windows", "10pm-04:00", ["22:00..04:00"]),
    ("windows", "2027-03-01 10:30-11:30pm", ["2027-03-01 22:30..2027-03-01 23:30"]),
    ("windows", "22:00-04:00 daily", ["22:00..04:00"]),
    ("dates", "12-24 every year", ["12-24"]),
    ("dates", "Eve 12-24, Day 12-25", ["12-24", "12-25"]),
    ("dates", "Betriebsferien vom 24.12.2027 bis 31.12.2027", ["2027-12-24..2027-12-31"]),
    ("dates", "Closed from 2027-12-24 up to 2027-12-31 (8 days)", ["2027-12-24..2027-12-31"]),
    ("holidays", "nyse, de-by # Munich", ["DE-BY", "NYSE"]),
]


def entries(**parts):
    rules = read_calendar("c", **parts)
    stored = {part: "\n".join(getattr(rules, part)) for part in ("holidays", "dates", "windows")}
    again = read_calendar("c", **stored)
    assert (again, again.entries) == (rules, rules.entries)
    return [*rules.holidays, *rules.dates, *rules.windows]


@pytest.mark.parametrize(("part", "text", "stored"), READABLE)
def test_what_has_one_meaning_is_read(part, text, stored):
    assert entries(**{part: text}) == stored


@pytest.mark.parametrize(
    ("part", "text", "says"),
    [
        ("dates", "03/04/2027, Closed", "write '2027-04-03' or '2027-03-04'"),
        ("dates", "03/04/2027\n24/12/2027\n12/25/2027", "day or month first"),
        ("dates", "24/12/27", "four digits"),
        ("dates", "24-Dec-27", "four digits"),
        ("dates", "2027-12-24\nGood Friday", "Cannot read 'good friday'"),
        ("dates", "2027-12-24, 25", "'25'"),
        ("dates", "2027-12-24, 2027-12", "'2027-12'"),
        ("dates", "1-3 Dec 2027", "name or says when"),
        ("dates", "Dec 24-26", "name or says when"),
        ("dates", "Christmas 2027: Dec 25", "name or says when"),
        ("dates", "2027-12-24 (until 2027-12-31)", "name or says when"),
        ("dates", "2027-12-24 through New Year", "name or says when"),
        ("dates", "Eve,2027-12-24,24/7 support", "'24/7'"),
        ("dates", "2027-12-24 Early close 1pm", "'1pm'"),
        ("windows", "22:00-04:00 on weekdays", "name or says when"),
        ("windows", "10.10-11.11", "name or says when"),
        ("dates", "from 2027-12-24", "'from'"),
        ("dates", "2027-12-24,2027-12-31,Closed", "two days or all between"),
        ("dates", "Shutdown,2027-12-24,2027-12-31,all sites", "two days or all between"),
        ("dates", "Fermé du 24.12.2027 au 31.12.2027", "two days or all between"),
        ("dates", "Start: 2027-12-24, End: 2027-12-31", "two days or all between"),
        ("dates", "Closed from 2027-12-24", "'closed from'"),
        ("dates", "Christmas Eve 2027-12-24 open 9-12", "'9-12' in"),
        ("dates", "Christmas Eve 12-24, open 9-12", "'9-12' in"),
        ("dates", "2-4pm", "'pm' in"),
        ("dates", "2027-12-24 open 9 to 12", "'open 9 to 12' in"),
        ("dates", "2027-12-24 every year", "'every year' in"),
        ("dates", "2027-12-24 Eve (yearly)", "'(yearly)' in"),
        ("dates", "2027-12-24 for 3 days", "'for 3 days' in"),
        ("windows", "2027-03-01 22:00-04:00 weekly", "'weekly' in"),
        ("windows", "2027-03-01 22:00-04:00 MEZ", "'mez' in"),
        ("windows", "2027-03-01 22:00-04:00 Eastern", "'eastern' in"),
        ("windows", "2027-03-01 22:00-04:00 Upgrade (CET)", "'(cet)' in"),
        ("windows", "2027-03-01 22:00-04:00 Berlin time", "'berlin time' in"),
        ("windows", "06:00-10pm", "only one end"),
        ("windows", "2027-03-01 2:00 - 2027-03-03 4:00pm", "only one end"),
        ("dates", "2027-02-30 Closed", "not a valid time"),
        ("dates", "Date,Name\n", "no dates"),
        ("dates", BytesIO(), "empty"),
        ("dates", "holidays.ics", "give a Path"),
        ("dates", b"2027-12-24 F\xeate", "UTF-8"),
        ("dates", "Start,End,Created\n2027-12-15,2028-01-05,2026-01-01", "needs a start and an end"),
        ("windows", "Sat 22:00-04:00", "'sat'"),
        ("windows", "2027-03-01 22:00..2027-03-02 04:00 CET", "'cet'"),
        ("dates", "BEGIN:VCALENDAR\nBEGIN:VEVENT", "cut short"),
        ("dates", "BEGIN:VCALENDAR\nEND:VCALENDAR", "no events"),
    ],
)
def test_what_has_two_is_refused(part, text, says):
    assert says in refusal(part, read, **{part: text})


def test_a_pair_shares_its_am_or_pm():
    assert entries(windows=[("2:00", "4:00 pm")]) == ["14:00..16:00"]


def ics(*events):
    body = "".join(
        f"BEGIN:VEVENT\nSUMMARY:Closed\n{event.replace(' ', chr(10))}\nEND:VEVENT\n" for event in events
    )
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{body}END:VCALENDAR\n".replace("\n", "\r\n")


FILE = ics(
    "DTSTART;VALUE=DATE:20271224 DTEND;VALUE=DATE:20271225",
    "DTSTART;VALUE=DATE:20270802 DURATION:P3D RDATE;VALUE=DATE:20270901",
    "DTSTART;VALUE=DATE:20270505 STATUS:CANCELLED",
    "UID:a DTSTART;VALUE=DATE:20201126 RRULE:FREQ=YEARLY;BYMONTH=11;BYDAY=4TH EXDATE;VALUE=DATE:20281123",
    "UID:a RECURRENCE-ID;VALUE=DATE:20291122 DTSTART;VALUE=DATE:20291123",
    "DTSTART;TZID=America/New_York:20270302T030000 DURATION:PT2H RRULE:FREQ=WEEKLY;COUNT=4",
)


def test_an_ics_file_as_text_bytes_path_or_open_file(tmp_path):
    path = tmp_path / "closed.ics"
    path.write_bytes(FILE.encode("utf-8-sig"))
    with path.open() as file:
        given = [FILE, indent(FILE, "    "), path.read_bytes(), path, [path], file]
        assert len({read_calendar("c", dates=each) for each in given}) == 1
    assert entries(windows=f"12-15..12-16\n{FILE}") == entries(dates=FILE, windows="12-15..12-16")


@pytest.mark.parametrize("line_end", ["\n", "\r", " \r\n", "\t\n"])
def test_an_ics_file_with_other_line_ends(line_end):
    assert entries(dates=FILE.replace("\r\n", line_end)) == entries(dates=FILE)


def test_a_space_before_a_fold_is_part_of_the_value():
    text = ics("DTSTART;TZID=ZONE:20270302T030000 DURATION:PT2H").replace("ZONE", "Tokyo \r\n Standard Time")
    assert read_calendar("c", dates=text).windows == ("2027-03-02 03:00..2027-03-02 05:00 TZID:Asia/Tokyo",)


@pytest.mark.parametrize("part", ["dates", "windows"])
@pytest.mark.parametrize(
    ("table", "window"),
    [
        ("End,Start\n2028-01-05,2027-12-15", "2027-12-15..2028-01-05"),
        ("Name;End;Start\nFreeze;01-05;12-15", "12-15..01-05"),
        ("To\tFrom\n04:00\t22:00", "22:00..04:00"),
        ("Start,End\nWed 2027-12-15,Wed 2028-01-05", "2027-12-15..2028-01-05"),
        ("Start,Name,End,Owner\n2027-12-15,Freeze,2028-01-05,Sales", "2027-12-15..2028-01-05"),
    ],
)
def test_the_header_says_which_columns_are_start_and_end(part, table, window):
    calendar = read_calendar("c", **{part: table})
    assert (calendar.dates, calendar.windows) == ((), (window,))


def test_what_an_ics_file_leaves_out():
    entries(dates=FILE)
    subject = schedule(calendars=[read_calendar("c", dates=FILE)], cron="30 8 * * *", timezone=BERLIN)
    left_out = subject.displaced(NOW, micros("2031-01-01"))
    # New York changes its clocks two weeks before Berlin does.
    days = "2027-03-16 2027-03-23 2027-08-02 2027-08-03 2027-08-04 2027-09-01 2027-09-02 2027-09-03"
    days += " 2027-11-25 2027-12-24 2029-11-23 2030-11-28"
    assert [at for at, _ in left_out] == [parse_moment(f"{day} 08:30", subject.zone) for day in days.split()]


@pytest.mark.parametrize(
    ("event", "says"),
    [
        ("DTSTART:20271224T090000Z", "no length"),
        ("DTSTART;TZID=Nowhere:20271224T090000 DURATION:PT1H", "not a time zone"),
        ("DTSTART:20271224T090000 DURATION:PT1M RRULE:FREQ=HOURLY", "only days"),
        ("DTSTART;VALUE=DATE:20271324", "'Closed' cannot be used"),
        ("DTSTART;VALUE=DATE:20271224 RRULE:FREQ=OFTEN", "'Closed' cannot be used"),
        ("DTSTART;VALUE=DATE:20271224 RDATE;VALUE=DATE:2028", "'Closed' cannot be used"),
        ("DTSTART;VALUE=DATE:20271224 RDATE;VALUE=TIME:100000", "wrong kind of value"),
    ],
)
def test_an_event_that_cannot_be_used_is_named(event, says):
    assert says in refusal("dates", read, dates=ics(event))


def event_with(field, zone):
    fields = {"DTSTART": "DTSTART;TZID=Europe/Berlin:20271224T090000", "DTEND": "DURATION:PT20H"}
    fields[field] = f"{field};TZID={zone}:20271224T230000"
    return ics(" ".join([*fields.values(), "RRULE:FREQ=DAILY"]))


@pytest.mark.parametrize("zone", ["x" * 300, "Europe", "Mars/Olympus"], ids=["long", "folder", "unknown"])
@pytest.mark.parametrize("field", ["DTSTART", "DTEND", "EXDATE", "RDATE"])
def test_a_bad_zone_is_refused_without_a_path(field, zone):
    assert "zoneinfo" not in refusal("dates", read, dates=event_with(field, zone))


@pytest.mark.parametrize("field", ["DTSTART", "DTEND", "EXDATE", "RDATE"])
def test_each_time_keeps_its_own_zone_in_any_letter_case(field):
    typed = entries(dates=event_with(field, "america/new_york"))
    assert typed == entries(dates=event_with(field, "America/New_York"))
    assert typed != entries(dates=event_with(field, "Europe/Berlin"))


def test_an_exception_after_the_last_year_is_dropped():
    yearly = "DTSTART;VALUE=DATE:20271224 RRULE:FREQ=YEARLY"
    assert entries(dates=ics(f"{yearly} EXDATE;VALUE=DATE:99991224")) == entries(dates=ics(yearly))


def test_an_event_too_long_to_be_read_back_is_refused():
    days = ",".join(
        f"{year}{month:02}{day}"
        for year in range(2028, 2048)
        for month in range(1, 13)
        for day in range(10, 20)
    )
    event = f"DTSTART;VALUE=DATE:20271224 RRULE:FREQ=DAILY EXDATE;VALUE=DATE:{days}"
    assert "'Closed' cannot be used: Too long" in refusal("dates", read, dates=ics(event))


def test_a_zone_as_outlook_names_it():
    rules = "DTSTART:16010101T000000\r\nTZOFFSETFROM:+0900\r\nTZOFFSETTO:+0900"
    zone = f"TZID:Tokyo Standard Time\r\nBEGIN:STANDARD\r\n{rules}\r\nEND:STANDARD"
    text = ics("DTSTART;TZID=?:20270301T090000 DURATION:PT1H").replace("?", "Tokyo Standard Time")
    text = text.replace("BEGIN:VEVENT", f"BEGIN:VTIMEZONE\r\n{zone}\r\nEND:VTIMEZONE\r\nBEGIN:VEVENT")
    assert entries(dates=text) == ["2027-03-01 09:00..2027-03-01 10:00 TZID:Asia/Tokyo"]


def test_a_market_and_weekends():
    calendars = [read_calendar("c", holidays="NYSE", dates="weekends")]
    options = {"exclude": "c", "on_excluded": "next", "find_calendars": lambda names: calendars}
    assert shown(4, "2027-03-01", "%m-%d", cron="0 9 26 * *", **options) == [
        "03-29",
        "04-26",
        "05-26",
        "06-28",
    ]


@pytest.mark.parametrize(
    "text", ["2027/03/14 21:00", "2027.3.14 9pm", "14.03.2027 21:00", "Sun, March 14, 2027 at 9:00 PM"]
)
def test_times(text):
    assert parse_moment(text, ZoneInfo(BERLIN)) == micros("2027-03-14 21:00+01:00")
    assert parse_moment(f"{text} UTC", ZoneInfo(BERLIN)) == micros("2027-03-14 21:00")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("03/04/2027 09:00", "day or month first"),
        ("2027/02/30", "not a valid time"),
        ("2027-03-14 09.5", "not a time"),
        ("2027-03-14T09,50", "not a time"),
        ("2027-03-14 09:30.5", "not a time"),
        ("14.03.2027 21:30.5", "not a time"),
        ("2027-03-14 09:30+05.30", "not a time"),
        ("2027-03-14 09.75", "not a valid time"),
        ("2027-03-01 09:00 CET", "task's timezone"),
    ],
)
def test_times_that_are_refused(text, says):
    assert says in refusal("at", at=text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("14.03.2027 21.30", "21:30"),
        ("2027-03-14 09.30", "09:30"),
        ("2027-03-14T09.30.15Z", "09:30:15"),
        ("March 14, 2027 9.30pm", "21:30"),
        ("2027-03-14 09.30+01:00", "08:30"),
        ("14.03.2027 21:30:00.5", "21:30:00.5"),
        ("20270314T213000,5", "21:30:00.5"),
    ],
)
def test_a_dot_in_a_time(text, meant):
    assert parse_moment(text, ZoneInfo("UTC")) == micros(f"2027-03-14 {meant}")


def test_damaged_input_is_refused_or_reads_back():
    chance, outcomes = random.Random(1), set()
    for _ in range(600):
        part, text, _stored = chance.choice([*READABLE, *[("dates", FILE, [])] * 5])
        parts = {part: damage(chance, text.replace("\r\n", "\r"))}
        parts[part] = parts[part].replace("\r", "\n")
        try:
            rules = read_calendar("c", **parts)
        except InvalidTask:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        entries(**parts)
        schedule(calendars=[rules], interval="1d").excludes(NOW)
    assert outcomes == {"read", "refused"}
