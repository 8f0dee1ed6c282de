"""What a function can know about its own run."""

from contextvars import ContextVar
from datetime import datetime
from operator import index

from django_tickwheel.engine.executor import Call
from django_tickwheel.instants import to_datetime

active_call: ContextVar[Call | None] = ContextVar("tickwheel_call", default=None)

_MAX_PROGRESS = 2**63 - 1


class CurrentRun:
    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    def __repr__(self) -> str:
        return f"<CurrentRun {self.id} of {self.key!r}>"

    @property
    def id(self) -> int:
        return self._call.id

    @property
    def key(self) -> str:
        return self._call.key

    @property
    def scheduled_for(self) -> datetime:
        """The nominal instant, in UTC."""
        return to_datetime(self._call.scheduled_for)

    @property
    def attempt(self) -> int:
        return self._call.attempt

    @property
    def cancel_requested(self) -> bool:
        """Once the function has seen this true, its run ends as cancelled."""
        if requested := self._call.cancel_requested:
            self._call.saw_cancel = True
        return requested

    def progress(self, done: int, total: int | None = None) -> None:
        """Say how far the work is. It is cheap enough to call for every item."""
        done, total = index(done), None if total is None else index(total)
        if not (0 <= done <= _MAX_PROGRESS and 0 <= (total or 0) <= _MAX_PROGRESS):
            raise ValueError("Progress is counted in whole numbers from 0 to 2**63 - 1.")
        self._call.progress = (done, total)


def current_run() -> CurrentRun | None:
    """The run that this code is part of, if any."""
    call = active_call.get()
    return None if call is None else CurrentRun(call)
