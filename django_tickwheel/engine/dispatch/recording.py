"""Step 3, recording: write outcomes, and what follows from them.

That is a retry, a count of failures, the next instant of a fixed delay, and the task's next ready run.
"""

from collections.abc import Sequence
from typing import NamedTuple

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.dispatch.admission import Admission
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.engine.dispatch.task_cache import TaskCache
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.loaded_task import LoadedTask, restart_delay
from django_tickwheel.engine.run import (
    CANCELLED,
    FAILURES,
    LOST,
    RUNNING,
    SCHEDULE,
    SENT,
    SUCCEEDED,
    Run,
)
from django_tickwheel.engine.storage import RunStore
from django_tickwheel.engine.task import RETIRED
from django_tickwheel.engine.task_runs import TaskRuns, read_task_runs
from django_tickwheel.instants import MINUTE, Micros

_LONGEST_BACK_OFF: Micros = 60 * MINUTE


class _Locked(NamedTuple):
    task: LoadedTask
    runs: TaskRuns


class Recording:
    def __init__(self, changes: Changes, admission: Admission, cache: TaskCache) -> None:
        self._changes = changes
        self._admission = admission
        self._cache = cache
        self.routine: list[Report] = []  # These were written without locking their tasks.
        self.postponed: list[Report] = []  # Someone holds their rows.

    def record(self, reports: Sequence[Report], *, careful: bool) -> None:
        """With `careful`, even routine rows are locked first, which gets past one that someone holds."""
        routine, others = list[Report](), list[Report]()
        for report in reports:
            (routine if report.is_routine and not careful else others).append(report)
        if routine:
            self.routine, changed = record_routine(self._changes.storage.runs, routine, self._changes.node)
            others += changed
        if others:
            self._record_under_lock(others, careful=careful)
            self._changes.flush()

    def _record_under_lock(self, reports: list[Report], *, careful: bool) -> None:
        changes, store = self._changes, self._changes.storage.runs
        locked, held = self._lock_tasks({report.run.task_id for report in reports if report.run.task_id})
        rows = {run.id: run for each in locked.values() for run in each.runs.running}
        # The task's lock protects this node's own running rows. Any other row needs a lock of its own.
        to_lock = {
            run.id
            for run, _ in reports
            if run.task_id not in held and (careful or run.id not in rows or run.node != changes.node)
        }
        free = store.find(to_lock, lock="skip")
        held_runs = store.find(to_lock - free.keys())
        for report in reports:
            run_id, of_task = report.run.id, locked.get(report.run.task_id or 0)
            if report.run.task_id in held or run_id in held_runs:
                self.postponed.append(report)
            elif run_id in to_lock and run_id not in free:
                self._go_on_without_row(of_task)
            elif run_id in to_lock and free[run_id].state != RUNNING:
                self._record(report, free[run_id], of_task)
            else:
                self._record(report, rows.get(run_id) or free[run_id], of_task)
        for task, runs in locked.values():
            runs.line_up(
                changes.runs, changes.now, self._admission.starter_with_spare_room(task, runs.cursor)
            )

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
        """The row was deleted, perhaps once written. Nothing may follow twice, but a delay goes on."""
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
            return  # It was handed back by a commit that seemed to fail.
        if row.state == LOST and outcome and outcome.status != LOST:
            self._changes.save_ended(row.finish(outcome))  # It corrects its own row, and nothing newer.
            return
        if row.state != RUNNING or (row.node != self._changes.node and row.started_at != claimed.started_at):
            return  # It is written already, or its node came back and has claimed it afresh.
        if of_task and row in of_task.runs.running:
            of_task.runs.remove(row)
        may_go_on = of_task and of_task.runs.cursor.state != RETIRED and not row.cancel_requested
        if outcome is not None:
            self._changes.save_ended(row.finish(outcome))
        elif of_task and may_go_on:
            row.hand_back()
            self._changes.runs.save(row)
            return of_task.runs.add(row)
        else:
            reason = "Cancelled before it started." if row.cancel_requested else "The task was removed."
            self._changes.save_ended(row.close(CANCELLED, reason, self._changes.now))
        if of_task:
            self._follow_up(row, *of_task, may_retry=bool(may_go_on))
        elif row.state in FAILURES:
            self._changes.events.append(alerts.failed(row, None))

    def _follow_up(self, run: Run, task: LoadedTask, runs: TaskRuns, *, may_retry: bool) -> None:
        changes, cursor, definition = self._changes, runs.cursor, task.definition
        if run.state in FAILURES and may_retry and run.attempt <= definition.retries:
            run.will_retry = True
            changes.events.append(alerts.failed(run, cursor))
            runs.add(_retry_of(run, definition.retry_delay))
            return
        before = cursor.failures, cursor.alerts, cursor.state, cursor.due_at
        if run.state in FAILURES:
            changes.events += alerts.count_failure(definition, cursor, run)
        elif run.state in (SUCCEEDED, SENT):
            changes.events += alerts.count_success(definition, cursor, run)
        if run.origin == SCHEDULE:
            restart_delay(task, cursor, run.finished_at or changes.now)
        if before != (cursor.failures, cursor.alerts, cursor.state, cursor.due_at):
            changes.save_cursor(cursor)


def announce_routine(events: Events, reports: list[Report]) -> None:
    if reports:
        events.runs_ended([run.finish(outcome) for run, outcome in reports if outcome])


def record_routine(store: RunStore, reports: list[Report], node: str) -> tuple[list[Report], list[Report]]:
    """Returns those that are written, and those whose runs are no longer routine."""
    ids, outcomes = [run.id for run, _ in reports], [outcome for _, outcome in reports if outcome]
    if store.finish_routine(ids, outcomes, node) == len(ids):
        return reports, []
    done = {run.id for run in store.find(ids).values() if run.state == SUCCEEDED}
    return [each for each in reports if each.run.id in done], [
        each for each in reports if each.run.id not in done
    ]


def _retry_of(run: Run, delay: Micros) -> Run:
    back_off = min(delay << min(run.attempt - 1, 32), max(delay, _LONGEST_BACK_OFF))
    retry = Run(run.task_id, run.key, run.group, run.scheduled_for, (run.finished_at or 0) + back_off)
    retry.attempt, retry.origin = run.attempt + 1, run.origin
    return retry
