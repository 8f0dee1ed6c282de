"""What the summaries say of cells of time, for the charts and the grid of days."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db.models import QuerySet

from django_tickwheel.admin.activity.coming import Schedules, cell_of
from django_tickwheel.admin.activity.outcomes import OUTCOME_OF, Outcomes, gap_shifts, micros
from django_tickwheel.admin.queries import Status, all_runs
from django_tickwheel.errors import HistoryPruned
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models.periods import days_around
from django_tickwheel.models.report import is_nearly_counted, tallies_of
from django_tickwheel.models.retention import pruned_runs


def instants_by_cell(runs: QuerySet[Any], edges: Sequence[Micros]) -> dict[int, Counter[str]]:
    """Instants by cell and outcome. The edges must be on quarters of an hour.

    The earliest cells are left out if their runs have been pruned and no summary has them.
    """
    first = 0
    while first < len(edges) - 1:
        period = runs.between(to_datetime(edges[first]), to_datetime(edges[-1]))  # type: ignore[attr-defined]
        try:
            found = tallies_of(period, partial(cell_of, edges))
        except HistoryPruned as error:
            first = max(first + 1, bisect_right(edges, micros(error.whole_from or to_datetime(0)) - 1))
            continue
        cells = {cell: Counter[str]() for cell in range(first, len(edges) - 1)}
        for cell, by_status in found.items():
            for status in by_status.keys() - {Status.QUEUED, Status.RUNNING}:
                cells[cell][OUTCOME_OF[status]] += by_status[status].instants
        return cells
    return {}


def last_pruned(since: Micros) -> Micros:
    """The latest instant whose run has been pruned, or 0 if there is none from `since` on."""
    return max((gap.last_scheduled for gap in pruned_runs(all_runs().db, since)), default=0)


def add_summarized_days(
    outcomes: Outcomes, schedules: Schedules, task_id: int, edges: Sequence[Micros]
) -> None:
    """Fills in the days that were pruned, and makes sampled counts exact. Each cell must be a day."""
    pruned = bisect_right(edges, last_pruned(edges[0]))
    # Days of another zone would be read from the task's rows, of which there may be millions.
    is_quick = all(days_around(at)[0] == at for at in edges) and is_nearly_counted(all_runs())
    cells = instants_by_cell(all_runs().filter(task=task_id), edges if is_quick else edges[: pruned + 1])
    has_unserved = any(counts["unserved"] for cell, counts in cells.items() if cell < pruned)
    shifts = gap_shifts(schedules, task_id, edges[: pruned + 1]) if has_unserved else Counter[int]()
    for cell, counts in cells.items():
        # The rows of gaps say better than a summary on which days their instants lay.
        unserved = counts.pop("unserved", 0) + shifts[cell]
        if cell < pruned and unserved > outcomes["unserved"][cell]:
            outcomes["unserved"][cell] = unserved
        for name, count in counts.items():
            outcomes[name][cell] = count
            outcomes[name].at_least.discard(cell)
