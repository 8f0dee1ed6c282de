"""Carries values from `PeriodicTask` instances to the engine's tasks, and back."""

import json
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel import values as readers
from django_tickwheel.engine.definition import STORED_OPTIONS, Definition, define
from django_tickwheel.engine.editing import task_edits
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.task import ACTIVE, FINISHED, PAUSED, RETIRED, Task
from django_tickwheel.errors import InvalidTask, TaskExists
from django_tickwheel.functions.function import DEFAULT_OPTIONS
from django_tickwheel.instants import as_project_time, in_utc, to_datetime_or_none
from django_tickwheel.models import PeriodicTask
from django_tickwheel.orm.editing import refuse_unwritable

_WRITABLE = (*STORED_OPTIONS, "state", "pause_note", "next_run_at", "consecutive_failures")
_MODEL_DEFAULTS = {name: vars(PeriodicTask())[name] for name in DEFAULT_OPTIONS}


def definition_of(instance: PeriodicTask) -> Definition:
    options = {name: _aware(getattr(instance, name)) for name in STORED_OPTIONS}
    # What a new instance was not given is left to its function's defaults.
    untouched = [name for name in instance.left_to_defaults if options[name] == _MODEL_DEFAULTS[name]]
    return define({name: value for name, value in options.items() if name not in untouched})


def new_task(edit: Edit, instance: PeriodicTask) -> Task:
    if instance.next_run_at and instance.as_loaded is None and not instance.revision:
        raise InvalidTask({"next_run_at": _("A new task gets it from its trigger. Set start_time instead.")})
    paused = _read_state(instance.state) == PAUSED
    task = task_edits.new_task(edit, definition_of(instance), paused=paused, note=instance.pause_note)
    task.cursor.id = instance.id or 0
    return task


def changed_values(instance: PeriodicTask, names: Collection[str] | None) -> dict[str, Any]:
    # Named fields are compared too, as `update_or_create` names every time field, changed or not.
    return instance.changed_values(names or (_WRITABLE if instance.as_loaded else (*STORED_OPTIONS, "state")))


def apply(edit: Edit, task: Task, values: Mapping[str, Any]) -> None:
    refuse_unwritable(values, _WRITABLE)
    if options := {name: _aware(value) for name, value in values.items() if name in STORED_OPTIONS}:
        definition = define(task.definition.options() | options)
        if definition.key != task.key:
            TaskExists.check(
                [definition.key], [other.key for other in edit.storage.tasks.find([definition.key])]
            )
        task_edits.redefine(edit, task, definition)
    if "state" in values and values["state"] != task.cursor.state:
        if _read_state(values["state"]) == PAUSED:
            task_edits.pause(edit, task, values.get("pause_note", ""))
        else:
            task_edits.resume(edit, task)
    elif "pause_note" in values and task.cursor.state == PAUSED:
        task.pause_note = task_edits.clean_note(values["pause_note"])
        edit.save(task)
    if "next_run_at" in values:
        task_edits.set_next_run(edit, task, _aware(values["next_run_at"]))
    if "consecutive_failures" in values:
        task.cursor.failures = _read(
            "consecutive_failures", values["consecutive_failures"], readers.whole_number(0)
        )
        task.cursor.revise()
        edit.save(task)


def fill(instance: PeriodicTask, task: Task) -> None:
    """Makes the instance show what was stored."""
    values = deepcopy(task.definition.options()) | asdict(task.cursor)
    values["consecutive_failures"] = values.pop("failures")
    values |= {
        name: getattr(task, name)
        for name in ("anchor", "pause_note", "declared_in", "fingerprints", "problem")
    }
    values["meta"] = task.meta and json.loads(task.meta)
    moments = {
        "next_run_at": task.cursor.next_at,
        "created_at": task.created_at,
        "paused_at": task.paused_at,
    }
    values |= {name: to_datetime_or_none(instant) for name, instant in moments.items()}
    vars(instance).update(
        {n: as_project_time(v) if isinstance(v, datetime) else v for n, v in values.items()}
    )
    instance.left_to_defaults = ()
    instance.remember_values()


def _read(name: str, value: Any, reader: Any) -> Any:
    try:
        return reader(value)
    except ValueError as error:
        raise InvalidTask({name: str(error)}) from error


def _read_state(state: object) -> str:
    if state in (FINISHED, RETIRED):
        raise InvalidTask({"state": _("Only the scheduler finishes or retires a task. Pause or remove it.")})
    return str(_read("state", state, readers.one_of(ACTIVE, PAUSED)))


def _aware(value: Any) -> Any:
    """A model's naive times are in `TIME_ZONE`, as everywhere in Django, not in the task's zone."""
    return in_utc(value) if isinstance(value, datetime) else value
