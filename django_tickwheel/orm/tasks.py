"""Writes the rows of `PeriodicTask`. `models.writes.Writer` says what each method is for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from django_tickwheel.engine.editing import task_edits
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.task import Task
from django_tickwheel.errors import TaskNotFound
from django_tickwheel.models import PeriodicTask
from django_tickwheel.models.querysets import evaluate
from django_tickwheel.orm import fixtures, instances
from django_tickwheel.orm.editing import editing_on, transaction_on
from django_tickwheel.storage.database.isolation import reads_snapshot
from django_tickwheel.storage.database.removed_tasks import detach_history


class TaskWriter:
    transaction_on = staticmethod(transaction_on)

    def validate(self, instance: PeriodicTask) -> None:
        instances.definition_of(instance)

    def insert(self, new: Sequence[PeriodicTask], alias: str) -> None:
        with editing_on(alias) as edit:
            task_edits.add(edit, tasks := [instances.new_task(edit, instance) for instance in new])
        for instance, task in zip(new, tasks, strict=True):
            instances.fill(instance, task)

    def change(self, instance: PeriodicTask, alias: str, names: Collection[str] | None) -> bool:
        written = instances.changed_values(instance, names)
        with editing_on(alias) as edit:
            found = _lock(edit, QuerySet(PeriodicTask, using=alias), {instance.id: written})
            for task, values in found:
                instances.apply(edit, task, values)
        if not found:
            if not instance._state.adding and instance._state.db == alias:
                raise TaskNotFound(_("The task %(key)r has been removed.") % {"key": instance.key})
            return False
        unsaved = instances.changed_values(instance, None) if names else {}
        instances.fill(instance, found[0][0])
        vars(instance).update({name: value for name, value in unsaved.items() if name not in written})
        instance.remember_write(written, alias)
        return True

    def load(self, instance: PeriodicTask, alias: str) -> bool:
        with editing_on(alias) as edit:
            task, was_there = fixtures.load_task(edit, instance, alias)
        instances.fill(instance, task)
        return was_there

    def update(self, rows: "QuerySet[Any]", values: Mapping[int, Mapping[str, Any]]) -> list[int]:
        with editing_on(rows.db) as edit:
            found = _lock(edit, rows, values)
            for task, own in found:
                instances.apply(edit, task, own)
        return [task.cursor.id for task, _values in found]

    def prepare_to_delete(self, rows: "QuerySet[Any]", ids: Collection[int]) -> list[int]:
        with editing_on(rows.db) as edit:
            tasks = [task for task, _values in _lock(edit, rows, {task_id: {} for task_id in ids})]
            task_edits.prepare_to_remove(edit, tasks)
            found = [task.cursor.id for task in tasks]
            detach_history(rows.db, found)
        return found


def _lock(
    edit: Edit, rows: "QuerySet[Any]", values: Mapping[int, Mapping[str, Any]]
) -> list[tuple[Task, dict[str, Any]]]:
    """The filter is asked under the lock, so that `filter(state="active").update(...)` means what it says."""
    tasks = edit.lock_ids(list(values))
    computed = evaluate(rows.select_for_update() if reads_snapshot(rows.db) else rows, values)
    return [(task, computed[task.cursor.id]) for task in tasks if task.cursor.id in computed]
