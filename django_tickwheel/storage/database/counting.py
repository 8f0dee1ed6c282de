"""Adds each run to the summaries once, when it can no longer change.

It walks the runs by id and keeps the ranges that it had to leave out, so a run's own row is never written.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import QuerySet

from django_tickwheel.conf import DAY
from django_tickwheel.engine.run import LOST, QUEUED, RUNNING
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MINUTE, SECOND, Micros
from django_tickwheel.models import TaskRun, UncountedRuns
from django_tickwheel.models.retention import SUMMARIES, CountingProgress, Gap, pruned_runs
from django_tickwheel.models.run_summary import EVER, LAST_ID, OVER_TIME
from django_tickwheel.storage.database.summary_rows import SummaryChanges, by_column
from django_tickwheel.storage.database.table import Table

_BATCH = 2000
_MOST_BATCHES_IN_ONE = 8
_MOST_RANGES = 200
_SOONEST_LOOK: Micros = 5 * SECOND
_LATEST_LOOK: Micros = 10 * MINUTE
_LONGEST_CORRECTABLE: Micros = 30 * DAY
# A statement that has drawn an id has written its row within this time.
_WRITING: Micros = 5 * SECOND


class _Range(NamedTuple):
    """A row of `UncountedRuns`."""

    first_id: int
    last_id: int
    look_at: Micros = 0
    lost: bool = False


@contextmanager
def changing_progress(storage: Storage) -> Iterator[CountingProgress]:
    """Locks the progress in a transaction, and writes it back. The first caller ever begins the counting."""
    with storage.editing():
        if state := storage.nodes.lock(SUMMARIES, "wait"):
            progress = CountingProgress.parse(state)
        else:
            gaps = pruned_runs(storage.alias)
            progress = CountingProgress(gaps=[Gap.around(gaps)] if gaps else [])
            _mark_all_uncounted(storage.alias)
        yield progress
        storage.nodes.write_state(SUMMARIES, progress.text())


def _mark_all_uncounted(alias: str) -> None:
    UncountedRuns.objects.using(alias).delete()
    UncountedRuns.objects.using(alias).create(first_id=1, last_id=LAST_ID)


class _Batch:
    """Sorts the ids of some ranges by what is to be done with them."""

    def __init__(self, now: Micros, correctable_since: Micros) -> None:
        self._now, self._correctable_since = now, correctable_since
        self.settled: list[int] = []  # These runs go into every level.
        # The metrics must show a lost run at once, and the other levels wait in case it is corrected.
        self.newly_lost: list[int] = []
        self.lost_for_good: list[int] = []
        self.left: list[_Range] = []  # These stay uncounted.
        self.without_rows: list[tuple[int, int]] = []
        self.reached = 0

    def add(self, taken: _Range, rows: Sequence[Any], *, has_more: bool) -> None:
        next_id = taken.first_id
        for run_id, status, ready_at, finished_at in rows:
            if run_id > next_id:
                self.without_rows.append((next_id, run_id - 1))
            next_id = run_id + 1
            if status in (QUEUED, RUNNING):
                self._leave(run_id, ready_at or self._now, lost=False)
            elif status == LOST and (finished_at or 0) >= self._correctable_since:
                self._leave(run_id, finished_at, lost=True)
                if not taken.lost:
                    self.newly_lost.append(run_id)
            elif status == LOST and taken.lost:
                self.lost_for_good.append(run_id)
            else:
                self.settled.append(run_id)
        self.reached = next_id - 1 if has_more else taken.last_id
        if next_id <= taken.last_id:
            if has_more or taken.last_id == LAST_ID:
                self.left.append(taken._replace(first_id=next_id))
            else:
                self.without_rows.append((next_id, taken.last_id))

    def _leave(self, run_id: int, waiting_since: Micros, *, lost: bool) -> None:
        # A run that has waited long is looked at seldom, so that a backlog costs little.
        pause = min(max((self._now - waiting_since) // 10, _SOONEST_LOOK), _LATEST_LOOK)
        look_at = max(waiting_since, self._now + pause)
        if self.left and (last := self.left[-1]).last_id + 1 == run_id and last.lost == lost:
            self.left[-1] = _Range(last.first_id, run_id, min(last.look_at, look_at), lost)
        else:
            self.left.append(_Range(run_id, run_id, look_at, lost))


class Counting:
    """One round over the runs that there are as it begins. Any number of nodes may count at once."""

    def __init__(self, storage: Storage, now: Micros) -> None:
        self._storage, self._alias, self._began = storage, storage.alias, now
        self._runs = Table(TaskRun, self._alias)
        self._ranges = UncountedRuns.objects.using(self._alias)
        # A lost run may be corrected, but must be counted before pruning takes the retry that followed it.
        kept = storage.config.keep_runs or _LONGEST_CORRECTABLE
        self._correctable_since = now - min(kept, _LONGEST_CORRECTABLE)
        self._size = _BATCH
        self._newest = self._runs.select(["MAX(id)"], "1 = 1")[0][0] or 0

    def batches(self, *, thorough: bool) -> Iterator[int]:
        """Yields how many runs each batch counted.

        Unless `thorough`, it leaves out the ranges that are not due, and stops if another node is counting.
        """
        self._begin()
        ranges = self._ranges.filter(first_id__lte=self._newest).order_by("first_id")
        due = ranges if thorough else ranges.filter(look_at__lte=self._began)
        after = 0
        while progress := CountingProgress.read(self._alias):
            # Another node may have joined a range that is still to do to one that is done.
            rest = due.filter(first_id__gt=after - 2 * _MOST_BATCHES_IN_ONE * _BATCH, last_id__gt=after)
            if not (taken := self._take(rest)):
                return
            batch = self._sort(taken, progress)
            if self._write(progress, self._count(batch), taken, batch.left):
                after = batch.reached
                yield len(batch.settled) + len(batch.lost_for_good)
            elif thorough:
                yield 0
            else:
                return

    def _begin(self) -> None:
        progress = CountingProgress.read(self._alias)
        if progress is None or self._have_ids_restarted(progress):
            with changing_progress(self._storage) as locked:
                if progress and progress.version == locked.version:
                    _mark_all_uncounted(self._alias)
                    locked.version, locked.visible_id, locked.next_visible = locked.version + 1, 0, []

    def _have_ids_restarted(self, progress: CountingProgress) -> bool:
        """After TRUNCATE, all ids are lower than those counted, yet even the oldest run ended later."""
        tail_is_ahead = self._ranges.filter(last_id=LAST_ID, first_id__gt=self._newest + 1)
        if not self._newest or not tail_is_ahead.exists():
            return False
        oldest = self._runs.select(self._runs.reading("id", "finished_at"), "1 = 1 ORDER BY id LIMIT 1")
        return any(
            (finished or 0) > progress.last_finished
            and not self._ranges.filter(first_id__lte=run_id, last_id__gte=run_id).exists()
            for run_id, finished in oldest
        )

    def _take(self, ranges: QuerySet[Any]) -> list[_Range]:
        """Enough ranges for one batch. Only the last may be too wide to read at once."""
        taken, width = [], 0
        for each in map(_Range._make, ranges.values_list(*_Range._fields)[:_MOST_RANGES]):
            taken.append(each)
            width += each.last_id - each.first_id + 1
            if width >= self._size:
                break
        return taken

    def _sort(self, ranges: list[_Range], progress: CountingProgress) -> _Batch:
        now = self._storage.clock.now()
        _move_visible_id(self._runs, progress, self._newest, now)
        batch = _Batch(now, self._correctable_since)
        for each, rows in zip(ranges, self._rows_in(ranges), strict=True):
            batch.add(each, rows, has_more=len(rows) == self._size)
        # An id with no row is given up only when no open transaction can have it.
        visible = [(first, last) for first, last in batch.without_rows if last <= progress.visible_id]
        unused = set(visible) - _with_uncommitted_rows(self._runs, visible)
        batch.left += [_Range(*ids, now + _SOONEST_LOOK) for ids in batch.without_rows if ids not in unused]
        return batch

    def _count(self, batch: _Batch) -> SummaryChanges:
        changes = SummaryChanges(self._alias)
        for ids, levels in (
            (batch.settled, (*OVER_TIME, EVER)),
            (batch.lost_for_good, OVER_TIME),
            (batch.newly_lost, (EVER,)),
        ):
            if ids:
                changes.add_runs(self._with_ids(ids), levels)
        changes.prepare()
        # Writing holds up other nodes and reading does not, so batches grow while they write little.
        is_light = len(changes) + len(batch.left) <= _BATCH
        self._size = min(2 * self._size, _MOST_BATCHES_IN_ONE * _BATCH) if is_light else _BATCH
        return changes

    def _write(
        self, read: CountingProgress, changes: SummaryChanges, old: list[_Range], new: list[_Range]
    ) -> bool:
        """Writes nothing and gives `False` if another node has written since the batch was read."""
        with changing_progress(self._storage) as progress:
            if progress.version != read.version:
                return False
            progress.version += 1
            progress.visible_id, progress.next_visible = read.visible_id, read.next_visible
            progress.last_finished = max(progress.last_finished, changes.last_finished)
            changes.write()
            self._ranges.filter(pk__in=[each.first_id for each in old]).delete()
            if new:
                Table(UncountedRuns, self._alias).insert(by_column(_Range._fields, new))
        return True

    def _rows_in(self, ranges: list[_Range]) -> list[list[Any]]:
        columns = self._runs.reading("id", "status", "ready_at", "finished_at")
        wheres = [f"id BETWEEN {each.first_id:d} AND {each.last_id:d}" for each in ranges]
        last = ranges[-1]
        if last.last_id - last.first_id >= self._size:
            # With no statistics, PostgreSQL expects few rows between two bounds, and would sort them all.
            wheres[-1] = f"id >= {last.first_id:d} ORDER BY id LIMIT {self._size:d}"
        found: list[list[Any]] = [[] for _ in ranges]
        place = 0
        for row in sorted(row for row in self._runs.select_each(columns, wheres) if row[0] <= last.last_id):
            while row[0] > ranges[place].last_id:
                place += 1
            found[place].append(row)
        return found

    def _with_ids(self, ids: Sequence[int]) -> QuerySet[Any]:
        rows = TaskRun.objects.using(self._alias)
        if ids[-1] - ids[0] + 1 == len(ids):
            return rows.filter(pk__range=(ids[0], ids[-1]))
        sql, params = self._runs.dialect.among(f"{self._runs.name}.id", ids)
        return rows.extra(where=[sql], params=params)


def _move_visible_id(runs: Table, progress: CountingProgress, newest: int, now: Micros) -> None:
    """Up to `visible_id`, every run that will ever commit is visible, or `_with_uncommitted_rows` finds it.

    The newest id becomes that after `_WRITING`. On PostgreSQL, the transactions then open must end as well.
    """
    vendor = connections[runs.alias].vendor
    if vendor == "sqlite":  # Its one writer commits ids in order.
        progress.visible_id = newest
        return
    if not progress.next_visible:
        progress.next_visible = [newest, now, 0]
    candidate, seen_at, transaction = progress.next_visible
    if abs(now - seen_at) < _WRITING:
        return
    if vendor == "postgresql":
        oldest = "pg_snapshot_xmin(pg_current_snapshot())::text::bigint"
        ((oldest_open, own),) = runs.query(f"SELECT {oldest}, pg_current_xact_id()::text::bigint")
        # In a restored database, transactions may be numbered lower than they were.
        if not 0 < transaction <= own:
            progress.next_visible = [candidate, seen_at, own]
            return
        if oldest_open <= transaction:
            return
    progress.visible_id, progress.next_visible = candidate, [newest, now, 0]


def _with_uncommitted_rows(runs: Table, ranges: Sequence[tuple[int, int]]) -> set[tuple[int, int]]:
    """MySQL cannot say which transactions are open, but it can read what they have written."""
    connection = connections[runs.alias]
    if connection.vendor != "mysql" or not ranges:
        return set()
    if not connection.get_autocommit():  # A transaction cannot change its level, so any range may have one.
        return set(ranges)
    runs.query("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
    among = " OR ".join(f"id BETWEEN {first:d} AND {last:d}" for first, last in ranges)
    ids = [run_id for (run_id,) in runs.select(["id"], f"{among} ORDER BY id")]
    return {(first, last) for first, last in ranges if bisect_left(ids, first) < bisect_right(ids, last)}
