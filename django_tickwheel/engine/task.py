"""A task as the storages keep it."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from secrets import randbits
from typing import Final, Self

from django_tickwheel.engine.definition import Definition
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import Schedule

ACTIVE: Final = "active"
PAUSED: Final = "paused"
FINISHED: Final = "finished"
RETIRED: Final = "retired"

# The bits of `TaskCursor.alerts`: incidents that have been announced and are not over.
CRITICAL_ALERT: Final = 1
OVERDUE_ALERT: Final = 2
EARLIER_ALERT: Final = 4  # It was about a one-off's earlier time, so it holds back no new alert.

MAX_QUEUED: Final = 10_000
MAX_CATCH_UP: Final = MAX_QUEUED  # A catch-up has to fit into its task's queue.


@dataclass(slots=True)
class TaskCursor:
    """The part of a task that moves as it runs. It changes only while the task is locked.

    It is the guard against starting twice: it moves past an instant in the transaction that records it.
    """

    id: int = 0
    revision: int = 0  # The revision changes with every edit.
    state: str = ACTIVE
    next_at: Micros | None = None  # This is the first instant not yet accounted for.
    due_at: Micros | None = None  # This is that instant plus its jitter, unless the task is parked.
    served_at: Micros | None = None  # No edit goes back past this, the latest instant accounted for.
    failures: int = 0
    alerts: int = 0
    parked: bool = False  # No node can run it, so none looks at its instants or runs.

    @property
    def validated(self) -> bool:
        """False for a row that was written past the model, as by a data migration."""
        return self.revision != 0

    def revise(self) -> None:
        # A counter would not do, as a task that is restored from a dump would repeat its values.
        self.revision = randbits(62) + 1

    def set_next(self, instant: Micros | None, schedule: Schedule) -> None:
        """Make this the next instant, or finish if there is none."""
        self.next_at = self.due_at = instant
        if instant is None:
            self.state = FINISHED
        elif schedule.jitter:
            self.due_at = instant + schedule.delay(instant)

    def clear_next(self) -> None:
        """Have no next instant for now, as during a pause or the run of a `repeat_after` task."""
        self.next_at = self.due_at = None

    def park(self) -> None:
        self.parked, self.due_at = True, None

    def serve(self, instant: Micros) -> None:
        if self.served_at is None or instant > self.served_at:
            self.served_at = instant


@dataclass(slots=True)
class Task:
    definition: Definition
    cursor: TaskCursor
    anchor: Micros  # An interval counts from here, when the trigger was set.
    created_at: Micros
    paused_at: Micros | None = None
    pause_note: str = ""
    declared_in: str = ""
    fingerprints: list[str] = field(default_factory=list)  # The current declaration's comes first.
    meta: str | None = None  # This is the JSON text of what the middleware captured when it was added.
    # The instants up to this time have already run, as a calendar had moved them earlier.
    ran_early_until: Micros | None = None
    problem: str = ""  # This says why it is parked.
    damage: str = ""  # This says why its row could not be read. The definition is then a placeholder.
    arguments_left_out: bool = False  # See `TaskStore.load`.

    @property
    def key(self) -> str:
        return self.definition.key

    def copy(self) -> Self:
        # `dataclasses.replace` is much slower, and memory storage copies every task that it reads.
        twin = type(self)(*_task_values(self))
        twin.cursor = TaskCursor(*_cursor_values(self.cursor))
        return twin


_task_values = attrgetter(*(each.name for each in fields(Task)))
_cursor_values = attrgetter(*(each.name for each in fields(TaskCursor)))
