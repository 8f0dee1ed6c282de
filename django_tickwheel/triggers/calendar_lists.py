"""Lists of dates and windows as people keep them: with names, comments, a header and other spellings.

Words beside a date are its name, and are dropped. Whatever might be part of the date instead is refused.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from django.utils.translation import gettext as _

from .calendar_events import Event, is_event, parse_event
from .calendar_syntax import Point, Window, parse_date, parse_point, parse_window
from .calendar_words import WEEKDAY, says_when
from .date_spellings import Order, Spelling, find_spellings, refuse_short_year, times_of_range
from .refusals import short_text

Entry = Point | Window | Event

MOST_ENTRIES = 5000
_LONGEST_LINE = 2000  # Only a line of bare entries in the stored spelling may be longer.
_CELL_EDGE = "[,;|]"
_UNTIL = (
    r"(?:(?:up )?(?:to|until|till)(?: and including)?|through|thru"
    r"|bis(?: zum| einschlie(?:ß|ss)lich)?)(?![a-z])"
)
_THROUGH = rf"(?:\.{{2,3}}|-{{1,2}}|[\u2013\u2014\u2026/~至到]|->|{_UNTIL})"
_PART_OF_A_DATE = "[0-9][-/.:][0-9]|[0-9]{5}"
_LONE_DAY = r"^\W*(?:(?:and|to|until|through) )?[0-9]{1,2}(?:st|nd|rd|th)?\W*$"
_OPEN_END = (
    r"^\W*(?:after|before|not|except)\W*$|^ ?\.\.|\.\. ?$"
    r"|\b(?:from|since|until|till|up to|onwards?|ab|bis)\W*$"
)
_UNREAD_END = rf"^\W*{_UNTIL} "
_LONE_AM_OR_PM = r"^[ap]\.?m\b|^\W*[ap]\.?m\W*$"
_HOURS = rf"\b[0-9]{{1,2}} ?{_THROUGH} ?[0-9]{{1,2}}\b"
_WHICH_DAYS = rf"\b(?:{WEEKDAY}|\w\w\b|[0-9]|week|work|month|except)|(?:days?|tags?)\b"
_ASIDE = r"\([^()]*\)"
_END_LABEL = rf"(?:^|\W)(?:{_UNTIL}|end(?:s|e|ing)?(?: date)?)(?: on)?\W*$"
_DATE_COLUMN = re.compile(r"(?:\w+[ _])?(?:dates?|datum|fecha|data)|day")
_START_COLUMN = re.compile(r"(?:start|begin|from|first|von)(?:[ _]?(?:date|day|time))?")
_END_COLUMN = re.compile(r"(?:end|until|to|last|bis)(?:[ _]?(?:date|day|time))?")


class Layout(NamedTuple):
    """What the whole list says about each of its lines."""

    of_windows: bool
    order: Order | None = None
    has_header: bool = False
    has_end_column: bool = False
    end_comes_first: bool = False


def without_comment(line: str) -> str:
    return re.split(r"(?:^|(?<=[\s,;]))(?:#|//)", line, maxsplit=1)[0]


def read_list(items: Sequence[object], *, of_windows: bool) -> Iterator[Entry]:
    """`items` are lines of text, or the dates and pairs that code gives."""
    first, layout = _find_header(items, Layout(of_windows))
    if layout.has_header and first == len(items):
        raise ValueError(_("This table has a header but no dates."))
    layout = layout._replace(order=_proven_order(items[first:]))
    for item in items[first:]:
        if not isinstance(item, str):
            yield _read_object(item, layout)
        elif is_event(line := without_comment(item)):
            yield parse_event(line)
        elif (entries := _read_plain(line, layout)) is not None:
            yield from entries
        else:
            yield from _read_line(_tidy(short_text(line, _LONGEST_LINE)), layout)


def _tidy(line: str) -> str:
    line = line[:_LONGEST_LINE]  # `read_list` refuses a longer line when it gets there.
    return " ".join(re.sub("[\"'\u201c\u201d\ufeff\u200b]", "", line).lower().replace("\t", " ; ").split())


def _find_header(items: Sequence[object], layout: Layout) -> tuple[int, Layout]:
    """The index of the first entry, and the layout that a header shows. Lines above it are a title."""
    for index, item in enumerate(items):
        if (
            not isinstance(item, str)
            or is_event(item)
            or find_spellings(line := _tidy(without_comment(item)))
        ):
            break
        cells = [cell.strip() for cell in re.split(_CELL_EDGE, line)]
        starts, ends = (
            [at for at, cell in enumerate(cells) if column.fullmatch(cell)]
            for column in (_START_COLUMN, _END_COLUMN)
        )
        if starts and ends:
            return index + 1, layout._replace(
                has_header=True, has_end_column=True, end_comes_first=ends[0] < starts[0]
            )
        if any(map(_DATE_COLUMN.fullmatch, cells)):
            return index + 1, layout._replace(has_header=True)
    return 0, layout


def _proven_order(items: Sequence[object]) -> Order | None:
    """Whether the day or the month comes first, if dates such as 24/12/2027 settle that for the list."""
    lines = [
        item
        for item in items
        if isinstance(item, str) and re.search("[0-9][-/.][0-9]{4}|[0-9][/.][0-9]", item)
    ]
    found = [each for line in lines for each in find_spellings(_tidy(without_comment(line)))]
    found = [each for each in found if each.match["year_last"]]
    orders = {each.order for each in found} - {None}
    # Dates with different separators may come from different places.
    separators = {each.match[0].lstrip("0123456789")[0] for each in found}
    return orders.pop() if len(orders) == len(separators) == 1 else None


def _read_object(item: object, layout: Layout) -> Entry:
    if not isinstance(item, list | tuple):
        return parse_window(item) if layout.of_windows else parse_date(item)
    ends, spelt = list(item), []
    for index, end in enumerate(ends[:2]):
        found = find_spellings(text := _tidy(short_text(end, 100))) if isinstance(end, str) else []
        if found and found[0].match[0] == text:
            ends[index] = _respelt(found[0], layout)
            spelt.append(found[0])
    if len(spelt) == 2:
        ends[:2] = _respelt_range(spelt, layout)
    return parse_window(ends) if layout.of_windows else parse_date(item)


def _read_plain(line: str, layout: Layout) -> list[Entry] | None:
    """The quick way, for a line with only entries in their stored spelling. Any other gives None."""
    parse = parse_window if layout.of_windows else parse_date
    if not layout.has_end_column:
        cells = filter(str.strip, re.split("[,;]", line))
        with suppress(ValueError):
            return [parse(cell) for cell in islice(cells, MOST_ENTRIES + 1)]
    return None


def _read_line(line: str, layout: Layout) -> list[Entry]:
    """Finds the dates in a line. The text between two of them either makes them a range or is a name."""
    if not re.search(r"\w", line):
        return []
    # Words in brackets are a name, even with a date among them, as in "(observed for July 4)".
    outside = re.sub(_ASIDE, lambda aside: aside[0] if _has_more_than_words(aside[0]) else " ", line)
    text = outside if find_spellings(outside) else line
    refuse_short_year(text)
    if not (found := find_spellings(text)):
        raise _no_date(line)
    found = _without_named_days(found, layout, line)
    if not found[0].time() and not found[-1].has_date:
        raise _unclear(found[-1].match[0], line)
    edges = [0, *(edge for each in found for edge in each.match.span()), len(text)]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    # Under a header with Start and End, dates in different cells are one range, or else are refused.
    if layout.has_end_column and any(re.search(_CELL_EDGE, gap) for gap in gaps[1:-1]):
        _check_names(gaps, found, layout, line)
        _check_words(gaps, [found], line)
        return [_entry(found[::-1] if layout.end_comes_first else found, layout, line)]
    groups = [[found[0]]]
    names = [gaps[0]]
    two_columns = len(found) == 2 and layout.of_windows
    for each, gap in zip(found[1:], gaps[1:-1], strict=True):
        joins = rf"\.? ?{_THROUGH} ?(?:{WEEKDAY}[,.]? ?)?" + (f"| ?{_CELL_EDGE} ?" if two_columns else "")
        if re.fullmatch(joins, gap):
            groups[-1].append(each)
        elif re.match(rf"\.? ?{_THROUGH}\W*\w*\W*$", gap) and not re.search(_CELL_EDGE, gap):
            raise _unclear(gap, line)
        else:
            groups.append([each])
            names.append(gap)
    names.append(gaps[-1])
    _check_names(names, found, layout, line)
    _check_words(names, groups, line)
    if not layout.of_windows:
        _check_separate_days(names, groups, line)
    return [_entry(group, layout, line) for group in groups]


def _has_more_than_words(text: str) -> bool:
    timed = any(each.time() for each in find_spellings(text))
    return timed or bool(re.match(rf"\([0-9]{{4}}\)|{_UNREAD_END}", text))


def _without_named_days(found: list[Spelling], layout: Layout, line: str) -> list[Spelling]:
    """In "2027-07-04, 4th of July" the second date is the first one's name."""
    dated = {each.date(layout.order)[5:] for each in found if each.has_year and not each.worded}
    named = [
        each for each in found if dated and (each.worded or each.match["year_last"]) and not each.has_year
    ]
    for each in named:
        if not {each.date("day first"), each.date("month first")} & dated:
            raise _unclear(each.match[0], line)
    return [each for each in found if each not in named]


