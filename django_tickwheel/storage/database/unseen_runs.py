"""Tells an id that will never have a run from one whose transaction is yet to commit."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from django.db import connections

from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.models.retention import CountingProgress
from django_tickwheel.storage.database.table import Table

# A statement that has drawn an id has written its row by this time.
_WRITING: Micros = 5 * SECOND


def move_visible_id(runs: Table, progress: CountingProgress, newest: int, now: Micros) -> None:
    """Up to that id, every run that there will be is visible, or is found by `uncommitted`."""
    vendor = connections[runs.alias].vendor
    if vendor == "sqlite":  # Its one writer commits ids in order.
        progress.visible_id = newest
    elif not progress.next_visible:
        progress.next_visible = [newest, now, 0]
    elif abs(now - progress.next_visible[1]) >= _WRITING:
        candidate, _, transaction = progress.next_visible
        if vendor == "postgresql":
            oldest = "pg_snapshot_xmin(pg_current_snapshot())::text::bigint"
            ((oldest_open, own),) = runs.query(f"SELECT {oldest}, pg_current_xact_id()::text::bigint")
            # In a restored database, transactions may be numbered lower than they were.
            if not 0 < transaction <= own:
                progress.next_visible[2] = own
                return
            if oldest_open <= transaction:
                return
        progress.visible_id, progress.next_visible = candidate, [newest, now, 0]


def uncommitted(runs: Table, ranges: Sequence[tuple[int, int]]) -> set[int]:
    """On MySQL, the first ids of those ranges that have a row, committed or not."""
    connection = connections[runs.alias]
    if connection.vendor != "mysql" or not ranges:
        return set()
    if not connection.get_autocommit():  # A transaction cannot change its level, so any might have one.
        return {first for first, _ in ranges}
    runs.query("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
    among = " OR ".join(f"id BETWEEN {first:d} AND {last:d}" for first, last in ranges)
    ids = [run_id for (run_id,) in runs.select(["id"], f"{among} ORDER BY id")]
    return {first for first, last in ranges if bisect_left(ids, first) < bisect_right(ids, last)}
