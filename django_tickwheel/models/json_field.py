"""A JSON column that gives back what it was given.

MySQL's `json` rounds floats and large integers. PostgreSQL's `jsonb` turns `1e22` into an integer and `-0.0`
into zero. Both reorder keys. So the text is what is stored, and it is converted only to be compared.
"""

import json
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models.expressions import Col
from django.db.models.fields.json import JSONExact

if TYPE_CHECKING:
    JSONField = models.JSONField[Any, Any]
else:
    JSONField = models.JSONField


class ExactJSONField(JSONField):
    def db_type(self, connection: Any) -> str | None:
        if _is_mysql(connection):
            return "longtext"
        return "json" if connection.vendor == "postgresql" else super().db_type(connection)

    def cast_db_type(self, connection: Any) -> str | None:
        return models.JSONField().cast_db_type(connection)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        if value is None or hasattr(value, "as_sql"):
            return super().get_db_prep_save(value, connection)
        return json.dumps(value, ensure_ascii=False)

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if isinstance(value, list | dict | int | float):  # `raw()` has no cast, so psycopg has decoded it.
            return value
        return super().from_db_value(value, expression, connection)

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        return _ComparableColumn(alias, self, output_field)


@ExactJSONField.register_lookup
class _Exact(JSONExact):
    """SQLite and MariaDB compare the text, whose spacing depends on who wrote it."""

    def as_sqlite(self, compiler: Any, connection: Any, compact: str = "JSON") -> Any:
        if not self.rhs_is_direct_value():
            return self.as_sql(compiler, connection)
        sql, params = self.process_lhs(compiler, connection)
        return f"{compact}({sql}) = {compact}(%s)", (*params, json.dumps(self.rhs, ensure_ascii=False))

    def as_mysql(self, compiler: Any, connection: Any) -> Any:
        if _is_mysql(connection):
            return self.as_sql(compiler, connection)
        return self.as_sqlite(compiler, connection, "JSON_COMPACT")


class _ComparableColumn(Col):
    """A lookup sees the database's own JSON type, and a SELECT gives the stored text."""

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        sql, params = self.as_sql(compiler, connection)
        return f"{sql}::jsonb", params

    def as_mysql(self, compiler: Any, connection: Any) -> Any:
        sql, params = self.as_sql(compiler, connection)
        return (f"CAST({sql} AS JSON)" if _is_mysql(connection) else sql), params

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        if compiler.query.subquery:  # The outer query will compare it.
            return sql, params
        sql, params = self.as_sql(compiler, compiler.connection)
        # Psycopg would decode `json` before Django does, and DISTINCT cannot compare it.
        return (f"{sql}::text" if compiler.connection.vendor == "postgresql" else sql), params


def _is_mysql(connection: Any) -> bool:
    """MariaDB does not count, as its JSON is text already."""
    return bool(connection.vendor == "mysql" and not connection.mysql_is_mariadb)
