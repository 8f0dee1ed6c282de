"""Writes the rows of `Calendar`. `models.writes.Writer` says what each method is for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from django_tickwheel.engine.editing import calendar_edits
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.records import StoredCalendar
from django_tickwheel.errors import TaskExists
from django_tickwheel.models import Calendar
from django_tickwheel.models.querysets import evaluate
from django_tickwheel.orm.editing import editing_on, refuse_unwritable, transaction_on
from django_tickwheel.orm.fixtures import free_id

_WRITABLE = ("name", "holidays", "dates", "windows")


class CalendarWriter:
    transaction_on = staticmethod(transaction_on)

    def validate(self, instance: Calendar) -> None:
        instance.name = instance.rules().name

    def insert(self, new: Sequence[Calendar], alias: str) -> None:
        with editing_on(alias) as edit:
            for instance in new:
                rules = instance.rules()
                _refuse_if_taken(alias, rules.name)
                calendar_edits.put(edit, StoredCalendar(rules), is_new=True)
                if instance.id is not None:
                    _rows(alias).filter(name=rules.name).update(id=instance.id)
                _fill(instance, _rows(alias).get(name=rules.name))

    def change(self, instance: Calendar, alias: str, names: Collection[str] | None) -> bool:
        changed = instance.changed_values(_WRITABLE)
        written = {name: value for name, value in changed.items() if names is None or name in names}
        if found := self.update(_rows(alias), {instance.id: written}):
            _fill(instance, _rows(alias).get(id=instance.id), but=changed.keys() - written.keys())
            instance.remember_write(written, alias)
        return bool(found)

    def load(self, instance: Calendar, alias: str) -> bool:
        """A new calendar gets no audit entry, as a dump brings its own trail."""
        rules = instance.rules()
        with editing_on(alias) as edit:
            found = edit.storage.calendars.lock(rules.name)
            stored = _rows(alias).get(name=rules.name) if found else None
            if stored is None:
                row = Calendar(free_id(Calendar, instance.id, alias), rules.name)
                _fill(row, instance, but=["id", "name"])
                _rows(alias).bulk_create([row])
            if not (stored and stored.declared_in and instance.declared_in):
                loaded = StoredCalendar(rules, instance.declared_in, instance.fingerprints)
                calendar_edits.put(edit, loaded, deploying=True)
            _fill(instance, _rows(alias).get(name=rules.name))
        return stored is not None

    def update(self, rows: "QuerySet[Any]", values: Mapping[int, Mapping[str, Any]]) -> list[int]:
        with editing_on(rows.db) as edit:
            found = _lock(rows, values)
            for stored, own in found:
                if own:
                    _apply(edit, rows.db, stored, own)
        return [stored.id for stored, _values in found]

    def prepare_to_delete(self, rows: "QuerySet[Any]", ids: Collection[int]) -> list[int]:
        with editing_on(rows.db) as edit:
            found = [stored for stored, _values in _lock(rows, {row_id: {} for row_id in ids})]
            for stored in found:
                calendar_edits.prepare_to_delete(edit, stored.name, stored.declared_in)
        return [stored.id for stored in found]


def _rows(alias: str) -> "QuerySet[Any]":
    """A plain QuerySet, since the model's own would send its writes back here."""
    return QuerySet(Calendar, using=alias)


def _lock(
    rows: "QuerySet[Any]", values: Mapping[int, Mapping[str, Any]]
) -> list[tuple[Calendar, dict[str, Any]]]:
    locked = list(_rows(rows.db).select_for_update().filter(id__in=list(values)).order_by("name"))
    computed = evaluate(rows, values)
    return [(stored, computed[stored.id]) for stored in locked if stored.id in computed]


def _apply(edit: Edit, alias: str, stored: Calendar, values: Mapping[str, Any]) -> None:
    refuse_unwritable(values, _WRITABLE)
    rules = Calendar(**{name: values.get(name, getattr(stored, name)) for name in _WRITABLE}).rules()
    if rules.name != stored.name:
        _refuse_if_taken(alias, rules.name)
        calendar_edits.refuse_if_needed(edit, stored.name, stored.declared_in)
        _rows(alias).filter(id=stored.id).update(name=rules.name)
        edit.audit("calendar", "", {"name": [stored.name, rules.name]}, rules.name)
    calendar_edits.put(edit, StoredCalendar(rules))


def _refuse_if_taken(alias: str, name: str) -> None:
    if _rows(alias).filter(name=name).exists():
        raise TaskExists({"name": _("A calendar with this name exists already.")})


def _fill(instance: Calendar, source: Calendar, but: Collection[str] = ()) -> None:
    names = Calendar.edited_names() - set(but)
    for name in names:
        setattr(instance, name, getattr(source, name))
    instance.remember_values(names)
