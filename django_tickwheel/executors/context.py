"""What a function can know about its own run."""

import json
from asyncio import CancelledError
from contextvars import ContextVar
from datetime import datetime
from operator import index
from typing import Any

from asgiref.sync import sync_to_async

from django_tickwheel.engine.executor import Call
from django_tickwheel.executors.control import RetryLater, RunLost
from django_tickwheel.functions.limits import json_text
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
    def first_attempt_id(self) -> int:
        """The first attempt's id. All attempts at this instant share it, so it suits an idempotency key."""
        return self._call.details.first_attempt_id or self._call.id

    @property
    def function(self) -> str:
        return self._call.function.path

    @property
    def queue(self) -> str:
        return self._call.details.queue

    @property
    def is_job(self) -> bool:
        return self._call.details.is_job

    @property
    def meta(self) -> dict[str, Any]:
        """What the middleware captured when its task was added, or when it was enqueued."""
        return dict(json.loads(self._call.details.meta or "{}"))

    @property
    def last_checkpoint(self) -> Any:
        """What an earlier attempt at this instant stored, or `None`."""
        return json.loads(self._call.details.checkpoint or "null")

    @property
    def stopping(self) -> bool:
        """Whether its node is draining, it is cancelled, or it has been declared lost."""
        return self.cancel_requested or self._call.stopping

    @property
    def cancel_requested(self) -> bool:
        """Once the function has seen this true, its run ends as cancelled."""
        if requested := self._call.cancel_requested:
            self._call.saw_cancel = True
        return requested

    def is_failure(self, error: BaseException) -> bool:
        """Whether the run ends as failed if this exception comes out of it. It is meant for middleware."""
        if isinstance(error, RetryLater | RunLost) or is_clean_exit(error) or self._call.saw_cancel:
            return False
        return not (isinstance(error, CancelledError) and self._call.cancel_requested)

    def scrub(self, text: str) -> str:
        """`text` with the values of this run's secret arguments masked."""
        return self._call.secrets().scrub(text)

    def checkpoint(self, value: Any) -> None:
        """Store JSON for later attempts, in the current transaction. Raises `RunLost`."""
        try:
            text = json_text(value)
        except ValueError as error:
            raise ValueError(f"This checkpoint cannot be stored. {error}") from None
        if not self._call.store_checkpoint(self.id, text):
            self._call.stopping = True
            raise RunLost(f"Run {self.id} has been declared lost, so another attempt may be doing its work.")

    async def acheckpoint(self, value: Any) -> None:
        await sync_to_async(self.checkpoint)(value)

    def progress(self, done: int, total: int | None = None) -> None:
        """Say how far the work is. It is cheap enough to call for every item."""
        done, total = index(done), None if total is None else index(total)
        if not (0 <= done <= _MAX_PROGRESS and 0 <= (total or 0) <= _MAX_PROGRESS):
            raise ValueError("Progress is counted in whole numbers from 0 to 2**63 - 1.")
        self._call.progress = (done, total)


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and (
        error.code is None or (type(error.code) is int and not error.code)
    )


def current_run() -> CurrentRun | Any:
    """The run that this code is part of, or `None`. The type spares a task's function from checking that."""
    call = active_call.get()
    return None if call is None else CurrentRun(call)
