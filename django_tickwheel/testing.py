"""For a project's own tests: let time pass, and have the tasks that fall due run at once."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from functools import partial
from importlib import import_module
from typing import Any, Self
from unittest.mock import patch

from django.db import DatabaseError
from django.utils import timezone

from django_tickwheel import api
from django_tickwheel.engine.clock import SettableClock, current_time, substitute_clock
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.maintenance.repair import repair_stranded_tasks
from django_tickwheel.engine.node import Node
from django_tickwheel.engine.run import FAILURES, SUCCEEDED, Outcome, Run
from django_tickwheel.engine.task import RETIRED
from django_tickwheel.executors.inline import InlineExecutor
from django_tickwheel.functions import Function
from django_tickwheel.functions.django_tasks import VIA
from django_tickwheel.functions.targets import CELERY, TASKS, path_of
from django_tickwheel.instants import SECOND, Micros, span_to_micros, to_datetime, to_datetime_or_none
from django_tickwheel.triggers import parse_duration, parse_moment

__all__ = ["Runs", "SimulatedRun", "Simulation"]

_HANDOFFS = {CELERY: "celery", TASKS: "django_tasks"}
_MOST_ATTEMPTS = 10_001  # The most retries allowed lead to this many, so only `RetryLater` leads to more.


@dataclass(frozen=True, slots=True)
class SimulatedRun:
    """Times are aware, in UTC."""

    task_key: str
    status: str
    scheduled_for: datetime
    attempt: int
    exception: BaseException | None
    id: int = field(repr=False)
    started_at: datetime | None = field(repr=False)
    result: Any = field(repr=False)  # This is the return value as it comes back from JSON.
    output: str = field(repr=False)
    error: str = field(repr=False)
    reason: str = field(repr=False)
    function: str = field(repr=False)
    queue: str = field(repr=False)
    priority: int = field(repr=False)

    @classmethod
    def of(cls, run: Run) -> Self:
        outcome = run.outcome or Outcome(run.status, None, 0)
        return cls(
            task_key=run.key,
            status=run.status,
            scheduled_for=to_datetime(run.scheduled_for),
            attempt=run.attempt,
            exception=outcome.exception,
            id=run.id,
            started_at=to_datetime_or_none(run.started_at),
            result=None if outcome.result is None else json.loads(outcome.result),
            output=outcome.output,
            error=run.error,
            reason=run.reason,
            function=run.group.function,
            queue=run.group.queue,
            priority=run.group.priority,
        )


class Runs(list[SimulatedRun]):
    def of(self, key: Any) -> "Runs":
        """The runs of the task with this key or, given a function, of all its tasks and jobs."""
        if isinstance(key, str):
            return Runs(run for run in self if run.task_key == key)
        return Runs(run for run in self if run.function.partition(VIA)[0] == path_of(key))

    @property
    def succeeded(self) -> "Runs":
        return Runs(run for run in self if run.status == SUCCEEDED)

    @property
    def failed(self) -> "Runs":
        return Runs(run for run in self if run.status in FAILURES)


class Simulation:
    """A context manager in which time stands still at `start`, and moves only by `advance`.

    `declared` is whether the schedules declared with `@periodic` run, or the keys of those that do.
    """

    def __init__(
        self,
        start: Any = None,
        *,
        declared: bool | Collection[str] = True,
        raise_exceptions: bool = True,
        scheduler: api.Scheduler = api.scheduler,
    ) -> None:
        self.scheduler = scheduler
        self.raise_exceptions = raise_exceptions
        self.runs = Runs()  # This collects the runs of every `advance`.
        self._declared = [declared] if isinstance(declared, str) else declared
        self._clock = SettableClock(current_time() // SECOND * SECOND if start is None else _instant(start))
        self._exceptions: list[BaseException] = []
        self._stack: ExitStack | None = None

    @property
    def now(self) -> datetime:
        return to_datetime(self._clock.now())

    def advance(self, span: Any = 0) -> Runs:
        """Let this much time pass. Returns the runs of that time, its last moment included, in order."""
        return self._run_until(self._clock.now() + span_to_micros(parse_duration(span)))

    def advance_to(self, moment: Any) -> Runs:
        return self._run_until(_instant(moment))

    def outage(self, span: Any) -> None:
        """Let time pass with no scheduler running. The next `advance` applies each task's misfire policy."""
        self._clock.advance(span_to_micros(parse_duration(span)))

    def __enter__(self) -> Self:
        if self.scheduler.running or self._stack:
            raise RuntimeError("The scheduler is running already. A simulation takes its place.")
        with ExitStack() as stack:
            stack.enter_context(substitute_clock(self._clock))
            stack.enter_context(patch.object(timezone, "datetime", _ClockedDatetime))
            stack.enter_context(self._running_node())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if stack := self._stack:
            self._stack = None
            stack.close()

    @contextmanager
    def _running_node(self) -> Iterator[None]:
        storage, events = self.scheduler.storage, Events(self.scheduler)
        events.observers.append(self._record)
        declares = bool(self._declared) and self.scheduler.applies_declarations
        # With the finest tick, a run starts on its very microsecond.
        with patch.object(storage, "config", replace(storage.config, tick=1)):
            node = self._node = Node(
                storage, events, lambda kind, reporter: _Executor(reporter), declares=declares
            )
            node.dispatcher.is_simulated = True
            node.join()
            try:
                if not isinstance(self._declared, bool):
                    self._pause_declared(but=self._declared)
                yield
            finally:
                node.dispatcher.draining = True
                with suppress(DatabaseError):  # The test may have broken its transaction.
                    if not node.dispatcher.drained:
                        node.dispatcher.step()
                    node.leave()
                if self.scheduler is api.scheduler and not storage.shared:
                    self.scheduler.configure()  # No rollback would empty it for the next test.

    def _pause_declared(self, but: Collection[str]) -> None:
        wanted = {self.scheduler.get(key).key for key in but}
        for key in set(self.scheduler.storage.tasks.declared_keys()) - wanted:
            if self.scheduler.get(key).state != RETIRED:
                self.scheduler.pause(key)

    def _run_until(self, target: Micros) -> Runs:
        if self._stack is None:
            raise RuntimeError("Enter the simulation first: `with Simulation() as simulation:`.")
        if target < self._clock.now():
            raise ValueError(f"Time moves only forwards, and it is {self.now} already.")
        first = len(self.runs)
        self._node.parking.review()  # This schedules the rows that a data migration wrote.
        repair_stranded_tasks(self._node.storage, self._node.me.name)
        while True:
            self._run_what_is_due()
            now = self._clock.now()
            if now == target:
                self._node.heartbeat.beat()
                return Runs(self.runs[first:])
            self._clock.advance(self._next_stop(now, target) - now)

    def _run_what_is_due(self) -> None:
        dispatcher, first = self._node.dispatcher, len(self.runs)
        while True:
            dispatcher.request_poll()  # A function may have changed a task.
            wait = dispatcher.step()
            self._node.parking.park_requested()
            if self._node.events.has_new_alerts:
                self._node.mailer.step(last_chance=True)
            if wait:
                break
            if len(self.runs) - first > _MOST_ATTEMPTS and (last := self.runs[-1]).attempt > _MOST_ATTEMPTS:
                raise RuntimeError(
                    f"{last.task_key} keeps raising RetryLater while no time passes. Give it `after`."
                )
        if dispatcher.progress().dispatched_at != self._clock.now():
            raise RuntimeError("The scheduler could not dispatch. The logger django_tickwheel has the cause.")
        exceptions, self._exceptions = self._exceptions, []
        if exceptions and self.raise_exceptions:
            raise exceptions[0]

    def _next_stop(self, now: Micros, target: Micros) -> Micros:
        storage = self._node.storage
        times = [*self._node.dispatcher.known_times(), *storage.runs.ready_groups().values()]
        if storage.shared:  # On a database the node knows only the tasks that are due soon.
            times += [due_at for *_, due_at in storage.tasks.due(now + 1, target, 1, storage.config.queues)]
        return min([target, *(at for at in times if at > now)])

    def _record(self, runs: Sequence[Run]) -> None:
        for run in runs:
            self.runs.append(simulated := SimulatedRun.of(run))
            if run.status in FAILURES and not run.will_retry:
                exception = simulated.exception or RuntimeError(run.summary)
                exception.add_note(f"In task {run.key!r}, scheduled for {to_datetime(run.scheduled_for)}.")
                self._exceptions.append(exception)


class _Executor(InlineExecutor):
    """Calls every function on the spot, even one that would be handed to Celery or django.tasks."""

    def submit(self, calls: Sequence[Call]) -> None:
        for call in calls:
            if name := _HANDOFFS.get(call.function.runs_on):
                handoff = import_module(f"django_tickwheel.executors.handoff.{name}")
                inline = partial(handoff.call_inline, copy(call))
                call.function, call.arguments = Function(call.function.path, inline), json.dumps([[], {}])
        super().submit(calls)


class _AnyDatetime(type):
    """Passes all but `now` on to the real class, as projects use it too, as `timezone.datetime`."""

    def __call__(cls, *args: Any, **kwargs: Any) -> datetime:
        return datetime(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return getattr(datetime, name)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, datetime)


class _ClockedDatetime(metaclass=_AnyDatetime):
    """Stands in for `datetime` in `django.utils.timezone`, so `now` follows however it was imported."""

    @staticmethod
    def now(tz: tzinfo | None = None) -> datetime:
        moment = to_datetime(current_time(), tz or timezone.get_default_timezone())
        return moment if tz else moment.replace(tzinfo=None)


def _instant(moment: Any) -> Micros:
    return parse_moment(moment, timezone.get_current_timezone())