def _is_name(text: str) -> bool:
    return bool(re.search(r"\w", re.sub(rf"\b(?:{WEEKDAY}|and\b)", "", text)))


def _check_separate_days(names: list[str], groups: list[list[Spelling]], line: str) -> None:
    """Refuses days that may be the ends of a range, or opening hours. `names` lie around the groups."""
    named = [_is_name(name) for name in names]
    if len(groups) == 1 or not any(named):
        return
    days = {index: group[0] for index, group in enumerate(groups) if len(group) == 1}
    spelt_alike = all(each.match["yearly"] for group in groups for each in group)
    for index, day in days.items():
        if day.match["yearly"] and (not spelt_alike or re.search(r"\b(?:open|hours)\W*$", names[index])):
            raise _unclear(day.match[0], line)
    between = [names[index] for index in days if index - 1 in days and named[index]]
    may_join = any(not re.search(_CELL_EDGE, name) or re.search(_END_LABEL, name) for name in between)
    each_has_a_name = named in ([True, True, False], [False, True, True])
    if may_join or (len(groups) == len(days) == 2 and not each_has_a_name):
        raise ValueError(
            _("%(line)r could be two days or all between them: write 'start..end', or one on each line.")
            % {"line": line}
        )


def _check_words(names: list[str], groups: list[list[Spelling]], line: str) -> None:
    """Refuses a name, or words in brackets, that say how often, how long or in which zone."""
    found = [each for group in groups for each in group]
    has_end = all(len(group) > 1 for group in groups)
    for name in [*names, *re.findall(_ASIDE, line)]:
        for cell in re.split(_CELL_EDGE, name):
            if cell.strip() and says_when(cell, found, has_end=has_end, comes_last=name == names[-1]):
                raise _unclear(cell, line)


