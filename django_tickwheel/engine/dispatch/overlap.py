"""What becomes of an instant that meets its task's limit of runs at once."""

from functools import cached_property

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.dispatch.claims import Claims
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import BACKFILL, SCHEDULE, SKIPPED, Run
from django_tickwheel.engine.task import OVERDUE_ALERT
from django_tickwheel.engine.task_runs import TaskRuns
from django_tickwheel.instants import MILLISECOND, SECOND, Micros
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import BrokenTrigger

_CLOCK_ERROR: Micros = 100 * MILLISECOND
_LATE: Micros = SECOND


class Overlap:
    def __init__(self, changes: Changes, claims: Claims) -> None:
        self._changes = changes
        self._claims = claims
        self.replaced: list[int] = []  # These are the ids of the runs that were asked to stop.

    def was_at_limit(self, runs: TaskRuns, due_at: Micros) -> bool | None:
        """Whether the limit really was reached at the instant; `None` if that cannot be known yet.

        A row that says running may belong to a run that has ended but is not yet written, or to a dead
        node. It counts only once its node has written all outcomes up to a time after the instant.
        """
        certain = unknown = 0
        for run in runs.running:
            if run.node == self._changes.node:
                call = self._claims.call_under_way(run.id)
                confirmed, started_at = call is not None, call.started_at if call else None
            else:
                # A time well ahead of ours is from before the clock stepped back.
                vouched_until = self._recorded_until.get(run.node, 0)
                confirmed = due_at < vouched_until < self._changes.now + _CLOCK_ERROR
                started_at = run.started_at
            unknown += not confirmed
            certain += confirmed and started_at is not None and started_at <= due_at
        if certain >= (runs.definition.max_instances or 0):
            return True
        return None if unknown else False

    def apply_policy(self, task: LoadedTask, runs: TaskRuns, new: Run) -> str:
        """Apply the task's `overlap` policy. Returns why the new run is skipped, or "" if it is to wait."""
        policy = task.definition.overlap
        # A one-off has no later instant to make up for a skipped one.
        if (task.schedule.one_off and policy != "replace") or self._is_behind_past_work(task, runs):
            policy = "queue"
        self._alert_if_stuck(task, runs, new.scheduled_for)
        if policy == "skip":
            return gettext_noop("An earlier run was still going.")
        if policy == "queue_one" and any(run.origin != BACKFILL for run in runs.queued):
            return gettext_noop("An earlier run was still going, and another was already waiting.")
        if policy == "replace":
            self._replace(runs)
        new.reason = gettext_noop("Waiting for an earlier run to end.")
        return ""

    def _is_behind_past_work(self, task: LoadedTask, runs: TaskRuns) -> bool:
        """Whether a backfill or a catch-up is in the way, or a run that had to wait for one.

        The policy is for runs that outlast their period. It must not make the present pay for the past.
        """
        if any(run.origin == BACKFILL for run in runs.running):
            return True
        period, now, definition = task.period or 0, self._changes.now, task.definition
        allowed = period * (definition.max_instances or 1)  # A run may take this long and cause no skip.
        late = min(max(period // 10, _CLOCK_ERROR), _LATE)
        was_delayed = any(run.origin == BACKFILL for run in runs.queued)
        for run in runs.running:
            if run.origin != SCHEDULE or not run.started_at or now - run.started_at >= allowed:
                return False
            is_retry = run.attempt > 1
            behind = run.started_at - (run.scheduled_for if is_retry else run.ready_at)
            if behind >= allowed and (is_retry or definition.misfire != "all"):
                return False
            was_delayed = was_delayed or run.started_at - run.ready_at > late
        return was_delayed

    def _replace(self, runs: TaskRuns) -> None:
        oldest = min(runs.running, key=lambda run: (run.cancel_requested, run.id))
        if not oldest.cancel_requested:
            oldest.cancel_requested = True
            self._changes.runs.save_flags(oldest)
            self.replaced.append(oldest.id)
        # Each run that has been asked to stop leaves one place. The newest instants get those places.
        places = sum(run.cancel_requested for run in runs.running)
        waiting = [run for run in runs.queued if run.origin == SCHEDULE and run.attempt == 1]
        if runs.definition.misfire == "all":  # The instants that it is catching up on must all run.
            since = min(run.started_at or 0 for run in runs.running)
            waiting = [run for run in waiting if run.scheduled_for >= since]
        for run in waiting[: max(0, len(waiting) + 1 - places)]:
            runs.remove(run)
            reason = gettext_noop("A newer instant took its place.")
            self._changes.save_ended(run.close(SKIPPED, reason, self._changes.now))

    def _alert_if_stuck(self, task: LoadedTask, runs: TaskRuns, instant: Micros) -> None:
        """A run is stuck if it has outlasted `OVERDUE_AFTER` and is in the way of a third instant."""
        changes = self._changes
        since = max(run.started_at or changes.now for run in runs.running)
        if runs.cursor.alerts & OVERDUE_ALERT or changes.now - since <= changes.storage.config.overdue_after:
            return
        try:
            second = task.schedule.next_after(task.schedule.next_after(since) or instant)
        except BrokenTrigger:
            return
        if second is not None and second < instant:
            changes.events += alerts.raise_overdue(task.definition, runs.cursor, alerts.BLOCKED_BY_RUN)

    @cached_property
    def _recorded_until(self) -> dict[str, Micros]:
        return self._changes.storage.nodes.recorded_until()
