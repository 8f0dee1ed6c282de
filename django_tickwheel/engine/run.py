"""The unit of work: one attempt at one instant, and the states that it goes through."""

import re
from enum import IntEnum
from typing import Final, NamedTuple, Self

from django_tickwheel.instants import Micros
from django_tickwheel.language import gettext_noop

NEW: Final = "new"  # The run has no row yet.
BLOCKED: Final = "blocked"  # Its task is paused or parked, or has `max_instances` runs ahead of it.
READY: Final = "ready"  # Any node with room may claim it, from `claimable_at` on.
RUNNING: Final = "running"  # A node has claimed it.
SUCCEEDED: Final = "succeeded"
FAILED: Final = "failed"
TIMED_OUT: Final = "timed_out"
CANCELLED: Final = "cancelled"
SKIPPED: Final = "skipped"
MISSED: Final = "missed"
LOST: Final = "lost"
SENT: Final = "sent"
DEFERRED: Final = "deferred"  # Its function asked for another attempt, later.

_OUTCOMES = frozenset({SUCCEEDED, FAILED, TIMED_OUT, CANCELLED, SENT, DEFERRED})

# Every change of state that is allowed. `Run._move` is the only place that makes one.
TRANSITIONS: Final[dict[str, frozenset[str]]] = {
    NEW: frozenset({BLOCKED, READY, RUNNING, SKIPPED, MISSED, FAILED}),
    BLOCKED: frozenset({READY, RUNNING, SKIPPED, CANCELLED}),
    READY: frozenset({BLOCKED, RUNNING, SKIPPED, CANCELLED}),
    RUNNING: _OUTCOMES | {READY, LOST},
    LOST: _OUTCOMES - {DEFERRED},  # Its node was only frozen, and reports after all.
}

# Users see a status, which is the state, except that blocked and ready runs are both queued.
QUEUED: Final = "queued"
FAILURES: Final = frozenset({FAILED, TIMED_OUT, LOST})
ALL_STATUSES: Final = _OUTCOMES | {QUEUED, RUNNING, SKIPPED, MISSED, LOST}

# What asked for a run.
SCHEDULE: Final = "schedule"
MANUAL: Final = "manual"
BACKFILL: Final = "backfill"
JOB: Final = "job"

DEFAULT_QUEUE: Final = "default"

# These reasons are given in several places. The first is translated as the name of its status.
CANCELLED_REASON: Final = "Cancelled"
CANCELLED_UNSTARTED: Final = gettext_noop("Cancelled before it started.")
TASK_REMOVED: Final = gettext_noop("The task was removed.")

_CHAINED = re.compile(r"\n\n(?:During handling of the above|The above exception was the direct) .*:\n\n")
_FRAMES = re.compile(r"(?:Traceback\b.*\n)?(?: .*\n)*")


class RunGroup(NamedTuple):
    """All that a node needs to know to tell whether it has room for a run. It claims group by group."""

    queue: str
    priority: int
    function: str
    isolated: bool


class Payload(NamedTuple):
    """What a row holds for its function, as JSON text. A task's run has only a checkpoint."""

    args: str | None = None
    kwargs: str | None = None
    options: str | None = None
    meta: str | None = None
    checkpoint: str | None = None


class Retry(IntEnum):
    """What a failure means for the retries that its run has."""

    SPENDS_ONE = 0
    NEVER = 1
    FREE = 2  # An orderly shutdown cut the run off, so the next attempt spends no retry.


class Outcome(NamedTuple):
    """How a run ended."""

    status: str
    started_at: Micros | None
    finished_at: Micros
    result: str | None = None  # This is JSON text.
    output: str = ""
    progress: tuple[int, int | None] | None = None
    remote_id: str = ""
    reason: str = ""
    error: str = ""
    retry: Retry = Retry.SPENDS_ONE
    delay: Micros = 0  # A deferred run's next attempt comes this much later.
    reported: bool = False  # Middleware has reported its exception where it was raised.
    exception: BaseException | None = None  # This is set only if the function ran in this process.


