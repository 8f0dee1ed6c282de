"""Loads one row of a fixture. A task is matched by its key, as its id may be another task's here."""

import json
from contextlib import suppress
from typing import Any

from django.db import connections
from django.db.models import Model, QuerySet

from django_tickwheel.engine.definition import STORED_OPTIONS, Definition
from django_tickwheel.engine.editing import task_edits
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.rescheduling import reschedule
from django_tickwheel.engine.run import QUEUED, RUNNING
from django_tickwheel.engine.task import PAUSED, Task, TaskCursor
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import MILLISECOND, Micros, in_utc, to_micros
from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun
from django_tickwheel.orm import instances


def load_task(edit: Edit, instance: PeriodicTask, alias: str) -> tuple[Task, bool]:
    """Gives the stored task, and whether it was there before."""
    known = edit.storage.tasks.find(instance.natural_key(), lock="wait") or _renamed(edit, instance, alias)
    if known:
        _load_over(edit, known[0], instance)
        return known[0], True
    instance.id = free_id(PeriodicTask, instance.id, alias)
    if instance.revision:
        return _restore(edit, instance), False
    # A row with no revision was written by hand, and is added like any new task.
    task = instances.new_task(edit, instance)
    task_edits.add(edit, [task])
    return task, False


def free_id(model: type[Model], wanted: int | None, alias: str) -> int | None:
    """The fixture's id if no row has it. Otherwise `None`, for the database to choose one."""
    if wanted is not None and not QuerySet(model, using=alias).filter(pk=wanted).exists():
        return wanted
    _advance_sequence(model, alias)
    return None


def _advance_sequence(model: type[Model], alias: str) -> None:
    """PostgreSQL's sequence knows nothing of the ids that were given, until `loaddata` ends."""
    connection = connections[alias]
    if connection.vendor == "postgresql":
        table = connection.ops.quote_name(model._meta.db_table)
        sequence = f"pg_get_serial_sequence('{table}', 'id')"
        with connection.cursor() as cursor:
            cursor.execute(
                f"SELECT setval({sequence}, MAX(id)) FROM {table} HAVING MAX(id) >= nextval({sequence})"
            )


def keep_started_run(instance: TaskRun, raw: bool, using: str, **kwargs: Any) -> None:
    """Receives `pre_save`, for code that deserializes a dump itself. A run must not be queued again."""
    if not raw or instance.pk is None or instance.status not in (QUEUED, RUNNING):
        return
    for stored in TaskRun.objects.using(using).filter(pk=instance.pk, task_key=instance.task_key):
        apart = to_micros(in_utc(stored.scheduled_for)) - to_micros(in_utc(instance.scheduled_for))
        # A dump in JSON has only milliseconds.
        if stored.status != QUEUED and abs(apart) < MILLISECOND:
            for field in TaskRun._meta.concrete_fields:
                setattr(instance, field.attname, getattr(stored, field.attname))


def _renamed(edit: Edit, instance: PeriodicTask, alias: str) -> list[Task]:
    """Finds the dumped task if it has been renamed since. A second copy would serve its instants again."""
    for stored in edit.storage.tasks.load([instance.id] if instance.id and instance.revision else []):
        entries = AuditEntry.objects.using(alias).filter(action="changed", changes__has_key="key")
        key = stored.key
        while entry := entries.filter(task_key=key).order_by("pk").last():
            key, entries = entry.changes["key"][0], entries.filter(pk__lt=entry.pk)
            if key == instance.key:
                return edit.lock_ids([instance.id])
    return []


def _load_over(edit: Edit, task: Task, instance: PeriodicTask) -> None:
    values = instances.changed_values(instance, None)
    if values["state"] != PAUSED:  # A dump is a stale copy, and so undoes no pause.
        del values["state"]
    elif task.cursor.state != PAUSED:
        values["pause_note"] = instance.pause_note
    if _unchecked_definition(instance) == task.definition or (task.declared_in and instance.declared_in):
        values = {name: value for name, value in values.items() if name not in STORED_OPTIONS}
    elif instance.left_to_defaults:  # They are the function's defaults, as when the task was first loaded.
        values |= instances.definition_of(instance).options()
    served, cursor = instance.served_at, task.cursor
    if served is not None and served > (cursor.served_at or 0):  # It has gone further where it was dumped.
        cursor.serve(served)
        task.ran_early_until = instance.ran_early_until
        if _skip_served(task, served) and not cursor.parked:
            reschedule(edit, task, keep_place=True)
        edit.save(task)
    instances.apply(edit, task, values)


def _skip_served(task: Task, served: Micros) -> bool:
    """Makes `reschedule` go on after that instant. Says whether the task had yet to pass it."""
    cursor = task.cursor
    if cursor.next_at is None or cursor.next_at > served:
        return False
    # A fixed delay has no grid to go on in, so it starts anew.
    cursor.next_at = None if task.definition.schedule.trigger == "repeat_after" else served
    return True


def _restore(edit: Edit, instance: PeriodicTask) -> Task:
    """A dumped task goes on where it stood, as after an outage. The dump brings its own audit trail."""
    cursor = TaskCursor(instance.id or 0, instance.revision, instance.state, served_at=instance.served_at)
    cursor.failures, cursor.alerts = instance.consecutive_failures, instance.alerts
    task = Task(
        _unchecked_definition(instance), cursor, instance.anchor, to_micros(in_utc(instance.created_at))
    )
    task.paused_at = to_micros(in_utc(instance.paused_at)) if instance.paused_at else None
    task.pause_note, task.declared_in = instance.pause_note, instance.declared_in
    task.fingerprints, task.ran_early_until = instance.fingerprints, instance.ran_early_until
    task.problem, task.meta = instance.problem, instance.meta and json.dumps(instance.meta)
    cursor.next_at, cursor.due_at = instance.next_at, instance.due_at
    if task.problem:
        cursor.park()
    # If its code is not here it is kept all the same, and a node parks it as it would any other.
    with suppress(InvalidTask):
        task.definition = instances.definition_of(instance)
        if cursor.next_at is not None:
            _skip_served(task, cursor.served_at or 0)
            reschedule(edit, task, keep_place=True)  # The dump may have been edited.
    edit.storage.tasks.insert([task])
    return task


def _unchecked_definition(instance: PeriodicTask) -> Definition:
    return Definition.from_options({name: getattr(instance, name) for name in STORED_OPTIONS})
