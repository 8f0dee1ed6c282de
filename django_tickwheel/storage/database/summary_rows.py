"""Adds tallies to the stored summaries. It reads first and writes later, to keep the transaction short."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.db.models import F, QuerySet

from django_tickwheel.instants import Micros
from django_tickwheel.models import RunSummary
from django_tickwheel.models.histogram import shortest
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.run_summary import (
    BY_FUNCTION,
    BY_QUARTER,
    BY_TASK,
    COLUMNS,
    DAYS_PER_TASK_ROW,
    EVER,
)
from django_tickwheel.models.tally import Tally, merged, tally_rows
from django_tickwheel.models.time_sql import QUARTER, Quarter
from django_tickwheel.storage.database.table import Table

_FIGURES = (*Tally._fields, "days")
_LARGEST = 2**63 - 1

_Period = tuple[Micros, Micros]


class SummaryKey(NamedTuple):
    """What the runs of one summary have in common, besides its period."""

    status: str
    origin: str = ""
    function: str = ""
    queue: str = ""
    task_key: str = ""
    task_id: int | None = None

    def at(self, level: int) -> "SummaryKey":
        """The same key, with blanks for the columns that this level does not have."""
        return SummaryKey(self.status, **{name: getattr(self, name) for name in COLUMNS[level]})


class SummaryChanges:
    def __init__(self, alias: str) -> None:
        self._table = Table(RunSummary, alias)
        self._periods = cache(_periods)
        self._added: dict[tuple[int, _Period], dict[SummaryKey, list[Tally]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._new: list[tuple[Any, ...]] = []
        self._changed: list[tuple[Any, ...]] = []
        self.last_finished: Micros = 0

    def __len__(self) -> int:
        return len(self._new) + len(self._changed)

    def add_runs(self, runs: QuerySet[Any], levels: Sequence[int]) -> None:
        # The levels that do not tell tasks apart share one merge.
        alike = defaultdict[tuple[Any, ...], list[Tally]](list)
        groups = [Quarter("scheduled_for"), *map(F, SummaryKey._fields[1:])]
        for (quarter, origin, function, queue, task_key, task_id, status), tally in tally_rows(runs, groups):
            alike[quarter, status, origin, function, queue].append(tally)
            if BY_TASK in levels:
                self.add(BY_TASK, SummaryKey(status, origin, function, queue, task_key, task_id), tally)
        for (_quarter, *values), parts in alike.items():
            tally = _for_storing(merged(parts))
            for level in set(levels) - {BY_TASK}:
                self.add(level, SummaryKey(*values).at(level), tally)
            self.last_finished = max(self.last_finished, tally.last_finished)

    def add(self, level: int, key: SummaryKey, tally: Tally) -> None:
        """The tally's runs must lie in one day, and in one period of the level."""
        self._added[level, self._period(level, tally.first_scheduled)][key].append(tally)

    def prepare(self) -> None:
        for (level, period), added in self._added.items():
            stored = {tuple(row[-len(SummaryKey._fields) :]): row for row in self._read(level, period, added)}
            for key, parts in added.items():
                if row := stored.get(key):
                    stored_days, row_id = row[len(Tally._fields) : len(_FIGURES) + 1]
                    self._changed.append((row_id, *self._figures(level, parts, merged([row]), stored_days)))
                else:
                    self._new.append((level, *key, *self._figures(level, parts)))

    def write(self) -> None:
        if self._changed:
            self._table.update(by_column(("id", *_FIGURES), self._changed))
        if self._new:
            self._table.insert(by_column(("level", *SummaryKey._fields, *_FIGURES), self._new))

    def _period(self, level: int, instant: Micros) -> _Period:
        return self._periods(instant // QUARTER)[level]

    def _figures(
        self, level: int, added: list[Tally], stored: Tally | None = None, stored_days: str = ""
    ) -> tuple[Any, ...]:
        """The values of `_FIGURES` for a row that gains those tallies."""
        parts = [stored, *added] if stored else added
        total = _for_storing(merged(parts))
        if level != BY_TASK or total.last_scheduled < self._period(BY_FUNCTION, total.first_scheduled)[1]:
            return *total, ""
        if stored_days:
            parts = [*map(Tally._make, json.loads(stored_days)), *added]
        by_day = defaultdict[_Period, list[Tally]](list)
        for tally in parts:
            by_day[self._period(BY_FUNCTION, tally.first_scheduled)].append(tally)
        days = [_for_storing(merged(each)) if len(each) > 1 else each[0] for each in by_day.values()]
        return *total, json.dumps(days, separators=(",", ":"))

    def _read(self, level: int, period: _Period, keys: Iterable[SummaryKey]) -> Iterator[Any]:
        table, (start, end) = self._table, period
        columns = table.reading(*_FIGURES, "id", *SummaryKey._fields)
        rest = (
            f" AND {table.column['level']} = {level:d} AND first_scheduled BETWEEN {start:d} AND {end - 1:d}"
        )
        yield from table.select_among(columns, "task_id", {key.task_id for key in keys if key.task_id}, rest)
        without_task = {key.task_key for key in keys if not key.task_id}
        yield from table.select_among(columns, "task_key", without_task, f" AND task_id IS NULL{rest}")


def by_column(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Sequence[Any]]:
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _periods(quarter: int) -> dict[int, _Period]:
    """By level, the period of the summary that has this quarter of an hour."""
    start = quarter * QUARTER
    return {
        BY_QUARTER: (start, start + QUARTER),
        BY_FUNCTION: days_around(start),
        BY_TASK: days_around(start, DAYS_PER_TASK_ROW),
        EVER: (-_LARGEST, _LARGEST),
    }


def _for_storing(tally: Tally) -> Tally:
    return tally._replace(
        # A total of 290,000 years would not fit, and must not stop all counting.
        total_duration=min(tally.total_duration, _LARGEST),
        total_lateness=min(tally.total_lateness, _LARGEST),
        durations=shortest(tally.durations),
        latenesses=shortest(tally.latenesses),
    )
