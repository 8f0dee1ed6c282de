"""Cron as a wall-clock pattern. croniter finds the days; times of day are a lookup."""

import calendar
import re
from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from croniter import croniter
from django.utils.translation import gettext as _

from . import cron_syntax as syntax
from .moments import parse_zone
from .wall_clock import (
    DAY_SECONDS,
    LAST_DAY,
    LEAP_YEAR,
    Day,
    TimesOfDay,
    Wall,
    WallSeries,
    first_match,
    from_wall,
    to_date,
    to_day,
)

# By this time every zone is on its standing daylight-saving rule.
_YEAR_2100 = 4_102_444_800
_ZONE = re.compile(r"(?:CRON_)?TZ\s*=\s*[\"']?:?([^\s\"']*)[\"']?\s*", re.IGNORECASE)
_VARIABLE = re.compile(r"(?:MAILTO|MAILFROM|PATH|SHELL|HOME)\s*=\s*\S*")


class DayTerm(NamedTuple):
    """One way for a day to match, as croniter spells it. Given several, it would require some together."""

    day: str = "*"
    weekday: str = "*"
    needs_day: int = 1  # Months shorter than this are skipped.


class CronDays:
    def __init__(self, day: str, month: str, weekday: str, year: str) -> None:
        terms = {*_day_terms(day), *_weekday_terms(weekday)} or {DayTerm()}
        months = syntax.MONTH.values(month)
        self._years = None if year == "*" else syntax.YEAR.values(year)
        self._searches: list[tuple[croniter, int]] = []
        for term in terms:
            long_enough = [month for month in months if _days_in_month(LEAP_YEAR, month) >= term.needs_day]
            if long_enough:
                template = croniter(f"0 0 {term.day} {_listed(long_enough)} {term.weekday}", 0)
                self._searches.append((template, term.needs_day))
        if self.first_from(0) is None:
            raise ValueError(_("This never fires: no such day exists in the months and years given."))

    def first_from(self, day: Day) -> Day | None:
        return _cached_search(self, day)

    def search(self, day: Day) -> Day | None:
        while self._searches and day <= LAST_DAY:
            day = min(_next_day(*search, day) for search in self._searches)
            if day > LAST_DAY:
                break
            found = to_date(day)
            if self._years is None or found.year in self._years:
                return day
            if found.year > self._years[-1]:
                break
            day = to_day(found.replace(self._years[bisect_left(self._years, found.year)], 1, 1))
        return None


_cached_search = lru_cache(maxsize=16_384)(CronDays.search)
_shared_days = lru_cache(maxsize=1024)(CronDays)


def _next_day(template: croniter, needs_day: int, day: Day) -> Day:
    cursor = copy(template)  # A croniter keeps its position, so threads cannot share one.
    cursor.set_current(day * DAY_SECONDS - 1)
    try:
        while True:
            found = from_wall(int(cursor.get_next(float)))
            if _days_in_month(found.year, found.month) >= needs_day:  # croniter moves 29W to 28 February.
                return to_day(found)
    except ValueError:  # croniter found no such day, or searched past the year 9999.
        return LAST_DAY + 1


def _day_terms(text: str) -> Iterator[DayTerm]:
    if text == "*":
        return
    plain = set()
    for term in text.split(","):
        if term == "l":
            yield DayTerm(day="l")
        elif term == "lw":
            yield DayTerm(day="31w")
        elif term.endswith("w"):
            day = syntax.DAY.number(term[:-1], term)
            yield DayTerm(day=f"{day}w", needs_day=day)
        else:
            plain.update(syntax.DAY.expand(term))
    if plain:
        yield DayTerm(day=_listed(sorted(plain)), needs_day=min(plain))


def _weekday_terms(text: str) -> Iterator[DayTerm]:
    if text == "*":
        return
    plain: set[int] = set()
    for term in text.split(","):
        name, numbered, nth = term.partition("#")
        if numbered:
            if not re.fullmatch("[1-5]", nth):
                raise syntax.WEEKDAY.refusal(term, _("the number after # must be from 1 to 5"))
            yield DayTerm(weekday=f"{syntax.WEEKDAY.number(name, term) % 7}#{nth}")
        elif term.endswith("l"):
            yield DayTerm(weekday=f"l{syntax.WEEKDAY.number(term[:-1], term) % 7}")
        else:
            plain.update(weekday % 7 for weekday in syntax.WEEKDAY.expand(term))
    if plain:
        yield DayTerm(weekday=_listed(sorted(plain)))


def _listed(values: list[int]) -> str:
    return ",".join(map(str, values))


def _days_in_month(year: int, month: int) -> int:
    return calendar.monthrange(year, month)[1]


class Cron:
    def __init__(self, text: str) -> None:
        self.fields = fields = syntax.split_fields(text)
        self.fixed_time = not fields.minute.startswith("*") and not fields.hour.startswith("*")
        self.times = TimesOfDay(
            seconds=syntax.SECOND.values(fields.second),
            minutes=syntax.MINUTE.values(fields.minute),
            hours=syntax.HOUR.values(fields.hour),
        )
        self._days = _shared_days(fields.day, fields.month, fields.weekday, fields.year)

    def first_from(self, wall: Wall) -> Wall | None:
        return first_match(self._days, self.times, wall)


def normalize_cron(text: str) -> str:
    return " ".join(text.lower().split())


@lru_cache(maxsize=8192)
def check_cron(text: str, zone: ZoneInfo) -> str:
    """The stored spelling of an expression that is sure to fire."""
    text = normalize_cron(split_crontab(text)[0])
    cron_series(text, zone)
    return text


@lru_cache(maxsize=8192)
def cron_series(text: str, zone: ZoneInfo) -> WallSeries:
    cron = Cron(normalize_cron(text))
    series = WallSeries(cron, zone)
    if cron.fields.year == "*" and series.search(_YEAR_2100) is None:
        raise ValueError(
            _("This never fires: the clocks in %(zone)s go forward over every time it names.")
            % {"zone": zone}
        )
    return series


@lru_cache(maxsize=8192)
def split_crontab(text: str) -> tuple[str, ZoneInfo | None]:
    """A crontab's expression without comments and variables, and the zone that CRON_TZ or TZ names."""
    zone = None
    lines: list[str] = []
    for line in text.splitlines():
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip()
        if not lines and (named := _ZONE.match(line)):
            zone, line = parse_zone(named[1]), line[named.end() :]
        if line and not _VARIABLE.fullmatch(line):
            lines.append(line)
    if sum(line.startswith("@") or len(line.split()) >= 5 for line in lines) > 1:
        raise ValueError(_("This holds several crontab lines. Make a task for each."))
    expression = re.sub(r"^([\"'`])(.*)\1$", r"\2", " ".join(" ".join(lines).split()))
    return re.sub(" ?, ?", ",", expression).replace(" - ", "-"), zone
