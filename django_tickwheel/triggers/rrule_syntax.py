"""RFC 5545 recurrence rules as text. dateutil's own reader takes rules that it then searches for ever."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

FREQUENCIES = ("YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY")
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
MOST_COUNT = 10_000

# A range that reaches below zero counts from the end, and has no zero.
_RANGES = {
    "INTERVAL": (1, 1_000_000),
    "COUNT": (1, MOST_COUNT),
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_NOT_WITH = {
    "BYWEEKNO": FREQUENCIES[1:],
    "BYYEARDAY": ("MONTHLY", "WEEKLY", "DAILY"),
    "BYMONTHDAY": ("WEEKLY",),
}


class Rule(NamedTuple):
    """The parts by their RFC names, in the order in which they are stored."""

    freq: str
    interval: int = 1
    bymonth: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byday: tuple[tuple[int, int], ...] = ()  # (2, 0) is the second Monday, and (0, 4) is every Friday.
    byhour: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    bysecond: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()
    wkst: str = "MO"
    count: int = 0  # type: ignore[assignment]
    until: str = ""

    def __str__(self) -> str:
        parts = self._asdict() | {"byday": tuple(f"{nth or ''}{WEEKDAYS[day]}" for nth, day in self.byday)}
        return ";".join(
            f"{name.upper()}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in parts.items()
            if value != self._field_defaults.get(name)
        )

    def until_moment(self) -> datetime:
        """UNTIL as a datetime, which is aware if it was given in UTC. A date stands for its last second."""
        return datetime.fromisoformat(self.until if "T" in self.until else f"{self.until}T235959")


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    parts = _split(text)
    if parts.get("FREQ") not in FREQUENCIES:
        raise _not_one_of("FREQ", FREQUENCIES)
    if parts.get("WKST", "MO") not in WEEKDAYS:
        raise _not_one_of("WKST", WEEKDAYS)
    rule = Rule(**{name.lower(): _read(name, value) for name, value in parts.items()})
    _check_combination(rule, parts)
    if rule.until:
        _check_until(rule)
    return rule


def _split(text: str) -> dict[str, str]:
    text = "".join(text.upper().split())
    if "DTSTART" in text:
        raise ValueError(_("Give DTSTART as the start time, not inside the rule."))
    if re.search("EXDATE|EXRULE|RDATE|.RRULE:", text):
        raise ValueError(_("Give one RRULE alone. To leave dates out, exclude a calendar."))
    parts: dict[str, str] = {}
    for part in filter(None, text.removeprefix("RRULE:").split(";")):
        name, _equals, value = part.partition("=")
        if name.lower() not in Rule._fields or not name.isascii() or not value:
            raise ValueError(
                _("%(part)r is not part of a rule. Write it like 'FREQ=WEEKLY;BYDAY=MO'.") % {"part": part}
            )
        if name in parts:
            raise ValueError(_("%(name)s is given twice.") % {"name": name})
        parts[name] = value
    return parts


def _read(name: str, value: str) -> Any:
    if name == "BYDAY":
        return tuple(sorted({_weekday(item) for item in value.split(",")}))
    if name.startswith("BY"):
        return tuple(sorted({_number(name, item) for item in value.split(",")}))
    if name == "UNTIL":
        return re.sub("[-:]", "", value)
    return _number(name, value) if name in _RANGES else value


def _number(name: str, text: str) -> int:
    low, high = _RANGES[name]
    if not re.fullmatch("[+-]?[0-9]+", text) or not low <= int(text) <= high:
        raise ValueError(
            _("%(name)s takes whole numbers from %(low)s to %(high)s, not %(text)r.")
            % {"name": name, "low": low, "high": f"{high:,}", "text": text}
        )
    if low < 0 and not int(text):
        raise ValueError(_("%(name)s cannot be 0: the first is 1 and the last is -1.") % {"name": name})
    return int(text)


def _weekday(text: str) -> tuple[int, int]:
    match = re.fullmatch(f"([+-]?0?[1-9][0-9]?)?({'|'.join(WEEKDAYS)})", text)
    if not match:
        raise _not_one_of("BYDAY", (*WEEKDAYS, "1MO", "-1FR", "..."))
    return int(match[1] or 0), WEEKDAYS.index(match[2])


def _check_combination(rule: Rule, parts: Mapping[str, str]) -> None:
    for name, frequencies in _NOT_WITH.items():
        if name in parts and rule.freq in frequencies:
            raise _clash(name, f"FREQ={rule.freq}")
    if rule.count and rule.until:
        raise _clash("COUNT", "UNTIL")
    if rule.bysetpos and sum(name.startswith("BY") for name in parts) == 1:
        raise ValueError(_("BYSETPOS needs another BY part to choose from."))
    if furthest := max((abs(nth) for nth, _day in rule.byday), default=0):
        if rule.byweekno or rule.freq not in ("YEARLY", "MONTHLY"):
            raise _clash(f"BYDAY={parts['BYDAY']}", "BYWEEKNO" if rule.byweekno else f"FREQ={rule.freq}")
        if furthest > (5 if rule.freq == "MONTHLY" or rule.bymonth else 53):
            raise ValueError(
                _("BYDAY counts too far: a weekday comes 5 times a month and 53 a year at most.")
            )


def _check_until(rule: Rule) -> None:
    try:
        valid = re.fullmatch("[0-9]{8}(T[0-9]{6}Z?)?", rule.until) and rule.until_moment().year >= 1970
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(_("Write UNTIL like 20271231, 20271231T180000 or 20271231T180000Z, from 1970 on."))


def _not_one_of(name: str, choices: tuple[str, ...]) -> ValueError:
    return ValueError(
        _("%(name)s must be one of %(choices)s.") % {"name": name, "choices": ", ".join(choices)}
    )


def _clash(one: str, other: str) -> ValueError:
    return ValueError(_("RFC 5545 does not allow %(one)s with %(other)s.") % {"one": one, "other": other})
