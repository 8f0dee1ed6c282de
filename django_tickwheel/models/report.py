"""Adds up a queryset of runs, from summaries wherever they fit and from rows elsewhere."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import Case, F, Q, QuerySet, Sum, TextField, Value, When
from django.utils.translation import gettext as _

from django_tickwheel.conf import DAY
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.report_parts import Grouping, Parts, added_up, from_rows, refuse_if_lopsided
from django_tickwheel.models.retention import CountingProgress, Gap, pruned_runs, refusal
from django_tickwheel.models.run_filters import EARLIEST, LATEST, NotFollowed, RunFilters, as_plain, scheduled
from django_tickwheel.models.run_summary import (
    BY_FUNCTION,
    BY_QUARTER,
    BY_TASK,
    COLUMNS,
    LAST_ID,
    LONGEST,
    RunSummary,
    UncountedRuns,
    first_of_day,
    read_day,
    read_tally,
)
from django_tickwheel.models.tally import Tally
from django_tickwheel.models.time_sql import QUARTER, InMicros

_ROWS = -1
_TRIES = 5
_FAR_BEHIND = 200_000
_MOST_RANGES, _MOST_IDS, _SHORT_RANGE = 200, 10_000, 50


class _Stretch(NamedTuple):
    start: Micros
    end: Micros
    source: int  # It is a level, or `_ROWS`.


class _DoesNotFit(Exception):
    """A summary has runs on both sides of an edge."""


def tallies_of(runs: QuerySet[Any], by: Grouping) -> dict[Any, dict[str, Tally]]:
    """By group and status."""
    try:
        filters = RunFilters(runs)
        for _try in range(_TRIES):
            if (progress := CountingProgress.read(runs.db)) is None:
                break
            if (found := _Report(filters, by, progress).answer()) is not None:
                return found
    except EmptyResultSet:
        return {}
    except NotFollowed:
        runs = as_plain(runs)
        refuse_if_lopsided(runs)
    return added_up(from_rows(runs, by))


def is_nearly_counted(runs: QuerySet[Any]) -> bool:
    """Whether a report has few rows to read besides the summaries. Give it all runs."""
    ranges = UncountedRuns.objects.using(runs.db)
    if not (tail := ranges.filter(last_id=LAST_ID).order_by("-first_id").first()):
        return False
    others = ranges.filter(first_id__lt=tail.first_id).aggregate(ids=Sum(F("last_id") - F("first_id") + 1))
    return bool((others["ids"] or 0) + _newest_id(runs) - tail.first_id < _FAR_BEHIND)


def _newest_id(runs: QuerySet[Any]) -> int:
    return runs.order_by("pk").values_list("pk", flat=True).last() or 0


class _Report:
    def __init__(self, filters: RunFilters, by: Grouping, progress: CountingProgress) -> None:
        self._filters, self._progress, self._alias = filters, progress, filters.timeless.db
        self._by = cache(by) if callable(by) else by
        columns = (filters.columns | {by} if isinstance(by, str) else filters.columns) - {"status"}
        self._has_quarters = columns <= set(COLUMNS[BY_QUARTER])
        self._level = BY_FUNCTION if columns <= set(COLUMNS[BY_FUNCTION]) else BY_TASK
        periods = filters.periods
        self._born = max([each.born for each in periods], default=0)
        self._gaps = pruned_runs(self._alias)
        self._start = max([filters.start, *(self._edge(each.start, each.in_days[0]) for each in periods)])
        self._end = min(
            [filters.end, *(self._edge(p.end, p.in_days[1]) for p in periods if p.end is not None)]
        )

    def answer(self) -> dict[Any, dict[str, Tally]] | None:
        """It is `None` if pruning got in between."""
        if self._start >= self._end:
            return {}
        self._refuse_if_gone(self._progress)
        is_bounded = (self._start, self._end) != (EARLIEST, LATEST)
        try:
            # A plain filter on the time selects rows, and means the same whether or not summaries fit it.
            if is_bounded and not self._filters.periods and not self._is_whole(self._start, self._end):
                raise _DoesNotFit
            found = self._read(plan := self._plan())
        except _DoesNotFit:
            if self._has_quarters and self._level != BY_QUARTER:  # Days were cut in another `TIME_ZONE`.
                self._level = BY_QUARTER
                return self.answer()
            if self._filters.periods and not self._is_whole(self._start, self._end):
                message = _(
                    "Runs of this period have been pruned, and their summaries cannot be split as this "
                    "report needs. Ask for whole days of TIME_ZONE, or start at %(moment)s."
                )
                raise refusal(Gap.around(self._gaps).last_scheduled, message) from None
            refuse_if_lopsided(runs := self._rows_in(self._start, self._end))
            return added_up(from_rows(runs, self._by))
        progress = CountingProgress.read(self._alias) or CountingProgress()
        self._refuse_if_gone(progress)
        if of_rows := [each for each in plan if each.source == _ROWS]:
            self._gaps = pruned_runs(self._alias, of_rows[0].start)
        is_sound = all(self._is_whole(each.start, each.end) for each in of_rows)
        return found if is_sound and progress.prunings == self._progress.prunings else None

    def _edge(self, instant: Micros, in_days: bool) -> Micros:
        """Where the rows are gone, "90d" means the last 90 dates."""
        start, end = days_around(instant)
        return end if in_days and instant > start and not self._is_whole(instant, end) else instant

    def _is_whole(self, start: Micros, end: Micros) -> bool:
        return not any(gap.touches(start, end, self._born) for gap in self._gaps)

    def _refuse_if_gone(self, progress: CountingProgress) -> None:
        gone = [gap for gap in progress.gaps if gap.touches(self._start, self._end, self._born)]
        if gone and self._filters.periods:
            message = _(
                "Runs of this period have been pruned, and no summary has them. Start at %(moment)s, "
                'or raise TICKWHEEL["KEEP_SUMMARIES"] to keep more from now on.'
            )
            raise refusal(days_around(Gap.around(gone).last_scheduled)[1] - 1, message)

    def _plan(self) -> list[_Stretch]:
        plan: list[_Stretch] = []
        for each in self._stretches():
            if plan and plan[-1].source == each.source:
                plan[-1] = plan[-1]._replace(end=each.end)
            elif each.start < each.end:
                plan.append(each)
        return plan

    def _stretches(self) -> Iterator[_Stretch]:
        known = RunSummary.objects.using(self._alias).filter(level=BY_FUNCTION).order_by("first_scheduled")
        times = known.values_list("first_scheduled", flat=True)
        first, last = times.first() or 0, (times.last() or 0) + 2 * DAY
        at = min(max(self._start, days_around(first)[0]), self._end)
        yield _Stretch(self._start, at, self._level)
        while at < min(self._end, last):
            day = days_around(at)
            end = min(day[1], self._end)
            if (at, end) == day and not (callable(self._by) and self._by(at) != self._by(end - 1)):
                yield _Stretch(at, end, self._level)
            elif self._has_quarters:
                inner_start = min(at + -at % QUARTER, end)
                inner_end = max(end - end % QUARTER, inner_start)
                yield self._rows_if_whole(at, inner_start, BY_QUARTER)
                yield _Stretch(inner_start, inner_end, BY_QUARTER)
                yield self._rows_if_whole(inner_end, end, BY_QUARTER)
            else:
                yield self._rows_if_whole(at, end, self._level)
            at = end
        yield _Stretch(at, self._end, self._level)

    def _rows_if_whole(self, start: Micros, end: Micros, level: int) -> _Stretch:
        return _Stretch(start, end, _ROWS if self._is_whole(start, end) else level)

    def _read(self, plan: list[_Stretch]) -> dict[Any, dict[str, Tally]]:
        sources = [from_rows(self._rows_in(a, b), self._by) for a, b, source in plan if source == _ROWS]
        if summarized := [each for each in plan if each.source != _ROWS]:
            rows = self._fetch(summarized)
            sources.append(self._from_summaries(row for row in rows if row[0] is not None))
            ranges = [row[-2:] for row in rows if row[0] is None]
            sources += [from_rows(runs, self._by) for runs in self._uncounted(ranges, summarized)]
        return added_up(*sources)

    def _fetch(self, stretches: list[_Stretch]) -> Sequence[Any]:
        """The summaries and the uncounted ranges. One statement sees both as they were at one moment."""
        connection, selects, params = connections[self._alias], [], list[Any]()
        names = [*Tally._fields, "detail", "grouped", "own_status"]
        group = F(self._by if isinstance(self._by, str) else "level")
        summaries = RunSummary.objects.using(self._alias).filter(self._filters.condition)
        for start, end, level in stretches:
            near = (start - LONGEST[level], end - 1)
            found = summaries.filter(level=level, first_scheduled__range=near, last_scheduled__gte=start)
            whole = When(first_scheduled__gte=start, last_scheduled__lt=end, then=Value(""))
            days = F("days") if callable(self._by) else Case(whole, default="days", output_field=TextField())
            found = found.annotate(detail=days, grouped=group, own_status=F("status")).values_list(*names)
            sql, own = found.query.get_compiler(self._alias).as_sql()
            selects.append(f"SELECT part.*, {start:d}, {end:d} FROM ({sql}) part")
            params += own
        table = connection.ops.quote_name(UncountedRuns._meta.db_table)
        selects.append(f"SELECT {'NULL, ' * len(names)}first_id, last_id FROM {table}")
        with connection.cursor() as cursor:
            cursor.execute(" UNION ALL ".join(selects), params)
            return cursor.fetchall()  # type: ignore[no-any-return]

    def _from_summaries(self, rows: Iterable[Any]) -> Parts:
        by = self._by
        for row in rows:
            days, group, status, start, end = row[-5:]
            lines = [
                line for line in days.splitlines() if start - LONGEST[BY_FUNCTION] < first_of_day(line) < end
            ]
            for tally in map(read_day, lines) if days else [read_tally(row)]:
                last, first = tally[10:12]
                if last < start:
                    continue
                if first < start or last >= end:
                    raise _DoesNotFit
                if callable(by) and (group := by(first - first % QUARTER)) != by(last - last % QUARTER):
                    raise _DoesNotFit
                yield group if by else None, status, tally

    def _rows_in(self, start: Micros, end: Micros) -> QuerySet[Any]:
        return self._filters.timeless.filter(_during(start, end))

    def _uncounted(self, ranges: list[tuple[int, int]], stretches: list[_Stretch]) -> Iterator[QuerySet[Any]]:
        runs = self._filters.timeless
        newest = _newest_id(runs.model._base_manager.using(self._alias))
        ranges = [(first, min(last, newest)) for first, last in ranges if first <= newest]
        long = [each for each in ranges if each[1] - each[0] > _SHORT_RANGE]
        ids = [i for first, last in ranges if last - first <= _SHORT_RANGE for i in range(first, last + 1)]
        # As an expression, the instant opens no index, and so cannot lead the database away from the ids.
        within = _any(Q(instant__gte=start, instant__lt=end) for start, end, _level in stretches)
        by_id = runs.alias(instant=InMicros("scheduled_for")).filter(within)
        for at in range(0, len(ids), _MOST_IDS):
            yield by_id.filter(pk__in=ids[at : at + _MOST_IDS])
        if any(last - first > _FAR_BEHIND for first, last in long):
            by_id = by_id.filter(_during(self._start, self._end))
        for at in range(0, len(long), _MOST_RANGES):
            yield by_id.filter(_any(Q(pk__range=each) for each in long[at : at + _MOST_RANGES]))


def _during(start: Micros, end: Micros) -> Q:
    period = {} if start == EARLIEST else {"scheduled_for__gte": to_datetime(start)}
    period |= {} if end == LATEST else {"scheduled_for__lt": to_datetime(end)}
    return scheduled(**period) if period else Q()


def _any(conditions: Iterable[Q]) -> Q:
    return Q(*conditions, _connector=Q.OR)
