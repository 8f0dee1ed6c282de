"""Writes outcomes, and what follows from them: retries, failure counts and fixed delays."""

from collections.abc import Callable, Collection, Sequence

from django_tickwheel.engine import alerts
from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import (
    CANCELLED,
    FAILURES,
    LOST,
    QUEUED,
    RUNNING,
    SCHEDULE,
    SENT,
    SUCCEEDED,
    Run,
)
from django_tickwheel.engine.task import ACTIVE, RETIRED, Position
from django_tickwheel.instants import MINUTE, Micros
from django_tickwheel.triggers import BrokenTrigger

_LONGEST_BACK_OFF = 60 * MINUTE

TasksFor = Callable[[Collection[Position]], dict[int, LoadedTask]]


def settle(ledger: Ledger, outcomes: Sequence[Run], tasks_for: TasksFor, *, careful: bool) -> list[Run]:
    """Returns the outcomes that must wait, as someone holds their rows.

    Routine successes are written blind. `careful` locks those first too, to get past a held row.
    """
    routine = [] if careful else [run for run in outcomes if run.routine and run.status == SUCCEEDED]
    ledger.storage.runs.finish(routine, ledger.node)
    ledger.ended += routine
    if len(routine) == len(outcomes):
        return []
    rest = [run for run in outcomes if careful or not (run.routine and run.status == SUCCEEDED)]
    postponed = _settle_locked(ledger, rest, tasks_for)
    ledger.flush()
    return postponed


def _settle_locked(ledger: Ledger, outcomes: list[Run], tasks_for: TasksFor) -> list[Run]:
    runs, store = ledger.storage.runs, ledger.storage.tasks
    rows = runs.find([run.id for run in outcomes], try_lock=True)
    held_runs = runs.find([run.id for run in outcomes if run.id not in rows])
    task_ids = {task_id for run in outcomes if (task_id := rows.get(run.id, run).task_id)}
    positions = store.try_lock(task_ids)
    held_tasks = {held.position.id for held in store.load(task_ids - positions.keys())}
    tasks = tasks_for(positions.values())
    postponed = []
    for run in outcomes:
        row = rows.get(run.id)
        task_id = (row or run).task_id or 0
        position, task = positions.get(task_id), tasks.get(task_id)
        if run.id in held_runs or task_id in held_tasks:
            postponed.append(run)
            if row and row.status == RUNNING and row.node == run.node == ledger.node and not row.finished_at:
                # Until then, this tells other nodes that it is not in the way of their instants.
                row.finished_at, row.output = run.finished_at or ledger.now, run.output
                ledger.changed_runs.append(row)
        elif row is None:
            # Deleted, perhaps after it was settled: nothing may follow twice, but a fixed delay must go on.
            if position and task and position.next_at is None and _is_idle(ledger, position):
                restart_delay(task, position, ledger.now)
                ledger.moved[position.id] = position
        elif row.status == RUNNING and row.node == run.node:
            if run.node != ledger.node and row.started_at != run.started_at:
                continue  # its node came back, and this is a newer claim than the one that was judged
            if run.status == RUNNING:
                _hand_over(ledger, run.copy(), position, task)
            else:
                _apply(ledger, run, position, task, run.cancel_requested or row.cancel_requested)
            row.status = ""  # settled; the same run may be in this batch again, from a rescuer
        elif row.status == LOST and row.node == run.node and run.status not in (QUEUED, LOST):
            # A late outcome corrects its own row and nothing newer. The reason stays, to explain a retry.
            run.reason = run.reason or row.reason
            ledger.changed_runs.append(run)
            ledger.ended.append(run)
    return postponed


def _is_idle(ledger: Ledger, position: Position) -> bool:
    return not position.waiting and not ledger.storage.runs.running([position.id])


def _hand_over(ledger: Ledger, run: Run, position: Position | None, task: LoadedTask | None) -> None:
    """A run on another engine outlives the node that sent it. One node lets go, and another follows it."""
    if run.node == ledger.node:
        run.node = ""
    elif task is None or task.problem or not task.function.runs_on:
        reason = "The node that sent it is gone, and no other could read its outcome."
        _apply(ledger, run.close(SENT, reason, ledger.now), position, task, False)
        return
    else:
        run.node, run.task, run.cancel_requested = ledger.node, task, False
        ledger.adopted.append(run)
    ledger.changed_runs.append(run)


def _apply(
    ledger: Ledger, run: Run, position: Position | None, task: LoadedTask | None, cancelled: bool
) -> None:
    live = position is not None and position.state != RETIRED
    if run.status == QUEUED:
        run = run.copy()  # the original must stay as it is, in case this transaction fails
        run.node, run.started_at = "", None
        if position and live and not cancelled:
            ledger.changed_runs.append(run)
            _wait(ledger, position, run)
            return
        run.close(
            CANCELLED, "Cancelled before it started." if cancelled else "The task was removed.", ledger.now
        )
    ledger.changed_runs.append(run)
    ledger.ended.append(run)
    if position is None or task is None:
        ledger.events += [alerts.failed(run, None, will_retry=False)] if run.status in FAILURES else []
        return
    ledger.moved[position.id] = position
    definition = task.definition
    if run.status in FAILURES:
        if run.attempt <= definition.retries and live and not cancelled:
            ledger.events.append(alerts.failed(run, position, will_retry=True))
            _retry(ledger, position, run, definition.retry_delay)
            return
        ledger.events += alerts.count_failure(definition, position, run)
    elif run.status in (SUCCEEDED, SENT):
        ledger.events += alerts.count_success(definition, position, run)
    if run.origin == SCHEDULE:
        restart_delay(task, position, run.finished_at or ledger.now)


def restart_delay(task: LoadedTask, position: Position, outcome_at: Micros) -> None:
    """A `repeat_after` task counts from each final outcome."""
    if task.definition.schedule.trigger != "repeat_after" or position.state != ACTIVE:
        return
    try:
        if not task.broken:
            position.aim(task.schedule.next_after(max(outcome_at, position.served_at or 0)), task.schedule)
            return
    except BrokenTrigger as error:
        task.give_up(str(error))
    position.next_at = position.due_at = outcome_at  # so that the window finds it, and parks it


def _retry(ledger: Ledger, position: Position, run: Run, delay: Micros) -> None:
    back_off = min(delay << min(run.attempt - 1, 32), max(delay, _LONGEST_BACK_OFF))
    retry = Run(position.id, run.key, run.scheduled_for, (run.finished_at or ledger.now) + back_off, QUEUED)
    retry.attempt, retry.origin = run.attempt + 1, run.origin
    ledger.new_runs.append(retry)
    _wait(ledger, position, retry)


def _wait(ledger: Ledger, position: Position, run: Run) -> None:
    position.add_waiting(run)
    ledger.moved[position.id] = position
