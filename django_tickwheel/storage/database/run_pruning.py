"""Deletes old runs, once the summaries have them, and then old summaries."""

import json
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from django_tickwheel.engine.run import DEFERRED, FAILURES
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import Micros
from django_tickwheel.models import RunSummary, TaskRun
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.retention import PRUNED_RUNS, Gap, parse_gaps
from django_tickwheel.models.run_summary import DAYS_PER_TASK_ROW, OVER_TIME, UncountedIds
from django_tickwheel.models.time_sql import ENDED
from django_tickwheel.storage.database.counting import changing_progress
from django_tickwheel.storage.database.runs import DatabaseRuns
from django_tickwheel.storage.database.table import Table

_BATCH = 1000
_MOST_PASSED = 5000
_PLACES = "pruned until"  # This `Lock` row has, by status, the last cutoff and the place to look again from.

_Place = tuple[Micros, int]  # This is an instant and an id, in the timeline index.
_BEGINNING: _Place = (0, 0)


class RunPruning:
    """One pass. It goes on from the last pass's cutoff, and looks again at only a part of what lies before.

    A task's latest run is never pruned, so finished one-offs would otherwise make every pass longer.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self._alias = storage, storage.alias
        self._table, self._runs = Table(TaskRun, self._alias), DatabaseRuns(self._alias)
        self._uncounted = UncountedIds(self._alias)
        self._has_warned_reports = False
        self._failures_cutoff: Micros = 0

    def batches(self, now: Micros, since: Micros | None, *, thorough: bool) -> Iterator[int]:
        """With `since`, it prunes only the runs from then on. If `thorough`, it looks at all old runs."""
        storage, config = self._storage, self._storage.config
        self._failures_cutoff = 0 if config.failures_kept is None else now - config.failures_kept
        with storage.editing():
            places = json.loads(storage.nodes.lock(_PLACES, "wait") or "{}")
        for status in ENDED:
            if (kept := config.failures_kept if status in FAILURES else config.keep_runs) is None:
                continue
            cutoff = now - kept
            if since is not None:
                yield from self._walk(status, (since, 0), cutoff, cutoff)
                continue
            last_cutoff, place = places[status] if status in places and not thorough else (0, _BEGINNING)
            if last_cutoff := min(last_cutoff, cutoff):
                place = yield from self._walk(status, place, last_cutoff, cutoff, _MOST_PASSED)
            yield from self._walk(status, (last_cutoff, 0), cutoff, cutoff)
            places[status] = max(cutoff, 0), place
        with storage.editing():
            storage.nodes.write_state(_PLACES, json.dumps(places))

    def _walk(
        self, status: str, place: _Place, until: Micros, cutoff: Micros, most_passed: int | None = None
    ) -> Generator[int, None, _Place]:
        """Prunes until it has passed over so many runs that stay. Returns the place to go on from."""
        table, passed = self._table, 0
        columns = table.reading(
            "scheduled_for", "id", "task_id", "finished_at", "attempt", "first_attempt_id"
        )
        where = (
            "status = %s AND scheduled_for < %s AND scheduled_for >= %s AND (scheduled_for > %s OR id > %s)"
        )
        while most_passed is None or passed < most_passed:
            end, start = table.instant(until), table.instant(place[0])
            with self._storage.dispatching():  # Such a transaction keeps PostgreSQL to the indexes.
                params = [status, end, start, start, place[1], _BATCH]
                page = table.select(columns, f"{where} ORDER BY scheduled_for, id LIMIT %s", params)
                needed = set(self._runs.latest_ids({task_id for _, _, task_id, *_ in page if task_id}))
                if status != DEFERRED and self._failures_cutoff < cutoff:
                    needed |= self._retries_of_kept_failures(page)
            if not page:
                return _BEGINNING
            old = {
                run_id: (instant, instant, finished or instant)
                for instant, run_id, _, finished, *_ in page
                if run_id not in needed and (finished or 0) < cutoff and run_id not in self._uncounted
            }
            if old:
                self._warn_reports()
                self._note_gap(status, Gap.around(old.values()))
            yield table.delete(list(old))
            place, passed = (page[-1][0], page[-1][1]), passed + len(page) - len(old)
        return place

    def _retries_of_kept_failures(self, page: Sequence[Any]) -> set[int]:
        """Without the attempt that came last, a failure would pass for the outcome of its instant or job."""
        retries = {
            run_id: first
            for _, run_id, _, finished, attempt, first in page
            if attempt > 1 and (finished or 0) >= self._failures_cutoff
        }
        firsts, failed = set(retries.values()) - {None}, set()
        for name in ("id", "first_attempt_id"):
            attempts = self._table.select_among([name, "status"], name, firsts)
            failed |= {first for first, status in attempts if status in FAILURES}
        # Version 1.0 did not link its retries, and made them only after failures.
        return {run_id for run_id, first in retries.items() if first is None or first in failed}

    def _warn_reports(self) -> None:
        """A report that is under way may still mean to read these runs. This makes it begin again."""
        if not self._has_warned_reports:
            with changing_progress(self._storage) as progress:
                progress.prunings += 1
            self._has_warned_reports = True

    def _note_gap(self, status: str, gap: Gap) -> None:
        """The note is committed before the runs are deleted, so no report can miss both."""
        with self._storage.editing():
            gaps = parse_gaps(self._storage.nodes.lock(PRUNED_RUNS, "wait"))
            gaps[status] = Gap.around([gap, gaps.get(status, gap)])
            self._storage.nodes.write_state(PRUNED_RUNS, json.dumps(gaps))


def prune_summaries(storage: Storage, cutoff: Micros, runs_cutoff: Micros) -> Iterator[int]:
    # A backfill of very old instants keeps its summaries for as long as its runs.
    rows = RunSummary.objects.using(storage.alias).filter(last_finished__lt=runs_cutoff)
    end = days_around(max(cutoff, 0), DAYS_PER_TASK_ROW)[0]  # All levels then begin on the same day.
    for level in OVER_TIME:
        old = rows.filter(level=level, first_scheduled__lt=end)
        while page := list(old.order_by("first_scheduled").values_list("pk", *Gap._fields)[:_BATCH]):
            with changing_progress(storage) as progress:
                progress.version += 1  # A node may be about to add to one of these rows.
                progress.gaps = [Gap.around([*progress.gaps, *(row[1:] for row in page)])]
                deleted = Table(RunSummary, storage.alias).delete([row[0] for row in page])
            yield deleted
