"""A report's parts: reading them from rows, and adding them up."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.db.models import F, QuerySet

from django_tickwheel.conf import get_config
from django_tickwheel.engine.run import ALL_STATUSES, FAILURES
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models.retention import Gap, pruned_runs, refusal
from django_tickwheel.models.run_filters import is_of_failures
from django_tickwheel.models.tally import Tally, merged, tally_rows
from django_tickwheel.models.time_sql import QUARTER, Quarter

# It is a column, or gives each instant's group. Such a group is one stretch of whole quarters of an hour.
Grouping = str | Callable[[Micros], Any] | None
Parts = Iterator[tuple[Any, str, Sequence[int]]]  # Each has a group, a status and a tally.


def refuse_if_lopsided(runs: QuerySet[Any]) -> None:
    """Failures that have outlived the successes around them would make any rate look worse than it was."""
    config = get_config()
    if is_of_failures(runs):
        return
    if config.failures_kept != config.keep_runs and (
        gaps := pruned_runs(runs.db, 0, ALL_STATUSES - FAILURES)
    ):
        last = Gap.around(gaps).last_scheduled
        if runs.filter(status__in=sorted(FAILURES), scheduled_for__lte=to_datetime(last)).exists():
            raise refusal(last)


def from_rows(runs: QuerySet[Any], by: Grouping) -> Parts:
    if callable(by):
        for (quarter, status), tally in tally_rows(runs, [Quarter("scheduled_for")]):
            yield by(quarter * QUARTER), status, tally
    else:
        for key, tally in tally_rows(runs, [F(by)] if by else []):
            yield key[0] if by else None, key[-1], tally


def added_up(*sources: Parts) -> dict[Any, dict[str, Tally]]:
    lists = defaultdict[tuple[Any, str], list[Sequence[int]]](list)
    for source in sources:
        for group, status, tally in source:
            (parts := lists[group, status]).append(tally)
            if len(parts) > 20:  # Histograms are large, so few are held at a time.
                parts[:] = [merged(parts)]
    found: dict[Any, dict[str, Tally]] = defaultdict(dict)
    for (group, status), parts in lists.items():
        found[group][status] = merged(parts)
    return dict(found)
