"""The dates and windows of a calendar, in the spelling that is stored."""

import re
from datetime import date, datetime, time
from typing import Literal, NamedTuple

from django.utils.translation import gettext as _

from .moments import LAST_YEAR, no_such_time, year_out_of_range
from .refusals import short_text
from .wall_clock import DAY_SECONDS, LEAP_YEAR, to_wall

_POINT = re.compile(
    r"(?:(?:(?P<year>\d{4})[-/.])?(?P<month>\d\d?)(?(year)[-/.]|-)(?P<day>\d\d?)(?:$|[ t](?=\d)))?"
    r"(?:(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?)?",
    re.ASCII,
)


class Point(NamedTuple):
    """A date, a time of day or both. Parts of `moment` that were not given have no meaning."""

    repeats: Literal["never", "yearly", "daily"]
    moment: datetime
    timed: bool

    def __str__(self) -> str:
        # Cutting up the ISO form is several times quicker than strftime, and a calendar has 15,000 points.
        start = 0 if self.repeats == "never" else 5 if self.repeats == "yearly" else 11
        end = 10 if not self.timed else 19 if self.moment.second else 16
        return self.moment.isoformat(" ")[start:end]


class Window(NamedTuple):
    start: Point
    end: Point

    def __str__(self) -> str:
        return f"{self.start}..{self.end}"

    def walls(self) -> tuple[int, int]:
        """The first second inside and the first one after. An end without a time includes its day."""
        return to_wall(self.start.moment), to_wall(self.end.moment) + (0 if self.end.timed else DAY_SECONDS)


def parse_date(value: object) -> Point:
    point = parse_point(value)
    if point.timed and point.repeats == "never" and point.moment.time() == time():
        return point._replace(timed=False)  # Spreadsheets and databases add 00:00 to a day.
    if point.timed:
        raise ValueError(_("%(text)r has a time of day: give it as a window.") % {"text": str(point)})
    return point


def parse_window(value: object) -> Window:
    ends = (
        re.split(r"\.{2,3}| to | - |\u2013", short_text(value, 100).lower())
        if isinstance(value, str)
        else value
    )
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError(_("A window needs a start and an end, like '2027-12-15..2028-01-05'."))
    window = Window(parse_point(ends[0]), parse_point(ends[1]))
    start, end = window.walls()
    if window.start.repeats != window.end.repeats:
        problem = _("Write both ends of %(window)r alike: with a year, without one, or as times of day.")
    elif window.start.repeats == "never" and end <= start:
        problem = _("The window %(window)r must end after it starts.")
    elif window.end.timed and end == start:
        problem = _("The window %(window)r could mean nothing or everything: its ends are the same.")
    else:
        return window
    raise ValueError(problem % {"window": str(window)})


def _as_text(value: object) -> object:
    """Dates and times become text. Anything else is left for the caller to refuse."""
    if isinstance(value, datetime | time):
        if value.tzinfo is not None:
            raise ValueError(_("A calendar is read in each task's time zone: give times without one."))
        value = value.replace(microsecond=0)
    return str(value) if isinstance(value, date | time) else value


def parse_point(value: object) -> Point:
    text = " ".join(short_text(_as_text(value), 100).lower().split())
    match = _POINT.fullmatch(text)
    if not text or not match:
        if re.match(r"\d\d?[-/.]\d\d?([-/.]\d*)?$", text.partition(" ")[0]):
            raise ValueError(
                _("%(text)r could be day or month first: write '2027-12-24', or '12-24' for every year.")
                % {"text": text}
            )
        raise ValueError(
            _("Cannot read %(text)r. Write it like '2027-12-24', '12-24', '2027-12-24 18:00' or '18:00'.")
            % {"text": text}
        )
    year, month, day, hour, minute, second = match.groups()
    if year and not 1970 <= int(year) <= LAST_YEAR:
        raise year_out_of_range()
    clock = (int(hour), int(minute), int(second or 0)) if hour and text != "24:00" else (0, 0, 0)
    try:
        moment = datetime(int(year or LEAP_YEAR), int(month or 1), int(day or 1), *clock)
    except ValueError as error:
        raise no_such_time(text) from error
    return Point("never" if year else "yearly" if day else "daily", moment, bool(hour))
