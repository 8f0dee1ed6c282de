"""Mistakes in an argument that pydantic would let pass."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from itertools import cycle
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.functions.limits import Refused

_UNKNOWN_NAME = ("extra_forbidden", "unexpected_keyword_argument")


def refuse_dropped_names(validate: Callable[..., Any], given: object, stored: Any) -> None:
    """A model that allows other names keeps them, so only those that are not in `stored` count."""
    from pydantic import ValidationError

    try:
        validate(given, extra="forbid")
    except ValidationError as error:
        for fault in error.errors(include_url=False, include_input=False):
            if fault["type"] not in _UNKNOWN_NAME:
                continue
            *steps, name = fault["loc"]
            place, holder = "", stored
            for step in steps:  # A step that leads nowhere names a member of a union.
                key = str(step) if isinstance(holder, dict) else step
                if key in (holder if isinstance(holder, dict) else range(_length(holder))):
                    place, holder = f"{place}[{step}] ", holder[key]
            if not isinstance(holder, dict) or name not in holder:
                raise Refused(f"{place}[{name}] " + _("There is no such field.")) from None


def refuse_booleans_as_numbers(given: object, stored: object, place: str = "") -> None:
    if isinstance(given, bool) and not isinstance(stored, bool):
        raise Refused(place + _("True and false do not fit here."))
    if is_dataclass(given):
        given = {field.name: getattr(given, field.name) for field in fields(given)}
    if isinstance(given, dict) and isinstance(stored, dict):
        for name, value in given.items():
            refuse_booleans_as_numbers(value, stored.get(str(name), value), f"{place}[{name}] ")
    elif isinstance(given, list | tuple | set | frozenset) and isinstance(stored, list):
        # A set may have become shorter, or changed its order.
        for index, (value, kept) in enumerate(zip(given, cycle(stored))):
            refuse_booleans_as_numbers(value, kept, f"{place}[{index}] ")


def _length(value: object) -> int:
    return len(value) if isinstance(value, list) else 0
