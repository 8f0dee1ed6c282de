"""The instants of a series that lie within a schedule's bounds and outside its calendars."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.language import gettext_noop

from .durations import DAY
from .exclusions import Exclusions
from .series import MOST_DAYS, NEVER_ALLOWED, BrokenTrigger, Series
from .wall_clock import WallSeries

# A long blackout is a single skip, so a search may pass `MOST_DAYS` while it has made only a few.
FEW_SKIPS = 100
# More skips than this would hold up other tasks.
_MOST_SKIPS = 20_000


class Timeline(NamedTuple):
    series: Series
    start: Micros
    end: Micros
    exclusions: Exclusions | None

    def next_after(self, instant: Micros) -> Micros | None:
        found = self.series.next_after(instant)
        if found is not None and found < self.start:
            found = self.series.first_from(self.start)
        return self._allowed_from(found)

    def first_from(self, start: Micros) -> Micros | None:
        return self._allowed_from(self.series.first_from(max(start, self.start)))

    def until(self, end: Micros) -> "Timeline":
        return Timeline(self.series, self.start, min(end, self.end), self.exclusions)

    def walk(self, instant: Micros | None) -> Iterator[Micros]:
        """`instant` itself and all that follow it."""
        while instant is not None:
            yield instant
            instant = self.next_after(instant)

    def _allowed_from(self, first: Micros | None) -> Micros | None:
        if first is None or first > self.end:
            return None
        if self.exclusions is None:
            return first
        # Tasks with one cron or rrule share a series, so one search serves them all, even one that fails.
        search = _cached_search if isinstance(self.series, WallSeries) else _search
        found, problem = search(self.series, self.exclusions, first, self.end)
        if problem:
            raise BrokenTrigger(problem)
        return found


def _search(series: Series, exclusions: Exclusions, first: Micros, end: Micros) -> tuple[Micros | None, str]:
    """The first instant from `first` on that is allowed, and the reason if the search gave up."""
    instant: Micros | None = first
    skips = 0
    while instant is not None and instant <= end:
        until = exclusions.until(instant)
        if until is None:
            return instant, ""
        skips += 1
        if skips > FEW_SKIPS and instant - first > MOST_DAYS * DAY:
            return None, NEVER_ALLOWED
        if skips > _MOST_SKIPS:
            day = to_datetime(instant)
            return None, gettext_noop("The calendars leave out every instant until %(day)s or later.") % {
                "day": f"{day:%Y-%m-%d}"
            }
        instant = series.skip(instant, until)
    return None, ""


_cached_search = lru_cache(maxsize=8192)(_search)
