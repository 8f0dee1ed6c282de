"""The periodic work that must not hold up dispatch, and that goes on if dispatch hangs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django_tickwheel.engine.clock import Monotonic
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.maintenance.live_reports import LiveReports
from django_tickwheel.engine.maintenance.mailer import Mailer
from django_tickwheel.engine.maintenance.overdue import OverdueWatch
from django_tickwheel.engine.maintenance.repair import cancel_orphans, repair_stranded_tasks
from django_tickwheel.engine.maintenance.stuck_runs import StuckRuns
from django_tickwheel.engine.parking import Parking
from django_tickwheel.engine.records import NodeInfo
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros

_REVIEW_INTERVAL: Micros = 5 * SECOND
_SUMMARY_INTERVAL: Micros = 15 * SECOND
_FLOOD_INTERVAL: Micros = 30 * SECOND


@dataclass(slots=True)
class _Step:
    do: Callable[[], Micros]  # The call returns how long until the step is next due.
    due_at: Monotonic
    faults: FaultLog


class Maintenance:
    def __init__(
        self,
        storage: Storage,
        node: NodeInfo,
        events: Events,
        live_reports: LiveReports,
        parking: Parking,
        stuck_runs: StuckRuns,
        mailer: Mailer,
        reconcile: Callable[[], bool],
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._node = node.name
        self._overdue = OverdueWatch(storage, node, events)
        self._reconcile = reconcile
        self._pruning: Iterator[tuple[str, int]] | None = None
        self._summarizing: Iterator[int] | None = None
        self._reconcile_wanted = False
        self._overdue_interval = min(_REVIEW_INTERVAL, storage.config.overdue_after // 2)
        self._steps = [
            self._new_step("Writing live output", live_reports.write),
            self._new_step("Applying declared schedules", self._reconcile_if_wanted),
            self._new_step("Reviewing parked tasks", _every(_REVIEW_INTERVAL, parking.review)),
            self._new_step("Parking tasks", _every(SECOND // 2, parking.park_requested)),
            self._new_step("Looking for stuck runs", _every(SECOND // 2, stuck_runs.look)),
            self._new_step("Repairing tasks", self._repair),
            # The dispatch loop gets time to catch up first.
            self._new_step("Looking for overdue tasks", self._find_overdue, self._overdue_interval),
            self._new_step("Mailing alerts", _every(SECOND // 2, mailer.step)),
            self._new_step("Summarizing runs", self._summarize, _SUMMARY_INTERVAL),
            self._new_step("Pruning", self._prune, 5 * SECOND),
            self._new_step(
                "Summing up floods", _every(_FLOOD_INTERVAL, events.sum_up_floods), _FLOOD_INTERVAL
            ),
        ]

    def request_reconcile(self) -> None:
        self._reconcile_wanted = True

    def step(self) -> Micros:
        for step in self._steps:
            if step.due_at <= self._clock.monotonic():
                try:
                    wait = step.do()
                except Exception as error:
                    wait = SECOND
                    step.faults.failed(error)
                    self._storage.recover()
                else:
                    step.faults.succeeded()
                step.due_at = self._clock.after(wait)
        return max(0, self._clock.until(min(step.due_at for step in self._steps)))

    def _new_step(self, name: str, do: Callable[[], Micros], first_after: Micros = 0) -> _Step:
        faults = FaultLog(self._clock, f"{name} keeps failing", f"{name} works again.", tolerated=2)
        return _Step(do, self._clock.after(first_after), faults)

    def _reconcile_if_wanted(self) -> Micros:
        if self._reconcile_wanted:
            self._reconcile_wanted = done = False
            try:
                done = self._reconcile()
            finally:
                if not done:
                    self._reconcile_wanted = True
        return SECOND // 2

    def _repair(self) -> Micros:
        began = self._clock.monotonic()
        repair_stranded_tasks(self._storage, self._node)
        cancel_orphans(self._storage, self._node)
        return max(_REVIEW_INTERVAL, 50 * self._clock.since(began))  # Repair reads every queued run.

    def _find_overdue(self) -> Micros:
        self._overdue.announce_jobs()
        return SECOND // 2 if self._overdue.announce_tasks() else self._overdue_interval

    def _summarize(self) -> Micros:
        """Count one batch, and rest for 19 times as long. If counting falls behind, pruning catches up."""
        began = self._clock.monotonic()
        batches, self._summarizing = self._summarizing or self._storage.summarize(), None
        if next(batches, None) is None:
            return _SUMMARY_INTERVAL
        self._summarizing = batches
        return min(19 * self._clock.since(began), _SUMMARY_INTERVAL) + MILLISECOND

    def _prune(self) -> Micros:
        """Deletes one small batch, and then rests for as long as that took."""
        began = self._clock.monotonic()
        pruning, self._pruning = self._pruning or self._storage.prune(), None
        if next(pruning, None) is None:
            kept = self._storage.config.keep_runs
            return 60 * MINUTE if kept is None else min(60 * MINUTE, max(SECOND, kept // 10))
        self._pruning = pruning
        return self._clock.since(began) + MILLISECOND


def _every(interval: Micros, do: Callable[[], object]) -> Callable[[], Micros]:
    def step() -> Micros:
        do()
        return interval

    return step
