"""Adds each run to the summaries once, when it can no longer change.

It walks the runs by id and keeps the ranges that it had to leave out, so a run's own row is never written.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.db.models import QuerySet

from django_tickwheel.conf import DAY
from django_tickwheel.engine.run import LOST, QUEUED, RUNNING
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MINUTE, SECOND, Micros
from django_tickwheel.models import TaskRun, UncountedRuns
from django_tickwheel.models.retention import SUMMARIES, CountingProgress, Gap, pruned_runs
from django_tickwheel.models.run_summary import EVER, LAST_ID
from django_tickwheel.storage.database.summary_rows import OVER_TIME, SummaryChanges
from django_tickwheel.storage.database.table import Table
from django_tickwheel.storage.database.unseen_runs import move_visible_id, uncommitted

_BATCH = 2000
_MOST_BATCHES_IN_ONE = 8
_MOST_RANGES = 200
_SOONEST: Micros = 5 * SECOND
_LATEST: Micros = 10 * MINUTE
_LONGEST_FREEZE: Micros = 30 * DAY


class _Range(NamedTuple):
    first_id: int
    last_id: int
    look_at: Micros = 0
    lost: bool = False


@contextmanager
def changing_progress(storage: Storage) -> Iterator[CountingProgress]:
    """In a transaction. The first to ask begins the counting."""
    with storage.editing():
        if state := storage.nodes.lock(SUMMARIES, "wait"):
            progress = CountingProgress.parse(state)
        else:
            gaps = pruned_runs(storage.alias)
            progress = CountingProgress(gaps=[Gap.around(gaps)] if gaps else [])
            _start_afresh(storage.alias)
        yield progress
        storage.nodes.write_state(SUMMARIES, progress.text())


def _start_afresh(alias: str) -> None:
    UncountedRuns.objects.using(alias).delete()
    UncountedRuns.objects.using(alias).create(first_id=1, last_id=LAST_ID)


class Counting:
    """One round, over the runs that there are as it begins. Any number of nodes may be at it."""

    def __init__(self, storage: Storage, now: Micros) -> None:
        self._storage, self._alias, self._began = storage, storage.alias, now
        self._runs = Table(TaskRun, self._alias)
        self._ranges = UncountedRuns.objects.using(self._alias)
        # A lost run may be corrected. It is counted before pruning can take the retry that followed it.
        self._lost_before = now - min(storage.config.keep_runs or _LONGEST_FREEZE, _LONGEST_FREEZE)
        self._size = _BATCH
        self._newest = self._runs.select(["MAX(id)"], "1 = 1")[0][0] or 0

    def batches(self, *, thorough: bool) -> Iterator[int]:
        """Each says how many it counted. Unless `thorough`, it gives way to another node."""
        self._begin()
        ranges = self._ranges.filter(first_id__lte=self._newest).order_by("first_id")
        due = ranges if thorough else ranges.filter(look_at__lte=self._began)
        after = 0
        while progress := CountingProgress.read(self._alias):
            # Another node may have joined a range that is still to do to one that is done.
            rest = due.filter(first_id__gt=after - 2 * _MOST_BATCHES_IN_ONE * _BATCH, last_id__gt=after)
            rows = rest.values_list(*_Range._fields)[:_MOST_RANGES]
            if not (taken := _one_batch(list(map(_Range._make, rows)), self._size)):
                return
            if done := self._count(progress, taken):
                after = done[0]
            elif not thorough:
                return
            yield done[1] if done else 0

    def _begin(self) -> None:
        progress = CountingProgress.read(self._alias)
        if progress is None or self._have_ids_restarted(progress):
            with changing_progress(self._storage) as locked:
                if progress and progress.turn == locked.turn:
                    _start_afresh(self._alias)
                    locked.turn, locked.visible_id, locked.next_visible = locked.turn + 1, 0, []

    def _have_ids_restarted(self, progress: CountingProgress) -> bool:
        """As after TRUNCATE: all ids are lower than were counted, and even the oldest run is news."""
        if (
            not self._newest
            or not self._ranges.filter(last_id=LAST_ID, first_id__gt=self._newest + 1).exists()
        ):
            return False
        oldest = self._runs.select(self._runs.reading("id", "finished_at"), "1 = 1 ORDER BY id LIMIT 1")
        return any(
            (finished or 0) > progress.last_finished
            and not self._ranges.filter(first_id__lte=run_id, last_id__gte=run_id).exists()
            for run_id, finished in oldest
        )

    def _count(self, progress: CountingProgress, ranges: list[_Range]) -> tuple[int, int] | None:
        """Returns how far it got and how many it counted, or `None` if another node came first."""
        now = self._storage.clock.now()
        move_visible_id(self._runs, progress, self._newest, now)
        settled, newly_lost, known_lost = list[int](), list[int](), list[int]()
        left, empty, reached = list[_Range](), list[tuple[int, int]](), 0
        for each, rows in zip(ranges, self._rows_in(ranges), strict=True):
            expected = each.first_id
            for run_id, status, ready_at, finished_at in rows:
                if run_id > expected:
                    empty.append((expected, run_id - 1))
                expected = run_id + 1
                if status in (QUEUED, RUNNING):
                    _extend(left, _Range(run_id, run_id, _next_look(ready_at or now, now)))
                elif status == LOST and (finished_at or 0) >= self._lost_before:
                    _extend(left, _Range(run_id, run_id, _next_look(finished_at, now), lost=True))
                    if not each.lost:
                        newly_lost.append(run_id)
                else:
                    (known_lost if status == LOST and each.lost else settled).append(run_id)
            reached = expected - 1 if len(rows) == self._size else each.last_id
            if expected <= each.last_id:
                if len(rows) == self._size or each.last_id == LAST_ID:
                    left.append(each._replace(first_id=expected))
                else:
                    empty.append((expected, each.last_id))
        hidden = uncommitted(self._runs, [gap for gap in empty if gap[1] <= progress.visible_id])
        left += [
            _Range(*gap, now + _SOONEST) for gap in empty if gap[1] > progress.visible_id or gap[0] in hidden
        ]
        changes = SummaryChanges(self._alias)
        for ids, levels in ((settled, (*OVER_TIME, EVER)), (known_lost, OVER_TIME), (newly_lost, (EVER,))):
            if ids:
                changes.add(self._with_ids(ids), levels)
        changes.prepare()
        # What a batch writes holds up others. While that is little, it may read more.
        is_light = len(changes) + len(left) <= _BATCH
        self._size = min(2 * self._size, _MOST_BATCHES_IN_ONE * _BATCH) if is_light else _BATCH
        return (
            (reached, len(settled) + len(known_lost))
            if self._write(progress, changes, ranges, left)
            else None
        )

    def _write(
        self, read: CountingProgress, changes: SummaryChanges, old: list[_Range], new: list[_Range]
    ) -> bool:
        with changing_progress(self._storage) as progress:
            if progress.turn != read.turn:
                return False
            progress.turn, progress.visible_id, progress.next_visible = (
                read.turn + 1,
                read.visible_id,
                read.next_visible,
            )
            progress.last_finished = max(progress.last_finished, changes.last_finished)
            changes.write()
            self._ranges.filter(pk__in=[each.first_id for each in old]).delete()
            if new:
                columns = dict(zip(_Range._fields, zip(*new, strict=True), strict=True))
                Table(UncountedRuns, self._alias).insert(columns)
        return True

    def _rows_in(self, ranges: list[_Range]) -> list[list[Any]]:
        columns = self._runs.reading("id", "status", "ready_at", "finished_at")
        wheres = [
            f"id BETWEEN {r.first_id:d} AND {r.last_id:d} ORDER BY id LIMIT {self._size:d}" for r in ranges
        ]
        found: list[list[Any]] = [[] for _ in ranges]
        place = 0
        for row in sorted(self._runs.select_each(columns, wheres)):
            while row[0] > ranges[place].last_id:
                place += 1
            found[place].append(row)
        return found

    def _with_ids(self, ids: Sequence[int]) -> QuerySet[Any]:
        among = self._runs.dialect.among(f"{self._runs.name}.id", ids)
        rows = TaskRun.objects.using(self._alias)
        if ids[-1] - ids[0] + 1 == len(ids):
            return rows.filter(pk__range=(ids[0], ids[-1]))
        return rows.extra(where=[among[0]], params=among[1])


def _one_batch(ranges: list[_Range], size: int) -> list[_Range]:
    """Only the last may be too wide to read at once."""
    width = 0
    for count, each in enumerate(ranges, 1):
        width += each.last_id - each.first_id + 1
        if width >= size:
            return ranges[:count]
    return ranges


def _next_look(since: Micros, now: Micros) -> Micros:
    """What has waited long is looked at seldom, so that a backlog costs little."""
    return max(since, now + min(max((now - since) // 10, _SOONEST), _LATEST))


def _extend(ranges: list[_Range], run: _Range) -> None:
    if ranges and (last := ranges[-1]).last_id + 1 == run.first_id and last.lost == run.lost:
        ranges[-1] = _Range(last.first_id, run.last_id, min(last.look_at, run.look_at), run.lost)
    else:
        ranges.append(run)
