"""Sends the writes of a QuerySet of tasks or calendars to the model's `Writer`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from django.db import NotSupportedError, models
from django.db.models.deletion import Collector

from django_tickwheel.models.writes import Deleted, deleting

_BATCH = 500


class StoredId(int):
    """An id that a natural key led to. Unlike the other ids in a fixture, it is this database's own."""


class EditedQuerySet(models.QuerySet[Any]):
    def get_by_natural_key(self, key: str) -> Any:
        name = self.model.natural_field
        found = self.get(**{name: self.model.edited_model()(**{name: key}).natural_key()[0]})
        if found.pk == found.id:
            found.pk = StoredId(found.pk)
        found.id = StoredId(found.id)
        return found

    def update(self, **kwargs: Any) -> int:
        own, others = self._split(kwargs)
        rows, writer, count = self._for_writing("update"), self.model.writer(), 0
        with writer.transaction_on(rows.db):
            for ids in rows._batches_of_ids():
                if others:
                    ids = writer.update(rows, {row_id: {} for row_id in ids})  # This only locks them.
                    # Expressions must see the values from before, so they are worked out before any write.
                    rows_now = self._plain(rows.db, ids)
                    computed = evaluate(rows_now, dict.fromkeys(ids, own))
                    rows_now.update(**others)
                    count += len(writer.update(rows_now, computed))
                else:
                    count += len(writer.update(rows, dict.fromkeys(ids, own)))
        self._result_cache = None
        return count

    def delete(self) -> Deleted:
        rows, writer = self._for_writing("delete"), self.model.writer()
        with writer.transaction_on(rows.db):
            batches = [writer.prepare_to_delete(rows, ids) for ids in rows._batches_of_ids()]
            # The filter is not asked again, as preparing has changed what it may look at.
            collector = Collector(rows.db, origin=self)
            for ids in batches:
                collector.collect(self._plain(rows.db, ids))
            with deleting(self.model.edited_model(), [row_id for ids in batches for row_id in ids]):
                deleted = collector.delete()
        self._result_cache = None
        return deleted

    delete.queryset_only = True  # type: ignore[attr-defined]

    def bulk_update(self, objs: Iterable[Any], fields: Iterable[str], batch_size: int | None = None) -> int:
        objs, (own, others) = list(objs), self._split(dict.fromkeys(fields))
        if not (own or others) or any(each.pk is None for each in objs):
            raise ValueError("bulk_update() needs field names, and objects that have a primary key.")
        alias, writer, count = self._alias, self.model.writer(), 0
        rows = self.using(alias)
        with writer.transaction_on(alias):
            for start in range(0, len(objs), _BATCH):
                batch = {each.id: each for each in reversed(objs[start : start + _BATCH])}
                ids = self._write_fields(rows, batch, own)
                if others:
                    self._plain(alias, ids).bulk_update([batch[i] for i in ids], list(others), batch_size)
                for row_id in ids:
                    batch[row_id].remember_values(own)
                    batch[row_id].remember_write(own, alias)
                count += len(ids)
        return count

    def bulk_create(
        self,
        objs: Iterable[Any],
        batch_size: int | None = None,
        ignore_conflicts: bool = False,
        update_conflicts: bool = False,
        update_fields: Iterable[str] | None = None,
        unique_fields: Iterable[str] | None = None,
    ) -> list[Any]:
        """A conflict is a stored row with the same natural key."""
        if self.model._meta.concrete_model is not self.model.edited_model():
            raise ValueError("bulk_create() cannot write a model that has several tables. Use save().")
        if ignore_conflicts and update_conflicts:
            raise ValueError("Give only one of ignore_conflicts and update_conflicts.")
        objs, alias, writer = list(objs), self._alias, self.model.writer()
        names = list(self._split(dict.fromkeys(update_fields or ()))[0])
        with writer.transaction_on(alias):
            new, known = objs, dict[int, Any]()
            if ignore_conflicts or update_conflicts:
                new, known = self._split_by_conflict(objs, drop_repeats=ignore_conflicts)
            if update_conflicts:
                self._write_fields(models.QuerySet(self.model, using=alias), known, names)
            writer.insert(new, alias)
            for row_id, each in known.items() if update_conflicts else ():
                each.id, each._state.adding = row_id, False
                each.refresh_from_db(alias)
        for each in new:
            each._state.adding, each._state.db = False, alias
        return objs

    def update_or_create(
        self, defaults: Any = None, create_defaults: Any = None, **kwargs: Any
    ) -> tuple[Any, bool]:
        # Django's own transaction would be at the project's isolation level.
        with self.model.writer().transaction_on(self._alias):
            return super().update_or_create(defaults, create_defaults, **kwargs)

    @property
    def _alias(self) -> str:
        return self.select_for_update().db  # This makes the router choose as for a write.

    def _plain(self, alias: str, ids: Iterable[int]) -> "models.QuerySet[Any]":
        return models.QuerySet(self.model, using=alias).filter(id__in=ids)

    def _write_fields(
        self, rows: "models.QuerySet[Any]", objs: Mapping[int, Any], names: Collection[str]
    ) -> list[int]:
        values = {row_id: {name: getattr(each, name) for name in names} for row_id, each in objs.items()}
        return list(self.model.writer().update(rows, values))

    def _for_writing(self, action: str) -> "EditedQuerySet":
        if self.query.is_sliced:
            raise TypeError(f"{action}() is not possible once a slice has been taken.")
        if self.query.combinator:
            raise NotSupportedError(f"{action}() is not possible after {self.query.combinator}().")
        return self.using(self._alias)

    def _batches_of_ids(self) -> Iterator[list[int]]:
        ids = list(dict.fromkeys(self.order_by(self.model.natural_field).values_list("id", flat=True)))
        return (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))

    def _split_by_conflict(self, objs: list[Any], *, drop_repeats: bool) -> tuple[list[Any], dict[int, Any]]:
        """The new objects, and the objects that have a row, by its id."""
        name, keys = self.model.natural_field, [each.natural_key()[0] for each in objs]
        rows: models.QuerySet[Any] = models.QuerySet(self.model, using=self._alias)
        stored: dict[str, int] = {}
        for start in range(0, len(keys), _BATCH):
            stored.update(
                rows.filter(**{f"{name}__in": keys[start : start + _BATCH]}).values_list(name, "id")
            )
        new, known, seen = [], {}, set()
        for key, each in zip(keys, objs, strict=True):
            if key in stored:
                known[stored[key]] = each
            elif not (drop_repeats and key in seen):
                new.append(each)
            seen.add(key)
        return new, known

    def _split(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values of the fields that the engine writes, and the values of a subclass's own fields."""
        own, others, edited = dict[str, Any](), dict[str, Any](), self.model.edited_names()
        for name, value in values.items():
            (own if self.model._meta.get_field(name).name in edited else others)[name] = value
        return own, others


def evaluate(
    rows: "models.QuerySet[Any]", values: Mapping[int, Mapping[str, Any]]
) -> dict[int, dict[str, Any]]:
    """The values by id, with any expression worked out. Ids that are not among `rows` are left out."""
    # An `update()` has the same expressions for all its rows, so they take one query.
    groups: dict[tuple[tuple[str, int], ...], list[int]] = {}
    for row_id, given in values.items():
        shape = tuple((name, id(v)) for name, v in given.items() if hasattr(v, "resolve_expression"))
        groups.setdefault(shape, []).append(row_id)
    found = {}
    for shape, ids in groups.items():
        expressions = {name: values[ids[0]][name] for name, _identity in shape}
        for row_id, *results in rows.filter(id__in=ids).order_by().values_list("id", *expressions.values()):
            found[row_id] = {**values[row_id], **dict(zip(expressions, results, strict=True))}
    return found