def _check_names(names: list[str], found: list[Spelling], layout: Layout, line: str) -> None:
    """Refuses words that would be dropped as a name, though they may be part of the date or time."""
    doubtful = [_PART_OF_A_DATE, _UNREAD_END, _LONE_AM_OR_PM, _HOURS]
    if layout.has_header:  # A table may have a column of numbers.
        doubtful.append(rf"^ ?{_THROUGH} ?[0-9]")
    else:
        doubtful.append(r"\b[0-9]{1,2}\b" if any(each.worded for each in found) else _LONE_DAY)
    if not all(each.has_year for each in found):
        doubtful.append("[0-9]{4}")
    if len(found) == 1:
        doubtful.append(_OPEN_END)
    if not found[0].has_date:
        doubtful.append(_WHICH_DAYS)
    for cell in (cell for name in names for cell in re.split(_CELL_EDGE, name)):
        if re.search("|".join(doubtful), cell):
            raise _unclear(cell, line)


def _entry(group: list[Spelling], layout: Layout, line: str) -> Entry:
    if len(group) == 1 and not layout.of_windows:
        return parse_date(_respelt(group[0], layout))
    if len(group) != 2:
        raise ValueError(
            _("%(line)r needs a start and an end, like '2027-12-15..2028-01-05'.") % {"line": line}
        )
    start, end = _respelt_range(group, layout)
    if group[0].has_date and group[0].time() and not group[1].has_date:
        first, clock = parse_point(start), parse_point(end).moment.time()
        last = first.moment.combine(first.moment + timedelta(clock < first.moment.time()), clock)
        end = str(first._replace(moment=last))
    return parse_window((start, end))


def _respelt(found: Spelling, layout: Layout) -> str:
    return f"{found.date(layout.order)} {found.time()}".strip()


def _respelt_range(ends: list[Spelling], layout: Layout) -> list[str]:
    times = times_of_range(ends[0], ends[1], layout.order)
    return [f"{end.date(layout.order)} {time}".strip() for end, time in zip(ends, times, strict=True)]


def _no_date(line: str) -> ValueError:
    if line.endswith((".ics", ".csv", ".txt")):
        return ValueError(
            _("%(line)r looks like a file's name. Paste its text or, in code, give a Path.") % {"line": line}
        )
    return ValueError(
        _(
            "Cannot read %(line)r. Write it like '2027-12-24', '12-24', '2027-12-24 18:00' or '18:00'. "
            "If it is a title, put # before it."
        )
        % {"line": line}
    )


def _unclear(part: str, line: str) -> ValueError:
    return ValueError(
        _(
            "Cannot tell whether %(part)r in %(line)r is a name or says when. Write each date in full, "
            "with no weekday or time zone beside a time, and put # before a name."
        )
        % {"part": part.strip(), "line": line}
    )
