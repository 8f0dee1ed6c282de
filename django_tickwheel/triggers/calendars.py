"""A named calendar, validated and reduced to text that can be stored and read again."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import cast

from django.utils.translation import gettext as _

from .calendar_events import Event
from .calendar_files import read_file, split_off_file
from .calendar_lists import MOST_ENTRIES, Entry, read_list, without_comment
from .calendar_syntax import Point
from .public_holidays import parse_region
from .refusals import blame, short_text, too_long
from .stretches import CalendarStretches

LONGEST_NAME = 100
MOST_REGIONS = 50
MOST_RULES = 200
LONGEST_TEXT = 2_000_000


@dataclass(frozen=True)
class CalendarRules:
    name: str
    holidays: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    windows: tuple[str, ...] = ()
    # These are the dates and windows as they were parsed. Parsing them again would hold up a node.
    entries: frozenset[Entry] = field(default=frozenset(), compare=False, repr=False)

    @cached_property
    def stretches(self) -> CalendarStretches:
        """Raises ValueError if a region cannot be read."""
        return CalendarStretches(self.holidays, self.entries)


def normalize_calendar_name(text: object) -> str:
    """The name in lower case with single spaces. Raises `ValueError`."""
    name = " ".join(short_text(text, 1000).lower().split())
    if not name or "," in name or not name.isprintable():
        raise ValueError(_("A calendar's name must be printable text without commas."))
    return short_text(name, LONGEST_NAME)


def read_calendar(
    name: object, *, holidays: object = (), dates: object = (), windows: object = ()
) -> CalendarRules:
    """Each argument is a list of entries, or a text or file with an entry on each line.

    `dates` and `windows` also take iCalendar text. An entry is stored in the part where it belongs.
    """
    with blame("name"):
        name = normalize_calendar_name(name)
    with blame("holidays"):
        regions = _read_regions(holidays)
    entries: list[Entry] = []
    for part, value in ("dates", dates), ("windows", windows):
        with blame(part):
            entries += islice(_read_entries(value, of_windows=part == "windows"), 2 * MOST_ENTRIES + 1)
            days = [str(entry) for entry in entries if isinstance(entry, Point)]
            stretches = [str(entry) for entry in entries if not isinstance(entry, Point)]
            _check_count(max(len(days), len(stretches)), MOST_ENTRIES)
            if sum(isinstance(entry, Event) and bool(entry.rule) for entry in entries) > MOST_RULES:
                raise ValueError(
                    _("Too many recurring events: the limit is %(limit)s.") % {"limit": MOST_RULES}
                )
    return CalendarRules(
        name, regions, tuple(sorted(set(days))), tuple(sorted(set(stretches))), frozenset(entries)
    )


def _read_regions(value: object) -> tuple[str, ...]:
    entries: list[object] = []
    for item in _items(value, MOST_REGIONS):
        if not isinstance(item, str):
            entries.append(item)
        elif split_off_file(item)[0]:
            raise ValueError(_("Give an .ics file as dates. This part takes codes such as 'DE' or 'NYSE'."))
        else:
            cells = (cell for line in item.splitlines() for cell in re.split("[,;]", without_comment(line)))
            entries += [cell for cell in cells if cell.strip()]
    _check_count(len(entries), MOST_REGIONS)
    return tuple(sorted(set(map(parse_region, entries))))


def _read_entries(value: object, *, of_windows: bool) -> Iterator[Entry]:
    lines: list[object] = []
    for item in _items(value, MOST_ENTRIES):
        if isinstance(item, str):
            events, rest = split_off_file(item)
            if events:
                yield from read_file(events)
            lines += [line for line in rest.splitlines() if line.strip()]
        else:
            lines.append(item)
        # Titles and comments are lines too, so a list may have four lines for each entry.
        _check_count(len(lines) // 4, MOST_ENTRIES)
    yield from read_list(lines, of_windows=of_windows)


def _items(value: object, limit: int) -> Iterator[object]:
    single = isinstance(value, str | bytes) or hasattr(value, "read")
    if single or not isinstance(value, Iterable):
        value = () if value is None else (value,)
    items = list(islice(cast(Iterable[object], value), limit + 1))
    _check_count(len(items), limit)
    return map(_contents, items)


def _contents(item: object) -> object:
    """A file's text. Text is never taken for a file's name, as it may come from the admin."""
    try:
        if isinstance(item, Path):
            with item.open("rb") as file:
                return _contents(file)
        if hasattr(item, "read"):
            item = item.read(LONGEST_TEXT + 1)
            if not item:  # A failed export must not clear the calendar.
                raise ValueError(_("This file is empty."))
        if isinstance(item, str | bytes) and len(item) > LONGEST_TEXT:
            raise too_long(LONGEST_TEXT)
        if isinstance(item, bytes):
            item = item.decode()
    except UnicodeDecodeError as error:
        raise ValueError(_("This file is not in UTF-8. Save it again with that encoding.")) from error
    except OSError as error:
        raise ValueError(_("This file cannot be read: %(reason)s") % {"reason": error}) from error
    return item.removeprefix("\ufeff") if isinstance(item, str) else item


def _check_count(count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(_("Too many entries: the limit is %(limit)s.") % {"limit": f"{limit:,}"})
