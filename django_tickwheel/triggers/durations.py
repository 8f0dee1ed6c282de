"""Lengths of time as people type them, and back."""

import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache

from django.utils import dateparse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext_lazy

from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros, span_to_micros, to_timedelta

from .refusals import short_text

HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 36_525 * DAY

_SPELLINGS = {
    7 * DAY: "w wk wks week weeks",
    DAY: "d day days",
    HOUR: "h hr hrs hour hours",
    MINUTE: "m min mins minute minutes",
    SECOND: "s sec secs second seconds",
    MILLISECOND: "ms msec msecs millis millisecond milliseconds",
    1: "us usec microsecond microseconds",
}
_UNITS = {name: size for size, names in _SPELLINGS.items() for name in names.split()}
_WORDS = {
    "d": ngettext_lazy("%d day", "%d days"),
    "h": ngettext_lazy("%d hour", "%d hours"),
    "m": ngettext_lazy("%d minute", "%d minutes"),
    "s": ngettext_lazy("%d second", "%d seconds"),
    "ms": ngettext_lazy("%d millisecond", "%d milliseconds"),
    "us": ngettext_lazy("%d microsecond", "%d microseconds"),
}

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)(?:,? and |, ?| )?")
_CLOCK = re.compile(r"([0-9]+ (days?,? )?)?[0-9]+:[0-5][0-9]:[0-5][0-9](\.[0-9]+)?")
_ISO = re.compile(rf"p({_NUMBER}[wd])*(t({_NUMBER}[hms])+)?")
_MONTHS_OR_YEARS = re.compile(r"[0-9] ?(mo|mos|mon|months?|y|yrs?|years?)(?![a-z])|^p[^t]*m")


def parse_duration(value: object) -> timedelta:
    """A timedelta, a number of seconds, or text such as "1h30m", "90 seconds", "PT5M" or "00:05:00"."""
    return to_timedelta(parse_span(value))


def parse_span(value: object) -> Micros:
    """Like `parse_duration`, but in microseconds."""
    if isinstance(value, str):
        return _parse_text(short_text(value, 200))
    if isinstance(value, timedelta):
        return _in_range(span_to_micros(value))
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError(
            _("Expected a timedelta, seconds or text such as '15m', not %(type)s.")
            % {"type": type(value).__name__}
        )
    if not isinstance(value, int):
        value = float(value)
    return _in_range(value * SECOND)


def _in_range(span: float | Decimal) -> Micros:
    if span != span:
        raise ValueError(_("A duration must be a number, not NaN."))
    if span < 0:
        raise ValueError(_("A duration cannot be negative."))
    if span > LONGEST:
        raise ValueError(_("Too long: the limit is 100 years."))
    return round(span)


@lru_cache(maxsize=4096)
def _parse_text(typed: str) -> Micros:
    text = " ".join(typed.lower().split())
    if re.fullmatch(f"-?{_NUMBER}", text):
        return _in_range(Decimal(text) * SECOND)
    _refuse_ambiguous(typed, text)
    if _CLOCK.fullmatch(text):
        try:
            return parse_span(dateparse.parse_duration(text))
        except OverflowError:
            return _in_range(LONGEST + 1)
    if _ISO.fullmatch(text):
        text = text[1:].replace("t", "")
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _amount, unit in parts):
        raise ValueError(
            _("%(text)r is not a duration. Write it like '500ms', '90 seconds', '1h30m' or '2 days'.")
            % {"text": typed}
        )
    amounts = {_UNITS[unit]: Decimal(amount) for amount, unit in parts}
    if len(amounts) < len(parts):
        raise ValueError(_("%(text)r gives the same unit twice.") % {"text": typed})
    return _in_range(sum(size * amount for size, amount in amounts.items()))


def _refuse_ambiguous(typed: str, text: str) -> None:
    if text.startswith("-"):
        raise ValueError(_("A duration cannot be negative."))
    if clock := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        raise ValueError(
            _("%(text)r is ambiguous: write '%(a)sh%(b)sm' or '%(a)sm%(b)ss'.")
            % {"text": typed, "a": clock[1], "b": clock[2]}
        )
    if _MONTHS_OR_YEARS.search(text):
        raise ValueError(
            _("Months and years vary in length: write days, such as '30d', or use a cron or rrule schedule.")
        )
    # After hours, as in "1H30M", a capital M can only be minutes.
    capital = re.search(rf"({_NUMBER})\s*M(?![A-Za-z])", typed)
    if capital and not _ISO.fullmatch(text) and "h" not in typed[: capital.start()].lower():
        raise ValueError(
            _("%(text)r could mean minutes or months: write '%(n)sm' for minutes, or use cron for months.")
            % {"text": typed, "n": capital[1]}
        )


def format_duration(span: timedelta) -> str:
    """The one spelling that is stored, such as "1h30m"."""
    return format_span(span_to_micros(span))


@lru_cache(maxsize=4096)
def format_span(span: Micros) -> str:
    return "".join(f"{amount}{unit}" for amount, unit in _split(span))


def describe_duration(span: timedelta) -> str:
    """The duration in words, such as "1 hour 30 minutes"."""
    return " ".join(_WORDS[unit] % amount for amount, unit in _split(span_to_micros(span)))


def leading_amount(span: timedelta) -> int:
    """The number that `describe_duration` begins with."""
    return next(_split(span_to_micros(span)))[0]


def _split(span: Micros) -> Iterator[tuple[int, str]]:
    if not span:
        yield 0, "s"
    for unit in _WORDS:
        amount, span = divmod(span, _UNITS[unit])
        if amount:
            yield amount, unit
