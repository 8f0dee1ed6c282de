"""Adds tallies to the stored summaries. It reads first and writes later, to keep the transaction short."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from django.db.models import F, QuerySet

from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.models import RunSummary
from django_tickwheel.models.histogram import pack
from django_tickwheel.models.periods import day_around
from django_tickwheel.models.run_summary import BY_FUNCTION, BY_QUARTER, BY_TASK, COLUMNS, EVER, read_tally
from django_tickwheel.models.tally import Tally, merged, tally_rows
from django_tickwheel.models.time_sql import QUARTER_SECONDS, Quarter
from django_tickwheel.storage.database.table import Table

OVER_TIME = (BY_QUARTER, BY_FUNCTION, BY_TASK)

_QUARTER: Micros = QUARTER_SECONDS * SECOND
_NAMES = (*COLUMNS[BY_TASK], "status")
_BLANKS = ("", "", "", "", None, "")
# Each takes a run's values followed by `_BLANKS`, and gives those of its summary.
_KEYS = {
    level: itemgetter(*(n if name in (*own, "status") else n + len(_NAMES) for n, name in enumerate(_NAMES)))
    for level, own in COLUMNS.items()
}
_MOST = 2**63 - 1

_Cells = dict[tuple[Any, ...], list[Sequence[int]]]


class SummaryChanges:
    def __init__(self, alias: str) -> None:
        self._table = Table(RunSummary, alias)
        self._day_around = cache(day_around)
        self._added: dict[tuple[int, Micros, Micros], _Cells] = defaultdict(lambda: defaultdict(list))
        self._new: list[tuple[Any, ...]] = []
        self._changed: list[tuple[Any, ...]] = []
        self.last_finished: Micros = 0

    def add(self, runs: QuerySet[Any], levels: Sequence[int]) -> None:
        groups = [Quarter("scheduled_for"), *map(F, COLUMNS[BY_TASK])]
        for (quarter, *values), tally in tally_rows(runs, groups):
            values += _BLANKS
            start = quarter * _QUARTER
            day = self._day_around(start)
            for level in levels:
                period = (
                    (start, start + _QUARTER)
                    if level == BY_QUARTER
                    else (-_MOST, _MOST)
                    if level == EVER
                    else day
                )
                self._added[level, *period][_KEYS[level](values)].append(tally)
            self.last_finished = max(self.last_finished, tally.last_finished)

    def prepare(self) -> None:
        for (level, start, end), cells in self._added.items():
            stored = {tuple(row[15:]): row for row in self._stored(level, start, end, cells)}
            for key, parts in cells.items():
                if row := stored.get(key):
                    self._changed.append((row[14], *_packed(merged([read_tally(row), *parts]))))
                else:
                    self._new.append((level, *key, *_packed(merged(parts))))

    def write(self) -> None:
        if self._changed:
            self._table.update(_by_column(("id", *Tally._fields), self._changed))
        if self._new:
            self._table.insert(_by_column(("level", *_NAMES, *Tally._fields), self._new))

    def _stored(self, level: int, start: Micros, end: Micros, cells: _Cells) -> Iterator[Any]:
        table = self._table
        columns = table.reading(*Tally._fields, "id", *_NAMES)
        where = f"{table.column['level']} = {level:d} AND first_scheduled >= {start:d} AND first_scheduled < {end:d}"
        yield from table.select_among(
            columns, "task_id", {key[4] for key in cells if key[4]}, f" AND {where}"
        )
        keys = {key[3] for key in cells if not key[4]}
        yield from table.select_among(columns, "task_key", keys, f" AND task_id IS NULL AND {where}")


def _packed(tally: Tally) -> tuple[Any, ...]:
    # A total of 290,000 years would not fit, and must not stop all counting.
    totals = min(tally.total_duration, _MOST), min(tally.total_lateness, _MOST)
    return *tally[:5], *totals, *tally[7:12], pack(tally.durations), pack(tally.latenesses)


def _by_column(names: Sequence[str], rows: list[tuple[Any, ...]]) -> dict[str, Sequence[Any]]:
    return dict(zip(names, zip(*rows, strict=True), strict=True))
