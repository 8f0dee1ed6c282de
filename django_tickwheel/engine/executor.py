"""What passes between the engine and whatever runs functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from threading import RLock
from typing import Final, NamedTuple

from django_tickwheel.engine.clock import Clock, Monotonic
from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.output import Output
from django_tickwheel.engine.run import DEFAULT_QUEUE, Outcome
from django_tickwheel.functions import Function
from django_tickwheel.functions.secrets import Secrets, secrets_of_call
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.triggers import ScheduleSpec

# The kinds of executor for local functions. Celery and django.tasks have one each, by `Function.runs_on`.
THREAD: Final = "thread"
COROUTINE: Final = "coroutine"
ISOLATED: Final = "isolated"

# A node claims this much work for each slot. A slow or unknown function takes all of it.
FULL_SLOT: Micros = 200 * MILLISECOND

_first_write = RLock()


class Details(NamedTuple):
    """What else a function can learn about its run. Many calls share one of these."""

    queue: str = DEFAULT_QUEUE
    is_job: bool = False
    meta: str | None = None  # This and the checkpoint are JSON text.
    first_attempt_id: int | None = None
    checkpoint: str | None = None
    repeats: bool = False  # The task has more instants than one.
    schedule: ScheduleSpec | None = None  # This is set only if some middleware needs it.


class Call:
    """One call of a function, on its way through an executor."""

    definition: Definition  # A worker process does not get the definition.
    details: Details = Details()
    store_checkpoint: Callable[[int, str], bool]  # This is `RunStore.save_checkpoint`.
    expected_time: Micros = FULL_SLOT  # The node expects it to take this much of a slot.

    # Only the node sets these.
    awaited: bool = False  # Another run may be waiting for this one to end.
    cancel_requested: bool = False
    stopping: bool = False  # The node is draining, or the run has been declared lost.

    # Only the executor and the function set these. The node reads them from other threads.
    started_at: Micros | None = None
    slot_time: Micros = FULL_SLOT
    output: Output | None = None
    progress: tuple[int, int | None] | None = None
    remote_id: str = ""
    saw_cancel: bool = False
    known_secrets: Secrets | None = None

    def __init__(
        self,
        run_id: int,
        key: str,
        scheduled_for: Micros,
        attempt: int,
        function: Function,
        arguments: str,
        start_by: Monotonic,
    ) -> None:
        self.id = run_id
        self.key = key
        self.scheduled_for = scheduled_for
        self.attempt = attempt
        self.function = function
        self.arguments = arguments  # This is `[args, kwargs]` as JSON, so that the node never parses it.
        self.start_by = start_by  # Past this, the claim is too old to act on.

    def __repr__(self) -> str:
        return f"<Call {self.id} of {self.key!r}>"

    @property
    def output_text(self) -> str:
        return "" if self.output is None else str(self.output)

    def secrets(self) -> Secrets:
        """The values of its secret arguments. Only a run that prints or fails looks for them."""
        if self.known_secrets is None:
            self.known_secrets = secrets_of_call(self.function, self.arguments)
        return self.known_secrets

    def write(self, text: str, length: int = 0) -> None:
        """Add to its output, as `Output.write` does."""
        if self.output is None:
            with _first_write:
                self.output = self.output or Output()
        # Text with a length comes from a worker, which has scrubbed it.
        self.output.write(text, length, None if length else self.secrets())

    def outcome(self, status: str, now: Micros, reason: str = "", error: str = "") -> Outcome:
        """An outcome that the function did not bring about itself, with what it had done so far."""
        if self.output is not None:
            self.output.close()
        error = error and self.secrets().scrub(error)
        output, progress = self.output_text, self.progress
        return Outcome(status, self.started_at, now, None, output, progress, self.remote_id, reason, error)


@dataclass(frozen=True, slots=True)
class Reporter:
    """How an executor answers. The calls are quick, never raise and may come from any thread."""

    clock: Clock
    started: Callable[[Call], None]
    ended: Callable[[Call, Outcome | None], None]  # There is no outcome if the function never started.
    handed_off: Callable[[Call], None] = lambda call: None  # The call went to a remote worker.


class Executor(ABC):
    """Reports the end of every submitted call exactly once.

    It alone decides whether a call has started. One that has not is handed back, with no outcome, when it
    is withdrawn, cancelled or past `start_by`. No method but `close` blocks the caller, which is the
    dispatch loop.
    """

    slots: int  # The executor can have this many calls under way.

    @abstractmethod
    def submit(self, calls: Sequence[Call]) -> None:
        """Start these in order, each as soon as a slot is free."""

    @abstractmethod
    def withdraw(self, calls: Collection[Call]) -> None:
        """Hand back those of the calls that have not started."""

    def cancel(self, call: Call) -> None:
        """Stop a call as far as possible. Its `cancel_requested` is already set."""
        self.withdraw([call])

    def warn(self, calls: Collection[Call]) -> None:  # noqa: B027
        """Tell functions in other processes that their calls' `stopping` has been set."""

    def follow(self, calls: Sequence[Call]) -> None:  # noqa: B027
        """Await the outcomes of calls that another node sent to Celery or django.tasks before it left."""

    @abstractmethod
    def close(self) -> None:
        """Kill what can be killed, abandon the rest, and release idle threads, processes and connections."""


def reserved_slots(slots: int) -> int:
    """How many slots no one function may fill, so that a flood of one leaves room for the others."""
    return min(slots // 8, 2)


def kind_of(function: Function, isolated: bool) -> str:
    return function.runs_on or (ISOLATED if isolated else COROUTINE if function.is_async else THREAD)
