"""Dates and durations that pydantic would take in another sense than the one that people mean."""

import re
from collections import deque
from collections.abc import Collection
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.functions.limits import Refused

_NUMBER = re.compile(r"\s*[-+]?[0-9]*\.?[0-9]+\.?\s*")
_TWO_PART_CLOCK = re.compile(r"(?<![0-9:])([0-9]+):([0-9]+)$")
_MONTHS = re.compile(r"[-+]?P[^T]*M", re.IGNORECASE)
_TIMES = frozenset({date, datetime, timedelta})


def refuse_misread_times(given: object, read: object, place: str = "") -> None:
    """`read` is what pydantic made of `given`, with its models as dicts."""
    if type(read) in _TIMES:
        _refuse_among([given], [read], place)
    elif isinstance(given, dict) and isinstance(read, dict):
        _refuse_among(given, read, place)
        # Keys that were converted keep their order.
        items = dict(zip(given, read.values(), strict=False)) if given.keys().isdisjoint(read) else read
        for name, value in given.items():
            refuse_misread_times(value, items.get(name), f"{place}[{name}] ")
    elif isinstance(given, list | tuple | set | frozenset | deque):
        if isinstance(read, set | frozenset):
            _refuse_among(given, read, place)
        elif isinstance(read, list | tuple | deque):
            for index, (value, item) in enumerate(zip(given, read, strict=False)):
                if type(item) not in (int, str):  # Long lists are mostly of these.
                    refuse_misread_times(value, item, f"{place}[{index}] ")


def is_number_for_a_date(value: object) -> bool:
    """Digits such as 20270314. A likely Unix time in seconds or milliseconds passes, unless it is text."""
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value))
    return isinstance(value, int | float) and not (1e9 <= value < 1e10 or 1e12 <= value < 1e13)


def number_for_a_date() -> str:
    return _("This number would be read as seconds since 1970. Write a date like '2027-03-01'.")


def _refuse_among(given: Collection[object], read: Collection[object], place: str) -> None:
    for kind in _TIMES.intersection(map(type, read)):
        for value in given:
            fault = _fault(value, kind)
            # A project's own validator may have read the value in the right sense.
            if fault and _plainly_read(value, kind) in read:
                raise Refused(place + fault)


def _fault(value: object, kind: type) -> str:
    if kind is not timedelta:
        return number_for_a_date() if is_number_for_a_date(value) else ""
    if not isinstance(value, str):
        return ""
    if clock := _TWO_PART_CLOCK.search(value):
        return _("%(text)r is ambiguous: write '%(a)s:%(b)s:00' or '00:%(a)s:%(b)s'.") % {
            "text": value,
            "a": clock[1].zfill(2),
            "b": clock[2],
        }
    if _MONTHS.match(value):
        return _(
            "Months and years vary in length: write days, such as '30d', or use a cron or rrule schedule."
        )
    return ""


def _plainly_read(value: object, kind: type) -> object:
    try:
        return _adapter(kind).validate_python(value)
    except ValueError:
        return object()


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
