"""A gap is a missed or skipped row that stands for many instants, from its own until its `finished_at`."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q

from django_tickwheel.admin.queries import Status, all_runs
from django_tickwheel.api import scheduler
from django_tickwheel.engine.loaded_task import build_schedule
from django_tickwheel.instants import in_utc, to_datetime, to_micros
from django_tickwheel.models import TaskRun
from django_tickwheel.triggers import BrokenTrigger, UnknownTrigger


class Gap(NamedTuple):
    first: datetime
    end: datetime
    is_exact: bool = False  # `end` is then its last instant.
    on_schedule: bool = False  # Its task still has the schedule that gave these instants.


def reaching(moment: datetime) -> Q:
    """Gaps that began before this moment, and had not ended by then."""
    # Skipped rows can be most of the history, so those older than the last ended one are passed over by id.
    ended = all_runs().filter(status=Status.SKIPPED, scheduled_for__lt=moment, finished_at__lt=moment)
    written_before = ended.order_by("-scheduled_for", "-pk").values_list("pk", flat=True).first() or 0
    later = Q(status=Status.MISSED) | Q(pk__gt=written_before)
    return later & Q(instants__gt=1, scheduled_for__lt=moment, finished_at__gte=moment)


def gap_of(run: TaskRun) -> Gap | None:
    if run.instants <= 1 or run.finished_at is None:
        return None
    gap, storage = Gap(in_utc(run.scheduled_for), in_utc(run.finished_at)), scheduler.storage
    first, end = to_micros(gap.first), to_micros(gap.end)
    for task in storage.tasks.load([run.task_id] if run.task_id else []):
        if task.anchor > first:
            break
        with suppress(BrokenTrigger, UnknownTrigger):
            schedule = build_schedule(task, storage.calendars.find(task.definition.schedule.exclude))
            count, exact, _latest = schedule.elapsed(first, end, 1)
            if not exact or count < run.instants:
                return gap._replace(on_schedule=True)
            # The misfire policy may have run the gap's latest instants.
            last = schedule.elapsed(first, end, count - run.instants + 1).latest[0]
            return Gap(gap.first, to_datetime(last), is_exact=True, on_schedule=True)
    return gap
