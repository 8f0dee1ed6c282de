"""Turns `save()`, `update()`, `delete()` and `bulk_create()` into proper edits."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

from django.db import router, transaction
from django.db.models import QuerySet
from django.db.models.signals import post_save, pre_save
from django.utils.translation import gettext as _

from django_tickwheel.conf import Config, get_config
from django_tickwheel.engine.editing import calendar_edits, task_edits
from django_tickwheel.engine.editing.edit import Edit, editing
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.storage import StoredCalendar
from django_tickwheel.errors import InvalidTask, TaskNotFound
from django_tickwheel.models import Calendar, PeriodicTask
from django_tickwheel.storage.database import instances
from django_tickwheel.storage.database.storage import DatabaseStorage

_BATCH = 1000
_events = Events(PeriodicTask)


@cache
def _storage(alias: str, config: Config) -> DatabaseStorage:
    return DatabaseStorage(config, alias=alias)


def editing_on(alias: str) -> AbstractContextManager[Edit]:
    return editing(_storage(alias, get_config()), _events)


def _alias_of(queryset: "QuerySet[Any]") -> str:
    return queryset._db or router.db_for_write(queryset.model)  # type: ignore[attr-defined]


def validate(instance: PeriodicTask) -> None:
    instances.definition_of(instance)


def save(
    instance: PeriodicTask, alias: str, *, force_insert: bool, update_fields: Iterable[str] | None
) -> None:
    names = None if update_fields is None else frozenset(update_fields)
    if names is not None and not names:
        return
    details = {"instance": instance, "raw": False, "using": alias, "update_fields": names}
    pre_save.send(type(instance), **details)
    with editing_on(alias) as edit:
        existing = edit.lock_ids([instance.pk]) if instance.pk and not force_insert else []
        if existing:
            task = existing[0]
            instances.apply(edit, task, written := instances.changed_values(instance, names))
        elif instance.pk and not instance._state.adding and instance._state.db == alias and not force_insert:
            raise TaskNotFound(_("The task %(key)r has been removed.") % {"key": instance.key})
        else:
            task = instances.new_task(edit, instance)
            task_edits.add(edit, [task])
    unsaved = instances.changed_values(instance, None) if existing and names else {}
    instances.fill(instance, task, alias)
    if existing:
        vars(instance).update({name: value for name, value in unsaved.items() if name not in written})
        # If the caller's transaction rolls back, saving again must write these again.
        instance.unconfirmed |= frozenset(written)
        transaction.on_commit(partial(setattr, instance, "unconfirmed", frozenset()), alias)
    post_save.send(type(instance), created=not existing, **details)


def bulk_create(
    queryset: "QuerySet[Any]",
    objects: list[PeriodicTask],
    batch_size: int | None = None,
    ignore_conflicts: bool = False,
    update_conflicts: bool = False,
    update_fields: Iterable[str] | None = None,
    unique_fields: Iterable[str] | None = None,
) -> list[PeriodicTask]:
    """Conflicts are conflicts of key."""
    with editing_on(alias := _alias_of(queryset)) as edit:
        pairs = [(instance, instances.new_task(edit, instance)) for instance in objects]
        keys = [task.key for _instance, task in pairs] if ignore_conflicts or update_conflicts else []
        taken = {task.key: task for task in edit.storage.tasks.find(keys, lock="wait")}
        new, written = [], []
        for instance, task in pairs:
            if task.key not in taken:
                new.append(task)
                taken |= {task.key: task} if ignore_conflicts else {}
            elif update_conflicts:
                task = taken[task.key]
                instances.apply(edit, task, {name: getattr(instance, name) for name in update_fields or ()})
            else:
                continue
            written.append((instance, task))
        task_edits.add(edit, new)
    for instance, task in written:
        instances.fill(instance, task, alias)
    return objects


def update(queryset: "QuerySet[Any]", values: Mapping[str, Any]) -> int:
    instances.refuse_unwritable(values)
    expressions = {name: value for name, value in values.items() if hasattr(value, "resolve_expression")}
    updated = 0
    with editing_on(alias := _alias_of(queryset)) as edit:
        for ids in _batches_of_ids(queryset, alias):
            tasks = edit.lock_ids(ids)
            # Asked again under the lock, so that `filter(state="active").update(...)` means what it says.
            rows = (
                queryset.using(alias).filter(pk__in=ids).order_by().values_list("pk", *expressions.values())
            )
            computed = {pk: dict(zip(expressions, results, strict=True)) for pk, *results in rows}
            for task in tasks:
                if task.cursor.id in computed:
                    instances.apply(edit, task, {**values, **computed[task.cursor.id]})
                    updated += 1
            edit.flush()
    return updated


def delete(queryset: "QuerySet[Any]") -> int:
    removed = 0
    with editing_on(alias := _alias_of(queryset)) as edit:
        for ids in _batches_of_ids(queryset, alias):
            task_edits.remove(edit, tasks := edit.lock_ids(ids))
            removed += len(tasks)
    return removed


def save_calendar(instance: Calendar, alias: str) -> None:
    rules, rows = instance.rules(), Calendar.objects.using(alias)
    with editing_on(alias) as edit:
        if rows.filter(name=rules.name).exclude(pk=instance.pk).exists():
            raise InvalidTask({"name": _("A calendar with this name exists already.")})
        if renamed := rows.filter(pk=instance.pk).exclude(name=rules.name).first():
            calendar_edits.refuse_if_needed(edit, renamed.name, renamed.declared_in)
            QuerySet(Calendar, using=alias).filter(pk=instance.pk).update(name=rules.name)
        calendar_edits.put(edit, StoredCalendar(rules))
    instance.pk = rows.values_list("pk", flat=True).get(name=rules.name)
    instance._state.adding = False
    instance.refresh_from_db(alias)


def delete_calendars(queryset: "QuerySet[Any]") -> int:
    with editing_on(alias := _alias_of(queryset)) as edit:
        calendars = list(queryset.using(alias).all())
        for calendar in calendars:
            calendar_edits.delete(edit, calendar.name, calendar.declared_in)
    return len(calendars)


def _batches_of_ids(queryset: "QuerySet[Any]", alias: str) -> list[list[int]]:
    if queryset.query.is_sliced:
        raise TypeError("Cannot change tasks once a slice has been taken.")
    ids = list(dict.fromkeys(queryset.using(alias).order_by("key").values_list("pk", flat=True)))
    return [ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)]
