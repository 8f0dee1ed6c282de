"""Writes the output and progress of runs that last long enough for anyone to look."""

from collections.abc import Mapping

from django_tickwheel.engine.dispatch.workload import Workload
from django_tickwheel.engine.run import RUNNING
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import SECOND, Micros


class LiveReports:
    def __init__(self, storage: Storage, node: str, workload: Workload) -> None:
        self._storage = storage
        self._node = node
        self._workload = workload
        self._reported: Mapping[int, object] = {}

    def write(self) -> Micros:
        reported, changed = {}, {}
        started_by = self._storage.clock.now() - SECOND // 4
        for run in list(self._workload.claimed.values()):
            capture, started_at = run.capture, run.started_at
            if run.status != RUNNING or started_at is None or started_at > started_by:
                continue
            if capture is not None or run.progress or run.remote_id:
                live = run.copy()
                live.output, live.progress = "" if capture is None else str(capture), run.progress
                reported[run.id] = (hash(live.output), live.progress, live.remote_id, started_at)
                if reported[run.id] != self._reported.get(run.id):
                    changed[run.id] = live
        if changed and self._storage.shared:
            with self._storage.dispatching():
                rows = self._storage.runs.find(changed, try_lock=True)
                mine = [row for row in rows.values() if row.status == RUNNING and row.node == self._node]
                self._storage.runs.report_live([changed[row.id] for row in mine])
            reported = {i: state for i, state in reported.items() if i in rows or i not in changed}
        self._reported = reported
        return SECOND // 2
