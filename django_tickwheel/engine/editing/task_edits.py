"""Adding, changing, pausing and removing tasks. The API, the ORM and deploys all come through here."""

from collections.abc import Sequence
from typing import NamedTuple

from django.utils.translation import gettext as _

from django_tickwheel.engine.definition import Definition, changes_between, define, differs
from django_tickwheel.engine.editing.edit import Edit, refuse_if_out_of_reach
from django_tickwheel.engine.editing.rescheduling import (
    account_for_unserved,
    excluded_next_run,
    move_next_instant,
    read_next_instant,
    reschedule,
    schedule_before_edit,
)
from django_tickwheel.engine.run import CANCELLED, TASK_REMOVED
from django_tickwheel.engine.task import (
    ACTIVE,
    EARLIER_ALERT,
    FINISHED,
    OVERDUE_ALERT,
    PAUSED,
    RETIRED,
    Task,
    TaskCursor,
)
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import to_datetime
from django_tickwheel.language import gettext_noop
from django_tickwheel.text import storable
from django_tickwheel.triggers import ScheduleSpec


class Wanted(NamedTuple):
    definition: Definition
    paused: bool = False


def new_task(
    edit: Edit, definition: Definition, *, paused: bool = False, note: str = "", declared: bool = False
) -> Task:
    task = Task(definition, TaskCursor(), edit.now, edit.now, meta=None if declared else edit.meta)
    if paused:
        task.cursor.state, task.paused_at, task.pause_note = PAUSED, edit.now, clean_note(note)
    return task


def clean_note(note: object) -> str:
    return storable(str(note).strip())


def add(edit: Edit, tasks: Sequence[Task]) -> None:
    for task in tasks:
        reschedule(edit, task)
        edit.wake_if_due_soon(task)
        edit.audit("added", task.key, changes_between(None, task.definition))
    edit.storage.tasks.insert(tasks)


def add_or_redefine(edit: Edit, wanted: Sequence[Wanted]) -> list[Task]:
    store = edit.storage.tasks
    # Locking a key that is not there would, on MySQL, lock the gap in which others want to add theirs.
    known = [task.key for task in store.find([each.definition.key for each in wanted])]
    found, tasks, new = {task.key: task for task in store.find(known, lock="wait")}, [], []
    for definition, paused in wanted:
        if task := found.get(definition.key):
            refuse_if_out_of_reach(task)
            if retired := task.cursor.state == RETIRED:  # No code owns it any more.
                task.declared_in, task.fingerprints, task.meta = "", [], edit.meta
            redefine(edit, task, definition)
            if retired:
                reinstate(edit, task)
            if paused:
                pause(edit, task)
        else:
            new.append(task := new_task(edit, definition, paused=paused))
        tasks.append(task)
    add(edit, new)
    return tasks


def redefine(edit: Edit, task: Task, definition: Definition, *, deploying: bool = False) -> None:
    old, cursor = task.definition, task.cursor
    is_changed = definition != old or differs([definition.args, definition.kwargs], [old.args, old.kwargs])
    if not (is_changed or task.damage or cursor.parked):
        return
    if is_changed and not deploying:
        _refuse_if_declared(task)
    same_trigger = _trigger_of(old.schedule) == _trigger_of(definition.schedule) and not task.damage
    if not same_trigger:
        account_for_unserved(edit, task, "given another schedule")
        if "date" in (old.schedule.trigger, definition.schedule.trigger):
            edit.supersede(task)
            _allow_new_alerts(edit, task)
    before = (
        schedule_before_edit(edit, task) if same_trigger and definition.schedule != old.schedule else None
    )
    task.definition, task.damage = definition, ""
    if not same_trigger or not cursor.validated:
        task.anchor, task.ran_early_until = edit.now, None
        reschedule(edit, task)
    elif definition.schedule != old.schedule or cursor.parked:
        reschedule(edit, task, keep_place=True, before=before)
    cursor.revise()
    edit.save(task)
    if changes := changes_between(old, definition):
        edit.audit("changed", task.key, changes)


def set_next_run(edit: Edit, task: Task, moment: object) -> None:
    """Move the next instant. A one-off's `at` moves too, or the old time would come back."""
    instant = read_next_instant(edit, task, moment)
    if task.definition.schedule.trigger != "date":
        return move_next_instant(edit, task, instant)
    try:
        redefine(edit, task, define(task.definition.options() | {"trigger_config": to_datetime(instant)}))
    except InvalidTask as error:
        raise InvalidTask({"next_run_at": error.messages}) from error
    if task.cursor.next_at is None:
        raise excluded_next_run()


