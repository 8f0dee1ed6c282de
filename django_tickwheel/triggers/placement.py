"""What calendars make of a trigger's instants. A *source* is one of those; its *target* is when it runs."""

from typing import NamedTuple, Protocol

from django_tickwheel.instants import SECOND, Micros

from .rrule import RuleSeries
from .timeline import Timeline
from .wall_clock import place, wall_at

# After a calendar edit, at most this many instants in a row are skipped for having run already.
_MOST_REPEATS = 2000


class Placement(Protocol):
    def target_of(self, source: Micros) -> Micros | None: ...

    def sources_of(self, target: Micros) -> list[Micros]:
        """The sources that run at `target`. If the target is itself one of them, it comes first."""


class InPlace(NamedTuple):
    """No instant moves: each either runs or is left out."""

    timeline: Timeline

    def target_of(self, source: Micros) -> Micros | None:
        return self.timeline.until(source).first_from(source)

    def sources_of(self, target: Micros) -> list[Micros]:
        return [target] if self.target_of(target) == target else []


class Recounted(NamedTuple):
    """A source and its target have the same BYSETPOS position in the same period."""

    plain: RuleSeries
    recounted: RuleSeries
    timeline: Timeline

    def target_of(self, source: Micros) -> Micros | None:
        targets = _counterparts(source, self.plain, self.recounted)
        return next(filter(InPlace(self.timeline).target_of, targets), None)

    def sources_of(self, target: Micros) -> list[Micros]:
        return _counterparts(target, self.recounted, self.plain)


def _counterparts(instant: Micros, one: RuleSeries, other: RuleSeries) -> list[Micros]:
    wall = wall_at(instant // SECOND, one.zone)
    theirs = other.recurrence.picks_around(wall)
    return [
        place(theirs[position], one.zone) * SECOND
        for position, pick in one.recurrence.picks_around(wall).items()
        if position in theirs and place(pick, one.zone) * SECOND == instant
    ]


def moved_into_past(old: Placement, new: Placement, pending: Micros, now: Micros) -> list[Micros]:
    """The times, already past, to which an edit has moved the instant that was pending."""
    targets = map(new.target_of, old.sources_of(pending))
    return [target for target in targets if target and target <= now and not old.sources_of(target)]


def skip_repeats(
    old: Placement, new: Placement, timeline: Timeline, instant: Micros | None, pending: Micros | None
) -> Micros | None:
    """The first target from `instant` on with a source that did not run at another time before the edit."""

    def has_run(source: Micros) -> bool:
        target = old.target_of(source)
        if target is None or (pending is not None and target >= pending):
            return False
        return old.sources_of(target)[:1] == [source]  # A source that shared another's run has had no run.

    for _ in range(_MOST_REPEATS):
        if instant is None or not (sources := new.sources_of(instant)) or not all(map(has_run, sources)):
            break
        instant = timeline.next_after(instant)
    return instant
