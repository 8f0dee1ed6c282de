"""Which instants went by in a gap, at a cost that does not grow with the gap."""

from collections import deque
from functools import lru_cache
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

from django_tickwheel.instants import SECOND, Micros

from .custom import CustomSeries
from .series import Grid
from .timeline import Timeline
from .wall_clock import WallSeries

_MOST_COUNTED = 1000
_MOST_PER_WINDOW = 64
_MOST_LEAPS = 24


class Elapsed(NamedTuple):
    count: int  # type: ignore[assignment]  # It is a lower bound unless `exact`.
    exact: bool
    latest: list[Micros]


def find_elapsed(timeline: Timeline, first: Micros, now: Micros, keep: int) -> Elapsed:
    series = timeline.series
    if type(series) is Grid and timeline.exclusions is None:
        later = range(series.next_after(first), now + 1, series.step)
        return Elapsed(1 + len(later), True, [first, *later[-keep:]][-keep:])
    if isinstance(series, WallSeries):
        # After an outage, tasks with the same schedule ask the same question once `now` is cut to whole
        # seconds. Long answers take more memory, so fewer of them are cached.
        search = _cached_short_search if keep <= _MOST_PER_WINDOW else _cached_long_search
        count, exact, latest = search(timeline.until(now - now % SECOND), first, keep)
        return Elapsed(count, exact, latest.copy())
    return _search(timeline.until(now), first, keep)


def _search(timeline: Timeline, first: Micros, keep: int) -> Elapsed:
    most = max(keep, _MOST_COUNTED)
    earliest = list(islice(timeline.walk(first), most + 1))
    if len(earliest) <= most:
        return Elapsed(len(earliest), True, earliest[-keep:])
    series = timeline.series
    if isinstance(series, CustomSeries) and series.is_relative(earliest[-1]):
        return Elapsed(len(earliest), False, _leap_ahead(timeline, earliest, keep))
    latest = _search_back(timeline, earliest[-1], keep)
    return Elapsed(len(earliest) + len(latest), len(latest) < keep, (earliest + latest)[-keep:])


_cached_short_search = lru_cache(maxsize=8192)(_search)
_cached_long_search = lru_cache(maxsize=32)(_search)


def _search_back(timeline: Timeline, after: Micros, keep: int) -> list[Micros]:
    """The last `keep` or more instants after `after`, read backwards in windows that fit their rate."""
    found: deque[Micros] = deque()
    most = min(keep + 1, _MOST_PER_WINDOW)
    end, width = timeline.end, SECOND
    while end > after and len(found) < keep:
        start = max(end - width, after)
        window = timeline.until(end)
        instants = list(islice(window.walk(window.next_after(start)), most + 1))
        if len(instants) > most:
            width = (end - instants[0]) // 2 + 1
            continue
        found.extendleft(reversed(instants))
        end = start
        if len(instants) * 2 <= most:
            width *= 2
    return list(found)


def _leap_ahead(timeline: Timeline, walked: list[Micros], keep: int) -> list[Micros]:
    """A trigger that counts from its argument cannot be read backwards, so this leaps by its usual step."""
    margin = keep + _MOST_PER_WINDOW
    for _ in range(_MOST_LEAPS):
        step = median_low(later - earlier for earlier, later in pairwise(walked))
        leap = max(0, (timeline.end - walked[-1]) // step - margin)
        most = 2 * keep + _MOST_COUNTED
        found = list(islice(timeline.walk(timeline.next_after(walked[-1] + leap * step)), most))
        if len(found) == most:  # The leap fell short of the end.
            walked, margin = found, keep + _MOST_PER_WINDOW
        elif leap and len(found) < keep:  # The leap landed too near the end, or in excluded time.
            margin *= 2
        else:
            return (walked + found)[-keep:]
    return walked[-keep:]