def unpark(edit: Edit, task: Task) -> None:
    if not task.cursor.validated:
        task.definition = define(task.definition.options())
        task.paused_at = edit.now if task.cursor.state == PAUSED else None
    if task.cursor.parked:
        redefine(edit, task, task.definition)


def pause(edit: Edit, task: Task, note: str = "") -> None:
    cursor = task.cursor
    if cursor.state == PAUSED and clean_note(note) not in ("", task.pause_note):
        task.pause_note = clean_note(note)
        edit.audit("paused", task.key, note=task.pause_note)
        edit.save(task)
    if cursor.state in (PAUSED, RETIRED) or (cursor.state == FINISHED and not _has_work(edit, task)):
        return
    if task.definition.schedule.trigger != "date":  # A one-off runs on resuming.
        account_for_unserved(edit, task, "paused")
    task.paused_at, task.pause_note = edit.now, clean_note(note)
    _change_state(edit, task, PAUSED, "paused", task.pause_note)
    reschedule(edit, task, keep_place=True)


def resume(edit: Edit, task: Task) -> None:
    if task.cursor.state != PAUSED:
        return
    account_for_unserved(edit, task, "resumed")
    task.paused_at, task.pause_note = None, ""
    _change_state(edit, task, ACTIVE, "resumed")
    reschedule(edit, task)
    edit.wake_if_due_soon(task)


def retire(edit: Edit, task: Task) -> None:
    """Retire a task that no code declares. Its pause is remembered, in case it is declared again."""
    account_for_unserved(edit, task, "retired")
    _cancel_queued(edit, [task], gettext_noop("The task was retired."))
    _change_state(edit, task, RETIRED, "retired")
    reschedule(edit, task)


def reinstate(edit: Edit, task: Task) -> None:
    note = gettext_noop("Declared again.") if task.declared_in else ""
    _change_state(edit, task, ACTIVE if task.paused_at is None else PAUSED, "changed", note)
    reschedule(edit, task)
    edit.wake_if_due_soon(task)


def remove(edit: Edit, tasks: Sequence[Task]) -> None:
    prepare_to_remove(edit, tasks)
    edit.storage.tasks.delete(tasks)


def prepare_to_remove(edit: Edit, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.cursor.state != RETIRED:
            _refuse_if_declared(task)
    for task in tasks:
        account_for_unserved(edit, task, "removed")
        edit.audit("removed", task.key, changes_between(task.definition, None))
    _cancel_queued(edit, tasks, TASK_REMOVED)
    edit.flush()


def _change_state(edit: Edit, task: Task, state: str, action: str, note: str = "") -> None:
    edit.audit(action, task.key, {"state": [task.cursor.state, state]}, note)
    task.cursor.state = state
    edit.save(task)


def _cancel_queued(edit: Edit, tasks: Sequence[Task], reason: str) -> None:
    for runs in edit.all_runs_of(tasks):
        for run in runs.queued:
            edit.runs.save(run.close(CANCELLED, reason, edit.now))


def _allow_new_alerts(edit: Edit, task: Task) -> None:
    """Trouble at a one-off's new time is a new incident. A run that still waits or hangs is not."""
    if alerts := task.cursor.alerts:
        task.cursor.alerts = EARLIER_ALERT | (alerts & OVERDUE_ALERT if _has_work(edit, task) else 0)


def _has_work(edit: Edit, task: Task) -> bool:
    return bool(edit.storage.runs.unfinished([task.cursor.id], 1))


def _trigger_of(spec: ScheduleSpec) -> tuple[object, ...]:
    """What fixes the instants themselves. A grid is the same in every zone."""
    if spec.trigger == "date":
        return spec.trigger, spec.trigger_config
    zone = "" if spec.trigger in ("interval", "repeat_after") else spec.timezone
    return spec.trigger, spec.trigger_config, spec.start_time, zone


def _refuse_if_declared(task: Task) -> None:
    if task.declared_in:
        message = _("%(key)s is declared in code, at %(source)s. Change it there, or pause it.")
        raise InvalidTask({"key": message % {"key": task.key, "source": task.declared_in}})
