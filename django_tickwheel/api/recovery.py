"""Finds what a copied database, a restored one or a wrong clock has left behind, and puts it right."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from django_tickwheel.api import scheduler
from django_tickwheel.engine.editing import recovery_edits
from django_tickwheel.engine.run import BACKFILL, DEFERRED, FAILURES, MANUAL, QUEUED, RUNNING
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import Node, PeriodicTask, TaskRun

_BATCH = 500
_WATCH_SECONDS = 2.5  # A live node beats at least twice in this time.

Progress = Callable[[int], object]  # It is told how many rows each batch had.


class Skipped(NamedTuple):
    instants: int
    runs: int


def adopt() -> str:
    """Give a copied database this environment's name, and return the name."""
    _refuse_if_in_use()
    with scheduler.editing() as edit:
        recovery_edits.adopt(edit)
    return scheduler.storage.config.environment


def skip(until: Micros, progress: Progress) -> Skipped:
    """Call off all that was due by then, as it may have been done after the backup or the copy was made."""
    if until > scheduler.storage.now():
        raise InvalidTask({"until": _("Only past work can be skipped.")})
    _refuse_if_in_use()
    instants = runs = 0
    due = Q(status=RUNNING) | Q(status=QUEUED, ready_at__lte=to_datetime(until))
    for ids in _batches(_rows(TaskRun).filter(due), progress):
        with scheduler.editing() as edit:
            runs += recovery_edits.skip_runs(edit, ids)
    for ids in _batches(_rows(PeriodicTask).filter(next_at__lte=until), progress):
        with scheduler.editing() as edit:
            instants += sum(recovery_edits.skip_instants(edit, task, until) for task in edit.lock_ids(ids))
    with scheduler.editing() as edit:
        changes = {"until": to_datetime(until).isoformat(), "instants": instants, "runs": runs}
        edit.audit("skipped", "", {name: [None, value] for name, value in changes.items()})
    return Skipped(instants, runs)


def fix_clock(progress: Progress) -> int:
    """Make everything that a wrong clock carried into the future go on from now. Returns how many tasks."""
    now, count = scheduler.storage.now(), 0
    future = to_datetime(now + scheduler.storage.config.overdue_after)
    _set_back_queued_runs(now, future)
    for ids in _batches(_rows(PeriodicTask).ahead_of_clock(to_datetime(now)), progress):
        with scheduler.editing() as edit:
            for task in edit.lock_ids(ids):
                recovery_edits.set_back(edit, task)
                count += 1
    with scheduler.editing() as edit:
        recovery_edits.set_back_holds(edit)
    moment = to_datetime(now)
    _rows(Node).filter(heartbeat_at__gt=future).update(
        heartbeat_at=moment, dispatched_at=moment, stopped_at=moment
    )
    return count


def _set_back_queued_runs(now: Micros, future: datetime) -> None:
    """A run is due now if it was asked for, or its last attempt ended, at a time that is still to come."""
    ended = _rows(TaskRun).filter(status__in=[*FAILURES, DEFERRED], finished_at__gt=future)
    retried = {first or own for first, own in ended.values_list("first_attempt_id", "pk")}
    waiting = _rows(TaskRun).filter(status=QUEUED, ready_at__gt=future)
    candidates = waiting.exclude(task=None, attempt=1)  # A job's first attempt keeps the time it was given.
    for run_id, origin, first in candidates.values_list("pk", "origin", "first_attempt_id"):
        if first in retried or (first is None and origin in (MANUAL, BACKFILL)):
            waiting.filter(pk=run_id, claimable_at__isnull=False).update(claimable_at=now)
            waiting.filter(pk=run_id).update(ready_at=to_datetime(now))


def _refuse_if_in_use() -> None:
    """A fresh copy has recent heartbeats too, so this watches whether they go on."""
    nodes = scheduler.storage.nodes
    if nodes.live(scheduler.storage.now()):
        before = nodes.heartbeats()
        time.sleep(_WATCH_SECONDS)
        if beating := sorted(name for name, at in nodes.heartbeats().items() if at != before.get(name)):
            message = _(
                "The node %(node)s is running on this database. If it is the right one, stop its nodes."
            )
            raise InvalidTask({"database": message % {"node": beating[0]}})


def _rows(model: Any) -> Any:
    return model.objects.using(scheduler.storage.alias)


def _batches(rows: QuerySet[Any], progress: Progress) -> Iterator[list[int]]:
    after = 0
    while ids := list(rows.filter(pk__gt=after).order_by("pk").values_list("pk", flat=True)[:_BATCH]):
        yield ids
        progress(len(ids))
        after = ids[-1]
