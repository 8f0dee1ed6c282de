"""A named calendar, validated and reduced to text that can be stored and read again."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from django.utils.translation import gettext as _

from .calendar_syntax import parse_date, parse_window
from .public_holidays import parse_region
from .refusals import blame, short_text
from .stretches import CalendarStretches

LONGEST_NAME = 100
MOST_REGIONS = 50
MOST_ENTRIES = 5000


@dataclass(frozen=True)
class CalendarRules:
    name: str
    holidays: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    windows: tuple[str, ...] = ()

    @cached_property
    def stretches(self) -> CalendarStretches:
        """Raises ValueError if an entry cannot be read."""
        return CalendarStretches(self.holidays, self.dates, self.windows)


def normalize_calendar_name(text: object) -> str:
    """Lower case with single spaces. Raises ValueError."""
    name = " ".join(short_text(text, 1000).lower().split())
    if not name or "," in name or not name.isprintable():
        raise ValueError(_("A calendar's name must be printable text without commas."))
    return short_text(name, LONGEST_NAME)


def read_calendar(
    name: object, *, holidays: object = (), dates: object = (), windows: object = ()
) -> CalendarRules:
    """Each argument is a list of entries, or one text with an entry on each line."""
    with blame("name"):
        name = normalize_calendar_name(name)
    with blame("holidays"):
        regions = _read_entries(holidays, parse_region, MOST_REGIONS)
    with blame("dates"):
        days = _read_entries(dates, parse_date, MOST_ENTRIES)
    with blame("windows"):
        stretches = _read_entries(windows, parse_window, MOST_ENTRIES)
    return CalendarRules(name, regions, days, stretches)


def _read_entries(value: object, parse: Callable[[object], object], limit: int) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [line for line in re.split("[\r\n,;]", short_text(value, limit * 100)) if line.strip()]
    if not isinstance(value, Iterable):
        value = () if value is None else (value,)
    entries = list(islice(value, limit + 1))
    if len(entries) > limit:
        raise ValueError(_("Too many entries: the limit is %(limit)s.") % {"limit": f"{limit:,}"})
    return tuple(sorted({str(parse(entry)) for entry in entries}))
