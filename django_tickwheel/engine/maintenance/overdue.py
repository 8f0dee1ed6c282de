"""Announces tasks and jobs that nobody has started, once for each incident over all nodes."""

import json
import logging
from contextlib import suppress

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.events import Event, Events
from django_tickwheel.engine.jobs import job_definition, key_of
from django_tickwheel.engine.records import NodeInfo
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.unserved import Unserved, find_unserved, why_unserved
from django_tickwheel.errors import InvalidTask
from django_tickwheel.language import gettext_noop

_BATCH = 1000
_LOCK = "unserved jobs"


class OverdueWatch:
    def __init__(self, storage: Storage, me: NodeInfo, events: Events) -> None:
        self._storage = storage
        self._me = me
        self._events = events
        self._had_unserved_jobs = True  # A node that has left may have announced some.

    def announce_tasks(self) -> bool:
        """Announce a batch of newly overdue tasks. Returns whether there may be more."""
        storage = self._storage
        if not storage.tasks.newly_overdue(storage.clock.now(), 1):
            return False
        nodes = self._live_nodes()
        with storage.dispatching():
            changes = Changes(storage, self._me.name)
            cursors = storage.tasks.try_lock(storage.tasks.newly_overdue(changes.now, _BATCH))
            for task in storage.tasks.load(cursors):
                reason = task.problem or why_unserved(storage, task.definition.group, nodes)
                cursor = cursors[task.cursor.id]
                changes.events += alerts.raise_overdue(
                    task.definition, cursor, reason or gettext_noop("No node has started it.")
                )
                changes.save_cursor(cursor)
            changes.complete()
        changes.announce(self._events)
        return len(cursors) == _BATCH

    def announce_jobs(self) -> None:
        """Announce overdue jobs. They have no row to flag, so the lock's row lists the announced groups."""
        storage = self._storage
        unserved = find_unserved(storage, storage.clock.now(), self._live_nodes())
        if not (unserved or self._had_unserved_jobs):
            return
        with storage.dispatching():
            if (state := storage.nodes.lock(_LOCK, "skip")) is None:
                return
            found = {
                f"{each.group.queue} {each.group.function}": each for each in unserved if self._is_job(each)
            }
            storage.nodes.write_state(_LOCK, json.dumps(list(found)))
            changes = Changes(storage, self._me.name)
            for name in sorted(found.keys() - set(json.loads(state or "[]"))):
                changes.events.append(self._jobs_overdue(found[name]))
            changes.complete()
        self._had_unserved_jobs = bool(found)
        changes.announce(self._events)

    def _jobs_overdue(self, unserved: Unserved) -> Event:
        """The event for a group of overdue jobs. Its first job decides whether the event is critical."""
        store, group, key = self._storage.runs, unserved.group, key_of(unserved.group)
        payloads = store.payloads([run.id for run in store.lock_ready(group, unserved.since, 1)])
        critical = False
        with suppress(InvalidTask):
            critical = any(job_definition(group, each.options).critical for each in payloads.values())
        details = {"key": key, "reason": unserved.reason, "critical": critical}
        level = logging.CRITICAL if critical else logging.WARNING
        return Event("task_overdue", f"Jobs of {key} are overdue: {unserved.reason}", details, level)

    def _is_job(self, unserved: Unserved) -> bool:
        """Whether the group's first run is a job. A task's run is announced under its task."""
        return not any(
            run.task_id for run in self._storage.runs.lock_ready(unserved.group, unserved.since, 1)
        )

    def _live_nodes(self) -> list[NodeInfo]:
        return [self._me, *self._storage.nodes.live(self._storage.clock.now())]
