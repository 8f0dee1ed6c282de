"""Finds what a copied database, a restored one or a wrong clock has left behind, and has it put right."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from django_tickwheel.api import scheduler
from django_tickwheel.engine.editing import recovery_edits
from django_tickwheel.engine.editing.edit import Edit, editing
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.run import BACKFILL, DEFERRED, FAILURES, MANUAL, QUEUED, RUNNING
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import Node, PeriodicTask, TaskRun

_BATCH = 500
_BEATS_SECONDS = 2.5  # A live node beats at least twice in this time.


class Skipped(NamedTuple):
    instants: int
    runs: int


def adopt() -> None:
    _refuse_if_in_use()
    with _editing() as edit:
        recovery_edits.adopt(edit)


def skip(until: Micros) -> Skipped:
    """Call off all that was due by then, as it may have been done after the backup or the copy was made."""
    if until > scheduler.storage.now():
        raise InvalidTask({"until": _("Only past work can be skipped.")})
    _refuse_if_in_use()
    instants = runs = 0
    due = Q(status=RUNNING) | Q(status=QUEUED, ready_at__lte=to_datetime(until))
    for ids in _batches(_rows(TaskRun).filter(due)):
        with _editing() as edit:
            runs += recovery_edits.skip_runs(edit, ids)
    for ids in _batches(_rows(PeriodicTask).filter(next_at__lte=until)):
        with _editing() as edit:
            instants += sum(recovery_edits.skip_instants(edit, task, until) for task in edit.lock_ids(ids))
    with _editing() as edit:
        changes = {"until": to_datetime(until).isoformat(), "instants": instants, "runs": runs}
        edit.audit("skipped", "", {name: [None, value] for name, value in changes.items()})
    return Skipped(instants, runs)


def fix_clock() -> int:
    """Have everything that a wrong clock carried into the future go on from now. Says how many tasks."""
    storage = scheduler.storage
    now = storage.now()
    future, count = to_datetime(now + storage.config.overdue_after), 0
    # These were asked for, failed or were deferred at a time that is still to come.
    ended = _rows(TaskRun).filter(status__in=[*FAILURES, DEFERRED], finished_at__gt=future)
    retried = {first or own for first, own in ended.values_list("first_attempt_id", "pk")}
    waiting = _rows(TaskRun).filter(status=QUEUED, ready_at__gt=future)
    for run_id, origin, first in waiting.exclude(task=None, attempt=1).values_list(
        "pk", "origin", "first_attempt_id"
    ):
        if first in retried or (first is None and origin in (MANUAL, BACKFILL)):
            waiting.filter(pk=run_id, claimable_at__isnull=False).update(claimable_at=now)
            waiting.filter(pk=run_id).update(ready_at=to_datetime(now))
    for ids in _batches(_rows(PeriodicTask).ahead_of_clock(to_datetime(now))):
        with _editing() as edit:
            for task in edit.lock_ids(ids):
                recovery_edits.set_back(edit, task)
                count += 1
    with _editing() as edit:
        recovery_edits.set_back_holds(edit)
    moment = to_datetime(now)
    _rows(Node).filter(heartbeat_at__gt=future).update(
        heartbeat_at=moment, dispatched_at=moment, stopped_at=moment
    )
    return count


def _refuse_if_in_use() -> None:
    """A fresh copy has fresh heartbeats too. Only in the original do they go on."""
    nodes = scheduler.storage.nodes
    if nodes.live(scheduler.storage.now()):
        before = nodes.heartbeats()
        time.sleep(_BEATS_SECONDS)
        if beating := sorted(name for name, at in nodes.heartbeats().items() if at != before.get(name)):
            message = _(
                "The node %(node)s is running on this database. If it is the right one, stop its nodes."
            )
            raise InvalidTask({"database": message % {"node": beating[0]}})


def _rows(model: Any) -> Any:
    return model.objects.using(scheduler.storage.alias)


def _batches(rows: QuerySet[Any]) -> Iterator[list[int]]:
    after = 0
    while ids := list(rows.filter(pk__gt=after).order_by("pk").values_list("pk", flat=True)[:_BATCH]):
        yield ids
        after = ids[-1]


def _editing() -> AbstractContextManager[Edit]:
    return editing(scheduler.storage, Events(scheduler))
