"""The chores that must not hold up dispatch, and that go on if it hangs."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django_tickwheel.engine import alerts
from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.dispatch.workload import Workload
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.housekeeping.live_reports import LiveReports
from django_tickwheel.engine.housekeeping.parking import Parking
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.storage import NodeInfo, Storage
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros

logger = logging.getLogger("django_tickwheel")

_OVERDUE_BATCH = 1000


@dataclass(slots=True)
class _Chore:
    do: Callable[[], Micros]  # returns how long until it is next due
    due_at: Micros
    failures: int = 0


class Caretaker:
    def __init__(
        self,
        storage: Storage,
        me: NodeInfo,
        events: Events,
        workload: Workload,
        unrunnable: dict[int, LoadedTask],
        reconcile: Callable[[], None],
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._me = me
        self._events = events
        self._unrunnable = unrunnable
        self._reconcile = reconcile
        self._parking = Parking(storage, me, events)
        self._pruning: Iterator[tuple[str, int]] | None = None
        self._reconcile_wanted = False
        self._check_interval = min(5 * SECOND, storage.config.overdue_after // 2)
        now = self._clock.monotonic()
        self._chores = [
            _Chore(LiveReports(storage, me.name, workload).write, now),
            _Chore(self._respond_to_changes, now),
            _Chore(self._review_parked, now),
            _Chore(self._find_overdue, now + self._check_interval),  # the dispatcher gets to catch up first
            _Chore(self._prune, now + 5 * SECOND),
        ]

    def request_reconcile(self) -> None:
        self._reconcile_wanted = True

    def step(self) -> Micros:
        for chore in self._chores:
            if chore.due_at <= self._clock.monotonic():
                try:
                    wait, chore.failures = chore.do(), 0
                except Exception:
                    wait, chore.failures = SECOND, chore.failures + 1
                    if chore.failures == 3:
                        logger.warning("Housekeeping keeps failing.", exc_info=True)
                    self._storage.recover()
                chore.due_at = self._clock.monotonic() + wait
        return max(0, min(chore.due_at for chore in self._chores) - self._clock.monotonic())

    def _respond_to_changes(self) -> Micros:
        if self._unrunnable:
            self._parking.park(self._unrunnable)
        if self._reconcile_wanted:
            self._reconcile_wanted = False
            try:
                self._reconcile()
            except Exception:
                self._reconcile_wanted = True
                raise
        return SECOND // 2

    def _review_parked(self) -> Micros:
        self._parking.review()
        return 5 * SECOND

    def _find_overdue(self) -> Micros:
        storage, ledger = self._storage, Ledger(self._storage, self._me.name)
        if not storage.tasks.newly_overdue(ledger.now, 1):
            return self._check_interval
        with storage.dispatching():
            positions = storage.tasks.try_lock(storage.tasks.newly_overdue(ledger.now, _OVERDUE_BATCH))
            for task in storage.tasks.load(positions):
                position = ledger.moved[task.position.id] = positions[task.position.id]
                reason = task.problem or "No node has started it."
                ledger.events += alerts.raise_overdue(task.definition, position, reason)
            ledger.complete()
        ledger.announce(self._events)
        return SECOND // 2 if len(positions) == _OVERDUE_BATCH else self._check_interval

    def _prune(self) -> Micros:
        """One small batch, and then as long a rest."""
        started = self._clock.monotonic()
        pruning, self._pruning = self._pruning or self._storage.prune(), None
        if next(pruning, None) is None:
            kept = self._storage.config.keep_runs
            return 60 * MINUTE if kept is None else min(60 * MINUTE, max(SECOND, kept // 10))
        self._pruning = pruning
        return self._clock.monotonic() - started + MILLISECOND
