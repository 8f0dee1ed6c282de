"""Logs a fault when it begins, again while it lasts, and once more when it is over."""

import logging

from django_tickwheel.engine.clock import LONG_AGO, Clock
from django_tickwheel.instants import MINUTE, SECOND, Micros

logger = logging.getLogger("django_tickwheel")

_FIRST_REMINDER: Micros = 15 * SECOND
_LONGEST_SILENCE: Micros = 5 * MINUTE


class FaultLog:
    """`tolerated` failures in a row are routine, like a dropped connection, and go to the debug log."""

    def __init__(self, clock: Clock, fault: str, recovery: str, *, tolerated: int = 1) -> None:
        self._clock = clock
        self._fault = fault
        self._recovery = recovery
        self._tolerated = tolerated
        self.failures = 0
        self._began_at = self._remind_at = LONG_AGO

    def failed(self, error: object) -> None:
        clock = self._clock
        self.failures += 1
        traceback = error if isinstance(error, BaseException) else None
        if self.failures == 1:
            self._began_at = clock.monotonic()
        lasted = clock.since(self._began_at)
        if self.failures <= self._tolerated:
            logger.debug("%s: %s", self._fault, error, exc_info=traceback)
            return
        if self.failures == self._tolerated + 1:
            logger.error("%s: %s", self._fault, error, exc_info=traceback)
        elif clock.monotonic() >= self._remind_at:
            logger.error("%s (for %d s now): %s", self._fault, lasted // SECOND, error)
        else:
            return
        self._remind_at = clock.after(min(max(lasted, _FIRST_REMINDER), _LONGEST_SILENCE))

    def succeeded(self) -> None:
        if self.failures > self._tolerated:
            logger.warning(self._recovery)
        self.failures = 0
