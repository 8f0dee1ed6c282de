"""Adding, changing, pausing and removing tasks. The API, the ORM and deploys all come through here."""

from collections.abc import Sequence

from django.utils.translation import gettext as _

from django_tickwheel.engine.definition import Definition, changes_between, define
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.rescheduling import account_for_unserved, reschedule
from django_tickwheel.engine.run import CANCELLED
from django_tickwheel.engine.task import ACTIVE, FINISHED, PARKED, PAUSED, RETIRED, Position, Task
from django_tickwheel.errors import InvalidTask
from django_tickwheel.text import storable
from django_tickwheel.triggers import ScheduleSpec


def new_task(edit: Edit, definition: Definition, *, paused: bool = False, note: str = "") -> Task:
    if paused:
        return Task(definition, Position(state=PAUSED), edit.now, edit.now, edit.now, clean_note(note))
    return Task(definition, Position(), edit.now, edit.now)


def clean_note(note: object) -> str:
    return storable(str(note).strip())


def add(edit: Edit, tasks: Sequence[Task]) -> None:
    for task in tasks:
        reschedule(edit, task)
        edit.notice(task)
        edit.audit("added", task.key, changes_between(None, task.definition))
    edit.storage.tasks.insert(tasks)


def redefine(edit: Edit, task: Task, definition: Definition, *, deploying: bool = False) -> None:
    old, position = task.definition, task.position
    if definition == old and not task.damage and position.due_at != PARKED:
        return
    if definition != old and not deploying:
        _refuse_if_declared(task)
    same_trigger = _trigger_of(old.schedule) == _trigger_of(definition.schedule) and not task.damage
    if not same_trigger:
        account_for_unserved(edit, task, "given another schedule")
    task.definition, task.damage = definition, ""
    if not same_trigger or not position.revision:
        task.anchor = edit.now
        reschedule(edit, task)
    elif definition.schedule != old.schedule or position.due_at == PARKED:
        reschedule(edit, task, keep_place=True)
    release_waiting(edit, task)
    position.revise()
    edit.save(task)
    if changes := changes_between(old, definition):
        edit.audit("changed", task.key, changes)


def unpark(edit: Edit, task: Task) -> None:
    if not task.position.revision:
        task.definition = define(task.definition.options())
        task.paused_at = edit.now if task.position.state == PAUSED else None
    if task.position.due_at == PARKED:
        redefine(edit, task, task.definition)


def pause(edit: Edit, task: Task, note: str = "") -> None:
    position = task.position
    if position.state in (PAUSED, RETIRED) or (position.state == FINISHED and not _has_work(edit, task)):
        return
    if task.definition.schedule.trigger != "date":  # a one-off runs on resuming
        account_for_unserved(edit, task, "paused")
    task.paused_at, task.pause_note = edit.now, clean_note(note)
    _change_state(edit, task, PAUSED, "paused", task.pause_note)
    reschedule(edit, task, keep_place=True)
    release_waiting(edit, task)


def resume(edit: Edit, task: Task) -> None:
    if task.position.state != PAUSED:
        return
    task.paused_at, task.pause_note = None, ""
    _change_state(edit, task, ACTIVE, "resumed")
    reschedule(edit, task)
    release_waiting(edit, task)
    edit.notice(task)


def retire(edit: Edit, task: Task) -> None:
    """Its pause is remembered, in case it is declared again."""
    account_for_unserved(edit, task, "retired")
    _cancel_waiting(edit, [task], "The task was retired.")
    _change_state(edit, task, RETIRED, "retired")
    reschedule(edit, task)


def reinstate(edit: Edit, task: Task) -> None:
    _change_state(edit, task, ACTIVE if task.paused_at is None else PAUSED, "changed", "Declared again.")
    reschedule(edit, task)
    edit.notice(task)


def remove(edit: Edit, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.position.state != RETIRED:
            _refuse_if_declared(task)
    for task in tasks:
        account_for_unserved(edit, task, "removed")
        edit.audit("removed", task.key, changes_between(task.definition, None))
    _cancel_waiting(edit, tasks, "The task was removed.")
    edit.flush()
    edit.storage.tasks.delete(tasks)


def release_waiting(edit: Edit, task: Task) -> None:
    """Point the task at the first of its waiting runs that its state lets start."""
    position = task.position
    if position.waiting:
        first = edit.storage.runs.waiting(position, 1, manual_only=position.state == PAUSED)
        position.waiting_at = max(first[0].ready_at, edit.now) if first else None


def _change_state(edit: Edit, task: Task, state: str, action: str, note: str = "") -> None:
    edit.audit(action, task.key, {"state": [task.position.state, state]}, note)
    task.position.state = state
    edit.save(task)


def _cancel_waiting(edit: Edit, tasks: Sequence[Task], reason: str) -> None:
    waiting = edit.storage.runs.all_waiting([task.position.id for task in tasks if task.position.waiting])
    edit.storage.runs.update([run.close(CANCELLED, reason, edit.now) for run in waiting])
    for task in tasks:
        task.position.waiting, task.position.waiting_at = 0, None


def _has_work(edit: Edit, task: Task) -> bool:
    return bool(task.position.waiting or edit.storage.runs.running([task.position.id]))


def _trigger_of(spec: ScheduleSpec) -> tuple[object, ...]:
    """What fixes the instants themselves. A grid or a fixed time is the same in every zone."""
    zone = "" if spec.trigger in ("interval", "repeat_after", "date") else spec.timezone
    return spec.trigger, spec.trigger_config, spec.start_time, zone


def _refuse_if_declared(task: Task) -> None:
    if task.declared_in:
        message = _("%(key)s is declared in code, at %(source)s. Change it there, or pause it.")
        raise InvalidTask({"key": message % {"key": task.key, "source": task.declared_in}})
