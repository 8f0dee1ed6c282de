"""An `Entry` is one schedule of another scheduler, together with the task that it would become."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from django.core.exceptions import ValidationError

from django_tickwheel.engine.definition import Definition
from django_tickwheel.functions.catalogue import clean_path, registry
from django_tickwheel.functions.secrets import MASK, Masker
from django_tickwheel.importers.literals import read_literal
from django_tickwheel.text import storable

T = TypeVar("T")

_LONGEST_SHOWN = 1000
_UNSET: tuple[object, ...] = (None, "", "[]", "{}", "()", (), [], {})


class Status(StrEnum):
    NEW = "new"
    STORED = "stored"
    PRESENT = "already imported"
    LEFT_OUT = "left out"
    UNREGISTERED = "not registered"
    UNTRANSLATABLE = "cannot be translated"


class ImportFailed(Exception):
    """The import as a whole cannot go on, and nothing was stored."""


class LeftOut(Exception):
    """One schedule has nothing to carry over, and the message says why."""


class Source(NamedTuple):
    """Where to read, and the moment that "past" and "next" refer to."""

    database: str
    now: datetime
    celery_app: str | None = None


@dataclass(slots=True)
class Entry:
    key: str
    old: str = ""  # This shows the schedule in the old scheduler's terms.
    function: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # These are for `scheduler.add`.
    pause_note: str = ""  # A task with a note is stored paused.
    due: datetime | None = None  # This is the next run, if the old scheduler stores it.
    last_run: datetime | None = None
    differences: list[str] = field(default_factory=list)

    status: Status = Status.NEW
    reason: str = ""
    listed_as: str = ""  # The settings would have to list its function by this name.
    definition: Definition | None = None
    instants: list[datetime] = field(default_factory=list)

    def set_aside(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, brief(reason)
        if status is not Status.UNREGISTERED:  # No task will be stored, so these no longer apply.
            self.instants, self.differences, self.pause_note = [], [], ""


@contextmanager
def translating(entry: Entry) -> Iterator[None]:
    """Records an error on the entry, so that one bad row does not hide the rest."""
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
    """Raises `TypeError` for another type, which `translating` reports as damage."""
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def brief(text: str) -> str:
    return storable(text, _LONGEST_SHOWN)


def settings_text(function: object = "", /, **values: object) -> str:
    """`, name=value` for each that is set, with secrets masked."""
    return "".join(
        f", {name}={brief(str(_masked_setting(str(function), name, value)))}"
        for name, value in values.items()
        if value not in _UNSET
    )


def _masked_setting(path: str, name: str, given: Any) -> Any:
    """A setting stays as it was written, unless it holds a secret."""
    masker, function = Masker(), registry.find(clean_path(path))
    value = _parsed(given, name) if name in ("args", "kwargs", "headers") else given
    if name in ("args", "kwargs") and isinstance(value, str) and value is given:
        return MASK  # In text that cannot be parsed, no value can be matched with its parameter.
    if name == "args":
        shown = masker.call(function, value if isinstance(value, list | tuple) else [value], {})[0]
    elif name == "kwargs":
        shown = masker.call(function, [], value)[1]
    else:
        shown = masker.routing(value) if name == "options" else masker.value(value)
    return shown if masker.found else given


def _parsed(text: Any, name: str) -> Any:
    """Celery keeps arguments as JSON, and django-q2 as Python source."""
    if not isinstance(text, str):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError):
        return read_literal(text, keywords=name == "kwargs")
    return text
