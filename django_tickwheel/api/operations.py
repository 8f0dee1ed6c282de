"""What the command line and monitoring ask of the shared scheduler, beyond its documented calls.

This module needs the models, so it can be imported only once Django has loaded the apps.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from secrets import token_hex
from typing import Any

from django.db import DatabaseError, transaction

from django_tickwheel import triggers
from django_tickwheel.api import scheduler
from django_tickwheel.engine import environment, unserved
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.editing import task_edits
from django_tickwheel.engine.editing.edit import Edit, clean_key, not_found
from django_tickwheel.engine.middleware import is_within_reach
from django_tickwheel.engine.queues import declared_queue as declared_queue
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.task import Task
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import Lock
from django_tickwheel.options import Moment
from django_tickwheel.snapshots import TaskSnapshot, snapshots_of
from django_tickwheel.storage.database.connections import write_alias as write_alias

_PROBE_BYTES = 16_000  # In hex this fills several pages, which a full disk has no room for.


# Many tasks at once. Each change applies to all the keys or, if one is refused, to none.


def pause_all(keys: Collection[str], note: str) -> list[TaskSnapshot]:
    with scheduler.editing() as edit:
        tasks = _lock_all(edit, keys)
        for task in tasks:
            task_edits.pause(edit, task, note)
    return snapshots_of(scheduler.storage, tasks)


def resume_all(keys: Collection[str]) -> list[TaskSnapshot]:
    with scheduler.editing() as edit:
        tasks = _lock_all(edit, keys)
        for task in tasks:
            task_edits.resume(edit, task)
    return snapshots_of(scheduler.storage, tasks)


def remove_all(keys: Collection[str]) -> list[str]:
    """Returns the keys as they were stored."""
    with scheduler.editing() as edit:
        tasks = _lock_all(edit, keys)
        task_edits.remove(edit, tasks)
    return [task.key for task in tasks]


def _lock_all(edit: Edit, keys: Collection[str]) -> list[Task]:
    wanted = sorted(set(map(clean_key, keys)))
    locked = edit.storage.tasks.find(wanted, lock="wait")
    found = {task.key: task for task in locked if is_within_reach(task.meta)}
    for key in wanted:
        if key not in found:
            raise not_found(key)
    return [found[key] for key in wanted]


def snapshots_by_id(ids: Collection[int]) -> dict[int, TaskSnapshot]:
    """Large arguments are not read, so the snapshots' `options` may lack them."""
    storage = scheduler.storage
    return {task.id: task for task in snapshots_of(storage, storage.tasks.load(ids))}


def preview_with_excluded(
    count: int, after: Moment | None, schedule: Mapping[str, Any]
) -> tuple[list[datetime], list[triggers.Excluded]]:
    """The instants of `scheduler.preview`, with those that calendars left out or moved."""
    after = to_datetime(current_time()) if after is None else after
    return triggers.preview_with_excluded(count, after, find_calendars=scheduler.find_calendars, **schedule)


# The cluster


def now() -> Micros:
    """The time by the database's clock, which all nodes go by."""
    return scheduler.storage.now()


def clock_offset(database_time: Micros) -> Micros:
    """How far the database's clock, which has just been read, is ahead of this host's."""
    return database_time - current_time()


def global_limit() -> tuple[int | None, str]:
    """The limit on runs over all nodes, and the policy for a run that meets it."""
    limit = scheduler.storage.nodes.read_cluster()
    return limit.runs, limit.policy


def total_skipped() -> int:
    return scheduler.storage.nodes.total_skipped()


def oldest_unsent_alert() -> Micros | None:
    """When the first alert that waits to be mailed was raised."""
    return next((alert.created_at for alert in scheduler.storage.alerts.unsent(1).values()), None)


def prune(*, force: bool) -> Iterator[tuple[str, int]]:
    """Delete what is past its retention. Each item is one batch: the kind of its rows, and their number."""
    storage = scheduler.storage
    in_use = bool(storage.nodes.live(now()))
    began = time.monotonic()
    for batch in storage.prune(trust_clock=force):
        yield batch
        if in_use:  # With no pause between batches, nodes would never get SQLite's write lock.
            time.sleep(time.monotonic() - began)
        began = time.monotonic()


# Why work does not start. A call that gives a reason returns "" if there is none.


def why_unserved(queue: str, function: str) -> str:
    """Why no live node would take a run of this function in this queue."""
    storage = scheduler.storage
    if nodes := storage.nodes.live(now()):
        return unserved.why_unserved(storage, RunGroup(queue, 0, function, False), nodes)
    return "No node is running, so nothing starts until `manage.py runscheduler` does."


def unserved_since(moment: Micros) -> dict[str, Micros]:
    """For each reason why no live node takes some work, since when it has waited. The oldest is first."""
    storage, oldest = scheduler.storage, dict[str, Micros]()
    groups = unserved.find_unserved(storage, moment, storage.nodes.live(moment))
    for group in sorted(groups, key=lambda group: group.since):
        oldest.setdefault(group.reason, group.since)
    return oldest


def why_foreign() -> str:
    """Why a node with this process's `ENVIRONMENT` would refuse the database."""
    storage = scheduler.storage
    return environment.why_foreign(storage.nodes.read_cluster().environment, storage.config.environment)


def why_unwritable(alias: str) -> str:
    """No read can tell whether the database takes writes, so this adds a row and deletes it again."""
    name = f"probe {token_hex(8)}"
    row = Lock.objects.using(alias).filter(name=name)
    try:
        with transaction.atomic(alias):
            row.create(name=name, state=token_hex(_PROBE_BYTES))
            row.delete()
    except DatabaseError as error:
        return "" if scheduler.storage.is_lock_timeout(error) else " ".join(str(error).split())
    return ""
