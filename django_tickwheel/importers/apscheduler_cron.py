"""The fields of APScheduler's cron trigger. All must match, and a pickle has even the omitted ones."""

from functools import lru_cache
from typing import NamedTuple

from django_tickwheel.importers.entry import expect
from django_tickwheel.importers.patterns import LAST, WEEKDAY_NAMES, Pattern
from django_tickwheel.importers.pickles import StandIn

_RANGES = {
    "year": range(1970, 10_000),
    "month": range(1, 13),
    "day": range(1, 32),
    "week": range(1, 54),
    "day_of_week": range(7),
    "hour": range(24),
    "minute": range(60),
    "second": range(60),
}
_MOST_TERMS = 200
_POSITIONS = ("1st", "2nd", "3rd", "4th", "5th", "last")


class Term(NamedTuple):
    kind: str
    first: int | None = None
    last: int | None = None
    step: int | None = None
    option_num: int = 0
    weekday: int = 0

    def __str__(self) -> str:
        if self.kind == "LastDayOfMonthExpression":
            return "last"
        if self.kind == "WeekdayPositionExpression":
            return f"{_POSITIONS[self.option_num]} {WEEKDAY_NAMES[self.weekday]}"
        span = "*" if self.first is None else str(self.first)
        span += "" if self.last in (None, self.first) else f"-{self.last}"
        return f"{span}/{self.step}" if self.step else span


Fields = tuple[tuple[Term, ...], ...]  # The fields are in the order of `_RANGES`.


def read_fields(fields: list[StandIn]) -> Fields:
    if [field.state["name"] for field in fields] != list(_RANGES):
        raise TypeError("these are not the fields of a cron trigger")
    if any(not 0 < len(field.state["expressions"]) <= _MOST_TERMS for field in fields):
        raise ValueError(f"A cron field must have from 1 to {_MOST_TERMS} terms.")
    return tuple(tuple(map(_read_term, field.state["expressions"])) for field in fields)


def _read_term(expression: StandIn) -> Term:
    numbers = {name: expect(value, int) for name, value in expression.state.items() if value is not None}
    return Term(expression.kind, **numbers)


@lru_cache(maxsize=8192)
def describe(fields: Fields) -> str:
    texts = {name: ",".join(map(str, terms)) for name, terms in zip(_RANGES, fields, strict=True)}
    return "cron " + " ".join(f"{name}={text}" for name, text in texts.items() if text != "*")


@lru_cache(maxsize=8192)
def pattern_of(fields: Fields) -> Pattern:
    years, months, days, weeks, weekdays, hours, minutes, seconds = map(_values, fields, _RANGES.values())
    positions = frozenset(
        (LAST if _POSITIONS[term.option_num] == "last" else term.option_num + 1, term.weekday)
        for term in fields[2]
        if term.kind == "WeekdayPositionExpression"
    )
    return Pattern(
        *(seconds, minutes, hours, days, months, weekdays, positions),
        weeks=None if len(weeks) == len(_RANGES["week"]) else weeks,
        years=None if len(years) == len(_RANGES["year"]) else years,
    )


@lru_cache(maxsize=1024)
def _values(terms: tuple[Term, ...], allowed: range) -> frozenset[int]:
    values = set()
    for term in terms:
        if term.kind == "LastDayOfMonthExpression":
            values.add(LAST)
        elif term.kind != "WeekdayPositionExpression":
            start = 0 if term.first is None else allowed.index(term.first)
            stop = None if term.last is None else allowed.index(term.last) + 1
            values.update(allowed[start : stop : term.step])
    return frozenset(values)
