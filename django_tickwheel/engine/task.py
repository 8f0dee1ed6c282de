"""A task as the storages keep it."""

from dataclasses import dataclass, field, replace
from secrets import randbits
from typing import Final, Self

from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.run import MANUAL, Run
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import Schedule

ACTIVE: Final = "active"
PAUSED: Final = "paused"
FINISHED: Final = "finished"
RETIRED: Final = "retired"

# The `due_at` of a task that no node can run. It keeps the task out of the window, yet easy to find.
PARKED: Final = 1 << 62

# Incidents that have been announced and are not over.
CRITICAL_ALERT: Final = 1
OVERDUE_ALERT: Final = 2

MAX_WAITING: Final = 10_000
MAX_CATCH_UP: Final = 10_000


@dataclass(slots=True)
class Position:
    """The part of a task that moves as it runs. It changes only while the task is locked."""

    id: int = 0
    revision: int = 0  # changes with every edit; 0 until the task has been validated
    state: str = ACTIVE
    next_at: Micros | None = None  # the first instant not yet accounted for
    due_at: Micros | None = None  # that instant plus its jitter
    served_at: Micros | None = None  # the latest instant accounted for; no edit goes back past it
    waiting: int = 0  # queued runs
    waiting_at: Micros | None = None  # when the first of them may start
    failures: int = 0
    alerts: int = 0

    def revise(self) -> None:
        # Not a counter, which a task restored from a dump would repeat.
        self.revision = randbits(62) + 1

    def aim(self, instant: Micros | None, schedule: Schedule) -> None:
        """Make this the next instant, or finish if there is none."""
        self.next_at = self.due_at = instant
        if instant is None:
            self.state = FINISHED
        elif schedule.jitter:
            self.due_at = instant + schedule.delay(instant)

    def serve(self, instant: Micros) -> None:
        if self.served_at is None or instant > self.served_at:
            self.served_at = instant

    def add_waiting(self, run: Run) -> None:
        self.waiting += 1
        held = self.due_at == PARKED or (self.state == PAUSED and run.origin != MANUAL)
        if not held and (self.waiting_at is None or run.ready_at < self.waiting_at):
            self.waiting_at = run.ready_at


@dataclass(slots=True)
class Task:
    definition: Definition
    position: Position
    anchor: Micros  # when the trigger was set: the origin of an interval's grid
    created_at: Micros
    paused_at: Micros | None = None
    pause_note: str = ""
    declared_in: str = ""
    fingerprints: list[str] = field(default_factory=list)  # its declarations, the current one first
    problem: str = ""  # why it is parked
    damage: str = ""  # why its row could not be read; the definition is then a placeholder

    @property
    def key(self) -> str:
        return self.definition.key

    def copy(self) -> Self:
        return replace(self, position=replace(self.position))
