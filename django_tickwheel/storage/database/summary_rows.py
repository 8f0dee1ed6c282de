"""Adds tallies to the stored summaries. It reads first and writes later, to keep the transaction short."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from django.db.models import F, QuerySet

from django_tickwheel.instants import Micros
from django_tickwheel.models import RunSummary
from django_tickwheel.models.histogram import pack
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.run_summary import (
    BY_FUNCTION,
    BY_QUARTER,
    BY_TASK,
    COLUMNS,
    DAYS_PER_TASK_ROW,
    EVER,
    day_line,
    first_of_day,
    read_day,
    read_tally,
)
from django_tickwheel.models.tally import Tally, merged, tally_rows
from django_tickwheel.models.time_sql import QUARTER, Quarter
from django_tickwheel.storage.database.table import Table

OVER_TIME = (BY_QUARTER, BY_FUNCTION, BY_TASK)

_NAMES = (*COLUMNS[BY_TASK], "status")
_BLANKS = ("", "", "", "", None, "")
# Each takes a run's values followed by `_BLANKS`, and gives those of its summary.
_KEYS = {
    level: itemgetter(*(n if name in (*own, "status") else n + len(_NAMES) for n, name in enumerate(_NAMES)))
    for level, own in COLUMNS.items()
}
_FIGURES = (*Tally._fields, "days")
_MOST = 2**63 - 1

_ByKey = dict[tuple[Any, ...], list[Tally]]


class SummaryChanges:
    def __init__(self, alias: str) -> None:
        self._table = Table(RunSummary, alias)
        self._periods = cache(_periods)
        self._added: dict[tuple[int, Micros, Micros], _ByKey] = defaultdict(lambda: defaultdict(list))
        self._new: list[tuple[Any, ...]] = []
        self._changed: list[tuple[Any, ...]] = []
        self.last_finished: Micros = 0

    def __len__(self) -> int:
        return len(self._new) + len(self._changed)

    def add(self, runs: QuerySet[Any], levels: Sequence[int]) -> None:
        # The levels that tell no tasks apart share one merge.
        alike = defaultdict[tuple[int, tuple[Any, ...]], list[Tally]](list)
        for (quarter, *values), tally in tally_rows(runs, [Quarter("scheduled_for"), *map(F, _NAMES[:-1])]):
            alike[quarter, _KEYS[BY_FUNCTION]((*values, *_BLANKS))].append(tally)
            if BY_TASK in levels:
                self._added[BY_TASK, *self._periods(quarter)[BY_TASK]][tuple(values)].append(tally)
        for (quarter, key), parts in alike.items():
            tally = merged(parts)
            for level in set(levels) - {BY_TASK}:
                self._added[level, *self._periods(quarter)[level]][_KEYS[level](key + _BLANKS)].append(tally)
            self.last_finished = max(self.last_finished, tally.last_finished)

    def prepare(self) -> None:
        for (level, start, end), added in self._added.items():
            stored = {tuple(row[-len(_NAMES) :]): row for row in self._stored(level, start, end, added)}
            for key, parts in added.items():
                row = stored.get(key)
                before = [Tally._make(read_tally(row))] if row else []
                total = merged([*before, *parts])
                days = ""
                if level == BY_TASK and total.last_scheduled >= self._day(total.first_scheduled)[1]:
                    lines = row[len(Tally._fields)].splitlines() if row else []
                    days = self._with_days(lines, parts if lines else [*before, *parts])
                if row:
                    self._changed.append((row[len(_FIGURES)], *_packed(total), days))
                else:
                    self._new.append((level, *key, *_packed(total), days))

    def write(self) -> None:
        if self._changed:
            self._table.update(_by_column(("id", *_FIGURES), self._changed))
        if self._new:
            self._table.insert(_by_column(("level", *_NAMES, *_FIGURES), self._new))

    def _day(self, instant: Micros) -> tuple[Micros, Micros]:
        return self._periods(instant // QUARTER)[BY_FUNCTION]

    def _with_days(self, lines: list[str], parts: list[Tally]) -> str:
        by_day = defaultdict[tuple[Micros, Micros], list[Tally]](list)
        for tally in parts:
            by_day[self._day(tally.first_scheduled)].append(tally)
        kept = []
        for line in lines:
            if (day := self._day(first_of_day(line))) in by_day:
                by_day[day].append(read_day(line))
            else:
                kept.append(line)
        return "\n".join([*kept, *(day_line(merged(each)) for each in by_day.values())])

    def _stored(self, level: int, start: Micros, end: Micros, added: _ByKey) -> Iterator[Any]:
        table = self._table
        columns = table.reading(*_FIGURES, "id", *_NAMES)
        rest = (
            f" AND {table.column['level']} = {level:d} AND first_scheduled BETWEEN {start:d} AND {end - 1:d}"
        )
        yield from table.select_among(columns, "task_id", {key[4] for key in added if key[4]}, rest)
        keys = {key[3] for key in added if not key[4]}
        yield from table.select_among(columns, "task_key", keys, f" AND task_id IS NULL{rest}")


def _periods(quarter: int) -> dict[int, tuple[Micros, Micros]]:
    start = quarter * QUARTER
    return {
        BY_QUARTER: (start, start + QUARTER),
        BY_FUNCTION: days_around(start),
        BY_TASK: days_around(start, DAYS_PER_TASK_ROW),
        EVER: (-_MOST, _MOST),
    }


def _packed(tally: Tally) -> tuple[Any, ...]:
    # A total of 290,000 years would not fit, and must not stop all counting.
    totals = min(tally.total_duration, _MOST), min(tally.total_lateness, _MOST)
    return *tally[:5], *totals, *tally[7:12], pack(tally.durations), pack(tally.latenesses)


def _by_column(names: Sequence[str], rows: list[tuple[Any, ...]]) -> dict[str, Sequence[Any]]:
    return dict(zip(names, zip(*rows, strict=True), strict=True))
