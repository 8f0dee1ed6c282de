"""Adds up a queryset of runs, from summaries wherever they fit and from the runs' own rows elsewhere."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import Case, F, Q, QuerySet, Sum, TextField, Value, When
from django.utils.translation import gettext as _

from django_tickwheel.conf import DAY, get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import ALL_STATUSES, FAILURES
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.retention import CountingProgress, Gap, is_of_failures, pruned_error, pruned_runs
from django_tickwheel.models.run_filters import EARLIEST, LATEST, NeedsRows, RunFilters, as_plain
from django_tickwheel.models.run_summary import (
    BY_FUNCTION,
    BY_QUARTER,
    BY_TASK,
    COLUMNS,
    LAST_ID,
    LONGEST,
    RunSummary,
    UncountedRuns,
)
from django_tickwheel.models.tally import Tally, merged, tally_rows
from django_tickwheel.models.time_sql import QUARTER, InMicros, Quarter, on_timeline

# A column's name, or a function that gives each instant's group: one stretch of whole quarters of an hour.
Grouping = str | Callable[[Micros], Any] | None
Tallies = dict[Any, dict[str, Tally]]  # They are by group, and then by status.

_ROWS = -1  # In place of a level, it says that the runs' own rows are read.
_TRIES = 5
_FAR_BEHIND = 200_000
_FAR_AHEAD: Micros = 400 * DAY
_MOST_RANGES, _MOST_IDS, _SHORT_RANGE = 200, 10_000, 50
_FIRST, _LAST = map(Tally._fields.index, ("first_scheduled", "last_scheduled"))


class _Stretch(NamedTuple):
    start: Micros
    end: Micros
    level: int  # This level of the summaries answers for it, unless it is `_ROWS`.


class _CannotSplit(Exception):
    """A summary has runs on both sides of an edge of the period, or of a group."""


def tallies_of(runs: QuerySet[Any], by: Grouping) -> Tallies:
    try:
        filters = RunFilters(runs)
        for _try in range(_TRIES):
            if (progress := CountingProgress.read(runs.db)) is None:
                break
            if (found := _Report(filters, by, progress).answer()) is not None:
                return found
    except EmptyResultSet:
        return {}
    except NeedsRows:
        runs = as_plain(runs)
        _refuse_if_failures_skew(runs)
    return _Totals(by).add_runs(runs).tallies()


def is_nearly_counted(runs: QuerySet[Any]) -> bool:
    """Whether a report has few rows to read besides the summaries. `runs` must have no filter."""
    ranges = UncountedRuns.objects.using(runs.db)
    if not (tail := ranges.filter(last_id=LAST_ID).order_by("-first_id").first()):
        return False
    others = ranges.filter(first_id__lt=tail.first_id).aggregate(ids=Sum(F("last_id") - F("first_id") + 1))
    return bool((others["ids"] or 0) + _newest_id(runs) - tail.first_id < _FAR_BEHIND)


class _Totals:
    """Collects tallies by group and status."""

    def __init__(self, by: Grouping) -> None:
        self._by = by
        self._parts = defaultdict[tuple[Any, str], list[Sequence[Any]]](list)

    def add_runs(self, runs: QuerySet[Any]) -> "_Totals":
        by = self._by
        if callable(by):
            for (quarter, status), tally in tally_rows(runs, [Quarter("scheduled_for")]):
                self._parts[by(quarter * QUARTER), status].append(tally)
        else:
            for key, tally in tally_rows(runs, [F(by)] if by else []):
                self._parts[key[0] if by else None, key[-1]].append(tally)
        return self

    def add_summaries(self, rows: Iterable[Sequence[Any]]) -> None:
        """The rows are those of `_Report._fetch`. This loop is most of a report's time."""
        group_at, parts = self._by if callable(self._by) else None, self._parts
        for row in rows:
            days, group, status, start, end = row[-5:]
            for tally in json.loads(days) if days else (row,):
                first, last = tally[_FIRST], tally[_LAST]
                if last < start or first >= end:
                    continue
                if first < start or last >= end:
                    raise _CannotSplit
                if group_at and (group := group_at(first - first % QUARTER)) != group_at(
                    last - last % QUARTER
                ):
                    raise _CannotSplit
                parts[group, status].append(tally)

    def tallies(self) -> Tallies:
        found: Tallies = {}
        for (group, status), parts in self._parts.items():
            found.setdefault(group, {})[status] = merged(parts)
        return found


