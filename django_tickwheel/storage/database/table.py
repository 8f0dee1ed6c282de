"""Reads and writes batches of a model's rows with one statement each, which the ORM does not offer.

A batch is given by column. One that is the same in every row is sent once, and may be given as one value.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple

from django.db import connections, models
from django.db.backends.utils import CursorWrapper

from django_tickwheel.instants import Micros
from django_tickwheel.storage.database.connections import execute_soon, node_cursor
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
_TEXTS = (Kind.TEXT, Kind.JSON)
_MOST_ROWS = 5000
_MOST_CHARACTERS = 2_000_000  # Even escaped, this is under MariaDB's default packet limit.


class _Part(NamedTuple):
    """As much of a batch as fits in one statement. A single row has only constants."""

    columns: Columns
    rows: int
    varying: tuple[str, ...]
    batch: list[Any]
    constants: dict[str, Any]


class Table:
    def __init__(self, model: type[models.Model], alias: str) -> None:
        self.alias = alias
        connection = connections[alias]
        self.dialect = DIALECTS[connection.vendor]
        self.name = connection.ops.quote_name(model._meta.db_table)
        fields = model._meta.concrete_fields
        self._kinds = {field.attname: _KINDS.get(field.get_internal_type(), Kind.INTEGER) for field in fields}
        self.column = {field.attname: connection.ops.quote_name(field.column or "") for field in fields}
        self._insert_sql = lru_cache(maxsize=256)(self._build_insert)
        self._update_sql = lru_cache(maxsize=256)(self._build_update)

    def reading(self, *names: str) -> list[str]:
        return [self.dialect.read(self._kinds[name], self.column[name]) for name in names]

    def instant(self, instant: Micros) -> Any:
        """The instant as a parameter, to compare a column with."""
        return self.dialect.parameter(Kind.INSTANT, instant)

    def select(self, columns: Sequence[str], where: str, params: Sequence[Any] = ()) -> Sequence[Any]:
        with self._cursor() as cursor:
            return self.dialect.select(cursor, columns, f"FROM {self.name} WHERE {where}", list(params))

    def select_soon(self, columns: Sequence[str], where: str) -> Callable[[], Sequence[Any]]:
        """A call that gives the rows. A node reads them with the transaction's next statement, if it can."""
        cursor = node_cursor(connections[self.alias])
        if cursor and cursor.keeps_each_answer:
            return cursor.hold_query(f"SELECT {', '.join(columns)} FROM {self.name} WHERE {where}")
        return partial(self.select, columns, where)

    def query(self, sql: str, params: Sequence[Any] | None = None) -> Sequence[Any]:
        with self._cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchall()  # type: ignore[no-any-return]

    def select_each(
        self, columns: Sequence[str], wheres: Sequence[str], params: Sequence[Any] = ()
    ) -> Sequence[Any]:
        """The rows of several queries, in one round trip."""
        names, named = _numbered(tuple(columns))
        parts = (f"SELECT * FROM (SELECT {named} FROM {self.name} WHERE {where}) AS part" for where in wheres)
        with self._cursor() as cursor:
            return self.dialect.select(
                cursor, names, f"FROM ({' UNION ALL '.join(parts)}) AS parts", list(params)
            )

    def select_among(
        self,
        columns: Sequence[str],
        name: str,
        values: Collection[Any],
        rest: str = "",
        params: Sequence[Any] = (),
    ) -> Sequence[Any]:
        if len(values) > _MOST_ROWS:
            ordered = sorted(values)  # Everyone then locks in the same order.
            parts = (ordered[start : start + _MOST_ROWS] for start in range(0, len(ordered), _MOST_ROWS))
            return [row for part in parts for row in self.select_among(columns, name, part, rest, params)]
        if not values:
            return []
        among, among_params = self.dialect.among(self.column[name], values)
        return self.select(columns, among + rest, [*among_params, *params])

    def insert(self, columns: Columns, owner: str | None = None) -> list[int]:
        """Insert a batch. With an `owner` column, it returns the new ids in order.

        MySQL tells only the first. The rest are read back by that column, so no other transaction may be
        adding rows with the same values in it.
        """
        ids: list[int] = []
        with self._cursor() as cursor:
            for part in self._split(columns, next(iter(columns))):
                given = {name: value for name, value in part.constants.items() if value is not None}
                sql, params = self._insert_sql(tuple(given), part.varying), [*given.values(), *part.batch]
                if owner is None:
                    cursor.execute(sql, params)
                    continue
                new = self.dialect.insert(cursor, sql, params, part.rows)
                if len(new) < part.rows:
                    found = self.select_among(["id"], owner, set(part.columns[owner]), " AND id >= %s", new)
                    new = sorted(row[0] for row in found)
                ids += new
        return ids

    def update(self, columns: Columns, condition: str = "", params: Sequence[Any] = ()) -> int:
        """Update rows by their `id`, and return how many matched. The condition calls the table `t`."""
        matched = 0
        with self._cursor() as cursor:
            for sql, own in self._updates(columns, condition):
                cursor.execute(sql, [*own, *params])
                matched += cursor.rowcount
        return matched

    def update_soon(self, columns: Columns) -> None:
        """Update locked rows by their `id`. Any error may be raised by the transaction's next statement."""
        for sql, params in self._updates(columns, ""):
            execute_soon(connections[self.alias], sql, params)

    def delete(self, ids: Collection[int]) -> int:
        if not ids:
            return 0
        among, params = self.dialect.among("id", ids)
        with self._cursor() as cursor:
            cursor.execute(f"DELETE FROM {self.name} WHERE {among}", params)
            return int(cursor.rowcount)

    def _cursor(self) -> CursorWrapper:
        connection = connections[self.alias]
        return node_cursor(connection) or connection.cursor()

    def _updates(self, columns: Columns, condition: str) -> Iterator[Sql]:
        # The id comes last, as its parameter does in the statement.
        columns = {name: values for name, values in columns.items() if name != "id"} | {"id": columns["id"]}
        for part in self._split(columns, "id"):
            assignments, source, row_id = self._update_sql(tuple(part.constants), part.varying)
            match, own = f"t.id = {row_id}{condition}", list(part.constants.values())
            if source:
                yield self.dialect.update(self.name, (assignments, own), (source, part.batch), match)
            else:
                yield f"UPDATE {self.name} AS t SET {assignments} WHERE {match}", own

    def _split(self, columns: Columns, leading: str) -> Iterator[_Part]:
        """Split a batch into statements. `leading` names a column that has a value for every row."""
        count = len(columns[leading])
        if 0 < count <= _MOST_ROWS and (part := self._as_one_part(columns, leading, count)):
            yield part
            return
        size = min(_MOST_ROWS, (count + 1) // 2)
        for start in range(0, count, size or 1):
            yield from self._split({n: v[start : start + size] or v for n, v in columns.items()}, leading)

    def _as_one_part(self, columns: Columns, leading: str, count: int) -> _Part | None:
        kinds, varying, batch = self._kinds, tuple[str, ...](), []
        if count > 1:
            differing = (n for n, v in columns.items() if n != leading and v.count(v[0]) != len(v))
            varying = (leading, *differing)
            # Packing a huge batch only to measure it could outlast the limit on idle transactions.
            texts = (columns[name] for name in varying if kinds[name] in _TEXTS)
            if sum(map(length_hint, chain.from_iterable(texts))) > _MOST_CHARACTERS:
                return None
            batch = self.dialect.pack([(kinds[name], columns[name]) for name in varying])
            if sum(map(len, batch)) > _MOST_CHARACTERS:
                return None
        parameter = self.dialect.parameter
        constants = {n: parameter(kinds[n], v[0]) for n, v in columns.items() if n not in varying}
        return _Part(columns, count, varying, batch, constants)

    def _build_insert(self, constant: tuple[str, ...], varying: tuple[str, ...]) -> str:
        into = f"INSERT INTO {self.name} ({', '.join(self.column[name] for name in constant + varying)})"
        marks = ["%s"] * len(constant)
        if not varying:
            return f"{into} VALUES ({', '.join(marks)})"
        source, values = self.dialect.unpack([self._kinds[name] for name in varying])
        return f"{into} SELECT {', '.join(marks + values)} FROM {source}"

    def _build_update(self, constant: tuple[str, ...], varying: tuple[str, ...]) -> tuple[str, str, str]:
        """The assignments, the batch as a table if there is one, and the SQL for a row's id."""
        source, references = self.dialect.unpack([self._kinds[n] for n in varying]) if varying else ("", [])
        values = dict.fromkeys(constant, "%s") | dict(zip(varying, references, strict=True))
        row_id = values.pop("id")
        return ", ".join(f"{self.column[name]} = {value}" for name, value in values.items()), source, row_id


@lru_cache(maxsize=16)
def _numbered(columns: tuple[str, ...]) -> tuple[list[str], str]:
    """Names for these expressions, and a select list that gives them those names."""
    names = [f"c{index}" for index in range(len(columns))]
    return names, ", ".join(map("{} AS {}".format, columns, names))
