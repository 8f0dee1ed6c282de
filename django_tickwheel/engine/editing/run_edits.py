"""Runs that people ask for or call off."""

import re
from collections.abc import Sequence
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from django_tickwheel.engine.editing.actor import current_actor
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.rescheduling import reschedule
from django_tickwheel.engine.middleware import is_run_within_reach
from django_tickwheel.engine.run import (
    BACKFILL,
    CANCELLED,
    CANCELLED_UNSTARTED,
    JOB,
    MANUAL,
    QUEUED,
    RUNNING,
    SCHEDULE,
    SENT,
    SUCCEEDED,
    Run,
)
from django_tickwheel.engine.task import ACTIVE, MAX_CATCH_UP, MAX_QUEUED, RETIRED, Task
from django_tickwheel.errors import InvalidTask, RunNotFound
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import BrokenTrigger, UnknownTrigger, parse_moment


def run_now(edit: Edit, task: Task, scheduled_for: Micros | None = None) -> Run:
    (run,) = _enqueue(edit, task, [edit.now if scheduled_for is None else scheduled_for], MANUAL)
    edit.audit("run_now", task.key, {"run": [None, run.id]})
    return run


def repeat_job(edit: Edit, job: Run) -> Run:
    """A new job like this one. It starts from the beginning, so it has no checkpoint."""
    run = Run(None, job.key, job.group, job.scheduled_for, edit.now)
    run.origin, run.payload = JOB, edit.storage.runs.payloads([job.id])[job.id]._replace(checkpoint=None)
    run.make_ready(edit.now)
    edit.runs.save(run)
    edit.runs.flush()
    edit.audit("run_now", run.key, {"run": [job.id, run.id]})
    return run


def backfill_instants(
    edit: Edit, task: Task, start: object, end: object, *, rerun: bool, force: bool
) -> tuple[list[Micros], int]:
    """The instants to queue, and how many more of the range are left out as done or under way."""
    try:
        schedule = edit.schedule_of(task)
        first, last = (
            _moment(name, value, schedule.zone) for name, value in (("start", start), ("end", end))
        )
        if last < first:
            raise InvalidTask({"end": _("The end is before the start.")})
        if schedule.after_outcome:
            raise InvalidTask({"key": _("A delay after each run has no fixed instants to backfill.")})
        if first > edit.now:
            raise InvalidTask({"start": _("Only past instants can be backfilled.")})
        # Instants from `next_at` on are still the scheduler's to serve.
        pending = task.cursor.next_at
        last = min(last, edit.now if pending is None else min(edit.now, pending - 1))
        instants = schedule.between(first, last, MAX_CATCH_UP) if first <= last else []
    except (BrokenTrigger, UnknownTrigger) as error:
        raise InvalidTask({"trigger": str(error)}) from error
    if len(instants) > MAX_CATCH_UP:
        raise InvalidTask({"end": _("One backfill is limited to 10,000 instants. Split the range.")})
    if not instants or (schedule.one_off and instants[0] != task.cursor.served_at):
        return [], 0  # A paused one-off runs on resuming.
    since = edit.history_since(None)
    if instants[0] < since and not force:
        message = _("History is kept only since %(date)s, so earlier instants may have run.")
        date = f"{to_datetime(since, schedule.zone):%Y-%m-%d %H:%M}"
        raise InvalidTask({"start": f"{message % {'date': date}} {_how_to_force()}"})
    statuses = (QUEUED, RUNNING) if rerun else (QUEUED, RUNNING, SUCCEEDED, SENT)
    done = edit.storage.runs.instants(task.cursor.id, instants[0], instants[-1], statuses)
    wanted = [instant for instant in instants if instant not in done]
    return wanted, len(instants) - len(wanted)


def _how_to_force() -> str:
    source = current_actor.get()[0]
    if source == "admin":
        return _("To include them, tick “%s”.") % _("Go back further than the kept history")
    return _("To include them, add %s.") % ("--force" if source == "cli" else "force=True")


