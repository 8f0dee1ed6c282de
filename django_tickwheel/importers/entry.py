"""One schedule of another scheduler, on its way to becoming a task."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from django.core.exceptions import ValidationError

from django_tickwheel.engine.definition import Definition
from django_tickwheel.functions.masking import masked_source
from django_tickwheel.text import storable

T = TypeVar("T")

_LONGEST_SHOWN = 1000


class Status(StrEnum):
    NEW = "new"
    STORED = "stored"
    PRESENT = "already imported"
    LEFT_OUT = "left out"
    UNREGISTERED = "not registered"
    UNTRANSLATABLE = "cannot be translated"


class ImportFailed(Exception):
    """Nothing was stored."""


class LeftOut(Exception):
    """There is nothing to carry over, and this says why."""


class Source(NamedTuple):
    """Where to read, and the moment that "past" and "next" refer to."""

    database: str
    now: datetime
    celery_app: str | None = None


@dataclass(slots=True)
class Entry:
    key: str
    old: str = ""  # the definition in the old scheduler's terms
    function: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # for `scheduler.add`
    pause_note: str = ""  # it is paused if there is one
    due: datetime | None = None  # the next run, where the old scheduler keeps it
    last_run: datetime | None = None
    differences: list[str] = field(default_factory=list)

    status: Status = Status.NEW
    reason: str = ""
    definition: Definition | None = None
    instants: list[datetime] = field(default_factory=list)

    def set_aside(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, brief(reason)
        if status is not Status.UNREGISTERED:  # None of this will come about.
            self.instants, self.differences, self.pause_note = [], [], ""


@contextmanager
def translating(entry: Entry) -> Iterator[None]:
    """A row may hold anything, and a bad one must not hide the rest. A `ValueError` gives the reason."""
    try:
        yield
    except LeftOut as error:
        entry.set_aside(Status.LEFT_OUT, str(error))
    except ValidationError as error:
        faults = (f"{option}: {' '.join(texts)}" for option, texts in error.message_dict.items())
        entry.set_aside(Status.UNTRANSLATABLE, " ".join(faults))
    except ValueError as error:
        entry.set_aside(Status.UNTRANSLATABLE, str(error))
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        entry.set_aside(Status.UNTRANSLATABLE, f"It is damaged ({type(error).__name__}: {error}).")


def expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def brief(text: str) -> str:
    return storable(text, _LONGEST_SHOWN)


def settings_text(function: object = "", /, **values: object) -> str:
    """`, name=value` for each that is set, with secrets masked."""
    given = {name: value for name, value in values.items() if value not in _UNSET}
    return "".join(
        f", {name}={brief(str(masked_source(str(function), name, given[name])))}" for name in given
    )


_UNSET: tuple[object, ...] = (None, "", "[]", "{}", "()", (), [], {})
