"""What a function can know about its own run."""

from contextvars import ContextVar
from datetime import datetime
from operator import index
from weakref import WeakSet

from django_tickwheel.engine.run import Run
from django_tickwheel.instants import to_datetime

active_run: ContextVar[Run | None] = ContextVar("tickwheel_run", default=None)
noticed_cancel: WeakSet[Run] = WeakSet()

_MAX_PROGRESS = 2**63 - 1


class CurrentRun:
    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    def __repr__(self) -> str:
        return f"<CurrentRun {self.id} of {self.key!r}>"

    @property
    def id(self) -> int:
        return self._run.id

    @property
    def key(self) -> str:
        return self._run.key

    @property
    def scheduled_for(self) -> datetime:
        """The nominal instant, in UTC."""
        return to_datetime(self._run.scheduled_for)

    @property
    def attempt(self) -> int:
        return self._run.attempt

    @property
    def cancel_requested(self) -> bool:
        """Once the function has seen this true, its run ends as cancelled."""
        requested = self._run.cancel_requested
        if requested:
            noticed_cancel.add(self._run)
        return requested

    def progress(self, done: int, total: int | None = None) -> None:
        """Say how far the work is. Cheap enough to call for every item."""
        done, total = index(done), None if total is None else index(total)
        if not (0 <= done <= _MAX_PROGRESS and 0 <= (total or 0) <= _MAX_PROGRESS):
            raise ValueError("Progress is counted in whole numbers from 0 to 2**63 - 1.")
        self._run.progress = (done, total)


def current_run() -> CurrentRun | None:
    """The run that this code is part of, if any."""
    run = active_run.get()
    return None if run is None else CurrentRun(run)
