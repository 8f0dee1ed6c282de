"""The events of an iCalendar (.ics) file as a calendar's entries."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from .calendar_events import Event, parse_event
from .calendar_lists import Entry
from .calendar_syntax import parse_date, parse_window
from .moments import LAST_YEAR, parse_zone
from .wall_clock import to_day

_ONE_DAY = timedelta(days=1)
# A space before a folded line's continuation is part of the value, so it is kept.
_TRAILING_SPACE = re.compile(r"(?<![ \t\n])[ \t]++(?=\n(?![ \t]))")
_FILE = re.compile(r"^BEGIN:VCALENDAR.*^END:VCALENDAR", re.IGNORECASE | re.MULTILINE | re.DOTALL)


def split_off_file(text: str) -> tuple[str, str]:
    """The iCalendar text within `text`, if any, and the lines around it."""
    text = re.sub("\r\n?", "\n", text)
    if not (start := re.search(r"^[ \t]*(?=BEGIN:V(CALENDAR|EVENT))", text, re.IGNORECASE | re.MULTILINE)):
        return "", text
    # A file in a Python string may be indented as a whole.
    rest = "\n".join(line.removeprefix(start[0]) for line in text[start.start() :].split("\n"))
    rest = _TRAILING_SPACE.sub("", rest)
    if not (found := _FILE.match(rest)):
        raise ValueError(_("This .ics text is cut short: it must go from BEGIN:VCALENDAR to END:VCALENDAR."))
    return found[0], text[: start.start()] + rest[found.end() :]


def read_file(text: str) -> Iterator[Entry]:
    import icalendar  # It is slow to load, and few processes need it.

    try:
        files = icalendar.Calendar.from_ical(text.encode(), multiple=True)
    except Exception as error:  # The library has no one class for bad input.
        reason = _reason(error)
        raise ValueError(_("This .ics text cannot be read: %(reason)s") % {"reason": reason}) from error
    events = [event for each in files for event in each.walk("VEVENT")]
    if not events:
        raise ValueError(_("This .ics text holds no events."))
    replaced = defaultdict(list)
    for event in events:
        if "RECURRENCE-ID" in event:
            replaced[str(event.get("UID"))].append(event["RECURRENCE-ID"])
    for event in events:
        try:
            if str(event.get("STATUS", "")).upper() != "CANCELLED":
                yield from _entries(
                    event, [] if "RECURRENCE-ID" in event else replaced[str(event.get("UID"))]
                )
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            name = str(event.get("SUMMARY") or event.get("UID") or "")[:100]
            reason = _reason(error)
            if isinstance(error, TypeError | AttributeError) and not isinstance(error, ValueError):
                reason = _("One of its fields is given twice, or has the wrong kind of value.")
            raise ValueError(
                _("The event %(name)r cannot be used: %(reason)s") % {"name": name, "reason": reason}
            ) from error


def _reason(error: Exception) -> str:
    # A zone is looked up as a file, and the library may quote that error, with the server's path.
    return re.sub(r"\[Errno \d+\] ([^:]+): .*", r"\1", str(error))


def _entries(event: Any, replaced: list[Any]) -> Iterator[Entry]:
    """`replaced` has the RECURRENCE-ID of each occurrence that another event stands in for."""
    if "EXRULE" in event or any("RANGE" in each.params for each in replaced):
        raise ValueError(_("EXRULE and RANGE are not supported."))
    _fill_in_zones(event)
    start = event.start
    zone = _zone_of(event["DTSTART"])
    start = _on_clock(start, zone)
    length = _on_clock(event.end, zone) - start
    exceptions = {_day(_on_clock(each, zone)) for each in [*event.exdates, *(each.dt for each in replaced)]}
    rules = [rule.to_ical().decode() for rule in event.rrules]
    for rule in rules:
        first = start
        if start.year < 1970 and "YEARLY" in rule and not re.search(r"COUNT|INTERVAL=(?!1\b)", rule):
            first = start.replace(year=1972)  # Exports date a yearly event as early as 1604.
        entry = parse_event(f"{_window(first, length)} RRULE:{rule}" + (f" TZID:{zone}" if zone else ""))
        spared = frozenset(to_day(day) for day in exceptions if 1970 <= day.year <= LAST_YEAR)
        # Nodes read the stored text, so an event whose text they would refuse is refused here.
        yield parse_event(str(entry._replace(exceptions=spared))) if spared else entry
    singles = [] if rules else [(start, length)]
    for since, until in event.rdates:
        first = _on_clock(since, zone)
        singles.append((first, length if until is None else _on_clock(until, zone) - first))
    for first, span in singles:
        if _day(first) in exceptions or (first + span).year < 1970:
            continue
        if not isinstance(first, datetime) and timedelta() <= span <= _ONE_DAY:
            yield parse_date(first)
        else:
            window = parse_window(_window(first, span))
            yield Event(window, zone) if zone else window


def _fill_in_zones(event: Any) -> None:
    """The library drops a zone that it does not know, which would put that time on the start's clock."""
    for name, field in event.property_items(recursive=False):
        if name in ("DTEND", "EXDATE", "RDATE") and "TZID" in field.params:
            for each in getattr(field, "dts", [field]):
                if isinstance(each.dt, datetime) and not each.dt.tzinfo:
                    each.dt = each.dt.replace(tzinfo=_named_zone(field.params["TZID"]))


def _zone_of(start: Any) -> ZoneInfo | None:
    if not isinstance(start.dt, datetime) or not (start.dt.tzinfo or "TZID" in start.params):
        return None
    if isinstance(start.dt.tzinfo, ZoneInfo):
        return start.dt.tzinfo
    return _named_zone(start.params.get("TZID", "UTC"))


def _named_zone(name: str) -> ZoneInfo:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    # Outlook gives zones the names that Windows has for them.
    return parse_zone(WINDOWS_TO_OLSON.get(name, name))


def _on_clock(moment: date, zone: ZoneInfo | None) -> Any:
    if isinstance(moment, datetime) and moment.tzinfo:
        return (moment.astimezone(zone) if zone else moment).replace(tzinfo=None)
    return moment


def _day(moment: date) -> date:
    return moment.date() if isinstance(moment, datetime) else moment


def _window(start: date, length: timedelta) -> str:
    if isinstance(start, datetime):
        if not length:
            raise ValueError(_("It has a time but no length. Give it an end, or make it last all day."))
        return f"{start}..{start + length}"
    # An all-day event ends on the day after its last, though some programs repeat the start.
    return f"{start}..{start + length - _ONE_DAY if length else start}"
