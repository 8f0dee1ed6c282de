"""Notices the runs of this node that have outlasted `warn_after`. It stops none of them."""

from collections import Counter
from collections.abc import Callable

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.executor import ISOLATED, THREAD, Call, kind_of, reserved_slots
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import TaskCursor
from django_tickwheel.engine.task_runs import read_task_runs
from django_tickwheel.instants import to_timedelta
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import format_duration

_MOST_PUBLISHED = 1000


class StuckRuns:
    def __init__(
        self, storage: Storage, node: str, events: Events, under_way: Callable[[], list[tuple[Run, Call]]]
    ) -> None:
        self._storage = storage
        self._node = node
        self._events = events
        self._under_way = under_way
        self._announced: set[int] = set()
        # The heartbeat publishes these two. The runs' own rows may be locked by their functions.
        self.ids: list[int] = []
        self.fill_workers = False

    def look(self) -> None:
        now, config = self._storage.clock.now(), self._storage.config
        stuck = [
            (run, call)
            for run, call in self._under_way()
            if call.started_at
            and (limit := call.definition.stuck_after(config))
            and now - call.started_at > limit
        ]
        kinds = Counter(kind_of(call.function, run.group.isolated) for run, call in stuck)
        # One function can never take the reserve, so it has all the workers that it can get without that.
        usable = config.workers - reserved_slots(config.workers)
        self.fill_workers = max(kinds[THREAD], kinds[ISOLATED]) >= usable
        self.ids = [run.id for run, _ in stuck[:_MOST_PUBLISHED]]
        self._announced &= {run.id for run, _ in stuck}
        if new := [(run, call) for run, call in stuck if run.id not in self._announced]:
            self._announced |= self._announce(new)

    def _announce(self, stuck: list[tuple[Run, Call]]) -> set[int]:
        """Raise an alert for each run whose task can be locked. Returns the ids of the runs dealt with."""
        storage, done = self._storage, set[int]()
        with storage.dispatching():
            changes = Changes(storage, self._node)
            ids = {run.task_id for run, _ in stuck if run.task_id}
            cursors = storage.tasks.try_lock(ids)
            held = storage.tasks.cursors(ids - cursors.keys())
            tasks = [(cursors[task.cursor.id], task.definition) for task in storage.tasks.load(cursors)]
            busy = read_task_runs(storage.runs, tasks, "skip")
            for run, call in stuck:
                if run.task_id in held:
                    continue
                done.add(run.id)
                cursor = cursors.get(run.task_id or 0)
                if cursor and cursor.id not in busy:
                    continue  # The run has just ended.
                span = format_duration(to_timedelta(call.definition.stuck_after(storage.config) or 0))
                reason = gettext_noop("Run %(id)s has gone on for more than %(span)s.") % {
                    "id": run.id,
                    "span": span,
                }
                changes.events += alerts.raise_overdue(
                    call.definition, cursor or TaskCursor(), reason, run.id
                )
                if cursor:
                    changes.save_cursor(cursor)
                    run.routine = False  # The row's flag cannot be cleared while a checkpoint holds it.
            for runs in filter(None, busy.values()):
                runs.line_up(changes.runs, changes.now)  # Its success is no longer routine, but a recovery.
            changes.complete()
        changes.announce(self._events)
        return done
