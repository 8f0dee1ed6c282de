"""Triggers that a project writes itself."""

import re
from abc import ABC, abstractmethod
from datetime import datetime, timezone
from functools import lru_cache
from traceback import format_exception_only
from typing import ClassVar, Self, TypeVar
from zoneinfo import ZoneInfo

from django_tickwheel.instants import Micros, to_datetime, to_micros

from .moments import LAST_INSTANT
from .series import BrokenTrigger, Series, UnknownTrigger

BUILT_IN = ("date", "interval", "repeat_after", "cron", "rrule")
LONGEST_TYPE_NAME = 50


class Trigger(ABC):
    """A rule for when a task is due, stored as `type_name` and `config` once its class is registered."""

    type_name: ClassVar[str] = ""

    @classmethod
    def from_config(cls, text: str) -> Self:
        """Rebuild the trigger from its `config`. Raise ValueError to refuse the text."""
        raise NotImplementedError(f"{cls.__name__} does not define from_config().")

    # `config` is left undeclared, so that a subclass may use an attribute, a field or a property.

    @abstractmethod
    def next_after(self, instant: datetime) -> datetime | None:
        """An aware time later than `instant`, or None at the end. It must depend on nothing else."""

    def describe(self) -> str:
        """The schedule in words, for the admin and the command line."""
        return f"{type_name_of(self)} {getattr(self, 'config', '')}".strip()


_T = TypeVar("_T", bound=type[Trigger])
registered: dict[str, type[Trigger]] = {}


def register_trigger(cls: _T) -> _T:
    """Class decorator: let tasks store this trigger by its `type_name`."""
    if not (isinstance(cls, type) and issubclass(cls, Trigger)):
        raise TypeError(f"{cls!r} is not a subclass of Trigger.")
    name = cls.type_name
    if not (isinstance(name, str) and re.fullmatch(rf"[\w.:-]{{1,{LONGEST_TYPE_NAME}}}", name)):
        raise ValueError(
            f"{cls.__name__}.type_name must be 1 to {LONGEST_TYPE_NAME} letters, digits or any of _ . : -"
        )
    if find_type_name(name):
        raise ValueError(f"The trigger type name {name!r} is taken.")
    registered[name] = cls
    return cls


def trigger_types() -> list[str]:
    return [*BUILT_IN, *sorted(registered)]


def find_type_name(typed: str) -> str | None:
    """The stored spelling of a type name that was typed in any case."""
    name = typed.lower()
    if name in BUILT_IN:
        return name
    if name == "at":
        return "date"
    return next((known for known in list(registered) if known.lower() == name), None)


def type_name_of(trigger: Trigger) -> str:
    return trigger.type_name or type(trigger).__name__


def rebuild(type_name: str, config: str) -> Trigger:
    if type_name not in registered:
        raise UnknownTrigger(f"No trigger type {type_name!r} is registered in this process.")
    return _rebuild(registered[type_name], config)


def trigger_of(type_name: str, config: str, injected: Trigger | None) -> Trigger:
    """A schedule's custom trigger. `injected` is an instance of a type that is not registered."""
    return rebuild(type_name, config) if injected is None else injected


@lru_cache(maxsize=4096)
def _rebuild(cls: type[Trigger], config: str) -> Trigger:
    try:
        trigger = cls.from_config(config)
    except BaseException as error:
        raise ValueError(f"{cls.__name__}.from_config({config!r}) raised {_error_line(error)}") from error
    if not isinstance(trigger, cls):
        raise ValueError(f"{cls.__name__}.from_config() must return a {cls.__name__}.")
    return trigger


def _error_line(error: BaseException) -> str:
    return format_exception_only(error)[0].strip()


class CustomSeries(Series):
    """Guards a project's trigger, which may name times of its own or count from its argument."""

    __slots__ = ("trigger", "zone")

    def __init__(self, trigger: Trigger, zone: ZoneInfo) -> None:
        self.trigger = trigger
        self.zone = zone

    def next_after(self, instant: Micros) -> Micros | None:
        if instant >= LAST_INSTANT:
            return None
        moment = to_datetime(instant, self.zone)
        answer = self._ask(moment)
        if answer is None:
            return None
        # Python adds a timedelta to the wall clock, which loses or repeats an hour at a clock change.
        # Asked with a fixed offset, `instant + step` is elapsed time.
        offset = moment.utcoffset()
        changed = answer.tzinfo is self.zone and answer.utcoffset() != offset
        if changed and offset is not None and (to_micros(answer) <= instant or self._adds_a_step(instant)):
            answer = self._ask(moment.astimezone(timezone(offset)))
        if answer is not None and to_micros(answer) <= instant:
            raise self._broken(f"returned {answer}, which is not later than {moment}")
        return None if answer is None else to_micros(answer)

    def is_relative(self, instant: Micros) -> bool:
        """Whether it counts from its argument, so that its instants depend on where a walk starts."""
        following = self.next_after(instant)
        return following is not None and self.next_after(following - 1) != following

    def _adds_a_step(self, instant: Micros) -> bool:
        answers = [self._ask(to_datetime(instant + nudge, self.zone)) for nudge in range(3)]
        return len(set(answers)) == 3

    def first_from(self, start: Micros) -> Micros | None:
        # Counting from just before `start` would leave a relative trigger a microsecond short for ever.
        return start if self.next_after(start - 1) == start else self.next_after(start)

    def skip(self, instant: Micros, until: Micros) -> Micros | None:
        # Jumping by whole steps keeps a relative trigger in phase, and does no harm to any other.
        following = self.next_after(instant)
        if following is None or following >= until:
            return following
        return self.next_after(until - 1 - (until - 1 - instant) % (following - instant))

    def _ask(self, moment: datetime) -> datetime | None:
        try:
            answer: object = self.trigger.next_after(moment)
            if answer is None or (isinstance(answer, datetime) and answer.utcoffset() is not None):
                return answer
        except BaseException as error:
            raise self._broken(f"raised {_error_line(error)}") from error
        kind = "a naive datetime" if isinstance(answer, datetime) else type(answer).__name__
        raise self._broken(f"must return an aware datetime or None, not {kind}")

    def _broken(self, fault: str) -> BrokenTrigger:
        return BrokenTrigger(f"{type(self.trigger).__name__}.next_after() {fault}")
