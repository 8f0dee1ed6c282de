"""`on_excluded="next"` and `"previous"`: excluded instants move to the nearest working day.

A *source* is an instant of the trigger, and its *target* is when it runs. The search goes by the target's
day, so it costs the same however many instants a long freeze holds.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django_tickwheel.instants import SECOND, Micros

from .durations import DAY
from .exclusions import Blackouts, Exclusions
from .moments import LAST_INSTANT
from .series import MOST_DAYS, NEVER_ALLOWED, BrokenTrigger, Series
from .stretches import Ranges, overlap
from .timeline import FEW_SKIPS, Timeline
from .wall_clock import DAY_SECONDS, LAST_DAY, Day, WallSeries, clock_change, passes, place, wall_at

FURTHEST_MOVE = 366  # This is in days.


class Neighbours(NamedTuple):
    """The days on one side of a day from which a move could reach it."""

    excluded: list[tuple[Day, Ranges]]  # Each day has the times that no weekday between allows.
    last: Day  # No move passes this day.


class MovedSeries(Series):
    """The targets of a schedule whose instants move. Times called `local` are wall times in microseconds."""

    def __init__(self, sources: Timeline, exclusions: Exclusions, step: int, added_at: Micros) -> None:
        """`step` is 1 to move forward, -1 to move back. A source up to `added_at` cannot land after that."""
        self._sources, self._exclusions, self._step, self._added_at = sources, exclusions, step, added_at
        self._blackouts, self._zone = exclusions.blackouts, exclusions.zone
        self._unmoved = sources._replace(exclusions=exclusions)
        series = sources.series
        self._is_shared = isinstance(series, WallSeries)
        # A fixed time that the clocks skip runs late on that day, but moves as the time that it names.
        self._fixed = series.pattern if isinstance(series, WallSeries) and series.pattern.fixed_time else None

    def next_after(self, instant: Micros) -> Micros | None:
        found, gave_up = (_cached_search if self._is_shared else MovedSeries.search)(self, instant)
        if gave_up:
            raise BrokenTrigger(NEVER_ALLOWED)
        return found

    def target_of(self, source: Micros) -> Micros | None:
        if self._exclusions.until(source) is None:
            return source
        local = self._local(source)
        if self._fixed and (named := self._fixed.first_from(wall_at(source // SECOND - 1, self._zone) + 1)):
            local = min(local, named * SECOND)
        if self._blackouts.remaining(local // SECOND):
            for _ in range(FURTHEST_MOVE):
                local += self._step * DAY
                if not 0 <= local // DAY <= LAST_DAY:
                    break
                if _is_weekday(local // DAY) and not self._blackouts.remaining(local // SECOND):
                    target = self._instant(local)
                    return target if self._may_land(source, target) else None
        return None

    def sources_of(self, target: Micros) -> list[Micros]:
        own = [target] if self._unmoved.until(target).first_from(target) == target else []
        arrivals = self._arrivals(self._local(target) // DAY, target - 1)
        return own + sorted(source for landed, source in arrivals if landed == target)

    def search(self, after: Micros) -> tuple[Micros | None, bool]:
        """The next target, and whether the search gave up."""
        after = max(after, self._sources.start - 1)
        if after >= self._sources.end:
            return None, False
        first_day = day = self._local(after) // DAY
        last_day = min(self._local(self._sources.end) // DAY, LAST_DAY)
        days_tried = 0
        while day <= last_day:
            days_tried += 1
            if days_tried > FEW_SKIPS and day - first_day > MOST_DAYS:
                return None, True
            if whole_days := self._blackouts.remaining(day * DAY_SECONDS) // DAY_SECONDS:
                day += whole_days
                continue
            that_day = self._unmoved.until(self._instant((day + 1) * DAY) - 1)
            found = [target for target, _source in self._arrivals(day, after)]
            if (own := that_day.first_from(max(after + 1, self._instant(day * DAY)))) is not None:
                found.append(own)
            if found:
                return min(found), False
            if (following := self._next_day_to_try(day + 1)) is None:
                break
            day = following
        return None, False

    def _next_day_to_try(self, day: Day) -> Day | None:
        since = _neighbours(self._blackouts, day, -1).last if self._step > 0 else day
        source = self._sources.first_from(self._instant(since * DAY))
        if source is None:
            return None
        its_day = self._local(source) // DAY
        return max(day, its_day if self._step > 0 else _neighbours(self._blackouts, its_day, -1).last)

    def _arrivals(self, day: Day, after: Micros) -> Iterator[tuple[Micros, Micros]]:
        """From each other day, the first (target, source) that lands on `day` later than `after`."""
        if not _is_weekday(day):
            return
        earliest = self._local(after) + 1
        first_pass, last_pass = passes(wall_at(after // SECOND, self._zone), self._zone)
        if first_pass < last_pass == after // SECOND:  # The rest of the repeated hour has had its turn.
            earliest = self._local(clock_change(first_pass, last_pass, self._zone) * SECOND - 1) + 1
        for other, ranges in _neighbours(self._blackouts, day, -self._step).excluded:
            shift = (day - other) * DAY
            for start, end in ranges:
                low, high = other * DAY + start * SECOND, other * DAY + end * SECOND
                if arrival := self._first_arrival(max(low, earliest - shift), high, shift):
                    yield arrival
                    break

    def _first_arrival(self, low: int, high: int, shift: int) -> tuple[Micros, Micros] | None:
        while low < high and (found := self._first_source(low, high)):
            local, source = found
            second = (local + shift) // SECOND
            if closed_for := self._blackouts.remaining(second):
                low = (second + closed_for) * SECOND - shift
                continue
            target = self._instant(local + shift)
            if self._may_land(source, target) and self._exclusions.until(source) is not None:
                return target, source
            if target > self._sources.end:
                break
            low = local + 1
            if source <= self._added_at < target:
                low = max(low, self._local(self._added_at))
        return None

    def _first_source(self, low: int, high: int) -> tuple[int, Micros] | None:
        """The source with the earliest local time in [low, high), as (local time, source)."""
        if self._fixed:
            low = max(low, self._local(self._sources.start - 1) + 1)
            wall = self._fixed.first_from(-(-low // SECOND))
            if wall is None or wall * SECOND >= high:
                return None
            source = self._instant(wall * SECOND)
            return (wall * SECOND, source) if self._sources.first_from(source) == source else None
        found = []
        for since, until, offset in _offsets_around(low // DAY, self._zone):
            instant = self._sources.first_from(max(since, low - offset))
            if instant is not None and instant < min(until, high - offset):
                found.append((instant + offset, instant))
        return min(found, default=None)

    def _may_land(self, source: Micros, target: Micros) -> bool:
        return (
            self._sources.start <= target <= self._sources.end
            and not source <= self._added_at < target
            and self._exclusions.until(target) is None
        )

    def _local(self, instant: Micros) -> int:
        return wall_at(instant // SECOND, self._zone) * SECOND + instant % SECOND

    def _instant(self, local: int) -> Micros:
        wall, fraction = divmod(local, SECOND)
        second = place(wall, self._zone)
        return second * SECOND + (fraction if fraction and wall_at(second, self._zone) == wall else 0)


_cached_search = lru_cache(maxsize=8192)(MovedSeries.search)
_shared_series = lru_cache(maxsize=4096)(MovedSeries)


def moved_series(sources: Timeline, exclusions: Exclusions, step: int, added_at: Micros) -> MovedSeries:
    """Tasks with one cron or rrule share the series, and so its answers."""
    build = _shared_series if isinstance(sources.series, WallSeries) else MovedSeries
    return build(sources, exclusions, step, added_at)


def _is_weekday(day: Day) -> bool:
    return (day + 3) % 7 < 5  # 1 January 1970 was a Thursday.


@lru_cache(maxsize=4096)
def _neighbours(blackouts: Blackouts, day: Day, step: int) -> Neighbours:
    excluded = []
    passable = [(0, DAY_SECONDS)]
    for _ in range(FURTHEST_MOVE):
        if not passable or day + step > LAST_DAY:
            break
        day += step
        # A daily window is on the target's day too, so it moves nothing.
        if ranges := overlap(passable, blackouts.dated_on(day)):
            excluded.append((day, ranges))
        if _is_weekday(day):
            passable = ranges
    return Neighbours(excluded, day)


@lru_cache(maxsize=4096)
def _offsets_around(day: Day, zone: ZoneInfo) -> list[tuple[Micros, Micros, int]]:
    """(since, until, offset) for each offset that the zone has on that day."""
    seconds = (day - 1) * DAY_SECONDS, (day + 2) * DAY_SECONDS
    before, after = ((wall_at(second, zone) - second) * SECOND for second in seconds)
    if before == after:
        return [(0, LAST_INSTANT + 1, before)]
    change = clock_change(*seconds, zone) * SECOND
    return [(0, change, before), (change, LAST_INSTANT + 1, after)]
