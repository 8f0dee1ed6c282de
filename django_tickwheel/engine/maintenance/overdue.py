"""Announces tasks and jobs that nobody has started, once for each incident over all nodes."""

import json
import logging
from collections.abc import Iterator

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.events import Event, Events
from django_tickwheel.engine.jobs import job_definition, key_of
from django_tickwheel.engine.records import NodeInfo
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.unserved import Unserved, find_unserved, why_unserved
from django_tickwheel.errors import InvalidTask
from django_tickwheel.language import gettext_noop

_BATCH = 1000
_MOST_JOBS_READ = 10_000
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
            changes, names, announced = Changes(storage, self._me.name), set[str](), json.loads(state or "[]")
            for each, is_critical in sorted(self._with_jobs(unserved), key=lambda found: not found[1]):
                plain = f"{each.group.queue} {each.group.function}"
                name = f"{plain} critical" if is_critical else plain
                if name not in names and name not in announced:
                    changes.events.append(_jobs_overdue(each, is_critical))
                names |= {plain, name}
            storage.nodes.write_state(_LOCK, json.dumps(sorted(names)))
            changes.complete()
        self._had_unserved_jobs = bool(names)
        changes.announce(self._events)

    def _with_jobs(self, unserved: list[Unserved]) -> Iterator[tuple[Unserved, bool]]:
        """The groups with overdue jobs, and whether any is critical. A task's run is announced under it."""
        cutoff = self._storage.clock.now() - self._storage.config.overdue_after
        for each in unserved:
            if options := self._storage.runs.job_options(each.group, cutoff, _MOST_JOBS_READ):
                yield each, any(_is_critical(each.group, text) for text in options)

    def _live_nodes(self) -> list[NodeInfo]:
        return [self._me, *self._storage.nodes.live(self._storage.clock.now())]


def _is_critical(group: RunGroup, options: str | None) -> bool:
    try:
        return job_definition(group, options).critical
    except InvalidTask:
        return False


def _jobs_overdue(unserved: Unserved, is_critical: bool) -> Event:
    key = key_of(unserved.group)
    details = {"key": key, "reason": unserved.reason, "critical": is_critical}
    level = logging.CRITICAL if is_critical else logging.WARNING
    return Event("task_overdue", f"Jobs of {key} are overdue: {unserved.reason}", details, level)
