"""Scheduling: lock due tasks, make a run of each instant, and move their cursors past them.

A run that this node has room for is stored as claimed. Any other is queued, skipped or missed.
"""

from collections.abc import Sequence
from functools import partial

from django_tickwheel.engine import alerts
from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.dispatch.admission import Admission
from django_tickwheel.engine.dispatch.due_tasks import Due
from django_tickwheel.engine.dispatch.overlap import Overlap
from django_tickwheel.engine.dispatch.timers import LONGEST_LEAD
from django_tickwheel.engine.loaded_task import LoadedTask, restart_delay
from django_tickwheel.engine.misfire import DueInstants, unrun_instants
from django_tickwheel.engine.run import SCHEDULE, SKIPPED, Run
from django_tickwheel.engine.task import ACTIVE, MAX_QUEUED, TaskCursor
from django_tickwheel.engine.task_runs import TaskRuns, read_task_runs
from django_tickwheel.instants import MILLISECOND, SECOND, Micros
from django_tickwheel.language import gettext_noop

# What another node does reaches this one only by asking again.
_RETRY_UNKNOWN_OVERLAP: Micros = 100 * MILLISECOND
_RETRY_HELD_RUN: Micros = 10 * MILLISECOND
_LARGE_BATCH = 100
_LONGEST_PUT_OFF: Micros = 5 * SECOND


