"""One node's parts, wired together.

It owns no thread. Whoever drives it calls `dispatcher.step`, `heartbeat_step` and `maintenance.step`, each
again after the time that it returns.
"""

import os
import secrets
import socket
from collections.abc import Callable, Collection

from django.core.exceptions import ImproperlyConfigured

from django_tickwheel.engine import environment
from django_tickwheel.engine.dispatch.bulk_recorder import BulkRecorder
from django_tickwheel.engine.dispatch.capacity import Capacity
from django_tickwheel.engine.dispatch.claims import Claims, Report
from django_tickwheel.engine.dispatch.dispatcher import Dispatcher
from django_tickwheel.engine.editing.actor import acting_as
from django_tickwheel.engine.editing.declarations import (
    DeclaredTask,
    published_fingerprints,
    read_declarations,
)
from django_tickwheel.engine.editing.edit import editing
from django_tickwheel.engine.editing.reconciling import reconcile
from django_tickwheel.engine.events import Event, Events
from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.heartbeat import Heartbeat
from django_tickwheel.engine.maintenance.live_reports import LiveReports
from django_tickwheel.engine.maintenance.mailer import Mailer
from django_tickwheel.engine.maintenance.maintenance import Maintenance
from django_tickwheel.engine.maintenance.rescue import Rescuer
from django_tickwheel.engine.maintenance.stuck_runs import StuckRuns
from django_tickwheel.engine.middleware import load_middleware
from django_tickwheel.engine.parking import Parking
from django_tickwheel.engine.records import NodeInfo, NodeProgress
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import ACTIVE
from django_tickwheel.functions import registry
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import trigger_types

# The string is a kind of executor, as `kind_of` gives it.
MakeExecutor = Callable[[str, Reporter], Executor]


class Node:
    def __init__(
        self,
        storage: Storage,
        events: Events,
        make_executor: MakeExecutor,
        wake: Callable[[], None] = lambda: None,
        *,
        declares: bool = True,
        queues: Collection[str] | None = None,
    ) -> None:
        load_middleware()  # A mistake in the list is better found now than by each run.
        self.storage = storage
        self.events = events
        self._declared = _valid_declarations() if declares else None
        host, pid = socket.gethostname(), os.getpid()
        self.me = NodeInfo(
            name=f"{host[:60]}:{pid}:{secrets.token_hex(3)}",
            host=host,
            pid=pid,
            workers=storage.config.workers,
            started_at=storage.now(),
            functions=registry.paths(),
            triggers=trigger_types(),
            queues=sorted(storage.config.queues if queues is None else queues),
            declarations={} if self._declared is None else published_fingerprints(self._declared),
        )
        self._wake = wake
        self.claims = claims = Claims(storage.clock, storage.config.tick, wake)
        reporter = Reporter(storage.clock, events.run_started, claims.ended, claims.handed_off)
        self.capacity = Capacity(lambda kind: make_executor(kind, reporter))
        self.bulk_recorder = BulkRecorder(storage, self.me.name, events, wake)
        self.parking = Parking(storage, self.me, events)
        self.heartbeat = Heartbeat(storage, self.me, self._progress, wake)
        self.dispatcher: Dispatcher = Dispatcher(
            storage, self.heartbeat, self.capacity, claims, self.bulk_recorder, events, self.parking.request
        )
        live_reports = LiveReports(storage, self.me.name, claims.calls)
        self._stuck_runs = StuckRuns(storage, self.me.name, events, claims.under_way)
        self.mailer = Mailer(storage, self.me.name, events)
        self.maintenance = Maintenance(
            storage,
            self.me,
            events,
            live_reports,
            self.parking,
            self._stuck_runs,
            self.mailer,
            self._reconcile,
        )
        self._rescuer = Rescuer(storage, self.me.name, self._rescue, self.maintenance.request_reconcile)

    def join(self) -> None:
        environment.check_or_name(self.storage)
        self.storage.prepare()
        self.heartbeat.beat()
        try:
            reconciled = self._reconcile()
        except Exception as error:
            if not self.storage.is_lock_timeout(error):
                self.leave()
                raise
            reconciled = False
        if not reconciled:  # An open transaction holds a declared task. The others need not wait for it.
            self.maintenance.request_reconcile()

    def heartbeat_step(self) -> Micros:
        self.heartbeat.beat()
        if self.storage.shared:
            self._rescuer.watch()
        return self.heartbeat.interval

    def poll_now(self, group: RunGroup | None = None) -> None:
        """Have the dispatch loop poll, or claim from `group` without a poll. Any thread may call this."""
        self.dispatcher.request_poll(group)
        self._wake()

    def leave(self) -> None:
        """Mark this node as stopped. The nodes that stay see that, and reconcile."""
        self.storage.nodes.mark_stopped(self.me.name, self.storage.clock.now())

    def announce(self, name: str, verb: str) -> None:
        """Send the event of a start or a shutdown, if anyone listens. Counting the tasks is slow."""
        if self.events.wanted(name):
            active = self.storage.tasks.count_by_state().get(ACTIVE, 0)
            details = {"node": self.me.name, "active_tasks": active}
            self.events.send(
                Event(name, f"Scheduler {self.me.name} {verb} with {active} active tasks", details)
            )

    def _progress(self) -> NodeProgress:
        stuck = self._stuck_runs
        return self.dispatcher.progress()._replace(stuck=stuck.ids, all_stuck=stuck.fill_workers)

    def _rescue(self, reports: list[Report]) -> None:
        self.dispatcher.rescue(reports)
        self._wake()

    def _reconcile(self) -> bool:
        """Apply the declared schedules. Returns False if some are still to be applied."""
        if self._declared is None or self.dispatcher.draining:
            return True
        with acting_as(self.me.name, source="deploy"), editing(self.storage, self.events) as edit:
            return reconcile(edit, self._declared, self.me)


def _valid_declarations() -> dict[str, DeclaredTask]:
    declared, problems = read_declarations()
    if problems:
        raise ImproperlyConfigured("\n".join(problems))
    return declared
