"""A series is a trigger made ready for arithmetic: its instants, before bounds and calendars."""

from abc import ABC, abstractmethod

from django_tickwheel.instants import Micros
from django_tickwheel.language import gettext_noop

# A search for an instant that no calendar excludes gives up once it has stepped through this many years.
MOST_YEARS = 10
MOST_DAYS = MOST_YEARS * 366
NEVER_ALLOWED = gettext_noop("The calendars leave out every instant for %(years)s years or more.") % {
    "years": MOST_YEARS
}


class UnknownTrigger(LookupError):
    """This process has no trigger type of that name."""


class BrokenTrigger(Exception):
    """The schedule cannot say when it is next due."""


class Series(ABC):
    __slots__ = ()

    @abstractmethod
    def next_after(self, instant: Micros) -> Micros | None: ...

    def first_from(self, start: Micros) -> Micros | None:
        return self.next_after(start - 1)

    def skip(self, instant: Micros, until: Micros) -> Micros | None:
        """Where the series goes on when `instant` and all else before `until` is left out."""
        return self.first_from(until)


class Once(Series):
    """The single instant of `at`."""

    __slots__ = ("at",)

    def __init__(self, at: Micros) -> None:
        self.at = at

    def next_after(self, instant: Micros) -> Micros | None:
        return self.at if self.at > instant else None


class Grid(Series):
    """The instants of `interval`: a whole number of steps from the origin."""

    __slots__ = ("origin", "step")

    def __init__(self, origin: Micros, step: Micros) -> None:
        self.origin = origin
        self.step = step

    def next_after(self, instant: Micros) -> Micros:
        return instant + self.step - (instant - self.origin) % self.step


class Delay(Series):
    """The instants of `repeat_after`: each counts from the time that it is asked about."""

    __slots__ = ("delay",)

    def __init__(self, delay: Micros) -> None:
        self.delay = delay

    def next_after(self, instant: Micros) -> Micros:
        return instant + self.delay

    def first_from(self, start: Micros) -> Micros:
        return start
