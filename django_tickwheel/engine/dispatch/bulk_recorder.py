"""Writes large batches of routine successes on a thread and a connection of its own.

At thousands of runs a second the dispatch loop mostly waits for the database. This lets the database write
outcomes meanwhile. A node that never gets so busy never opens that connection.
"""

import logging
from collections.abc import Callable

from django_tickwheel.engine.clock import LONG_AGO
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.engine.dispatch.recording import announce_routine, record_routine
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import SECOND, Micros

logger = logging.getLogger("django_tickwheel")

# A smaller batch costs less as part of the dispatch loop's own transaction.
LEAST_BATCH = 250
_REST_AFTER_FAILURE: Micros = 10 * SECOND


class BulkRecorder:
    """The dispatch loop gives it one batch at a time, and takes the result before it gives the next."""

    def __init__(
        self, storage: Storage, node: str, events: Events, wake_dispatcher: Callable[[], None]
    ) -> None:
        self._storage = storage
        self._node = node
        self._events = events
        self._wake_dispatcher = wake_dispatcher
        self.wake: Callable[[], None] | None = None  # Whoever calls `step` sets this.
        self._batch: list[Report] = []
        self._result: tuple[list[Report], list[Report]] | None = None
        self._usable_at = LONG_AGO

    @property
    def is_usable(self) -> bool:
        return self.wake is not None and self._storage.clock.monotonic() >= self._usable_at

    def give(self, batch: list[Report]) -> None:
        assert self.wake
        self._batch = batch
        self.wake()

    def take_result(self) -> tuple[list[Report], list[Report]] | None:
        """The last batch's written and unwritten reports, or `None` if no batch has been finished."""
        if result := self._result:
            self._result = None
        return result

    def step(self) -> None:
        if batch := self._batch:
            self._batch = []
            try:
                with self._storage.dispatching():
                    result = record_routine(self._storage.runs, batch, self._node)
            except Exception:
                logger.debug("The dispatch loop has to write these outcomes itself.", exc_info=True)
                self._storage.recover()
                result, self._usable_at = ([], batch), self._storage.clock.after(_REST_AFTER_FAILURE)
            announce_routine(self._events, result[0])
            self._result = result
            self._wake_dispatcher()
