"""The rows that a bulk action acts on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.db.models import QuerySet

_BATCH = 900  # SQLite may take as few as 999 parameters.


def permitted_ids(rows: QuerySet[Any], permits: Callable[[Any], bool]) -> tuple[list[int], int]:
    """Those that pass a check of each object, and how many do not."""
    verdicts = {row.pk: permits(row) for row in rows.iterator(_BATCH)}
    ids = [pk for pk, permitted in verdicts.items() if permitted]
    return ids, len(verdicts) - len(ids)


def in_batches(rows: QuerySet[Any], ids: Sequence[int]) -> Iterator[QuerySet[Any]]:
    for start in range(0, len(ids), _BATCH):
        yield rows.filter(pk__in=ids[start : start + _BATCH])
