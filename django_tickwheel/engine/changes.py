"""What a transaction is going to write, collected so that each kind takes one statement."""

from typing import Any

from django_tickwheel.engine.events import ALERTS, Event, Events, run_event
from django_tickwheel.engine.run import MISSED, READY, SKIPPED, Run, RunGroup
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.stores import RunStore
from django_tickwheel.engine.task import TaskCursor
from django_tickwheel.instants import Micros


class RunChanges:
    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._new: dict[Run, None] = {}
        self._changed: dict[int, Run] = {}
        self._flagged: dict[int, Run] = {}
        self.made_ready: dict[RunGroup, Micros] = {}  # This has each group's earliest `claimable_at`.

    def save(self, run: Run) -> None:
        if run.id:
            self._changed[run.id] = run
        else:
            self._new[run] = None

    def save_flags(self, run: Run) -> None:
        self._flagged[run.id] = run

    def flush(self) -> None:
        new, changed, flagged = list(self._new), list(self._changed.values()), list(self._flagged.values())
        self._new, self._changed, self._flagged = {}, {}, {}
        self._store.update(changed)
        self._store.update_flags(flagged)
        # The update has locked the earlier attempts, so no checkpoint can still be on its way.
        payloads = self._store.payloads([run.follows for run in new if run.follows])
        for run in new if payloads else ():
            run.payload = payloads.get(run.follows or 0, run.payload)
        self._store.insert(new)
        for run in (*new, *changed):
            if run.state == READY and (at := run.claimable_at) is not None:
                self.made_ready[run.group] = min(at, self.made_ready.get(run.group, at))


class Changes:
    """One transaction of a node. Its events are sent only once it has committed."""

    def __init__(self, storage: Storage, node: str) -> None:
        self.storage = storage
        self.node = node
        self.now: Micros = storage.clock.now()
        self.runs = RunChanges(storage.runs)
        self.moved: dict[int, TaskCursor] = {}
        self.events: list[Event] = []
        self._unwritten: dict[int, TaskCursor] = {}
        self._ended: list[Run] = []
        self._passed_over: list[Run] = []

    def save_cursor(self, cursor: TaskCursor) -> None:
        self._unwritten[cursor.id] = cursor

    def save_ended(self, run: Run) -> None:
        self.runs.save(run)
        (self._passed_over if run.state in (SKIPPED, MISSED) else self._ended).append(run)

    def flush(self) -> None:
        """Write what has been collected, so that later reads in this transaction see it."""
        self.runs.flush()
        self.storage.tasks.move(self._unwritten.values())
        self.moved |= self._unwritten
        self._unwritten = {}

    def complete(self) -> None:
        self.flush()
        if alerts := [event.as_alert(self.now) for event in self.events if event.name in ALERTS]:
            self.storage.alerts.add(alerts)
        if skipped := sum(run.instants for run in self._passed_over if run.state == SKIPPED):
            self.storage.nodes.add_skipped(self.node, skipped)

    def announce(self, events: Events) -> None:
        if self._ended or self._passed_over:
            events.runs_ended(self._ended + self._passed_over)
        if self._passed_over and events.wanted("run_skipped"):
            for run in self._passed_over:
                details: dict[str, Any] = {"status": run.state, "reason": run.reason}
                details["instants"] = run.instants
                events.send(run_event("run_skipped", f"{run.state}: {run.reason}", run, **details))
        for event in self.events:
            events.send(event)
