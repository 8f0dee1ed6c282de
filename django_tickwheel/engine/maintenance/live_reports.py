"""Writes the output and progress of runs that last long enough for anyone to look."""

from collections.abc import Callable, Mapping

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import SECOND, Micros


class LiveReports:
    def __init__(self, storage: Storage, node: str, calls: Callable[[], list[Call]]) -> None:
        self._storage = storage
        self._node = node
        self._calls = calls
        self._reported: Mapping[int, object] = {}

    def write(self) -> Micros:
        reported, changed = {}, {}
        started_by = self._storage.clock.now() - SECOND // 4
        for call in self._calls():
            started_at, output = call.started_at, call.output
            if (
                started_at is not None
                and started_at <= started_by
                and (output or call.progress or call.remote_id)
            ):
                reported[call.id] = (output and output.length, call.progress, call.remote_id, started_at)
                if reported[call.id] != self._reported.get(call.id):
                    changed[call.id] = call
        if changed and self._storage.shared:
            with self._storage.dispatching():
                rows = self._storage.runs.find(changed, lock="skip")
                own = [row.id for row in rows.values() if row.is_running_on(self._node)]
                self._storage.runs.report_live([changed[run_id] for run_id in own], self._node)
            reported = {i: state for i, state in reported.items() if i in rows or i not in changed}
        self._reported = reported
        return SECOND // 2
