"""Keeps the summaries right through a `loaddata`.

An empty site takes a dump's summaries with its runs. Any other site leaves them out, and counts the new runs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from django.core.serializers.base import DeserializedObject
from django.db.models import Max, Model

from django_tickwheel.instants import MILLISECOND, in_utc, to_micros
from django_tickwheel.models import Lock, RunSummary, TaskRun, UncountedRuns
from django_tickwheel.models.retention import PRUNED_RUNS, SUMMARIES, CountingProgress, Gap, pruned_runs
from django_tickwheel.models.run_summary import LAST_ID, UncountedIds
from django_tickwheel.storage.database.removed_tasks import REMOVED_TASK


def is_of_summaries(row: Model) -> bool:
    if isinstance(row, Lock):
        return row.name in (SUMMARIES, PRUNED_RUNS) or row.name.startswith(REMOVED_TASK)
    return isinstance(row, RunSummary | UncountedRuns)


class SummaryLoad:
    def __init__(self, alias: str, save: Callable[[DeserializedObject], object]) -> None:
        self._alias, self._save = alias, save
        self._locks, self._ranges = Lock.objects.using(alias), UncountedRuns.objects.using(alias)
        self.items: list[DeserializedObject] = []
        self._new_runs: list[int] = []

    def is_empty_site(self) -> bool:
        return not any(model.objects.using(self._alias).exists() for model in (TaskRun, RunSummary))

    def note_run(self, run: TaskRun) -> None:
        """Call it before a new run is saved. A run that was pruned here and comes back is counted already."""
        instant = to_micros(in_utc(run.scheduled_for))
        is_back = any(gap.touches(instant, instant + MILLISECOND) for gap in self._pruned_here)
        if run.pk is not None and not is_back:  # With no id, it gets one above all that were counted.
            self._new_runs.append(run.pk)

    def finish(self, link_to_task: Callable[[DeserializedObject], None], *, is_empty_site: bool) -> None:
        locks = {item.object.pk: item for item in self.items if isinstance(item.object, Lock)}
        kinds = {type(item.object) for item in self.items}
        if not is_empty_site:
            self._count_new_runs()
        elif SUMMARIES in locks and {RunSummary, UncountedRuns} <= kinds:
            self._save_dumped(link_to_task)
        elif PRUNED_RUNS in locks or self._new_runs:
            self._locks.filter(name=SUMMARIES).delete()  # Counting begins again, and notes what is missing.
            if PRUNED_RUNS in locks:
                self._save(locks[PRUNED_RUNS])

    @cached_property
    def _pruned_here(self) -> list[Gap]:
        return pruned_runs(self._alias)

    def _save_dumped(self, link_to_task: Callable[[DeserializedObject], None]) -> None:
        self._ranges.delete()
        for item in self.items:
            if isinstance(item.object, RunSummary):
                link_to_task(item)
            if not str(item.object.pk).startswith(REMOVED_TASK):
                self._save(item)
        # This database goes on from the newest run that it has, and knows no transaction of the other.
        newest = TaskRun.objects.using(self._alias).aggregate(id=Max("id"))["id"] or 0
        self._ranges.filter(first_id__gt=newest).delete()
        self._ranges.filter(last_id__gt=newest).update(last_id=newest)
        self._ranges.create(first_id=newest + 1, last_id=LAST_ID)
        self._change_progress(visible_id=0, next_visible=[])

    def _count_new_runs(self) -> None:
        if self._new_runs and self._change_progress():
            uncounted = UncountedIds(self._alias)
            ranges = [UncountedRuns(first_id=i, last_id=i) for i in self._new_runs if i not in uncounted]
            self._ranges.bulk_create(ranges, batch_size=500)

    def _change_progress(self, **changes: Any) -> bool:
        """Makes any node that is counting begin its batch again. Says whether counting has begun."""
        row = self._locks.select_for_update().filter(name=SUMMARIES).first()
        if not row or not row.state:
            return False
        progress = CountingProgress.parse(row.state)
        row.state = replace(progress, version=progress.version + 1, **changes).text()
        row.save(using=self._alias)
        return True
