"""`loaddata` bypasses `save()`. The edit is made here, and it then writes the same values again."""

import json
from contextlib import suppress
from typing import Any

from django_tickwheel.engine.definition import STORED_OPTIONS, Definition
from django_tickwheel.engine.editing import calendar_edits, task_edits
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.rescheduling import reschedule
from django_tickwheel.engine.run import QUEUED, RUNNING
from django_tickwheel.engine.storage import StoredCalendar
from django_tickwheel.engine.task import PAUSED, Task, TaskCursor
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import MILLISECOND, in_utc, to_micros
from django_tickwheel.models import Calendar, PeriodicTask, TaskRun
from django_tickwheel.storage.database import instances
from django_tickwheel.storage.database.orm_writes import editing_on


def load(instance: object, raw: bool, using: str, **kwargs: Any) -> None:
    """Receives `pre_save` from every model, since a proxy is a sender of its own."""
    if raw and isinstance(instance, PeriodicTask):
        with editing_on(using) as edit:
            task = _load_task(edit, instance)
        instances.fill(instance, task, using)
    elif raw and isinstance(instance, Calendar):
        rules = instance.rules()
        instance.name, rows = rules.name, Calendar.objects.using(using)
        if known := rows.filter(name=rules.name).first():
            instance.pk = known.pk
            with editing_on(using) as edit:
                calendar_edits.put(edit, StoredCalendar(rules), deploying=True)
    elif raw and isinstance(instance, TaskRun) and instance.status in (QUEUED, RUNNING):
        _keep_stored_run(instance, using)


def _keep_stored_run(instance: TaskRun, using: str) -> None:
    """A run that has started since the dump was made would otherwise be queued, and run, again."""
    rows = TaskRun.objects.using(using).filter(pk=instance.pk, task_key=instance.task_key)
    for stored in rows.select_for_update():
        apart = to_micros(in_utc(stored.scheduled_for)) - to_micros(in_utc(instance.scheduled_for))
        # A dump in JSON has only milliseconds.
        if stored.status != QUEUED and abs(apart) < MILLISECOND:
            for field in TaskRun._meta.concrete_fields:
                setattr(instance, field.attname, getattr(stored, field.attname))


def _load_task(edit: Edit, instance: PeriodicTask) -> Task:
    known = (
        edit.lock_ids([instance.pk]) if instance.pk else edit.storage.tasks.find([instance.key], lock="wait")
    )
    for task in known:
        values = instances.changed_values(instance, None)
        if values["state"] != PAUSED:  # like any stale copy, it undoes no pause
            del values["state"]
        if _unchecked(instance) == task.definition or (task.declared_in and instance.declared_in):
            values = {name: value for name, value in values.items() if name not in STORED_OPTIONS}
        instances.apply(edit, task, values)
        return task
    if instance.revision:
        return _restore(edit, instance)
    task_edits.add(edit, [task := instances.new_task(edit, instance)])  # written by hand
    return task


def _restore(edit: Edit, instance: PeriodicTask) -> Task:
    """A dumped task goes on where it stood, as after an outage. The dump brings its own audit trail."""
    cursor = TaskCursor(instance.pk or 0, instance.revision, instance.state, served_at=instance.served_at)
    cursor.failures, cursor.alerts = instance.consecutive_failures, instance.alerts
    task = Task(_unchecked(instance), cursor, instance.anchor, to_micros(in_utc(instance.created_at)))
    task.paused_at = to_micros(in_utc(instance.paused_at)) if instance.paused_at else None
    task.pause_note, task.declared_in = instance.pause_note, instance.declared_in
    task.fingerprints = instance.fingerprints
    task.problem, task.meta = instance.problem, instance.meta and json.dumps(instance.meta)
    cursor.next_at, cursor.due_at = instance.next_at, instance.due_at
    if task.problem:
        cursor.park()
    # If its code is not here it is kept all the same, and a node parks it as it would any other.
    with suppress(InvalidTask):
        task.definition = instances.definition_of(instance)
        if cursor.next_at is not None:
            reschedule(edit, task, keep_place=True)  # the dump may have been edited
    edit.storage.tasks.insert([task])
    return task


def _unchecked(instance: PeriodicTask) -> Definition:
    return Definition.from_options({name: getattr(instance, name) for name in STORED_OPTIONS})
