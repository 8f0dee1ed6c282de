"""Compares the rows that are running on this node with what it knows: one may be cancelled or lost."""

from django_tickwheel.engine.clock import LONG_AGO
from django_tickwheel.engine.dispatch.claims import Claims, Report
from django_tickwheel.engine.dispatch.outbox import Outbox
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MILLISECOND, MINUTE, Micros

_INTERVAL: Micros = 300 * MILLISECOND
_SHORTEST_INTERVAL: Micros = 20 * MILLISECOND
_COMPARE_FOR: Micros = 5 * MINUTE


class OwnRuns:
    def __init__(self, storage: Storage, node: str, claims: Claims, outbox: Outbox) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._node = node
        self._claims = claims
        self._outbox = outbox
        self.requested = False  # Any thread may set this.
        self._checked_at = self._compare_until = LONG_AGO
        self._unfollowed: list[Run] = []

    def __contains__(self, run_id: object) -> bool:
        """Whether the node has a claim on the run, or has yet to write what came of one."""
        return run_id in self._claims or run_id in self._outbox

    def compare_after_error(self) -> None:
        """Compare rows with claims for a while, as a commit that raised may yet go through."""
        self._compare_until, self._checked_at = self._clock.after(_COMPARE_FOR), LONG_AGO

    def time_until_next(self) -> Micros | None:
        if not self._claims and self._clock.monotonic() >= self._compare_until:
            return None
        return (_SHORTEST_INTERVAL if self.requested else _INTERVAL) - self._clock.since(self._checked_at)

    def check_if_due(self) -> None:
        if (wait := self.time_until_next()) is None:
            self.requested, self._checked_at = False, self._clock.monotonic()
        if wait is None or wait > 0:
            return
        self.requested = False
        if self._clock.since(self._checked_at) > self._storage.config.lost_after // 2:
            self._compare_until = self._clock.after(_COMPARE_FOR)  # Others may have taken this node for dead.
        if self._clock.monotonic() < self._compare_until:
            self._compare_with_rows()
        self._claims.cancel(self._storage.runs.asked_to_stop(self._claims.ids()))
        self._checked_at = self._clock.monotonic()

    def take_unfollowed(self) -> list[Run]:
        taken, self._unfollowed = self._unfollowed, []
        return taken

    def _compare_with_rows(self) -> None:
        rows = self._storage.runs.running_on(self._node)
        self._claims.warn(but={row.id for row in rows})  # Any other claim has been declared lost.
        # A row that the node knows nothing of was claimed by a commit that seemed to fail.
        unknown = [row for row in rows if row.id not in self]
        self._unfollowed = [row for row in unknown if row.remote_id]
        self._outbox.add([Report(row, None) for row in unknown if not row.remote_id])
