"""What a hand-off needs from the engine at the other end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django_tickwheel.engine.clock import LONG_AGO, Monotonic
from django_tickwheel.engine.executor import Call
from django_tickwheel.instants import Micros
from django_tickwheel.language import gettext_noop


@dataclass(frozen=True, slots=True)
class RemoteStatus:
    """A run's status on the other engine: `queued` until a worker has it, `running`, or an outcome."""

    status: str
    reason: str = ""
    result: Any = None
    error: str = ""
    worker: str = ""
    progress: tuple[int, int | None] | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Receipt(NamedTuple):
    remote_id: str
    outcome: RemoteStatus | None = None  # This is set if the run needs no following.


class NotSent(Exception):
    """Its text is the run's reason, and its cause the run's error."""


@dataclass(slots=True, eq=False)
class Awaited:
    """A run that has been sent, and whose outcome is not known yet."""

    call: Call
    options: dict[str, Any]  # These are its validated routing options.
    sent_at: Micros
    since: Monotonic  # This is `sent_at` on the monotonic clock.
    ask_at: Monotonic = LONG_AGO
    begun: bool = False  # A worker is known to be running it.
    cancel_tried: bool = False


class Remote(ABC):
    """The other engine. Each thread has its own, with its connections. Any method may block or raise."""

    name: str

    @abstractmethod
    def send(self, call: Call, options: dict[str, Any]) -> Receipt:
        """Try once, and never again: what seemed to fail may have arrived."""

    def can_add(self, call: Call) -> bool:
        """Whether what was sent still waits for `flush`, and this run could go with it."""
        return False

    def flush(self) -> dict[str, NotSent]:
        """Finish sending the batch, and return its failures by remote id. If this raises, all have failed."""
        return {}

    @abstractmethod
    def source(self, awaited: Awaited) -> Any:
        """Where its outcome is kept. Runs with the same source are asked about together."""

    @abstractmethod
    def ask(self, source: Any, batch: Sequence[Awaited]) -> dict[str, RemoteStatus]:
        """The status of each run, by remote id. Runs of which nothing is known may be left out."""

    @abstractmethod
    def cancel(self, awaited: Awaited) -> str:
        """Stop the run if possible, and say what was done. If that is "", the run goes on to its outcome."""

    def close(self) -> None:  # noqa: B027
        """Let go of connections."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:500]


def with_cause(sentence: str, error: BaseException) -> str:
    return f"{sentence} {describe(error)}"


def in_doubt(error: BaseException) -> NotSent:
    sentence = gettext_noop("The broker failed while it was being sent, so it may have arrived.")
    return NotSent(with_cause(sentence, error))
