"""One attempt at one instant, as the engine, the storages and the executors pass it around."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

from django_tickwheel.instants import Micros

if TYPE_CHECKING:
    from django_tickwheel.engine.loaded_task import LoadedTask

QUEUED: Final = "queued"
RUNNING: Final = "running"
SUCCEEDED: Final = "succeeded"
FAILED: Final = "failed"
TIMED_OUT: Final = "timed_out"
CANCELLED: Final = "cancelled"
SKIPPED: Final = "skipped"
MISSED: Final = "missed"
LOST: Final = "lost"
SENT: Final = "sent"

FAILURES: Final = frozenset({FAILED, TIMED_OUT, LOST})
ALL_STATUSES: Final = FAILURES | {QUEUED, RUNNING, SUCCEEDED, CANCELLED, SKIPPED, MISSED, SENT}

# What asked for a run.
SCHEDULE: Final = "schedule"
MANUAL: Final = "manual"
BACKFILL: Final = "backfill"


class Run:
    # Defaults live on the class, so that the usual run costs only the few fields that it sets.
    id: int = 0
    attempt: int = 1
    instants: int = 1
    origin: str = SCHEDULE
    node: str = ""
    reason: str = ""
    started_at: Micros | None = None
    finished_at: Micros | None = None
    error: str = ""
    output: str = ""
    result: str | None = None  # JSON text
    progress: tuple[int, int | None] | None = None
    remote_id: str = ""  # its id on the engine that it was handed to
    cancel_requested: bool = False

    # The rest exists only on the node that claimed the run.
    task: LoadedTask
    claimed_here: bool = False  # not a copy of a row
    start_by: Micros = 0  # monotonic; past it the claim is too old to act on
    cost: Micros = 0  # its share of an executor's capacity
    routine: bool = False  # its success would change nothing about its task
    exception: BaseException | None = None
    capture: Any = None  # the executor's buffer of output so far; `str()` reads it from any thread

    def __init__(
        self, task_id: int | None, key: str, scheduled_for: Micros, ready_at: Micros, status: str
    ) -> None:
        self.task_id = task_id
        self.key = key
        self.scheduled_for = scheduled_for
        self.ready_at = ready_at  # it may not start before this
        self.status = status

    @property
    def duration(self) -> Micros:
        if self.started_at is None or self.finished_at is None:
            return 0
        return max(0, self.finished_at - self.started_at)

    @property
    def summary(self) -> str:
        """Why it ended as it did, in one line."""
        return (self.reason or self.error.rstrip().rpartition("\n")[2])[:300]

    def close(self, status: str, reason: str, now: Micros) -> Run:
        self.status, self.reason, self.finished_at = status, reason, now
        return self

    def copy(self) -> Run:
        """Its identity and state, without its texts or anything that the claiming node attached."""
        twin = Run(self.task_id, self.key, self.scheduled_for, self.ready_at, self.status)
        twin.id, twin.attempt, twin.origin, twin.node = self.id, self.attempt, self.origin, self.node
        twin.started_at, twin.finished_at, twin.reason = self.started_at, self.finished_at, self.reason
        twin.instants, twin.remote_id = self.instants, self.remote_id
        twin.cancel_requested = self.cancel_requested
        return twin

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.key!r}: {self.status}>"