class Scheduling:
    def __init__(self, changes: Changes, admission: Admission, overlap: Overlap) -> None:
        self._changes = changes
        self._admission = admission
        self._overlap = overlap
        self._queued: dict[int, int] = {}  # This has the length of each queue that was not read in full.
        self.changed_elsewhere: list[TaskCursor] = []  # These tasks were edited, or served by another node.
        self.postponed: list[tuple[Due, Micros]] = []
        self.waited_for: list[Run] = []  # These running runs now have others queued behind them.

    def schedule(self, batch: Sequence[tuple[Due, DueInstants]]) -> None:
        changes, storage = self._changes, self._changes.storage
        # Locks come first: only then is what the other reads return sure to stay true.
        cursors = storage.tasks.try_lock([due.task.id for due, _ in batch], changes.now + LONGEST_LEAD)
        locked = []
        for due, instants in batch:
            if (cursor := cursors.get(due.task.id)) is None:
                continue
            if self._admission.is_on_hold(due.task.group):
                self.postponed.append((due, changes.now))
            elif (
                cursor.revision == due.task.revision
                and cursor.next_at == instants.first
                and not cursor.parked
            ):
                locked.append((due, instants, cursor))
            else:
                self.changed_elsewhere.append(cursor)
        busy = read_task_runs(
            storage.runs, [(cursor, due.task.definition) for due, _, cursor in locked], "skip"
        )
        self._queued = storage.runs.count_queued(
            [i for i, runs in busy.items() if runs and runs.may_have_more_queued]
        )
        for due, instants, cursor in locked:
            if cursor.id in busy or not self._start_at_once(due.task, instants, cursor):
                runs = busy[cursor.id] if cursor.id in busy else TaskRuns(cursor, due.task.definition)
                if retry_at := self._serve(due.task, instants, runs) if runs else self._when_free(due):
                    self.postponed.append((due, retry_at))
                elif runs and len(batch) >= _LARGE_BATCH:
                    self._put_off_if_behind(due.task, runs)

    def _put_off_if_behind(self, task: LoadedTask, runs: TaskRuns) -> None:
        """Look at a task later if its instants would only join its queue, to add several at a time."""
        cursor, definition, now = runs.cursor, task.definition, self._changes.now
        if cursor.due_at and runs.queued and (definition.overlap, definition.misfire) == ("queue", "all"):
            at = now + min(_LONGEST_PUT_OFF, (now - runs.queued[0].scheduled_for) // 2)
            if at > cursor.due_at and runs.queued[0].origin == SCHEDULE:
                self.postponed.append((Due(task, cursor.next_at, cursor.due_at), at))

    def _when_free(self, due: Due) -> Micros:
        """When to retry a task whose run is locked. A checkpoint can hold that lock for a long time."""
        now = self._changes.now
        return now + min(SECOND, max(_RETRY_HELD_RUN, (now - due.due_at) // 4))

    def _start_at_once(self, task: LoadedTask, instants: DueInstants, cursor: TaskCursor) -> bool:
        """The usual case: the task has one instant to run and no unfinished run, and this node has room."""
        if cursor.state != ACTIVE or cursor.served_at == instants.first:
            return False
        if (misfire := instants.misfire) and len(misfire.to_run) != 1:
            return False
        if instants.due_at > self._changes.now and self._admission.is_limited(task.group):
            return False  # A run that is claimed early would hold a slot that it does not use yet.
        run = Run(task.id, task.key, task.group, instants.last, instants.due_at)
        if not self._admission.start(task, cursor, run, True):
            return False
        if misfire:
            self._record_missed(task, instants, cursor)
            run.routine = run.routine and not cursor.alerts  # Its success may now end an incident.
        self._changes.runs.save(run)
        self._move_past(instants, task, cursor)
        return True

    def _serve(self, task: LoadedTask, instants: DueInstants, runs: TaskRuns) -> Micros | None:
        """Serve a task that `_start_at_once` could not. Returns when to retry, if it cannot decide yet."""
        changes, cursor, now = self._changes, runs.cursor, self._changes.now
        if cursor.state != ACTIVE:  # The task was paused by SQL.
            cursor.clear_next()
            changes.save_cursor(cursor)
            return None
        if instants.due_at > now:
            return instants.due_at
        overlapping = runs.at_limit and self._overlap.was_at_limit(runs, instants.due_at)
        if overlapping is None:
            return now + _RETRY_UNKNOWN_OVERLAP
        self._record_missed(task, instants, cursor)
        added = self._add_runs(task, instants, runs, overlapping)
        self._move_past(instants, task, cursor)
        if not added:
            restart_delay(task, cursor, now)
        runs.line_up(changes.runs, now, partial(self._admission.start, task, cursor))
        if runs.queued:
            self.waited_for += runs.running
        return None

    def _add_runs(self, task: LoadedTask, instants: DueInstants, runs: TaskRuns, overlapping: bool) -> int:
        now, misfire = self._changes.now, instants.misfire
        on_time = misfire is None or not misfire.catching_up
        # An instant that is already on record was failed by a trigger that has since been mended.
        to_run = [
            at for at in (misfire.to_run if misfire else [instants.first]) if at != runs.cursor.served_at
        ]
        # Jitter may make an instant due before an earlier one that still waits. It stays behind that one.
        not_before = max((run.ready_at for run in runs.queued if run.ready_at <= now), default=0)
        queued = before = self._queued.get(task.id, len(runs.queued))
        for instant in to_run:
            ready_at = instants.due_at if len(to_run) == 1 else instant
            run = Run(task.id, task.key, task.group, instant, ready_at)
            if on_time and overlapping:
                reason = self._overlap.apply_policy(task, runs, run)
            elif on_time and self._admission.skips_instants:
                reason = gettext_noop("The global limit of %(limit)s runs at once was reached.") % {
                    "limit": self._admission.limit
                }
            else:
                reason = ""
            if reason or queued >= MAX_QUEUED:
                reason = reason or gettext_noop("The task already had %(count)s runs waiting.") % {
                    "count": f"{MAX_QUEUED:,}"
                }
                self._changes.save_ended(run.close(SKIPPED, reason, now))
            else:
                run.ready_at, queued = max(ready_at, not_before), queued + 1
                runs.add(run)
        return queued - before

    def _record_missed(self, task: LoadedTask, instants: DueInstants, cursor: TaskCursor) -> None:
        changes, misfire = self._changes, instants.misfire
        on_record = instants.first == cursor.served_at
        if misfire is None or misfire.missed <= on_record:
            return
        first = (on_record and task.schedule.next_after(instants.first)) or instants.first
        count, exact, reason = misfire.missed - on_record, misfire.exact, misfire.reason
        if (released_at := self._admission.held_until(task.group)) >= first:
            reason = gettext_noop("It was on hold.") + " " + reason
        changes.save_ended(unrun_instants(task.id, task.definition, first, count, exact, reason, changes.now))
        waited = changes.now - max(first + task.schedule.jitter, released_at)
        if not misfire.to_run or waited > changes.storage.config.overdue_after:
            changes.events += alerts.raise_overdue(
                task.definition, cursor, gettext_noop("An instant was missed.")
            )

    def _move_past(self, instants: DueInstants, task: LoadedTask, cursor: TaskCursor) -> None:
        cursor.serve(instants.last)
        if task.schedule.after_outcome:
            cursor.clear_next()
        else:
            cursor.set_next(instants.following, task.schedule)
        self._changes.save_cursor(cursor)
