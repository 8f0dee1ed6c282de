"""Puts a schedule right after its database was copied or restored, or its clock was wrong."""

from collections.abc import Collection
from contextlib import suppress

from django_tickwheel.engine.editing import limit_edits
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.rescheduling import pass_over, reschedule
from django_tickwheel.engine.run import (
    ALL_STATUSES,
    CANCELLED,
    LOST,
    MISSED,
    QUEUED,
    RUNNING,
    SCHEDULE,
    SKIPPED,
    Outcome,
)
from django_tickwheel.engine.task import ACTIVE, MAX_CATCH_UP, Task
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import BrokenTrigger, UnknownTrigger

_STARTED = ALL_STATUSES - {QUEUED, CANCELLED, MISSED, SKIPPED}
_MAY_HAVE_RUN = gettext_noop("It may have run before the database was copied or restored.")


def adopt(edit: Edit) -> None:
    """Give the database this environment's name. It goes on hold, and the other's alerts are not mailed."""
    storage, name = edit.storage, edit.storage.config.environment
    old = storage.nodes.read_cluster(lock=True).environment
    storage.nodes.write_environment(name)
    for node in storage.nodes.heartbeats():
        storage.nodes.mark_stopped(node, edit.now)
    while unsent := storage.alerts.unsent(10_000):
        storage.alerts.mark_sent(unsent)
    edit.audit("adopted", "", {"environment": [old, name]})
    limit_edits.hold(edit, gettext_noop("The database is a copy that has just been adopted."), None)


def skip_instants(edit: Edit, task: Task, until: Micros) -> int:
    """Count a task's instants up to then as served. Says how many there were."""
    cursor = task.cursor
    count = pass_over(edit, task, cursor.next_at, until, SKIPPED, _MAY_HAVE_RUN)
    if count:
        with suppress(BrokenTrigger, UnknownTrigger):
            schedule = edit.schedule_of(task)
            cursor.set_next(schedule.next_after(until), schedule)
        if cursor.parked:
            cursor.park()
        cursor.revise()
        edit.save(task)
    return count


def skip_runs(edit: Edit, ids: Collection[int]) -> int:
    """End these unfinished runs with no further attempt. No node may be running them. Says how many."""
    store = edit.storage.runs
    tasks = edit.lock_ids({run.task_id for run in store.find(ids).values() if run.task_id})
    runs = [run for run in store.find(ids, lock="wait").values() if run.status in (QUEUED, RUNNING)]
    for run in runs:
        if run.state == RUNNING:
            edit.runs.save(run.finish(Outcome(LOST, run.started_at, edit.now, reason=_MAY_HAVE_RUN)))
        else:
            edit.runs.save(run.close(CANCELLED, _MAY_HAVE_RUN, edit.now))
    for task in tasks:
        edit.save(task)  # This lines up the runs that it has left.
    return len(runs)


def set_back(edit: Edit, task: Task) -> None:
    """Make a task that a wrong clock has carried into the future go on from now."""
    cursor, now = task.cursor, edit.now
    was_served = cursor.served_at
    for runs in edit.all_runs_of([task]):
        for run in runs.queued:
            if run.origin == SCHEDULE and run.scheduled_for > now:
                edit.runs.save(run.close(CANCELLED, gettext_noop("The clock was ahead."), now))
    edit.runs.flush()
    started = edit.storage.runs.instants(cursor.id, now, max(now, was_served or 0), _STARTED)
    task.anchor, task.created_at = min(task.anchor, now), min(task.created_at, now)
    task.paused_at = task.paused_at and min(task.paused_at, now)
    if was_served and was_served > now:
        cursor.served_at, task.ran_early_until = now, None
    with suppress(InvalidTask):  # A task whose schedule is broken goes on once that is mended.
        reschedule(edit, task)
        # The very next instants may be the ones that ran early, and those must not run twice.
        for _ in range(MAX_CATCH_UP):
            if cursor.state != ACTIVE or (instant := cursor.next_at) is None or instant not in started:
                break
            cursor.serve(instant)
            reschedule(edit, task)
    edit.save(task)
    times = [at and to_datetime(at).isoformat() for at in (was_served, cursor.served_at)]
    edit.audit("clock", task.key, {"served_at": times})


def set_back_holds(edit: Edit) -> None:
    """Bring the holds' times back to now. A hold that ends in the future excuses every delay until then."""
    nodes, now = edit.storage.nodes, edit.now
    nodes.write_holds(
        {
            queue: hold._replace(since=min(hold.since, now), until=hold.until and min(hold.until, now))
            for queue, hold in nodes.read_cluster(lock=True).holds.items()
        }
    )
