"""An instant that meets its task's limit of runs at once."""

from functools import cached_property

from django_tickwheel.engine import alerts
from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import RUNNING, SKIPPED, Run
from django_tickwheel.engine.task import OVERDUE_ALERT, Position
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.triggers import BrokenTrigger

_CLOCK_ERROR: Micros = 100 * MILLISECOND
_BEHIND_EARLIER_RUN = "Waiting for an earlier run to end."


class Overlap:
    def __init__(self, ledger: Ledger, claimed: dict[int, Run]) -> None:
        self._ledger = ledger
        self._claimed = claimed

    def judge(self, task: LoadedTask, running: list[Run], due_at: Micros) -> bool | None:
        """Whether the limit really was reached at the instant; `None` if that cannot be known yet.

        A row that says running may belong to a run that has ended but is not yet written, or to a dead
        node. It counts only once its node has written all outcomes up to a time after the instant.
        """
        certain = unknown = 0
        for row in running:
            if row.node == self._ledger.node:
                run = self._claimed.get(row.id)
                confirmed = run is not None and run.status == RUNNING
                started_at = run.started_at if run else None
            else:
                # A time well ahead of ours is from before the clock stepped back.
                confirmed = due_at < self._dispatched_at.get(row.node, 0) < self._ledger.now + _CLOCK_ERROR
                confirmed, started_at = confirmed and row.finished_at is None, row.started_at
            unknown += not confirmed
            certain += confirmed and started_at is not None and started_at <= due_at
        if certain >= (task.definition.max_instances or 0):
            return True
        return None if unknown else False

    def apply_policy(
        self, task: LoadedTask, position: Position, run: Run, running: list[Run], waiting: list[Run]
    ) -> str:
        """Returns why the run is skipped, or nothing if it is to wait."""
        ledger, policy = self._ledger, task.definition.overlap
        self._alert_if_stuck(task, position, running, run.scheduled_for)
        if policy == "skip":
            return "An earlier run was still going."
        if policy == "queue_one" and position.waiting:
            return "An earlier run was still going, and another was already waiting."
        if policy == "replace":
            oldest = min(running, key=lambda row: (row.cancel_requested, row.id))
            if not oldest.cancel_requested:
                ledger.cancels.append(oldest.id)
            else:
                for older in [row for row in waiting if row.reason == _BEHIND_EARLIER_RUN][:1]:
                    ledger.pass_over(older.close(SKIPPED, "A newer instant took its place.", ledger.now))
                    position.waiting -= 1
        run.reason = _BEHIND_EARLIER_RUN
        return ""

    def _alert_if_stuck(
        self, task: LoadedTask, position: Position, running: list[Run], instant: Micros
    ) -> None:
        """Stuck: going for longer than `OVERDUE_AFTER`, and in the way of a third instant."""
        ledger = self._ledger
        since = max(row.started_at or ledger.now for row in running)
        if position.alerts & OVERDUE_ALERT or ledger.now - since <= ledger.storage.config.overdue_after:
            return
        try:
            second = task.schedule.next_after(task.schedule.next_after(since) or instant)
        except BrokenTrigger:
            return
        if second is not None and second < instant:
            reason = "A run that does not end keeps the next ones from starting."
            ledger.events += alerts.raise_overdue(task.definition, position, reason)
            for row in running:
                self._claimed.get(row.id, row).routine = False  # its success ends the incident

    @cached_property
    def _dispatched_at(self) -> dict[str, Micros]:
        return self._ledger.storage.nodes.dispatched_at()