class Run:
    """A copy of a row. Executors never see one: they get a `Call`, and answer with an `Outcome`."""

    # Defaults live on the class, so that the usual run costs only the few fields that it sets.
    id: int = 0
    state: str = NEW
    attempt: int = 1
    free_attempts: int = 0  # This many of the earlier attempts spent no retry.
    first_attempt_id: int | None = None  # Every attempt at an instant but the first has this id.
    instants: int = 1
    origin: str = SCHEDULE
    node: str = ""
    reason: str = ""
    claimable_at: Micros | None = None
    started_at: Micros | None = None
    finished_at: Micros | None = None
    remote_id: str = ""  # This is its id in Celery or django.tasks.
    cancel_requested: bool = False
    # Nothing waits for a routine run, and its success would change nothing about its task. So its node
    # may record that success without locking the task.
    routine: bool = False
    was_held: bool = False  # Its outcome once met a lock, so its node no longer writes it without asking.
    # The next two are set only as the run is recorded. Storages write an outcome's texts, and read none.
    outcome: Outcome | None = None
    will_retry: bool = False
    payload: Payload | None = None  # This is set only as the run is inserted, or locked to be claimed.
    follows: int | None = None  # A new attempt takes over the payload of the run with this id.

    def __init__(
        self, task_id: int | None, key: str, group: RunGroup, scheduled_for: Micros, ready_at: Micros
    ) -> None:
        self.task_id = task_id
        self.key = key
        self.group = group
        self.scheduled_for = scheduled_for
        self.ready_at = ready_at  # The run may not start before this time.

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.key!r}: {self.state}>"

    @property
    def status(self) -> str:
        return QUEUED if self.state in (BLOCKED, READY) else self.state

    @property
    def duration(self) -> Micros:
        if self.started_at is None or self.finished_at is None:
            return 0
        return max(0, self.finished_at - self.started_at)

    @property
    def error(self) -> str:
        return self.outcome.error if self.outcome else ""

    @property
    def summary(self) -> str:
        return summarize(self.reason, self.error)

    def is_running_on(self, node: str) -> bool:
        return self.state == RUNNING and self.node == node

    def block(self) -> None:
        self._move(BLOCKED)
        self.claimable_at = None

    def make_ready(self, now: Micros) -> None:
        """A run that was blocked goes behind the ready ones, so that one task's backlog delays no other."""
        self.claimable_at = max(self.ready_at, now) if self.state == BLOCKED else self.ready_at
        self._move(READY)

    def claim(self, node: str, now: Micros, *, routine: bool) -> None:
        self._move(RUNNING)
        self.node, self.routine = node, routine
        self.started_at = self.ready_at if self.ready_at > now else now  # Its outcome corrects this.
        if self.id:
            self.claimable_at, self.reason = None, ""

    def hand_back(self) -> None:
        """Undo a claim whose function never started."""
        self._move(READY)
        self.node, self.routine, self.started_at, self.claimable_at = "", False, None, self.ready_at

    def finish(self, outcome: Outcome) -> Self:
        self._move(outcome.status)
        self.routine = False
        self.outcome, self.started_at, self.finished_at = outcome, outcome.started_at, outcome.finished_at
        # A run that was lost keeps that reason, as it explains the retry that may have followed.
        self.reason = outcome.reason or self.reason
        self.remote_id = outcome.remote_id or self.remote_id
        return self

    def close(self, state: str, reason: str, now: Micros) -> Self:
        """End a run whose function was never called."""
        self._move(state)
        self.reason, self.finished_at, self.routine = reason, now, False
        self.started_at = self.claimable_at = None
        return self

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def _move(self, state: str) -> None:
        if state not in TRANSITIONS.get(self.state, ()):
            raise RuntimeError(f"{self!r} cannot become {state}.")
        self.state = state


def summarize(reason: str, error: str) -> str:
    """Why a run ended as it did, in one line."""
    return (reason or _type_and_message(error))[:300]


def _type_and_message(traceback: str) -> str:
    """The last exception's type and message, which follow its frames and may take many lines."""
    last = _CHAINED.split(traceback)[-1]
    if last.startswith("  + Exception Group"):
        last = last.partition("\n  +-+")[0].replace("\n  | ", "\n")
    return " ".join(_FRAMES.sub("", last, count=1)[:2000].split())
