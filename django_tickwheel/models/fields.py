"""Columns and indexes that behave the same on every database."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor
from django.db.models.lookups import IContains, IStartsWith

from django_tickwheel.instants import as_project_time, in_utc
from django_tickwheel.models.local_time import LocalTime

if TYPE_CHECKING:
    DateTimeField = models.DateTimeField[Any, Any]
    CharField = models.CharField[str, str]
    BaseField = models.Field[Any, Any]
    ForeignKey = models.ForeignKey[Any, Any]
else:
    ForeignKey = models.ForeignKey
    DateTimeField, CharField, BaseField = models.DateTimeField, models.CharField, models.Field


class InstantField(DateTimeField):
    """A time that is stored in UTC even with `USE_TZ = False`, as local time repeats an hour each year."""

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        if not prepared:
            value = self.get_prep_value(value)
        if not isinstance(value, datetime):
            return value
        value = in_utc(value)
        return value if connection.features.supports_timezones else str(value.replace(tzinfo=None))

    def get_transform(self, lookup_name: str) -> Any:
        transform = super().get_transform(lookup_name)
        if transform is None or settings.USE_TZ:
            return transform
        return lambda column: transform(LocalTime(column))

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        """Without `USE_TZ` psycopg2 drops the offset, which tells the two passes of a repeated hour apart."""
        drops_offset = not settings.USE_TZ and compiler.connection.Database.__name__ == "psycopg2"
        makes_instances = compiler.query.default_cols and not compiler.query.subquery
        return (f"({sql})::text" if drops_offset and makes_instances else sql), params

    def from_db_value(self, value: Any, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        if isinstance(value, str) and connection.vendor == "postgresql":
            return as_project_time(datetime.fromisoformat(value))
        if not isinstance(value, datetime) or connection.features.supports_timezones:
            return value
        return as_project_time(value.replace(tzinfo=UTC))


class KeyField(CharField):
    """Text that is compared exactly. By default MySQL would take `job`, `JOB` and `jöb` for one key."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        parameters: Any = super().db_parameters(connection)
        if connection.vendor == "mysql":
            parameters["collation"] = "utf8mb4_bin"
        return parameters


class _IgnoringCase:
    def as_mysql(self: Any, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        sql, params = self.as_sql(compiler, connection)
        return f"{sql} COLLATE utf8mb4_general_ci", params


@KeyField.register_lookup
class _KeyIContains(_IgnoringCase, IContains):
    pass


@KeyField.register_lookup
class _KeyIStartsWith(_IgnoringCase, IStartsWith):
    pass


class _NoneIfGone(ForwardManyToOneDescriptor):  # type: ignore[type-arg]
    def get_object(self, instance: Any) -> Any:
        try:
            return super().get_object(instance)
        except ObjectDoesNotExist:
            return None


class LooseForeignKey(ForeignKey):
    """Gives `None` for a row that is gone, as the column may be cleared only later."""

    forward_related_accessor_class = _NoneIfGone

    def deconstruct(self) -> Any:
        name, _path, args, kwargs = super().deconstruct()
        return name, "django.db.models.ForeignKey", args, kwargs


class FormerField(BaseField):
    """A field with no column. It lets `loaddata` read the dumps of a version in which it had one."""

    def __init__(self) -> None:
        super().__init__(editable=False, blank=True, null=True, serialize=False)

    def get_attname_column(self) -> Any:
        return self.get_attname(), None

    def contribute_to_class(self, cls: Any, name: str, private_only: bool = False) -> None:
        super().contribute_to_class(cls, name, private_only=True)
        setattr(cls, name, None)


class SparseIndex(models.Index):
    """An index that is partial on the given databases, and whole on the others, where Django makes none."""

    def __init__(self, *, fields: list[str], name: str, only: models.Q, vendors: list[str]) -> None:
        super().__init__(fields=fields, name=name)
        self.only, self.vendors = only, vendors

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        condition = self.only if schema_editor.connection.vendor in self.vendors else None
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "only": self.only, "vendors": self.vendors}
