"""Validation by pydantic: its faults in the user's language, and two mistakes that it would let pass."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from itertools import cycle
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.misread_times import is_number_for_a_date, number_for_a_date
from django_tickwheel.language import gettext_noop
from django_tickwheel.stored_sentences import translated

_UNKNOWN_NAME = ("extra_forbidden", "unexpected_keyword_argument")
# pydantic words its faults only in English. Listing the common ones here puts them in the catalogs.
COMMON_FAULTS = (
    gettext_noop("Field required."),
    gettext_noop("Extra inputs are not permitted."),
    gettext_noop("Input should be a valid string."),
    gettext_noop("Input should be a valid list."),
    gettext_noop("Input should be a valid dictionary."),
    gettext_noop("Input should be a valid integer."),
    gettext_noop("Input should be a valid integer, unable to parse string as an integer."),
    gettext_noop("Input should be a valid integer, got a number with a fractional part."),
    gettext_noop("Input should be a valid number."),
    gettext_noop("Input should be a valid number, unable to parse string as a number."),
    gettext_noop("Input should be a valid decimal."),
    gettext_noop("Input should be a valid boolean, unable to interpret input."),
    gettext_noop("Input should be greater than %(limit)s."),
    gettext_noop("Input should be greater than or equal to %(limit)s."),
    gettext_noop("Input should be less than %(limit)s."),
    gettext_noop("Input should be less than or equal to %(limit)s."),
    gettext_noop("String should have at least %(limit)d characters."),
    gettext_noop("String should have at most %(limit)d characters."),
    gettext_noop("String should match pattern %(pattern)r."),
)


def validated(validate: Callable[[Any], Any], value: object) -> Any:
    """Calls a method of a `TypeAdapter`, and raises `Refused` with its first three faults."""
    try:
        return validate(value)
    except ValueError as error:
        from pydantic import ValidationError  # Importing it here spares every valid argument the cost.

        if not isinstance(error, ValidationError):
            raise
        faults = (
            "".join(f"[{step}] " for step in fault["loc"]) + _worded(fault)
            for fault in error.errors(include_url=False)[:3]
        )
        raise Refused(" ".join(faults)) from None


def _worded(fault: Any) -> str:
    if fault["type"] == "date_from_datetime_inexact" and is_number_for_a_date(fault["input"]):
        return number_for_a_date()
    return translated(f"{fault['msg']}.")


def refuse_dropped_names(validate: Callable[..., Any], given: object, stored: Any) -> None:
    """pydantic drops a name that is no field. A model that allows extra names keeps them in `stored`."""
    if not isinstance(given, (dict, list, tuple)):
        return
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
    """pydantic takes True for 1. `place` says where `given` lies within the argument."""
    if isinstance(given, bool) and not isinstance(stored, bool):
        raise Refused(place + _("True and false do not fit here."))
    if isinstance(stored, dict):
        if is_dataclass(given):
            given = {field.name: getattr(given, field.name) for field in fields(given)}
        if isinstance(given, dict):
            for name, value in given.items():
                refuse_booleans_as_numbers(value, stored.get(str(name), value), f"{place}[{name}] ")
    elif isinstance(stored, list) and isinstance(given, (list, tuple, set, frozenset)):
        # A set may have become shorter, or changed its order.
        for index, (value, kept) in enumerate(zip(given, cycle(stored))):
            if type(value) not in (int, str):  # Long lists are mostly of these, which hold no boolean.
                refuse_booleans_as_numbers(value, kept, f"{place}[{index}] ")


def _length(value: object) -> int:
    return len(value) if isinstance(value, list) else 0
