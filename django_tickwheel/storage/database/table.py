"""Reads and writes batches of a model's rows with one statement each, which the ORM does not offer.

A batch is given by column. One that is the same in every row is sent once, and may be given as one value.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from django.db import connections, models

from django_tickwheel.storage.database.dialects import DIALECTS, Kind, Sql

Columns = Mapping[str, Sequence[Any]]

_KINDS = {
    "BooleanField": Kind.FLAG,
    "CharField": Kind.TEXT,
    "TextField": Kind.TEXT,
    "DateTimeField": Kind.INSTANT,
    "DurationField": Kind.SPAN,
    "JSONField": Kind.JSON,
}
_MOST_ROWS = 5000
_MOST_CHARACTERS = 2_000_000  # even escaped, under MariaDB's default packet limit


class Table:
    def __init__(self, model: type[models.Model], alias: str) -> None:
        self.alias = alias
        connection = connections[alias]
        self.dialect = DIALECTS[connection.vendor]
        self.name = connection.ops.quote_name(model._meta.db_table)
        fields = model._meta.concrete_fields
        self._kinds = {field.attname: _KINDS.get(field.get_internal_type(), Kind.INTEGER) for field in fields}
        self.column = {field.attname: connection.ops.quote_name(field.column or "") for field in fields}

    def reading(self, *names: str) -> list[str]:
        return [self.dialect.read(self._kinds[name], self.column[name]) for name in names]

    def select(self, columns: Sequence[str], where: str, params: Sequence[Any] = ()) -> Sequence[Any]:
        with connections[self.alias].cursor() as cursor:
            return self.dialect.select(cursor, columns, f"FROM {self.name} WHERE {where}", list(params))

    def select_among(
        self,
        columns: Sequence[str],
        name: str,
        values: Collection[Any],
        rest: str = "",
        params: Sequence[Any] = (),
    ) -> Sequence[Any]:
        if len(values) > _MOST_ROWS:
            ordered = sorted(values)  # so that everyone locks in the same order
            parts = (ordered[start : start + _MOST_ROWS] for start in range(0, len(ordered), _MOST_ROWS))
            return [row for part in parts for row in self.select_among(columns, name, part, rest, params)]
        if not values:
            return []
        among, among_params = self.dialect.among(self.column[name], values)
        return self.select(columns, among + rest, [*among_params, *params])

    def insert(self, columns: Columns, owner: str | None = None) -> list[int]:
        """With an `owner`, returns the new ids in order.

        MySQL tells only the first. The rest are read back by that column, so no other transaction may be
        adding rows with the same values in it.
        """
        ids: list[int] = []
        with connections[self.alias].cursor() as cursor:
            for part, values, batch in self._statements(columns, leading := next(iter(columns))):
                names = ", ".join(self.column[name] for name in values)
                sql = (
                    f"INSERT INTO {self.name} ({names}) SELECT {', '.join(sql for sql, _ in values.values())}"
                )
                params = [param for _, own in values.values() for param in own] + batch[1]
                count = len(part[leading])
                new = self.dialect.insert(cursor, f"{sql} FROM {batch[0]}", params, count)
                if owner and len(new) < count:
                    rows = self.select_among(["id"], owner, set(part[owner]), " AND id >= %s", new)
                    new = sorted(row[0] for row in rows)
                ids += new
        return ids

    def update(self, columns: Columns, condition: str = "", params: Sequence[Any] = ()) -> None:
        """Rows are matched by the column `id`. The condition calls the table `t`."""
        with connections[self.alias].cursor() as cursor:
            for _, values, batch in self._statements(columns, "id"):
                match = f"t.id = {values.pop('id')[0]}{condition}"
                assignments = ", ".join(f"{self.column[name]} = {sql}" for name, (sql, _) in values.items())
                own = [param for _, own in values.values() for param in own]
                sql, all_params = self.dialect.update(self.name, (assignments, own), batch, match)
                cursor.execute(sql, [*all_params, *params])

    def delete(self, ids: Collection[int]) -> int:
        if not ids:
            return 0
        among, params = self.dialect.among("id", ids)
        with connections[self.alias].cursor() as cursor:
            cursor.execute(f"DELETE FROM {self.name} WHERE {among}", params)
            return int(cursor.rowcount)

    def _statements(self, columns: Columns, leading: str) -> Iterator[tuple[Columns, dict[str, Sql], Sql]]:
        """For each statement: its rows, the SQL for each column's value, and the batch that it reads."""
        dialect, count = self.dialect, len(columns[leading])
        varying = [leading] + [n for n, v in columns.items() if n != leading and v.count(v[0]) != len(v)]
        if 0 < count <= _MOST_ROWS:
            kinds = [self._kinds[name] for name in varying]
            encoded = [dialect.encode(kind, columns[name]) for name, kind in zip(varying, kinds, strict=True)]
            source, params, references = dialect.batch(kinds, encoded)
            if count == 1 or sum(map(len, params)) <= _MOST_CHARACTERS:
                values = {
                    name: (dialect.write(kind, reference), list[Any]())
                    for name, kind, reference in zip(varying, kinds, references, strict=True)
                }
                for name, column in columns.items():
                    if name not in values:
                        kind = self._kinds[name]
                        values[name] = dialect.write(kind, "%s"), list(dialect.encode(kind, column[:1]))
                yield columns, values, (source, params)
                return
        size = min(_MOST_ROWS, (count + 1) // 2)
        for start in range(0, count, size or 1):
            yield from self._statements(
                {n: v[start : start + size] or v for n, v in columns.items()}, leading
            )
