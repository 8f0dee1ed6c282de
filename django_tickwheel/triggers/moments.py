"""Points in time and time zones as people type them."""

import re
from datetime import UTC, date, datetime, time, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext as _

from django_tickwheel.instants import Micros, to_micros

from .date_spellings import find_spellings, refuse_short_year
from .refusals import short_text

# This is a year short of datetime's own end, so that any instant can be shown in any zone.
LAST_YEAR = 9998
LAST_INSTANT: Micros = to_micros(datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC)) - 1
_SECONDS_WITH_FRACTION = re.compile(r"(?::\d\d?:\d\d?|\D\d{6})[.,]\d+")


def parse_zone(value: object) -> ZoneInfo:
    """An IANA name in any case, or a tzinfo that has one."""
    name = short_text(str(value) if isinstance(value, tzinfo) else value, 100)
    known = _zone_names().get(_zone_key(name))
    if known is None:
        raise ValueError(
            _("%(name)r is not a time zone. Use an IANA name such as 'Europe/Berlin' or 'UTC'.")
            % {"name": name}
        )
    return ZoneInfo(known)


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" would mean something else on each node.
    return {_zone_key(name): name for name in available_timezones() - {"localtime"}}


def _zone_key(name: str) -> str:
    return "".join(name.lower().replace("_", "").split())


def parse_moment(value: object, zone: tzinfo, *, as_end: bool = False) -> Micros:
    """A datetime, a date or text. Without an offset it is read in `zone`.

    A date means its first moment or, with `as_end`, its last second.
    """
    if isinstance(value, str):
        value = _parse_text(short_text(value, 100))
    if not isinstance(value, date):
        raise ValueError(
            _("Expected a datetime, a date or text such as '2027-03-01 09:00', not %(type)s.")
            % {"type": type(value).__name__}
        )
    if not isinstance(value, datetime):
        # Where a gap swallows midnight, this is the end of the gap.
        value = datetime.combine(value, time(23, 59, 59, fold=1) if as_end else time(), zone)
    elif value.utcoffset() is None:
        value = _in_zone(value, zone)
    instant = to_micros(value)
    if not 0 <= instant <= LAST_INSTANT:
        raise year_out_of_range()
    return instant


def year_out_of_range() -> ValueError:
    return ValueError(_("The year must be from 1970 to %(last)s.") % {"last": LAST_YEAR})


def no_such_time(text: str) -> ValueError:
    return ValueError(
        _("%(text)r is not a valid time: there is no such day or time of day.") % {"text": text}
    )


def _parse_text(typed: str) -> date:
    text = re.sub(r" ?(UTC|Z)$", "Z", " ".join(typed.upper().split()))
    text = _year_first(_with_colons(text).lower()).upper()
    try:
        moment = parse_datetime(text)
        if moment is None and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return date.fromisoformat(text)
    except ValueError as error:
        raise no_such_time(typed) from error
    # Python would take a fraction of an hour or a minute for a fraction of a second.
    if moment is None or re.search(r"[.,]\d", _SECONDS_WITH_FRACTION.sub("", text)):
        if re.fullmatch(r"\d{4}-.*\d:\d\d ?[A-Z][A-Z/_]+", text):
            raise ValueError(
                _("Give the zone of %(text)r as the task's timezone, or as an offset such as +01:00.")
                % {"text": typed}
            )
        raise ValueError(
            _("%(text)r is not a time. Write the year first, like '2027-03-01 09:00'.") % {"text": typed}
        )
    return moment.date() if len(text) <= len("2027-03-01") else moment


def _with_colons(text: str) -> str:
    """Rewrites a time such as 21.30 that follows a date."""
    dotted = r"(\d{4}.*[ T])(\d\d?(?:\.\d\d){1,2})(?![\d.,:])"
    return re.sub(dotted, lambda found: found[1] + found[2].replace(".", ":"), text)


def _year_first(text: str) -> str:
    """Rewrites a leading date and time as ISO 8601. A fraction or an offset may follow them."""
    if re.match(r"\d{4}-\d\d-\d\d(?!.*(m| at|,\s))|\d{8}|\d{4}-?w", text):
        return text
    refuse_short_year(text)
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "", text)
    for found in find_spellings(text)[:1]:
        if found.match.start() == 0 and found.has_year:
            rest = text[found.match.end() :]
            has_zero_seconds = found.match[0].count(":") > found.time().count(":")
            time = found.time() + ":00" * has_zero_seconds
            return f"{found.date()} {time}".strip() + rest
    return text


def _in_zone(wall: datetime, zone: tzinfo) -> datetime:
    first, second = wall.replace(tzinfo=zone, fold=0), wall.replace(tzinfo=zone, fold=1)
    repeated_for = to_micros(second) - to_micros(first)
    if repeated_for < 0:
        raise ValueError(
            _("%(time)s does not exist in %(zone)s: the clocks go forward over it.")
            % {"time": wall, "zone": zone}
        )
    if repeated_for and not wall.fold:
        raise ValueError(
            _("%(time)s happens twice in %(zone)s, as the clocks go back: write %(first)s or %(second)s.")
            % {"time": wall, "zone": zone, "first": first, "second": second}
        )
    return second
