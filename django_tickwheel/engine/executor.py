"""What the engine needs from whatever runs functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.run import Run


@dataclass(frozen=True, slots=True)
class Reporter:
    """How an executor answers. The calls are quick, never raise and may come from any thread."""

    clock: Clock
    started: Callable[[Run], None]
    ended: Callable[[Run], None]
    handed_off: Callable[[Run], None] = lambda run: None  # it is on another engine, and needs no slot here


class Executor(ABC):
    """Ends every submitted run exactly once, by setting its outcome and calling `Reporter.ended`.

    Just before the function it sets `started_at` and calls `Reporter.started`. If by then the monotonic
    clock is past `start_by`, it hands the run back instead: status `queued`, `started_at` left empty.
    No method blocks the caller, which is the dispatch loop.
    """

    slots: int  # how many runs it can have under way

    @abstractmethod
    def submit(self, runs: Sequence[Run]) -> None:
        """Start these in order, each as soon as a slot is free."""

    def follow(self, runs: Sequence[Run]) -> None:  # noqa: B027
        """Await the outcomes of runs that a node now gone handed to another engine, as `remote_id`."""

    def hand_back_stale(self) -> None:  # noqa: B027
        """Hand back the runs that are still waiting for a slot and are past `start_by`."""

    def cancel(self, run: Run) -> None:  # noqa: B027
        """Stop a run as far as possible. Its `cancel_requested` is already set."""

    @abstractmethod
    def close(self) -> None:
        """Kill what can be killed, abandon the rest, and release idle threads, processes and connections."""