def backfill(edit: Edit, task: Task, instants: Sequence[Micros]) -> None:
    if instants:
        _enqueue(edit, task, instants, BACKFILL)
        span = [to_datetime(instant).isoformat() for instant in (instants[0], instants[-1])]
        edit.audit("backfilled", task.key, {"instants": [None, len(instants)], "range": [None, span]})


def cancel_backfill(edit: Edit, task: Task) -> int:
    waiting = [run for runs in edit.all_runs_of([task]) for run in runs.queued if run.origin == BACKFILL]
    for run in waiting:
        edit.runs.save(
            run.close(CANCELLED, gettext_noop("Cancelled with the rest of its backfill."), edit.now)
        )
    if waiting:
        edit.save(task)  # This lines up the runs that are left.
        edit.audit("cancelled", task.key, {"instants": [len(waiting), None]})
    return len(waiting)


def find_run(edit: Edit, typed_id: object) -> tuple[Run, Task | None]:
    """The run, and its task under lock."""
    text = str(typed_id).strip()
    # The id of a django.tasks result is a run's, followed by a signature.
    run_id = int(match[1]) if (match := re.fullmatch(r"([0-9]{1,18})(-[0-9a-f]{24})?", text)) else 0
    store = edit.storage.runs
    # A first attempt may have been pruned while a later one waits.
    run = store.find([run_id]).get(run_id) or next(reversed(store.attempts(run_id)), None)
    job = store.payloads([run.id]).get(run.id) if run and run.origin == JOB else None
    task = next(iter(edit.lock_ids([run.task_id] if run and run.task_id else [])), None)
    if run is None or not is_run_within_reach(task or job):
        raise RunNotFound(_("There is no run %(id)s.") % {"id": text[:100]})
    return run, task


def cancel(edit: Edit, run: Run, task: Task | None) -> Run:
    run = _lock_attempt(edit, run)
    if run.state == RUNNING:
        run.cancel_requested = edit.urgent = True
        edit.runs.save_flags(run)
    elif run.status == QUEUED:
        edit.runs.save(run.close(CANCELLED, CANCELLED_UNSTARTED, edit.now))
        if task:
            _go_on_without(edit, task, run)
    else:
        return run
    edit.audit("cancelled", run.key, {"run": [run.id, None]})
    return run


def _lock_attempt(edit: Edit, run: Run) -> Run:
    """Lock and return the attempt to cancel. Any attempt stands for the latest."""
    store = edit.storage.runs
    while True:
        run = store.find([run.id], lock="wait").get(run.id, run)
        if run.status in (QUEUED, RUNNING):
            return run
        later = [
            each for each in store.attempts(run.first_attempt_id or run.id) if each.attempt > run.attempt
        ]
        if not later:
            return run
        run = later[-1]


def _go_on_without(edit: Edit, task: Task, run: Run) -> None:
    edit.runs_of(task).line_up(edit.runs, edit.now)
    if run.origin == SCHEDULE and task.cursor.state == ACTIVE and task.cursor.next_at is None:
        reschedule(edit, task)  # It is a repeat_after task, which was waiting for this run's outcome.
        edit.save(task)


def _enqueue(edit: Edit, task: Task, instants: Sequence[Micros], origin: str) -> list[Run]:
    task_id = task.cursor.id
    if task.cursor.state == RETIRED:
        raise InvalidTask({"key": _("The task is retired: no code declares it any more.")})
    runs = edit.runs_of(task)
    queued = edit.storage.runs.count_queued([task_id]).get(task_id, 0) if runs.queued else 0
    if queued + len(instants) > MAX_QUEUED:
        raise InvalidTask({"key": _("A task is limited to 10,000 waiting runs.")})
    new = [Run(task_id, task.key, task.definition.group, instant, edit.now) for instant in instants]
    for run in new:
        run.origin = origin
        runs.add(run)
    runs.line_up(edit.runs, edit.now)
    edit.runs.flush()
    # With its row written, PostgreSQL refuses the task to a transaction whose snapshot lacks these runs.
    edit.storage.tasks.move([task.cursor])
    return new


def _moment(name: str, value: object, zone: ZoneInfo) -> Micros:
    try:
        return parse_moment(value, zone, as_end=name == "end")
    except ValueError as error:
        raise InvalidTask({name: str(error)}) from error
