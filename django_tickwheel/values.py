"""Readers for the plain values of options and settings. Each returns the clean value or raises ValueError."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from django.utils.functional import Promise
from django.utils.translation import gettext as _

from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.triggers.durations import format_span, parse_span

T = TypeVar("T")

_LARGEST = 1_000_000_000
_LEAST_SIZE = 1024**2
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,100})(?:\.0*)?")
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def optional(read: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else read(value)


def line(longest: int) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if not isinstance(value, str | Promise):
            raise ValueError(_("Give text, not %(type)s.") % {"type": type(value).__name__})
        text = str(value).strip()
        if len(text) > longest:
            raise ValueError(_("The limit is %(limit)d characters.") % {"limit": longest})
        if _UNPRINTABLE.search(text):
            raise ValueError(_("Line breaks and other control characters are not allowed."))
        return text

    return read


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        choice = re.sub(r"[\s-]+", "_", str(value).strip().lower())
        if choice not in choices:
            raise ValueError(_("Choose one of: %(choices)s.") % {"choices": ", ".join(choices)})
        return choice

    return read


def whole_number(least: int, most: int = _LARGEST) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not (match := _WHOLE_NUMBER.fullmatch(str(value).strip())):
            raise ValueError(_("Give a whole number."))
        if not least <= (number := int(match[1])) <= most:
            raise ValueError(_("Give a number from %(least)d to %(most)d.") % {"least": least, "most": most})
        return number

    return read


_any_whole_number = whole_number(-_LARGEST)


def limit(value: Any) -> int | None:
    """How many runs may go at once. `None` means no limit, and a number below 1 gives `None` too."""
    if value is None or str(value).strip().lower() in ("none", "unlimited"):
        return None
    number = _any_whole_number(value)
    return number if number > 0 else None


def positive_limit(value: Any, refusal: str = "") -> int | None:
    """Like `limit`, but it refuses 0, by which people mean both "stop" and "no limit"."""
    number = limit(value)
    if number is None and re.search(r"\d", str(value)):
        raise ValueError(
            refusal or _('Give at least 1. To start nothing, use "hold". To lift the limit, give "none".')
        )
    return number


def size(value: Any) -> int:
    """An amount of memory, in bytes. As everywhere for memory, a megabyte is 1,024 kilobytes."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match or (amount := int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))) < _LEAST_SIZE:
        raise ValueError(_('Give a size of at least 1 MB, with its unit, such as "512MB" or "2GB".'))
    return amount


class Rate(NamedTuple):
    starts: int
    period: Micros

    def __str__(self) -> str:
        return f"{self.starts}/{format_span(self.period)}"


def rate(value: Any) -> Rate:
    text = re.sub(r"(?<=\d)[,_](?=\d{3}\b)", "", " ".join(str(value).lower().split()))
    match = re.fullmatch(r"(\d{1,9}) ?(?:/|per) ?(.{1,30})", text)
    if not match or not int(match[1]):
        raise ValueError(
            _('Give a rate as a whole number of starts in a period, such as "100/m", "5/s" or "10/30s".')
        )
    try:
        return Rate(int(match[1]), span(SECOND // 10)(match[2] if match[2][0].isdigit() else f"1{match[2]}"))
    except ValueError as error:
        raise ValueError(_("The rate's period is wrong. %(why)s") % {"why": error}) from None


def flag(value: Any) -> bool:
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise ValueError(_("Give true or false.")) from None


def span(least: Micros, most: Micros | None = None) -> Callable[[Any], Micros]:
    def read(value: Any) -> Micros:
        micros = parse_span(value)
        if micros < least:
            raise ValueError(_("Give at least %(span)s.") % {"span": format_span(least)})
        if most is not None and micros > most:
            raise ValueError(_("Give at most %(span)s.") % {"span": format_span(most)})
        return micros

    return read
