"""Deletes old runs, once the summaries have them, and then old summaries."""

import json
from collections.abc import Generator, Iterator

from django_tickwheel.engine.run import ALL_STATUSES, FAILURES, QUEUED, RUNNING
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import Micros
from django_tickwheel.models import RunSummary, TaskRun
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.retention import Gap, note_pruned
from django_tickwheel.models.run_summary import DAYS_PER_TASK_ROW, UncountedIds
from django_tickwheel.storage.database.counting import changing_progress
from django_tickwheel.storage.database.runs import DatabaseRuns
from django_tickwheel.storage.database.summary_rows import OVER_TIME
from django_tickwheel.storage.database.table import Table

ENDED = sorted(ALL_STATUSES - {QUEUED, RUNNING})

_BATCH = 1000
_MOST_PASSED = 5000
_PLACES = "pruned until"

_Place = tuple[Micros, int]  # This is an instant and an id, in the timeline index.


class RunPruning:
    """One pass. It goes on from where the last one ended, and looks again at a part of what stayed."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self._alias = storage, storage.alias
        self._table, self._runs = Table(TaskRun, self._alias), DatabaseRuns(self._alias)
        self._uncounted = UncountedIds(self._alias)
        self._is_announced = False

    def batches(self, now: Micros, since: Micros | None, *, thorough: bool) -> Iterator[int]:
        storage, config = self._storage, self._storage.config
        with storage.editing():
            places = json.loads(storage.nodes.lock(_PLACES, "wait") or "{}")
        for status in ENDED:
            if (kept := config.failures_kept if status in FAILURES else config.keep_runs) is None:
                continue
            cutoff = now - kept
            if since is not None:
                yield from self._walk(status, (since, 0), cutoff, cutoff)
                continue
            until, place = (0, (0, 0)) if thorough else places.get(status, (0, (0, 0)))
            if until := min(until, cutoff):
                place = yield from self._walk(status, place, until, cutoff, _MOST_PASSED)
            yield from self._walk(status, (until, 0), cutoff, cutoff)
            places[status] = max(cutoff, 0), place
        with storage.editing():
            storage.nodes.write_state(_PLACES, json.dumps(places))

    def _walk(
        self, status: str, place: _Place, until: Micros, cutoff: Micros, most_passed: int | None = None
    ) -> Generator[int, None, _Place]:
        """Returns where to go on, which is the beginning once it has come to the end."""
        table, passed = self._table, 0
        columns = table.reading("scheduled_for", "id", "task_id", "finished_at")
        where = (
            "status = %s AND scheduled_for < %s AND scheduled_for >= %s AND (scheduled_for > %s OR id > %s)"
        )
        while most_passed is None or passed < most_passed:
            end, start = table.instant(until), table.instant(place[0])
            with self._storage.dispatching():  # This is for its pinned plans.
                params = [status, end, start, start, place[1], _BATCH]
                page = table.select(columns, f"{where} ORDER BY scheduled_for, id LIMIT %s", params)
                latest = set(self._runs.latest_ids({task_id for _, _, task_id, _ in page if task_id}))
            if not page:
                return 0, 0
            old = {
                i: (at, ended)
                for at, i, _, ended in page
                if i not in latest and (ended or 0) < cutoff and i not in self._uncounted
            }
            if old:
                self._announce()
                with self._storage.editing():
                    note_pruned(self._alias, status, list(old.values()))
            yield table.delete(list(old))
            place, passed = (page[-1][0], page[-1][1]), passed + len(page) - len(old)
        return place

    def _announce(self) -> None:
        """A report that is under way may still mean to read these runs, and so begins again."""
        if not self._is_announced:
            with changing_progress(self._storage) as progress:
                progress.prunings += 1
            self._is_announced = True


def prune_summaries(storage: Storage, cutoff: Micros) -> Iterator[int]:
    rows = RunSummary.objects.using(storage.alias)
    end = days_around(max(cutoff, 0), DAYS_PER_TASK_ROW)[0]  # All levels then begin on the same day.
    for level in OVER_TIME:
        old = rows.filter(level=level, first_scheduled__lt=end)
        while page := list(old.order_by("first_scheduled").values_list("pk", *Gap._fields)[:_BATCH]):
            with changing_progress(storage) as progress:
                progress.turn += 1  # A node may be about to add to one of these.
                progress.gaps = [Gap.around([*progress.gaps, *(row[1:] for row in page)])]
                deleted = Table(RunSummary, storage.alias).delete([row[0] for row in page])
            yield deleted
