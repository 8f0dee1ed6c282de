"""Holds a transaction back for quick runs that are about to end, so that one commit refills all their slots.

Under a limit of 10, two runs may end just before the other eight. With a transaction for each part they
would never end together again, and the node would start half as many runs a commit.
"""

from collections.abc import Sequence

from django_tickwheel.engine.clock import LONG_AGO, Clock
from django_tickwheel.engine.dispatch.claims import Claims
from django_tickwheel.engine.executor import Call
from django_tickwheel.instants import MILLISECOND, Micros

_LONGEST_WAIT: Micros = 10 * MILLISECOND


class Gathering:
    def __init__(self, clock: Clock, claims: Claims) -> None:
        self._clock = clock
        self._claims = claims
        self._ids: list[int] = []
        self._until = LONG_AGO

    def note_started(self, calls: Sequence[Call], transaction_time: Micros) -> None:
        """The wait is no longer than a transaction, which is what it saves."""
        wait = min(transaction_time, _LONGEST_WAIT)
        self._ids = [call.id for call in calls if call.awaited and call.expected_time < wait]
        self._until = self._clock.after(wait)

    def time_left(self) -> Micros:
        while self._ids and self._ids[-1] not in self._claims:
            self._ids.pop()
        return max(0, self._clock.until(self._until)) if self._ids else 0
