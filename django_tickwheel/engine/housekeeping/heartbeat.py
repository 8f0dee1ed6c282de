"""Shows that this node lives, and notices when another does not."""

import logging
from collections.abc import Callable

from django_tickwheel.engine.dispatch.dispatcher import Dispatcher
from django_tickwheel.engine.dispatch.workload import Workload
from django_tickwheel.engine.run import LOST
from django_tickwheel.engine.storage import NodeInfo, Storage
from django_tickwheel.instants import SECOND, Micros

logger = logging.getLogger("django_tickwheel")


class Heartbeat:
    """Silence is timed on this node's monotonic clock, so no wall clock can make a live node look dead."""

    def __init__(
        self,
        storage: Storage,
        me: NodeInfo,
        dispatcher: Dispatcher,
        workload: Workload,
        on_departure: Callable[[], None],
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._me = me
        self._dispatcher = dispatcher
        self._workload = workload
        self._on_departure = on_departure
        self._lost_after = storage.config.lost_after
        self.interval: Micros = min(SECOND, self._lost_after // 8)
        self._beat_at = self._connected_since = self._clock.monotonic()
        self._heard: dict[str, tuple[Micros, Micros]] = {}  # each node's heartbeat, and when it was new
        self._rescue_at: Micros = 0

    def step(self) -> Micros:
        self.beat()
        if self._storage.shared:
            self._watch_others()
        return self.interval

    def beat(self) -> None:
        now = self._clock.now()
        self._storage.nodes.beat(self._me, now, self._dispatcher.dispatched_at, self._workload.under_way)

    def _watch_others(self) -> None:
        nodes = self._storage.nodes
        heartbeats, monotonic = nodes.heartbeats(), self._clock.monotonic()
        if monotonic - self._beat_at > self._lost_after // 2:
            self._connected_since = monotonic  # whatever kept this node away may have kept the others
        self._beat_at = monotonic
        before, self._heard = self._heard, {}
        for name, heartbeat in heartbeats.items():
            last, heard_at = before.get(name, (None, monotonic))
            heard_at = heard_at if heartbeat == last else monotonic
            if name != self._me.name and monotonic - max(heard_at, self._connected_since) >= self._lost_after:
                logger.warning("Node %s has fallen silent.", name)
                nodes.mark_stopped(name, self._clock.now())
            else:
                self._heard[name] = heartbeat, heard_at
        if before.keys() - self._heard.keys():
            self._rescue_at = 0
            self._on_departure()
        if monotonic >= self._rescue_at:
            settled_in = self._connected_since + self._lost_after
            self._rescue(may_declare_lost=monotonic >= settled_in)
            self._rescue_at = monotonic + self._lost_after // 2
            if monotonic < settled_in:
                self._rescue_at = min(self._rescue_at, settled_in)

    def _rescue(self, *, may_declare_lost: bool) -> None:
        """The dispatcher settles a lost run like any other outcome, so retries and alerts follow."""
        running = self._storage.runs.running()
        alive = self._storage.nodes.heartbeats()  # read second: a node beats before its first claim
        for run in running:
            if run.node in alive or run.node == self._me.name:
                continue
            if run.remote_id:
                if self._dispatcher.taking_work:
                    self._workload.end(run)  # still running, on another engine: this node follows it now
            elif may_declare_lost:
                reason = f"Its node, {run.node}, fell silent before it reported an outcome."
                self._workload.end(run.close(LOST, reason, self._clock.now()))
