"""Other packages' tables, read by SQL so that those packages need not be installed."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from typing import Any

from django.conf import settings
from django.db import connections

from django_tickwheel.importers.entry import ImportFailed

LONGEST_VALUE = 512 * 1024

Row = dict[str, Any]


class Tables:
    def __init__(self, alias: str, naive_zone: tzinfo) -> None:
        """`naive_zone` is what the package takes stored times to be in when USE_TZ is off."""
        self._connection = connections[alias]
        self._names = set(self._connection.introspection.table_names(include_views=True))
        self._zone = self._connection.timezone if settings.USE_TZ else naive_zone

    def __contains__(self, table: str) -> bool:
        return table in self._names

    def rows(self, table: str, columns: str, *, large: str = "", optional: str = "") -> Iterator[Row]:
        """Names are separated by spaces. `optional` ones, which older releases lack, read as None."""
        connection, names = self._connection, [*columns.split(), *large.split()]
        if table not in self:
            raise ImportFailed(
                f"The database {connection.alias!r} has no table {table}. If it is in another, "
                "name that one with --database."
            )
        quote = connection.ops.quote_name
        with connection.cursor() as cursor:
            present = {each.name for each in connection.introspection.get_table_description(cursor, table)}
            if missing := sorted({*names} - present - {*optional.split()}):
                raise ImportFailed(f"The table {table} lacks {', '.join(missing)}. Is it fully migrated?")
            # SQLite's driver reads a damaged time as NULL, unless the column is part of an expression.
            plain = "+{}" if connection.vendor == "sqlite" else "{}"
            forms = dict.fromkeys(large.split(), f"SUBSTR({{}}, 1, {LONGEST_VALUE + 1})")
            selected = (forms.get(n, plain).format(quote(n)) if n in present else "NULL" for n in names)
            cursor.execute(f"SELECT {', '.join(selected)} FROM {quote(table)} ORDER BY {quote('id')}")
            while batch := cursor.fetchmany(500):
                yield from (dict(zip(names, values, strict=True)) for values in batch)

    def moment(self, value: Any) -> datetime | None:
        if value is None:
            return None
        moment: datetime = datetime.fromisoformat(value) if isinstance(value, str) else value
        return moment if moment.tzinfo else moment.replace(tzinfo=self._zone)


def whole(row: Row, column: str) -> Any:
    """The value of a `large` column, unless it was cut short."""
    if len(row[column] or "") > LONGEST_VALUE:
        raise ValueError(f"Its {column} column is over the limit of {LONGEST_VALUE // 1024} KiB.")
    return row[column]
