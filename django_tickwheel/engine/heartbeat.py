"""Shows the other nodes that this one lives."""

from collections.abc import Callable

from django_tickwheel.engine.clock import LONG_AGO, Monotonic
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.records import NodeInfo, NodeProgress
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import SECOND, Micros


class Heartbeat:
    """The heartbeat has its own thread and connection, so that it goes on while the dispatch loop is busy."""

    def __init__(
        self, storage: Storage, node: NodeInfo, progress: Callable[[], NodeProgress], wake: Callable[[], None]
    ) -> None:
        self._storage = storage
        self._clock = clock = storage.clock
        self._progress = progress
        self._wake = wake
        self.node = node
        # Eight beats fit into `LOST_AFTER`, and the dispatch loop steps in when two are missing.
        self.interval: Micros = min(SECOND, storage.config.lost_after // 8)
        self._trying_since: Monotonic | None = None
        self._error: object = ""
        self._written_at = LONG_AGO
        # The rest belongs to the dispatch loop.
        self._stood_in_at = LONG_AGO
        self._faults = FaultLog(
            clock,
            "This node claims nothing, as others would take it for dead. Its heartbeat cannot be written",
            "The heartbeat is being written again, and this node claims work.",
            tolerated=0,
        )

    @property
    def is_failing(self) -> bool:
        since = self._trying_since
        return since is not None and self._clock.since(since) > 2 * self.interval

    def beat(self) -> None:
        if self._trying_since is None:
            self._trying_since, self._error = self._clock.monotonic(), "The database does not answer."
        try:
            self._write()
        except Exception as error:
            self._error = str(error)
            raise
        was_failing, self._trying_since = self.is_failing, None
        if was_failing:
            self._wake()

    def stand_in_if_failing(self, *, has_runs: bool) -> None:
        """Beat from the dispatch loop, whose connection may work when the heartbeat's does not."""
        if not self.is_failing:
            self._faults.succeeded()
        elif self._clock.since(self._stood_in_at) >= self.interval:
            if has_runs:  # Otherwise the runs would be declared lost, and their retries would overlap them.
                self._write()
            else:
                self._storage.nodes.heartbeats()  # If this fails too, the fault is a general outage.
            self._stood_in_at = self._clock.monotonic()
            self._faults.failed(self._error)

    def renew_if_stale(self) -> None:
        """Beat if the last beat is old, as after a freeze. New claims would otherwise be declared lost."""
        if self._clock.since(self._written_at) > self._storage.config.lost_after // 2:
            self._write()

    def _write(self) -> None:
        began = self._clock.monotonic()
        self._storage.nodes.beat(self.node, self._clock.now(), self._progress())
        self._written_at = began
