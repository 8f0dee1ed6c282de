"""Recording: write outcomes, and what follows from them.

That is a retry, a count of failures, the next instant of a fixed delay, and the task's next ready run.
"""

from collections.abc import Sequence
from typing import NamedTuple

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.dispatch.admission import Admission
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.engine.dispatch.retries import next_attempt
from django_tickwheel.engine.dispatch.task_cache import TaskCache
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.jobs import job_definition
from django_tickwheel.engine.loaded_task import SUPERSEDED, LoadedTask, is_superseded, restart_delay
from django_tickwheel.engine.run import (
    CANCELLED,
    CANCELLED_REASON,
    CANCELLED_UNSTARTED,
    DEFERRED,
    FAILURES,
    JOB,
    LOST,
    RUNNING,
    SCHEDULE,
    SENT,
    SUCCEEDED,
    TASK_REMOVED,
    Outcome,
    Run,
)
from django_tickwheel.engine.stores import RunStore
from django_tickwheel.engine.task import OVERDUE_ALERT, RETIRED, TaskCursor
from django_tickwheel.engine.task_runs import TaskRuns, read_task_runs
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import SECOND


class _Locked(NamedTuple):
    task: LoadedTask
    runs: TaskRuns


class Recording:
    def __init__(self, changes: Changes, admission: Admission, cache: TaskCache) -> None:
        self._changes = changes
        self._admission = admission
        self._cache = cache
        self._unfinished_jobs: list[Run] = []  # These jobs have failed or been deferred.
        self.routine: list[Report] = []  # These reports were written without locking their tasks.
        self.postponed: list[Report] = []  # Another transaction holds these reports' rows.

    def record(self, reports: Sequence[Report], *, lock_all: bool) -> None:
        """Write the reports. `lock_all` locks even routine rows first, and so skips one that is held."""
        routine, others = list[Report](), list[Report]()
        for report in reports:
            (routine if report.is_routine and not lock_all else others).append(report)
        if routine:
            self.routine, changed = record_routine(self._changes.storage.runs, routine, self._changes.node)
            others += changed
        if others:
            self._record_under_lock(others, lock_all=lock_all)
            self._changes.flush()

    def _record_under_lock(self, reports: list[Report], *, lock_all: bool) -> None:
        changes, store = self._changes, self._changes.storage.runs
        locked, held = self._lock_tasks({report.run.task_id for report in reports if report.run.task_id})
        rows = {run.id: run for each in locked.values() for run in each.runs.running}
        # The task's lock protects this node's own running rows. Any other row needs a lock of its own.
        to_lock = {
            run.id
            for run, _ in reports
            if run.task_id not in held
            and (lock_all or run.was_held or run.id not in rows or run.node != changes.node)
        }
        free = store.find(to_lock, lock="skip")
        held_runs = store.find(to_lock - free.keys())
        for report in reports:
            run_id, of_task = report.run.id, locked.get(report.run.task_id or 0)
            if report.run.task_id in held or run_id in held_runs:
                self._postpone(report)
            elif run_id in to_lock and run_id not in free:
                self._go_on_without_row(of_task)
            elif run_id in to_lock and free[run_id].state != RUNNING:
                self._record(report, free[run_id], of_task)
            else:
                self._record(report, rows.get(run_id) or free[run_id], of_task)
        self._follow_up_jobs()
        for task, runs in locked.values():
            runs.line_up(
                changes.runs, changes.now, self._admission.starter_with_spare_room(task, runs.cursor)
            )

    def _postpone(self, report: Report) -> None:
        """Keep the report for a later try, unless it is of a silent node's run, which the rescuer retries."""
        run, outcome = report
        if run.node == self._changes.node or not outcome or self._changes.now - outcome.finished_at < SECOND:
            run.routine, run.was_held = False, True
            self.postponed.append(report)

    def _lock_tasks(self, ids: set[int]) -> tuple[dict[int, _Locked], set[int]]:
        """Returns the tasks that it could lock, and the ids of those that someone else holds."""
        storage = self._changes.storage
        cursors = storage.tasks.try_lock(ids)
        tasks = self._cache.current(cursors.values())
        busy = read_task_runs(
            storage.runs, [(cursors[i], task.definition) for i, task in tasks.items()], "skip"
        )
        locked = {
            i: _Locked(task, runs)
            for i, task in tasks.items()
            if (runs := busy[i] if i in busy else TaskRuns(cursors[i], task.definition))
        }
        return locked, set(storage.tasks.cursors(ids - locked.keys()))

    def _go_on_without_row(self, of_task: _Locked | None) -> None:
        """Restart a fixed delay whose run's row is gone. Nothing else follows, as it may have already."""
        if (
            of_task
            and of_task.runs.cursor.next_at is None
            and not (of_task.runs.running or of_task.runs.queued)
        ):
            restart_delay(of_task.task, of_task.runs.cursor, self._changes.now)
            self._changes.save_cursor(of_task.runs.cursor)

    def _record(self, report: Report, row: Run, of_task: _Locked | None) -> None:
        claimed, outcome = report
        if row.node != claimed.node:
            return  # The run was handed back by a commit that seemed to fail.
        if row.state == LOST and outcome and outcome.status not in (LOST, DEFERRED):
            self._changes.save_ended(row.finish(outcome))  # A late outcome changes only its own row.
            return
        if row.state != RUNNING or (row.node != self._changes.node and row.started_at != claimed.started_at):
            return  # The outcome is written already, or the run's node came back and has claimed it afresh.
        if of_task and row in of_task.runs.running:
            of_task.runs.remove(row)
        may_go_on = not (called_off := _why_called_off(row, of_task))
        if outcome is None and may_go_on:
            row.hand_back()
            self._changes.runs.save(row)
            return of_task.runs.add(row) if of_task else None
        self._changes.save_ended(self._ended(row, outcome, called_off))
        if of_task:
            self._follow_up(row, *of_task, may_retry=may_go_on)
        elif may_go_on and (row.state in FAILURES or row.state == DEFERRED):
            self._unfinished_jobs.append(row)
        elif row.state in FAILURES:
            self._changes.events.append(alerts.failed(row, None))

    def _ended(self, row: Run, outcome: Outcome | None, called_off: str) -> Run:
        if outcome is None:
            reason = CANCELLED_UNSTARTED if row.cancel_requested else called_off
            return row.close(CANCELLED, reason, self._changes.now)
        if outcome.status == DEFERRED and called_off:
            outcome = outcome._replace(status=CANCELLED, reason=called_off)
        return row.finish(outcome)

    def _follow_up_jobs(self) -> None:
        changes = self._changes
        payloads = changes.storage.runs.payloads([run.id for run in self._unfinished_jobs])
        for run in self._unfinished_jobs:
            try:
                definition = job_definition(run.group, payloads[run.id].options)
            except InvalidTask:
                definition = job_definition(run.group, None)
            if following := self._next_attempt(run, definition, None):
                following.make_ready(changes.now)
                changes.runs.save(following)
            else:
                changes.events += alerts.job_failed(definition, run)

    def _next_attempt(self, run: Run, definition: Definition, cursor: TaskCursor | None) -> Run | None:
        if (following := next_attempt(run, definition)) and run.state in FAILURES:
            run.will_retry = True
            self._changes.events.append(alerts.failed(run, cursor))
        return following

    def _follow_up(self, run: Run, task: LoadedTask, runs: TaskRuns, *, may_retry: bool) -> None:
        changes, cursor, definition = self._changes, runs.cursor, task.definition
        if may_retry and (following := self._next_attempt(run, definition, cursor)):
            return runs.add(following)
        before = cursor.failures, cursor.alerts, cursor.state, cursor.due_at
        if run.state in FAILURES:
            changes.events += alerts.count_failure(task, cursor, run)
        elif run.state in (SUCCEEDED, SENT) and _is_current(run, cursor):
            if cursor.alerts & OVERDUE_ALERT and self._has_stuck_run(runs):
                cursor.failures = 0  # The incident lasts for as long as that run does.
            else:
                changes.events += alerts.count_success(definition, cursor, run)
        if run.origin == SCHEDULE:
            restart_delay(task, cursor, run.finished_at or changes.now)
        if before != (cursor.failures, cursor.alerts, cursor.state, cursor.due_at):
            changes.save_cursor(cursor)

    def _has_stuck_run(self, runs: TaskRuns) -> bool:
        now, limit = self._changes.now, runs.definition.stuck_after(self._changes.storage.config)
        return limit is not None and any(now - (run.started_at or now) > limit for run in runs.running)