class _Report:
    """One try at an answer, while the summaries stand as `progress` says."""

    def __init__(self, filters: RunFilters, by: Grouping, progress: CountingProgress) -> None:
        self._filters, self._progress, self._alias = filters, progress, filters.any_time.db
        self._by = cache(by) if callable(by) else by
        columns = (filters.columns | {by} if isinstance(by, str) else filters.columns) - {"status"}
        self._has_quarters = columns <= set(COLUMNS[BY_QUARTER])
        self._level = BY_FUNCTION if columns <= set(COLUMNS[BY_FUNCTION]) else BY_TASK
        self._task_added = max([period.task_added for period in filters.periods], default=0)
        self._gaps = pruned_runs(self._alias)
        self._start, self._end = filters.start, filters.end
        for period in filters.periods:
            self._start = max(self._start, self._edge(period.start, period.in_days[0]))
            if period.end is not None:
                self._end = min(self._end, self._edge(period.end, period.in_days[1]))

    def answer(self) -> Tallies | None:
        """Gives `None` if runs were pruned while it read, so that it must be asked again."""
        if self._start >= self._end:
            return {}
        self._refuse_if_summaries_are_gone(self._progress)
        is_bounded = (self._start, self._end) != (EARLIEST, LATEST)
        # A plain filter on the time selects rows, and means the same whether or not summaries fit it.
        if is_bounded and not self._filters.periods and not self._has_all_rows(self._start, self._end):
            return self._answer_from_rows()
        try:
            found = self._read(plan := self._plan())
        except _CannotSplit:
            if self._has_quarters and self._level != BY_QUARTER:  # Days were cut in another `TIME_ZONE`.
                self._level = BY_QUARTER
                return self.answer()
            return self._answer_from_rows()
        return None if self._was_pruned_meanwhile(plan) else found

    def _answer_from_rows(self) -> Tallies:
        if self._filters.periods and not self._has_all_rows(self._start, self._end):
            message = _(
                "Runs of this period have been pruned, and their summaries cannot be split as this "
                "report needs. Ask for whole days of TIME_ZONE, or start at %(moment)s."
            )
            raise pruned_error(Gap.around(self._gaps).last_scheduled, message)
        _refuse_if_failures_skew(runs := self._runs_in(self._start, self._end))
        return _Totals(self._by).add_runs(runs).tallies()

    def _was_pruned_meanwhile(self, plan: list[_Stretch]) -> bool:
        progress = CountingProgress.read(self._alias) or CountingProgress()
        self._refuse_if_summaries_are_gone(progress)
        if of_rows := [each for each in plan if each.level == _ROWS]:
            self._gaps = pruned_runs(self._alias, of_rows[0].start)
        rows_are_gone = not all(self._has_all_rows(each.start, each.end) for each in of_rows)
        return rows_are_gone or progress.prunings != self._progress.prunings

    def _edge(self, instant: Micros, in_days: bool) -> Micros:
        """Where the rows of its first day are gone, "90d" means the last 90 dates."""
        start, end = days_around(instant)
        return end if in_days and instant > start and not self._has_all_rows(instant, end) else instant

    def _has_all_rows(self, start: Micros, end: Micros) -> bool:
        return not any(gap.touches(start, end, self._task_added) for gap in self._gaps)

    def _refuse_if_summaries_are_gone(self, progress: CountingProgress) -> None:
        gone = [gap for gap in progress.gaps if gap.touches(self._start, self._end, self._task_added)]
        if gone and self._filters.periods:
            message = _(
                "Runs of this period have been pruned, and no summary has them. Start at %(moment)s, "
                'or raise TICKWHEEL["KEEP_SUMMARIES"] to keep more from now on.'
            )
            raise pruned_error(days_around(Gap.around(gone).last_scheduled)[1] - 1, message)

    def _plan(self) -> list[_Stretch]:
        """The period's stretches, with neighbours joined where one level answers for both."""
        plan: list[_Stretch] = []
        for each in self._stretches():
            if plan and plan[-1].level == each.level:
                plan[-1] = plan[-1]._replace(end=each.end)
            elif each.start < each.end:
                plan.append(each)
        return plan

    def _stretches(self) -> Iterator[_Stretch]:
        """Goes day by day over the time that has summaries, and takes what lies outside it in one piece."""
        known = RunSummary.objects.using(self._alias).filter(level=BY_FUNCTION).order_by("first_scheduled")
        times = known.values_list("first_scheduled", flat=True)
        first, last = times.first() or 0, (times.last() or 0) + 2 * DAY
        last = min(last, current_time() + _FAR_AHEAD)  # A cancelled job may be centuries ahead.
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
                yield self._from_rows_if_kept(at, inner_start, BY_QUARTER)
                yield _Stretch(inner_start, inner_end, BY_QUARTER)
                yield self._from_rows_if_kept(inner_end, end, BY_QUARTER)
            else:
                yield self._from_rows_if_kept(at, end, self._level)
            at = end
        yield _Stretch(at, self._end, self._level)

    def _from_rows_if_kept(self, start: Micros, end: Micros, level: int) -> _Stretch:
        return _Stretch(start, end, _ROWS if self._has_all_rows(start, end) else level)

    def _read(self, plan: list[_Stretch]) -> Tallies:
        totals = _Totals(self._by)
        for start, end, level in plan:
            if level == _ROWS:
                totals.add_runs(self._runs_in(start, end))
        if summarized := [each for each in plan if each.level != _ROWS]:
            rows = self._fetch(summarized)
            totals.add_summaries(row for row in rows if row[0] is not None)
            for runs in self._uncounted([row[-2:] for row in rows if row[0] is None], summarized):
                totals.add_runs(runs)
        return totals.tallies()

    def _fetch(self, stretches: list[_Stretch]) -> Sequence[Any]:
        """The summaries and the uncounted ranges. One statement sees both as they were at one moment.

        A summary's row has its tally, its days if they are needed, its group and status, and its stretch's
        ends. A range's row has nulls, and then its first and last id.
        """
        connection, selects, params = connections[self._alias], [], list[Any]()
        names = [*Tally._fields, "needed_days", "own_group", "own_status"]
        group = F(self._by) if isinstance(self._by, str) else Value(None, TextField())
        summaries = RunSummary.objects.using(self._alias).filter(self._filters.condition)
        for start, end, level in stretches:
            near = (start - LONGEST[level], end - 1)
            found = summaries.filter(level=level, first_scheduled__range=near, last_scheduled__gte=start)
            inside = When(first_scheduled__gte=start, last_scheduled__lt=end, then=Value(""))
            days = F("days") if callable(self._by) else Case(inside, default="days", output_field=TextField())
            found = found.annotate(needed_days=days, own_group=group, own_status=F("status"))
            sql, own = found.values_list(*names).query.get_compiler(self._alias).as_sql()
            selects.append(f"SELECT part.*, {start:d}, {end:d} FROM ({sql}) part")
            params += own
        table = connection.ops.quote_name(UncountedRuns._meta.db_table)
        selects.append(f"SELECT {'NULL, ' * len(names)}first_id, last_id FROM {table}")
        with connection.cursor() as cursor:
            cursor.execute(" UNION ALL ".join(selects), params)
            return cursor.fetchall()  # type: ignore[no-any-return]

    def _runs_in(self, start: Micros, end: Micros) -> QuerySet[Any]:
        return self._filters.any_time.filter(_during(start, end))

    def _uncounted(self, ranges: list[tuple[int, int]], stretches: list[_Stretch]) -> Iterator[QuerySet[Any]]:
        """The runs of those stretches that have ids in those ranges, in querysets of a safe size."""
        runs = self._filters.any_time
        newest = _newest_id(runs.model._base_manager.using(self._alias))
        ranges = [(first, min(last, newest)) for first, last in ranges if first <= newest]
        long = [(first, last) for first, last in ranges if last - first > _SHORT_RANGE]
        ids = [i for first, last in ranges if last - first <= _SHORT_RANGE for i in range(first, last + 1)]
        # As an expression, the instant opens no index, and so cannot lead the database away from the ids.
        within = _any(Q(instant__gte=start, instant__lt=end) for start, end, _level in stretches)
        by_id = runs.alias(instant=InMicros("scheduled_for")).filter(within)
        for at in range(0, len(ids), _MOST_IDS):
            yield by_id.filter(pk__in=ids[at : at + _MOST_IDS])
        if any(last - first > _FAR_BEHIND for first, last in long):  # Then the period may well be narrower.
            by_id = by_id.filter(_during(self._start, self._end))
        for at in range(0, len(long), _MOST_RANGES):
            yield by_id.filter(_any(Q(pk__range=each) for each in long[at : at + _MOST_RANGES]))


def _refuse_if_failures_skew(runs: QuerySet[Any]) -> None:
    """Failures that have outlived the successes around them would make any rate look worse than it was."""
    config = get_config()
    if config.failures_kept == config.keep_runs or is_of_failures(runs.query):
        return
    if gaps := pruned_runs(runs.db, statuses=ALL_STATUSES - FAILURES):
        last = Gap.around(gaps).last_scheduled
        if runs.filter(status__in=sorted(FAILURES), scheduled_for__lte=to_datetime(last)).exists():
            raise pruned_error(last)


def _newest_id(runs: QuerySet[Any]) -> int:
    return runs.order_by("pk").values_list("pk", flat=True).last() or 0


def _during(start: Micros, end: Micros) -> Q:
    period = {} if start == EARLIEST else {"scheduled_for__gte": to_datetime(start)}
    period |= {} if end == LATEST else {"scheduled_for__lt": to_datetime(end)}
    return on_timeline(**period) if period else Q()


def _any(conditions: Iterable[Q]) -> Q:
    return Q(*conditions, _connector=Q.OR)
