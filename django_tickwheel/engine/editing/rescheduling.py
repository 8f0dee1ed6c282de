"""Where a task's schedule stands after an edit."""

from contextlib import suppress
from itertools import takewhile

from django.utils.translation import gettext as _

from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.loaded_task import CLAIM_LEAD
from django_tickwheel.engine.misfire import unrun_instants
from django_tickwheel.engine.run import ALL_STATUSES, MISSED, SCHEDULE, SKIPPED
from django_tickwheel.engine.task import ACTIVE, FINISHED, PAUSED, RETIRED, Task
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import Micros, span_to_micros, to_datetime
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import BrokenTrigger, Schedule, UnknownTrigger, parse_duration, parse_moment

_UNSERVED = {
    "given another schedule": gettext_noop(
        "The task was given another schedule before a node could serve it."
    ),
    "paused": gettext_noop("The task was paused before a node could serve it."),
    "resumed": gettext_noop("The task was resumed before a node could serve it."),
    "retired": gettext_noop("The task was retired before a node could serve it."),
    "removed": gettext_noop("The task was removed before a node could serve it."),
}


def reschedule(edit: Edit, task: Task, *, keep_place: bool = False, before: Schedule | None = None) -> None:
    """Set the next instant: the first from now, or with `keep_place` from where the task stood."""
    cursor = task.cursor
    cursor.revise()
    task.problem, cursor.parked = "", False
    if cursor.state == RETIRED or (cursor.state == PAUSED and keep_place):
        if before:
            with suppress(BrokenTrigger, UnknownTrigger, InvalidTask):  # Resuming the task will report it.
                _take_over(edit, task, edit.schedule_of(task), before, before.next_after(_done_until(task)))
        cursor.clear_next()
        return
    try:
        schedule = edit.schedule_of(task)
        if keep_place and (passed := _passed_while_finished(edit, task, schedule)):
            instant, task.ran_early_until = None, passed
        elif before:
            instant = _take_over(edit, task, schedule, before, cursor.next_at)
        elif keep_place:
            instant = _resumed_instant(edit, task, schedule)
        else:
            instant = _first_owed(edit, task, schedule)
    except (BrokenTrigger, UnknownTrigger) as error:
        raise InvalidTask(
            {"exclude" if task.definition.schedule.exclude else "trigger": str(error)}
        ) from error
    if cursor.state == PAUSED or (schedule.after_outcome and _awaits_outcome(edit, task)):
        cursor.clear_next()
    else:
        cursor.state = ACTIVE
        cursor.set_next(instant, schedule)
        if schedule.one_off and cursor.due_at is not None:
            cursor.due_at = max(cursor.due_at, edit.now)  # One in the past is due at once, not late.


def schedule_before_edit(edit: Edit, task: Task) -> Schedule | None:
    """What `reschedule` needs to know of the instants that calendars have moved."""
    with suppress(InvalidTask, BrokenTrigger, UnknownTrigger):
        return None if task.cursor.parked else edit.schedule_of(task)
    return None


def account_for_unserved(edit: Edit, task: Task, because: str) -> None:
    """Record the instants that are past but that no node has reached, before an edit drops them."""
    cursor = task.cursor
    if cursor.state == PAUSED:
        first, state, reason = _first_in_pause(edit, task), SKIPPED, gettext_noop("The task was paused.")
    else:
        first, state, reason = cursor.next_at, MISSED, _UNSERVED[because]
    pass_over(edit, task, first, edit.now, state, reason)


def pass_over(edit: Edit, task: Task, first: Micros | None, until: Micros, state: str, reason: str) -> int:
    """Record the instants from `first` to `until` in one row, and count them as served. Says how many."""
    cursor = task.cursor
    if first is None or first > until or first == cursor.served_at:
        return 0
    try:
        count, exact, latest = edit.schedule_of(task).elapsed(first, until, 1)
    except (BrokenTrigger, UnknownTrigger):
        count, exact, latest = 1, False, [first]
    edit.runs.save(unrun_instants(cursor.id, task.definition, first, count, exact, reason, edit.now, state))
    cursor.serve(latest[-1] if latest else first)
    return count


def read_next_instant(edit: Edit, task: Task, moment: object) -> Micros:
    """Validate a time for the next instant, which may be any time that has not been served."""
    cursor = task.cursor
    try:
        if cursor.state not in (ACTIVE, FINISHED) or moment is None:
            raise ValueError(_("To stop or restart a task, pause or resume it."))
        instant = parse_moment(moment, edit.schedule_of(task).zone)
        if cursor.served_at is not None and instant <= cursor.served_at:
            raise ValueError(_("The task has already served a later instant. Use run_now or backfill."))
    except (ValueError, BrokenTrigger, UnknownTrigger) as error:
        raise InvalidTask({"next_run_at": str(error)}) from error
    return instant


