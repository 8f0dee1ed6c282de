"""The instants of a stored schedule: those of its trigger, within its bounds and outside its calendars."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from zoneinfo import ZoneInfo

from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.language import gettext_noop

from . import custom
from .calendars import CalendarRules
from .catch_up import Elapsed, find_elapsed
from .cron import cron_series
from .durations import parse_span
from .exclusions import Exclusions, exclusions_for
from .moments import LAST_INSTANT, parse_moment, parse_zone
from .placement import InPlace, Placement, Recounted, moved_into_past, skip_repeats
from .rrule import RuleSeries, rrule_series
from .series import BrokenTrigger, Delay, Grid, Once, Series
from .spec import POLICIES, SHORTEST_STEP, ScheduleSpec
from .timeline import Timeline
from .wall_clock import DAY_SECONDS, place, wall_at
from .working_days import moved_series

_64_BITS = 2**64 - 1
_zone = lru_cache(maxsize=1024)(parse_zone)


class Schedule:
    """It is immutable, so threads may share it. `anchor` is when it was set, and `seed` is the task's key."""

    __slots__ = (
        "_earliest",
        "_end",
        "_exclusions",
        "_moves",
        "_origin",
        "_seed",
        "_series",
        "_step",
        "_timeline",
        "after_outcome",
        "jitter",
        "one_off",
        "zone",
    )

    def __init__(
        self, spec: ScheduleSpec, anchor: Micros, calendars: Sequence[CalendarRules] = (), seed: str = ""
    ) -> None:
        try:
            self.zone: ZoneInfo = _zone(spec.timezone)
            series = _series(spec, self.zone, anchor)
            exclusions = exclusions_for(calendars, self.zone) if calendars else None
            if spec.on_excluded not in POLICIES:
                raise ValueError(f"on_excluded is {spec.on_excluded!r}.")
        except ValueError as error:
            raise _unreadable(error) from error
        self.after_outcome = spec.trigger == "repeat_after"
        self.one_off = spec.trigger == "date"
        self.jitter = spec.jitter
        self._seed = _hash(seed) if spec.jitter else 0
        self._end = LAST_INSTANT if spec.end_time is None else spec.end_time
        self._timeline = Timeline(series, spec.start_time or 0, self._end, exclusions)
        counts_from_anchor = spec.start_time is None and spec.trigger in ("interval", "rrule")
        self._earliest = anchor if counts_from_anchor else -1
        self._series, self._exclusions = series, exclusions
        self._moves: Placement | None = None
        if exclusions and spec.on_excluded != "skip" and not self.after_outcome:
            self._timeline, self._moves = self._moved(spec, anchor, exclusions)
        # A plain interval is by far the busiest case, so `next_after` answers it without a call.
        self._origin = self._step = 0
        if type(series) is Grid and exclusions is None:
            self._origin, self._step = series.origin, series.step

    def _moved(
        self, spec: ScheduleSpec, anchor: Micros, exclusions: Exclusions
    ) -> tuple[Timeline, Placement]:
        if spec.on_excluded != "recount":
            step = 1 if spec.on_excluded == "next" else -1
            moved = moved_series(self._sources, exclusions, step, self._earliest)
            return self._timeline._replace(series=moved, exclusions=None), moved
        try:
            if not isinstance(self._series, RuleSeries):
                raise ValueError("only a rule can be recounted.")
            recounted = _rule_series(spec, self.zone, anchor, exclusions)
        except ValueError as error:
            raise _unreadable(error) from error
        timeline = self._timeline._replace(series=recounted)
        return timeline, Recounted(self._series, recounted, timeline)

    @property
    def _sources(self) -> Timeline:
        """The instants as they would be without calendars."""
        return Timeline(self._series, self._timeline.start, self._end, None)

    @property
    def moves_instants(self) -> bool:
        return self._moves is not None

    @property
    def placement(self) -> Placement:
        return InPlace(self._timeline) if self._moves is None else self._moves

    def first(self, now: Micros) -> Micros | None:
        """The first instant owed when the schedule is set or resumed at `now`. A one-off's may be past."""
        return self.next_after(-1 if self.one_off else now)

    def next_after(self, instant: Micros) -> Micros | None:
        """For `repeat_after`, `instant` is when the final outcome came."""
        step = self._step
        if step and instant >= self._origin:
            instant += step - (instant - self._origin) % step
            return instant if instant <= self._end else None
        return self._timeline.next_after(instant if instant > self._earliest else self._earliest)

    def walk(self, instant: Micros | None) -> Iterator[Micros]:
        """`instant` itself and all that follow it."""
        while instant is not None:
            yield instant
            instant = self.next_after(instant)

    def delay(self, instant: Micros) -> Micros:
        """This instant's jitter: two rounds of multiplicative hashing, scaled to [0, jitter)."""
        mixed = (instant ^ self._seed) * 0x9E3779B97F4A7C15 & _64_BITS
        return ((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 & _64_BITS) * self.jitter >> 64

    def excludes(self, instant: Micros) -> bool:
        return self._exclusions is not None and self._exclusions.until(instant) is not None

    def displaces(self, source: Micros) -> bool:
        """Whether the calendars leave out or move this instant of the trigger."""
        if isinstance(self._moves, Recounted):
            return self._moves.target_of(source) != source
        return self.excludes(source)

    def displaced(self, start: Micros, end: Micros) -> Iterator[tuple[Micros, Micros | None]]:
        """For each day of [start, end], the first instant that is left out or moved, and where it goes."""
        if self._exclusions is None or self.after_outcome:
            return
        sources = self._sources.until(end)
        source = sources.first_from(max(start, self._earliest + 1))
        while source is not None:
            if self.displaces(source):
                yield source, self.placement.target_of(source)
                tomorrow = wall_at(source // SECOND, self.zone) // DAY_SECONDS + 1
                until = max(place(tomorrow * DAY_SECONDS, self.zone) * SECOND, source + 1)
            elif isinstance(self._moves, Recounted):
                until = source + 1
            else:
                until = self._exclusions.allowed_until(source)
            source = sources.series.skip(source, until)
            if source is not None and source > sources.end:
                return

    def take_over(
        self,
        old: "Schedule",
        instant: Micros | None,
        pending: Micros | None,
        served: Micros | None,
        now: Micros,
    ) -> Micros | None:
        """Where to go on after an edit of calendars or `on_excluded`, so that no move repeats or loses a run.

        `pending` is what `old` would have run next, and `instant` is what this schedule would run by
        itself. `served` is the task's last instant so far.
        """
        if pending is not None and pending != served:
            late = moved_into_past(old.placement, self.placement, pending, now)
            if late := [target for target in late if served is None or target > served]:
                return min(late if instant is None else [*late, instant])
        if served is None:
            return instant
        following = old.next_after(served) if pending == served else pending
        return skip_repeats(old.placement, self.placement, self._timeline, instant, following)

    def elapsed(self, first: Micros, now: Micros, keep: int) -> Elapsed:
        """How many instants lie in [first, now], `first` being one, and the last `keep` of them."""
        if self.one_off or self.after_outcome:
            return Elapsed(1, True, [first])
        return find_elapsed(self._timeline, first, min(now, self._end), keep)

    def between(self, start: Micros, end: Micros, limit: int) -> list[Micros]:
        """The instants in [start, end], even before the anchor. One more than `limit` shows an excess."""
        if self.after_outcome:
            return []
        timeline = self._timeline.until(end)
        return list(islice(timeline.walk(timeline.first_from(start)), limit + 1))


def _unreadable(error: ValueError) -> BrokenTrigger:
    return BrokenTrigger(gettext_noop("The stored schedule cannot be read: %(error)s") % {"error": error})


def _series(spec: ScheduleSpec, zone: ZoneInfo, anchor: Micros) -> Series:
    kind, config = spec.trigger, spec.trigger_config
    if kind == "interval":
        return Grid(anchor if spec.start_time is None else spec.start_time, _step(config))
    if kind == "cron":
        return cron_series(config, zone)
    if kind == "date":
        return Once(parse_moment(config, zone))
    if kind == "repeat_after":
        return Delay(_step(config))
    if kind == "rrule":
        return _rule_series(spec, zone, anchor)
    return custom.CustomSeries(custom.trigger_of(kind, config, spec.injected), zone)


def _rule_series(
    spec: ScheduleSpec, zone: ZoneInfo, anchor: Micros, uncounted: Exclusions | None = None
) -> RuleSeries:
    start = anchor if spec.start_time is None else spec.start_time
    blackouts = uncounted.blackouts if uncounted else None
    return rrule_series(spec.trigger_config, zone, start // SECOND, spec.start_time is not None, blackouts)


@lru_cache(maxsize=4096)
def _step(config: str) -> Micros:
    step = parse_span(config)
    if step < SHORTEST_STEP:
        raise ValueError(f"{config!r} is under 10 ms.")
    return step


def _hash(seed: str) -> int:
    return int.from_bytes(blake2b(seed.encode(errors="replace"), digest_size=8).digest())
