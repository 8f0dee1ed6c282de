"""Windows that repeat by a rule or have a time zone of their own, as events in an .ics file do."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from django_tickwheel.instants import SECOND

from .calendar_syntax import Window, parse_date, parse_window
from .moments import parse_zone
from .refusals import short_text
from .rrule import RuleSeries, rrule_series
from .rrule_syntax import parse_rule
from .series import BrokenTrigger
from .wall_clock import DAY_SECONDS, Day, Wall, clock_change, place, to_date, to_day, wall_at

_WEEKENDS = "1970-01-03..1970-01-04 RRULE:FREQ=WEEKLY"
_WEEKENDS_WORD = re.compile(r"\s*weekends?\s*", re.IGNORECASE)
_KEYWORD = re.compile(r"\s(TZID|RRULE|EXDATE):", re.IGNORECASE)
_LONGEST_ENTRY = 20_000
_LONGEST_REPEATING_WINDOW = 366 * DAY_SECONDS
_UTC = ZoneInfo("UTC")


class Event(NamedTuple):
    first: Window
    zone: ZoneInfo | None = None  # An event with no zone is read in each task's zone.
    rule: str = ""
    exceptions: frozenset[Day] = frozenset()

    def __str__(self) -> str:
        exceptions = ",".join(str(to_date(day)) for day in sorted(self.exceptions))
        parts = {"TZID": self.zone, "RRULE": self.rule, "EXDATE": exceptions}
        text = " ".join([str(self.first), *(f"{name}:{value}" for name, value in parts.items() if value)])
        return "weekends" if text == _WEEKENDS else text

    def walls(self, low: Wall, high: Wall, zone: ZoneInfo | None) -> Iterator[tuple[Wall, Wall]]:
        """The occurrences that touch [low, high), and perhaps a few more, on the clock of `zone`."""
        start, end = self.first.walls()
        length = end - start
        for each in self._starts(low - length - 2 * DAY_SECONDS, high + 2 * DAY_SECONDS):
            if self.zone is None or zone is None or zone is self.zone:
                yield each, each + length
                continue
            since, until = place(each, self.zone), place(each + length, self.zone)
            opens, closes = wall_at(since, zone), wall_at(until, zone)
            if closes - opens < until - since:  # The clock goes back, so both passes are left out.
                change = clock_change(since, until, zone)
                opens, closes = min(opens, wall_at(change, zone)), max(closes, wall_at(change - 1, zone) + 1)
            yield opens, closes

    def series(self) -> RuleSeries:
        zone = self.zone or _UTC
        return rrule_series(self.rule, zone, place(self.first.walls()[0], zone), True, None)

    def _starts(self, low: Wall, high: Wall) -> Iterator[Wall]:
        start = self.first.walls()[0]
        if low <= start < high and start // DAY_SECONDS not in self.exceptions:
            yield start
        if self.rule and start < high:
            series = self.series()
            instant: int | None = max(place(start, series.zone), low) * SECOND
            while instant is not None and (instant := series.next_after(instant)) and instant < high * SECOND:
                day = wall_at(instant // SECOND, series.zone) // DAY_SECONDS
                if day not in self.exceptions:
                    yield day * DAY_SECONDS + start % DAY_SECONDS


def is_event(text: str) -> bool:
    return bool(_KEYWORD.search(text) or _WEEKENDS_WORD.fullmatch(text))


@lru_cache(maxsize=8192)
def parse_event(text: str) -> Event:
    if _WEEKENDS_WORD.fullmatch(text):
        text = _WEEKENDS
    first, *rest = _KEYWORD.split(short_text(text, _LONGEST_ENTRY))
    parts = dict(zip(map(str.upper, rest[::2]), rest[1::2], strict=True))
    if len(parts) * 2 < len(rest):
        raise ValueError(_("Give each of TZID, RRULE and EXDATE once at most."))
    window = parse_window(first if ".." in first else (first, first))
    exceptions = [parse_date(day) for day in parts["EXDATE"].split(",")] if "EXDATE" in parts else []
    if any(point.repeats != "never" for point in (window.start, *exceptions)):
        raise ValueError(_("Beside TZID, RRULE or EXDATE, write each date with its year."))
    event = Event(
        window,
        parse_zone(parts["TZID"]) if "TZID" in parts else None,
        str(parse_rule(short_text(parts["RRULE"], 1000))) if "RRULE" in parts else "",
        frozenset(to_day(point.moment) for point in exceptions),
    )
    if event.rule:
        _check_rule(event)
    return event


def _check_rule(event: Event) -> None:
    rule, (start, end) = parse_rule(event.rule), event.first.walls()
    if rule.freq in ("HOURLY", "MINUTELY", "SECONDLY") or rule.byhour or rule.byminute or rule.bysecond:
        raise ValueError(_("A calendar's rule may name only days: its window gives the time of day."))
    if end - start > _LONGEST_REPEATING_WINDOW:
        raise ValueError(_("A window that repeats may last a year at most."))
    try:
        event.series().next_after((start + DAY_SECONDS) * SECOND)
    except BrokenTrigger as error:
        raise ValueError(str(error)) from error