def move_next_instant(edit: Edit, task: Task, instant: Micros) -> None:
    """Put the task's next instant at this time. The trigger gives the instants after it."""
    cursor, schedule = task.cursor, edit.schedule_of(task)
    if schedule.excludes(instant):
        raise excluded_next_run()
    if not schedule.after_outcome:
        reason = _UNSERVED["given another schedule"]
        pass_over(edit, task, cursor.next_at, min(edit.now, instant - 1), MISSED, reason)
    times = [None if at is None else to_datetime(at).isoformat() for at in (cursor.next_at, instant)]
    edit.audit("changed", task.key, {"next_run_at": times})
    cursor.state, cursor.parked, task.problem = ACTIVE, False, ""
    cursor.set_next(instant, schedule)
    cursor.revise()
    edit.save(task)


def excluded_next_run() -> InvalidTask:
    return InvalidTask({"next_run_at": _("This never fires: the task's calendars exclude that time.")})


def _take_over(
    edit: Edit, task: Task, schedule: Schedule, before: Schedule, pending: Micros | None
) -> Micros | None:
    """The next instant after an edit of calendars. What it skips as a repeat is noted, to outlast a pause."""
    if not (before.moves_instants or schedule.moves_instants):
        return _resumed_instant(edit, task, schedule)
    task.ran_early_until = None
    plain = _resumed_instant(edit, task, schedule)
    instant = schedule.take_over(before, plain, pending, task.cursor.served_at, edit.now)
    repeats = takewhile(lambda each: instant is None or each < instant, schedule.walk(plain))
    task.ran_early_until = max(repeats, default=None)
    return instant


def _passed_while_finished(edit: Edit, task: Task, schedule: Schedule) -> Micros | None:
    """A finished one-off's time, if it is past. Taking old dates out of a calendar must not revive it."""
    instant = schedule.first(edit.now) if schedule.one_off and task.cursor.state == FINISHED else None
    return instant if instant is not None and instant <= edit.now else None


def _done_until(task: Task) -> Micros:
    return max(task.cursor.served_at or 0, task.ran_early_until or 0)


def _first_in_pause(edit: Edit, task: Task) -> Micros | None:
    """The first instant that the pause has skipped. A one-off or a fixed delay has none."""
    try:
        schedule = edit.schedule_of(task)
        if task.paused_at is None or schedule.one_off or schedule.after_outcome:
            return None
        return schedule.next_after(max(task.paused_at, task.anchor, _done_until(task)))
    except (BrokenTrigger, UnknownTrigger):
        return None


def _awaits_outcome(edit: Edit, task: Task) -> bool:
    """Whether a fixed delay waits for a run to end. A run of an earlier trigger does not count."""
    if task.cursor.served_at is None:
        return False
    edit.runs.flush()
    unfinished = edit.storage.runs.unfinished([task.cursor.id], None)
    return any(run.origin == SCHEDULE and run.scheduled_for > task.anchor + CLAIM_LEAD for run in unfinished)


def _first_owed(edit: Edit, task: Task, schedule: Schedule) -> Micros | None:
    served = task.cursor.served_at
    if not schedule.one_off:
        return schedule.first(max(edit.now, _done_until(task)))
    instant = None if task.ran_early_until else schedule.first(edit.now)
    if instant is None or served is None or instant > served:
        return instant
    if instant == served or edit.storage.runs.instants(task.cursor.id, instant, instant, ALL_STATUSES):
        return None
    if instant < edit.history_since(served):
        if task.declared_in:  # A refusal would keep every node from starting.
            return None
        raise InvalidTask(
            {"at": _("The task may have run at that time, which is older than the kept history.")}
        )
    return instant


def _resumed_instant(edit: Edit, task: Task, schedule: Schedule) -> Micros | None:
    """The next instant when the trigger is unchanged, though its bounds, jitter or calendars may not be."""
    cursor = task.cursor
    pending = cursor.next_at
    if schedule.after_outcome and pending is not None:
        delay = span_to_micros(parse_duration(task.definition.schedule.trigger_config))
        return schedule.next_after(min(pending - delay, edit.now))  # A calendar may have put it off.
    if schedule.one_off or pending is None or pending > edit.now:
        return _first_owed(edit, task, schedule)
    return schedule.next_after(pending if pending == cursor.served_at else pending - 1)
