"""Carries out one `loaddata`. If a row gets another id than in the fixture, all references follow it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

from django.apps import apps
from django.core.serializers.base import DEFER_FIELD, DeserializedObject, deserialize_fk_value
from django.db.models import Max, Model, QuerySet
from django.utils import timezone

from django_tickwheel.engine.run import CANCELLED, JOB, QUEUED, RUNNING, SCHEDULE
from django_tickwheel.instants import Micros, in_utc, to_micros
from django_tickwheel.language import gettext_noop
from django_tickwheel.models import Alert, AuditEntry, Calendar, Cluster, Lock, Node, PeriodicTask, TaskRun
from django_tickwheel.models.querysets import StoredId
from django_tickwheel.orm.fixtures import free_id
from django_tickwheel.orm.loading_summaries import SummaryLoad, is_of_summaries
from django_tickwheel.orm.stored_rows import IDENTITY, StoredRows
from django_tickwheel.storage.database.removed_tasks import finish_detaching

_RENUMBERED = (PeriodicTask, Calendar, *IDENTITY)


class Load:
    def __init__(self, alias: str, save: Callable[[DeserializedObject], object]) -> None:
        self._alias = alias
        self._save = save
        self._model_of = cache(self._read_model)
        self._ids: dict[tuple[type[Model], Any], int] = {}  # The fixture's ids lead to this database's.
        self._served_before: dict[int, Micros] = {}  # How far each task that was already here had got.
        # These wait for the end, when all that they refer to has been seen.
        self._tasks: list[DeserializedObject] = []
        self._history: dict[type[Model], list[DeserializedObject]] = defaultdict(list)
        self._others: list[DeserializedObject] = []
        self._detaching = finish_detaching(alias)
        self._summaries = SummaryLoad(alias, save)

    def add(self, item: DeserializedObject) -> None:
        """Saves the row at once if it can, since a later row may look it up by a natural key."""
        row = item.object
        model: Any = row._meta.concrete_model
        if model is PeriodicTask and self._lacks_calendar(row):
            self._tasks.append(item)
        elif model in (PeriodicTask, Calendar):
            self._save_by_key(item)
        elif model in IDENTITY:
            self._history[model].append(item)
        elif is_of_summaries(row):
            self._summaries.items.append(item)
        elif model in (Cluster, Lock):
            if not self._is_in_use(row):
                self._save(item)
        elif self._must_wait(item):
            self._others.append(item)
        else:
            self._save_with_new_ids(item)

    def finish(self) -> None:
        for item in self._tasks:
            self._save_by_key(item)
        has_history = bool(self._history[TaskRun] or self._summaries.items)
        is_empty_site = has_history and self._summaries.is_empty_site()
        for model in IDENTITY:
            self._save_history(model, self._history[model])
        if has_history:
            self._summaries.finish(self._link_summary_to_task, is_empty_site=is_empty_site)
        for item in self._others:
            self._save_with_new_ids(item)

    def _rows(self, model: type[Model]) -> "QuerySet[Any]":
        return QuerySet(model, using=self._alias)

    def _lacks_calendar(self, task: Any) -> bool:
        given = task.exclude if isinstance(task.exclude, list) else str(task.exclude).split(",")
        names = {Calendar(name=name).natural_key()[0] for name in map(str, given)}
        return bool(names) and self._rows(Calendar).filter(name__in=names).count() < len(names)

    def _save_by_key(self, item: DeserializedObject) -> None:
        row: Any = item.object
        dumped_id = row.id
        if isinstance(row, PeriodicTask):
            # The task may get a removed task's id, and must not get its runs. Only the first pass has work.
            for _batch in self._detaching:
                pass
            known = self._rows(PeriodicTask).filter(key=row.natural_key()[0]).values_list("id", "served_at")
            self._served_before |= {task_id: served or 0 for task_id, served in known}
            if row.revision and row.key in self._served_by_removed:
                row.served_at = max(row.served_at or 0, self._served_by_removed[row.key])
        self._save(item)
        if dumped_id is not None and not isinstance(dumped_id, StoredId):
            self._ids[row.edited_model(), dumped_id] = row.id

    @cached_property
    def _served_by_removed(self) -> dict[str, Micros]:
        """A task may have run on after the dump, and then been removed. Its runs show how far it got."""
        runs = self._rows(TaskRun).filter(task=None, origin=SCHEDULE).values_list("task_key")
        return {key: to_micros(in_utc(at)) for key, at in runs.annotate(Max("scheduled_for"))}

    def _is_in_use(self, row: Any) -> bool:
        """A site's own limits, holds and counts are not replaced by those of another, or by older ones."""
        stored = self._rows(type(row)).filter(pk=row.pk).values().first()
        if isinstance(row, Lock):
            return stored is not None
        blank = vars(Cluster(row.pk))
        return (
            any(blank[name] != value for name, value in (stored or {}).items()) or self._rows(Node).exists()
        )

    def _save_history(self, model: type[Model], items: list[DeserializedObject]) -> None:
        stored = StoredRows(model, [item.object for item in items], self._alias)
        for item in sorted(items, key=lambda item: item.object.pk or 0):
            row: Any = item.object
            self._resolve_natural_keys(item)
            self._renumber_runs(row)
            dumped_id, found = row.pk, stored.take(row)
            if found is None and model is Node:
                found = self._rows(Node).filter(name=row.name).values_list("pk", flat=True).first()
            if found is None:
                if model is TaskRun:
                    self._link_to_task(row)
                row.pk = free_id(model, dumped_id, self._alias)
                if model is TaskRun:
                    self._summaries.note_run(row)
                self._save(item)
            if dumped_id is not None:
                self._ids[model, dumped_id] = found or row.pk

    def _renumber_runs(self, row: Model) -> None:
        if isinstance(row, TaskRun) and (first := row.first_attempt_id):
            # If the first attempt has been pruned, its id must not lead to another run.
            if (TaskRun, first) not in self._ids and self._is_unrelated(first, row):
                self._ids[TaskRun, first] = -first
            row.first_attempt_id = self._new_id(TaskRun, first)
        elif isinstance(row, Alert):
            row.run_id = self._new_id(TaskRun, row.run_id)
        elif isinstance(row, AuditEntry) and "run" in row.changes:
            row.changes["run"] = [self._new_id(TaskRun, run_id) for run_id in row.changes["run"]]

    def _is_unrelated(self, run_id: int, run: TaskRun) -> bool:
        return self._rows(TaskRun).filter(pk__in=[run_id, run.pk]).exclude(task_key=run.task_key).exists()

    def _link_to_task(self, run: TaskRun) -> None:
        if run.origin == JOB:
            return
        if run.task_id is not None and not isinstance(run.task_id, StoredId):
            by_key = self._rows(PeriodicTask).filter(key=run.task_key).values_list("id", flat=True)
            run.task_id = self._ids.get((PeriodicTask, run.task_id)) or by_key.first()
        # The run may have taken place here after the dump, and have been pruned since.
        was_passed = to_micros(in_utc(run.scheduled_for)) <= self._served_before.get(run.task_id or 0, 0)
        if run.status in (QUEUED, RUNNING) and was_passed:
            run.status, run.claimable_at, run.routine = CANCELLED, None, False
            run.finished_at = timezone.now()
            run.reason = gettext_noop("It was loaded from a dump, and its task had already gone past it.")

    def _link_summary_to_task(self, item: DeserializedObject) -> None:
        row: Any = item.object
        self._resolve_natural_keys(item)
        if not isinstance(row.task_id, StoredId):
            row.task_id = self._ids.get((PeriodicTask, row.task_id))

    def _must_wait(self, item: DeserializedObject) -> bool:
        if item.deferred_fields and (self._tasks or self._others):
            return True
        given = [(model, getattr(item.object, name)) for name, model in self._references(item.object)]
        given += [(model, row_id) for model, ids in _many_to_many(item) for row_id in ids]
        return any(
            row_id is not None
            and not isinstance(row_id, StoredId)
            and (model, _as_id(row_id)) not in self._ids
            for model, row_id in given
        )

    def _save_with_new_ids(self, item: DeserializedObject) -> None:
        row = item.object
        for name, model in self._references(row):
            setattr(row, name, self._new_id(model, getattr(row, name)))
        for model, ids in _many_to_many(item):
            ids[:] = [self._new_id(model, row_id) for row_id in ids]
        if self._tasks or self._others:
            self._resolve_natural_keys(item)
        self._save(item)

    def _resolve_natural_keys(self, item: Any) -> None:
        """Django would first save the row with nulls in their place, which not every column allows."""
        for field, key in list((item.deferred_fields or {}).items()):
            if not field.many_to_many:
                found = deserialize_fk_value(field, key, self._alias, handle_forward_references=True)
                if found is not DEFER_FIELD:
                    setattr(item.object, field.attname, found)
                    del item.deferred_fields[field]

    def _new_id(self, model: type[Model], row_id: Any) -> Any:
        return row_id if isinstance(row_id, StoredId) else self._ids.get((model, _as_id(row_id)), row_id)

    def _references(self, row: Model) -> Iterator[tuple[str, type[Model]]]:
        """The attributes that hold the id of a renumbered model, with that model."""
        yield from _foreign_keys(type(row))
        for field in row._meta.private_fields:
            if (type_field := getattr(field, "ct_field", None)) and field.many_to_one:
                type_id = getattr(row, row._meta.get_field(type_field).attname)  # type: ignore[union-attr]
                if model := self._model_of(type_id):
                    yield field.fk_field, model

    def _read_model(self, type_id: int) -> type[Model] | None:
        """Django's own cache of content types would outlive a fixture that replaces them."""
        found = self._rows(apps.get_model("contenttypes.ContentType")).filter(pk=type_id).first()
        model = found and found.model_class()
        return _numbered_as(model._meta.pk) if model else None


def _many_to_many(item: Any) -> Iterator[tuple[type[Model], list[Any]]]:
    for name, ids in (item.m2m_data or {}).items():
        field: Any = item.object._meta.get_field(name)
        if model := _numbered_as(field.target_field):
            yield model, ids


@cache
def _foreign_keys(model: type[Model]) -> list[tuple[str, type[Model]]]:
    fields = model._meta.concrete_model._meta.local_concrete_fields  # type: ignore[union-attr]
    return [(field.attname, target) for field in fields if (target := _numbered_as(field))]


def _numbered_as(field: Any) -> type[Model] | None:
    """The renumbered model whose ids the field holds, also by way of a subclass's link to its parent."""
    while field.is_relation:
        field = field.target_field
    return field.model if field.primary_key and field.model in _RENUMBERED else None


def _as_id(value: Any) -> Any:
    """A generic foreign key may hold it as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value