def _is_current(run: Run, cursor: TaskCursor) -> bool:
    """Whether the run shows that its task works today. A run for an old instant does not."""
    return run.origin == SCHEDULE or run.scheduled_for >= (cursor.served_at or 0)


def _why_called_off(run: Run, of_task: _Locked | None) -> str:
    """Why no further attempt may follow this one, if so."""
    if run.cancel_requested:
        return CANCELLED_REASON
    if of_task is None or of_task.runs.cursor.state == RETIRED:
        return "" if run.origin == JOB else TASK_REMOVED
    return SUPERSEDED if is_superseded(run, of_task.task, of_task.runs.cursor) else ""


def announce_routine(events: Events, reports: list[Report]) -> None:
    if reports:
        events.runs_ended([run.finish(outcome) for run, outcome in reports if outcome])


def record_routine(store: RunStore, reports: list[Report], node: str) -> tuple[list[Report], list[Report]]:
    """Write routine successes. Returns the written reports, and those whose runs are no longer routine."""
    ids, outcomes = [run.id for run, _ in reports], [outcome for _, outcome in reports if outcome]
    if store.finish_routine(ids, outcomes, node) == len(ids):
        return reports, []
    done = {run.id for run in store.find(ids).values() if run.state == SUCCEEDED}
    written = [each for each in reports if each.run.id in done]
    return written, [each for each in reports if each.run.id not in done]
