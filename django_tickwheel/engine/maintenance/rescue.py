"""Notices when another node has fallen silent, and has its runs recorded as lost."""

import logging
from collections.abc import Callable

from django_tickwheel.engine.clock import LONG_AGO, Monotonic
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.engine.run import LOST, Outcome
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import Micros
from django_tickwheel.language import gettext_noop

logger = logging.getLogger("django_tickwheel")


class Rescuer:
    """Silence is timed on this node's monotonic clock, so no wall clock can make a live node look dead."""

    def __init__(
        self,
        storage: Storage,
        node: str,
        rescue: Callable[[list[Report]], None],
        on_departure: Callable[[], None],
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._node = node
        self._rescue = rescue
        self._on_departure = on_departure
        self._lost_after = storage.config.lost_after
        self._watched_at = self._connected_since = self._clock.monotonic()
        # This has each node's beat, and when it was new.
        self._heard: dict[str, tuple[Micros, Monotonic]] = {}
        self._rescue_at = LONG_AGO

    def watch(self) -> None:
        nodes = self._storage.nodes
        heartbeats, monotonic = nodes.heartbeats(), self._clock.monotonic()
        if monotonic - self._watched_at > self._lost_after // 2:
            self._connected_since = monotonic  # Whatever kept this node away may have kept the others too.
        self._watched_at = monotonic
        before, heard = self._heard, {}
        for name, heartbeat in heartbeats.items():
            last, heard_at = before.get(name, (None, monotonic))
            heard_at = heard_at if heartbeat == last else monotonic
            if name != self._node and monotonic - max(heard_at, self._connected_since) >= self._lost_after:
                logger.warning("Node %s has fallen silent.", name)
                nodes.mark_stopped(name, self._clock.now(), last_beat=heartbeat)
            else:
                heard[name] = heartbeat, heard_at
        self._heard = heard
        if before.keys() - heard.keys():
            self._rescue_at = LONG_AGO
            self._on_departure()
        if monotonic >= self._rescue_at:
            settled_at = Monotonic(self._connected_since + self._lost_after)
            self._find_abandoned_runs(may_declare_lost=monotonic >= settled_at)
            self._rescue_at = self._clock.after(self._lost_after // 2)
            if monotonic < settled_at:
                self._rescue_at = min(self._rescue_at, settled_at)

    def _find_abandoned_runs(self, *, may_declare_lost: bool) -> None:
        """Hand the runs of stopped nodes to the dispatch loop, which records them like any other outcome."""
        running = self._storage.runs.running()
        alive = self._storage.nodes.heartbeats()  # This is read second: a node beats before its first claim.
        reports = []
        for run in running:
            if run.node in alive or run.node == self._node:
                continue
            if run.remote_id:
                reports.append(Report(run, None))
            elif may_declare_lost:
                reason = gettext_noop("Its node, %(node)s, fell silent before it reported an outcome.") % {
                    "node": run.node
                }
                reports.append(Report(run, Outcome(LOST, run.started_at, self._clock.now(), reason=reason)))
        if reports:
            self._storage.runs.abort_checkpoints([report.run.id for report in reports if report.outcome])
            self._rescue(reports)
