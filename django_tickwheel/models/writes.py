"""Django does a model's writes, except that the engine writes the row of a task or a calendar.

The engine's storage is built on the models, so they cannot import it. The app hands them a `Writer` instead.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Protocol, Self

from django.apps import apps
from django.db import DatabaseError, connections, models, router, transaction
from django.db.models.signals import class_prepared, pre_delete

from django_tickwheel.engine.definition import differs

Deleted = tuple[int, dict[str, int]]

_being_deleted: ContextVar[frozenset[tuple[type, int]]] = ContextVar("being_deleted", default=frozenset())


class Writer(Protocol):
    """What `django_tickwheel.orm` does for one model. It knows nothing of a subclass's own fields."""

    def transaction_on(self, alias: str) -> AbstractContextManager[None]: ...

    def validate(self, instance: Any) -> None: ...

    def insert(self, new: Sequence[Any], alias: str) -> None: ...

    def change(self, instance: Any, alias: str, names: Collection[str] | None) -> bool:
        """Writes the named fields, or with `None` all, to the instance's row. Says whether it has a row."""

    def load(self, instance: Any, alias: str) -> bool:
        """Writes a row of a fixture. Says whether a row with its natural key was there."""

    def update(self, rows: "models.QuerySet[Any]", values: Mapping[int, Mapping[str, Any]]) -> list[int]:
        """Locks the rows with these ids, and writes those that are then among `rows`. Returns their ids."""

    def prepare_to_delete(self, rows: "models.QuerySet[Any]", ids: Collection[int]) -> list[int]:
        """Locks the rows with these ids, and readies those that are then among `rows` for deletion.

        Returns their ids, or raises if one may not be deleted.
        """


@dataclass(eq=False)
class _Write:
    """The fields that one save wrote. Django calls it at the commit, and forgets it at a rollback."""

    names: set[str]
    alias: str
    committed: bool = False

    def __call__(self) -> None:
        self.committed = True


class EditedModel(models.Model):
    """The base of `PeriodicTask` and `Calendar`, whose rows the engine writes."""

    natural_field: ClassVar[str]
    id: Any
    # Field values as last read, so that `save()` writes only what was changed since.
    as_loaded: dict[str, Any] | None = None
    _writes: Sequence[_Write] = ()

    class Meta:
        abstract = True

    def save(self, *, using: str | None = None, **options: Any) -> None:
        using = using or router.db_for_write(type(self), instance=self)
        # Django would mark the caller's transaction as broken when input is refused, hence the savepoint.
        # For several tables it would begin a transaction at the project's isolation level.
        in_one_step = transaction.get_autocommit(using) and self._meta.concrete_model is self.edited_model()
        with nullcontext() if in_one_step else self.writer().transaction_on(using):
            super().save(using=using, **options)

    def _save_table(
        self,
        raw: bool = False,
        cls: Any = None,
        force_insert: Any = False,
        force_update: bool = False,
        using: Any = None,
        update_fields: Any = None,
    ) -> bool:
        """Django has no public hook between `pre_save` and the write. Says whether the row was there."""
        if cls is not self.edited_model():
            return bool(super()._save_table(raw, cls, force_insert, force_update, using, update_fields))  # type: ignore[misc]
        if raw:
            return self.writer().load(self, using)
        must_exist = force_update or update_fields
        if self.id is None and must_exist:
            raise ValueError("A row without a primary key cannot be updated.")
        if self.id is not None and not force_insert:
            names = update_fields and self.edited_names() & update_fields
            if names == set() or self.writer().change(self, using, names):
                return True
            if must_exist:  # The exception is new in Django 6.0.
                raise getattr(self, "NotUpdated", DatabaseError)("There is no row to update.")
        self.writer().insert([self], using)
        return False

    def delete(self, using: Any = None, keep_parents: bool = False) -> Deleted:
        using = using or router.db_for_write(type(self), instance=self)
        keeps_row = keep_parents and self._meta.concrete_model is not self.edited_model()
        with self.writer().transaction_on(using), deleting(self.edited_model(), [self.id]):
            if self.pk is not None and not keeps_row:
                self.writer().prepare_to_delete(models.QuerySet(self.edited_model(), using=using), [self.id])
            return super().delete(using, keep_parents)

    def clean(self) -> None:
        self.writer().validate(self)

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().from_db(*args, **kwargs)
        instance.remember_values()
        return instance

    def refresh_from_db(self, using: Any = None, fields: Any = None, from_queryset: Any = None) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        self.remember_values(fields)
        for write in self._rolled_back():
            write.names -= set(fields or write.names)

    def remember_values(self, names: Collection[str] | None = None) -> None:
        edited = self.edited_names()
        values = {
            name: deepcopy(value) if isinstance(value, list | dict) else value
            for name, value in vars(self).items()
            if name in edited and (names is None or name in names)
        }
        self.as_loaded = (self.as_loaded or {}) | values

    def remember_write(self, names: Collection[str], alias: str) -> None:
        """If the caller's transaction rolls back, saving again must write these fields again."""
        for write in self._rolled_back():
            write.names -= set(names)
        write = _Write(set(names), alias)
        self._writes = [*(each for each in self._writes if each.names and not each.committed), write]
        transaction.on_commit(write, alias)

    def changed_values(self, names: Collection[str]) -> dict[str, Any]:
        """Those that have changed since the instance was read, so that a stale copy undoes nothing."""
        loaded, current = self.as_loaded or {}, vars(self)
        undone = {name for write in self._rolled_back() for name in write.names}
        return {
            name: current[name]
            for name in names
            if name in current and (name in undone or differs(current[name], loaded.get(name, ...)))
        }

    def _rolled_back(self) -> list[_Write]:
        writes = [write for write in self._writes if not write.committed]
        aliases = {write.alias for write in writes}
        awaited = {id(entry[1]) for alias in aliases for entry in connections[alias].run_on_commit}
        return [write for write in writes if id(write) not in awaited]

    @classmethod
    def edited_model(cls) -> type[Any]:
        """`PeriodicTask` or `Calendar`, also for a project's subclass of it."""
        return next(base for base in cls.__mro__ if EditedModel in base.__bases__)

    @classmethod
    @cache
    def edited_names(cls) -> frozenset[str]:
        return frozenset(field.name for field in cls.edited_model()._meta.concrete_fields)

    @classmethod
    def writer(cls) -> Writer:
        config: Any = apps.get_app_config("tickwheel")
        return config.writers[cls.edited_model()]  # type: ignore[no-any-return]


@contextmanager
def deleting(model: type, ids: Iterable[int]) -> Iterator[None]:
    """Marks rows as prepared for deletion, so that a cascade to a subclass does not prepare them again."""
    token = _being_deleted.set(_being_deleted.get() | {(model, row_id) for row_id in ids})
    try:
        yield
    finally:
        _being_deleted.reset(token)


def _prepare_for_cascade(instance: EditedModel, using: str, **kwargs: Any) -> None:
    """A cascade from a subclass's foreign key deletes the row without calling any `delete()`."""
    model = instance.edited_model()
    if (model, instance.id) not in _being_deleted.get():
        instance.writer().prepare_to_delete(models.QuerySet(model, using=using), [instance.id])


def _watch_subclass(sender: type[models.Model], **kwargs: Any) -> None:
    """Only subclasses with a table get the receiver, as it makes Django load each row that it deletes."""
    if issubclass(sender, EditedModel) and not sender._meta.proxy:
        parents = (parent._meta.concrete_model for parent in sender._meta.parents)
        if sender.edited_model() in parents:
            pre_delete.connect(_prepare_for_cascade, sender)


class_prepared.connect(_watch_subclass)
