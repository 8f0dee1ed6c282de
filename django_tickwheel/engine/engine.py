"""One node's parts, wired together. It owns no thread: whoever drives it calls the three `step`s."""

import os
import secrets
import socket
from collections.abc import Callable

from django.core.exceptions import ImproperlyConfigured

from django_tickwheel.engine.dispatch.dispatcher import Dispatcher
from django_tickwheel.engine.dispatch.lanes import Lanes
from django_tickwheel.engine.dispatch.workload import Workload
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
from django_tickwheel.engine.housekeeping.caretaker import Caretaker
from django_tickwheel.engine.housekeeping.heartbeat import Heartbeat
from django_tickwheel.engine.storage import NodeInfo, Storage
from django_tickwheel.engine.task import ACTIVE
from django_tickwheel.functions import registry
from django_tickwheel.triggers import trigger_types

# Takes a kind of lane: "thread", "coroutine", "process", "celery" or "tasks".
MakeExecutor = Callable[[str, Reporter], Executor]


class Engine:
    def __init__(
        self,
        storage: Storage,
        events: Events,
        make_executor: MakeExecutor,
        wake: Callable[[], None] = lambda: None,
        *,
        declares: bool = True,
    ) -> None:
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
            declarations={} if self._declared is None else published_fingerprints(self._declared),
        )
        self.lanes = Lanes(lambda kind: make_executor(kind, reporter))
        self.workload = Workload(storage.clock, self.lanes, storage.config.tick, wake)
        reporter = Reporter(storage.clock, events.run_started, self.workload.end, self.workload.hand_off)
        self.dispatcher = Dispatcher(storage, self.me.name, self.lanes, self.workload, events)
        unrunnable = self.dispatcher.unrunnable
        self.caretaker = Caretaker(storage, self.me, events, self.workload, unrunnable, self._reconcile)
        self.heartbeat = Heartbeat(
            storage, self.me, self.dispatcher, self.workload, self.caretaker.request_reconcile
        )

    def join(self) -> None:
        self.storage.prepare()
        self.heartbeat.beat()
        try:
            self._reconcile()
        except Exception:
            self.storage.nodes.mark_stopped(self.me.name, self.storage.clock.now())
            raise

    def leave(self) -> None:
        """The nodes that stay see this, and reconcile."""
        self.storage.nodes.mark_stopped(self.me.name, self.storage.clock.now())

    def announce(self, name: str, verb: str) -> None:
        """Counting takes a while among a million tasks, so it is done only for someone who listens."""
        if self.events.wanted(name):
            active = self.storage.tasks.count_by_state().get(ACTIVE, 0)
            details = {"node": self.me.name, "active_tasks": active}
            self.events.send(
                Event(name, f"Scheduler {self.me.name} {verb} with {active} active tasks", details)
            )

    def _reconcile(self) -> None:
        if self._declared is not None and self.dispatcher.taking_work:
            with acting_as(self.me.name, source="deploy"), editing(self.storage, self.events) as edit:
                reconcile(edit, self._declared, self.me)


def _valid_declarations() -> dict[str, DeclaredTask]:
    declared, problems = read_declarations()
    if problems:
        raise ImproperlyConfigured("\n".join(problems))
    return declared
