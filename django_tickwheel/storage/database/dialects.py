"""How each database takes a whole batch as a table, and gives times back as integers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from django.db.backends.utils import CursorWrapper

from django_tickwheel.engine.stores import Locking
from django_tickwheel.instants import SECOND, Micros, to_datetime, to_timedelta

Sql = tuple[str, list[Any]]

# Unlike `compact_json`, this skips the check for cycles, which would cost every row of a batch.
to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class Kind(Enum):
    """What a column holds. The engine sees integers for INSTANT and SPAN, and JSON as text."""

    INTEGER = auto()
    FLAG = auto()
    TEXT = auto()
    INSTANT = auto()
    SPAN = auto()
    JSON = auto()


_NUMERIC = (Kind.INTEGER, Kind.INSTANT, Kind.SPAN)


class Dialect(ABC):
    lock = ""
    try_lock = ""
    now = ""  # This is the server's time, where there is a server.
    returns_all_ids = True
    size = "length({})"  # This is about how many bytes a column's value takes.

    def locking(self, lock: Locking | None) -> str:
        return "" if lock is None else self.lock if lock == "wait" else self.try_lock

    def first_of_each_group(self, table: str, index: str, group: Sequence[str], by: str) -> str:
        """SQL for each group's least `by`. It jumps from group to group in an index on those columns."""
        columns = [*group, by]
        order = ", ".join(f"n.{column}" for column in columns)
        first = f"SELECT n.id FROM {table} n WHERE n.{by} IS NOT NULL {{}} ORDER BY {order} LIMIT 1"
        # SQLite would walk the whole group for a plain `>`, so this names the last place in it.
        beyond = f"AND ({order}) >= ({', '.join(f'r.{column}' for column in group)}, {2**63 - 1})"
        of_head = f"FROM {table} r WHERE r.id = heads.id"
        return (
            f"WITH RECURSIVE heads(id) AS (SELECT ({first.format('')}) UNION ALL "
            f"SELECT (SELECT ({first.format(beyond)}) {of_head}) FROM heads WHERE id IS NOT NULL) "
            f"SELECT {', '.join(f'(SELECT r.{column} {of_head})' for column in columns)} "
            "FROM heads WHERE id IS NOT NULL"
        )

    def mark_transaction(self, table: str, number: int) -> str:
        """A further condition for a statement, which is true and lets `abort_marked` find its transaction."""
        return ""

    def abort_marked(self, table: str, numbers: Collection[int]) -> str | None:
        """The statement that aborts the transactions with these marks, if the database has one."""
        return None

    def by_index(self, table: str, index: str) -> str:
        """The table, for a query that a planner might answer from the wrong index."""
        return table

    def parameter(self, kind: Kind, value: Any) -> Any:
        """One value, as a statement takes it."""
        return _as_text(value) if kind is Kind.INSTANT and value is not None else value

    @abstractmethod
    def read(self, kind: Kind, column: str) -> str: ...

    def pack(self, columns: list[tuple[Kind, Sequence[Any]]]) -> list[str]:
        """A batch as the parameters that `unpack` reads."""
        encoded = (
            [self.parameter(kind, value) for value in values] if kind in (Kind.INSTANT, Kind.FLAG) else values
            for kind, values in columns
        )
        return [to_json(list(zip(*encoded, strict=True)))]

    @abstractmethod
    def unpack(self, kinds: list[Kind]) -> tuple[str, list[str]]:
        """A table expression over a packed batch, and the SQL for each of its columns."""

    @abstractmethod
    def among(self, column: str, values: Collection[int] | Collection[str]) -> Sql: ...

    @abstractmethod
    def insert(self, cursor: CursorWrapper, sql: str, params: list[Any], count: int) -> Sequence[int]:
        """Run the insert. Returns the new ids in order, or on MySQL only the first."""

    def update(self, table: str, assignments: Sql, batch: Sql, condition: str) -> Sql:
        sql = f"UPDATE {table} AS t SET {assignments[0]} FROM {batch[0]} WHERE {condition}"
        return sql, assignments[1] + batch[1]

    def select(
        self, cursor: CursorWrapper, columns: Sequence[str], rest: str, params: list[Any]
    ) -> Sequence[Any]:
        cursor.execute(f"SELECT {', '.join(columns)} {rest}", params)
        return cursor.fetchall()  # type: ignore[no-any-return]


class PostgreSQL(Dialect):
    lock = " FOR NO KEY UPDATE"
    try_lock = " FOR NO KEY UPDATE SKIP LOCKED"
    now = "(extract(epoch from clock_timestamp()) * 1000000)::bigint"
    size = "pg_column_size({})"  # Unlike the text's length, this is known without reading the value.

    _FROM_BATCH = {
        Kind.FLAG: "{}::boolean",
        Kind.INSTANT: "timestamptz 'epoch' + {} * interval '1 microsecond'",
        Kind.SPAN: "{} * interval '1 microsecond'",
        Kind.JSON: "{}::json",  # A jsonb column converts it on assignment.
    }

    def mark_transaction(self, table: str, number: int) -> str:
        return f" AND pg_try_advisory_xact_lock_shared('{table}'::regclass::oid::int, {number % 2**31:d})"

    def abort_marked(self, table: str, numbers: Collection[int]) -> str | None:
        marks = ", ".join(f"{number % 2**31:d}" for number in numbers)
        return (
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
            f"WHERE locktype = 'advisory' AND objsubid = 2 AND classid = '{table}'::regclass "
            f"AND objid IN ({marks}) AND datname = current_database() AND usename = current_user "
            "AND pid <> pg_backend_pid()"
        )

    def parameter(self, kind: Kind, value: Any) -> Any:
        if value is None:
            return None
        if kind is Kind.INSTANT:
            return to_datetime(value)
        return to_timedelta(value) if kind is Kind.SPAN else value

    def read(self, kind: Kind, column: str) -> str:
        if kind in (Kind.INSTANT, Kind.SPAN):
            return f"(CASE WHEN isfinite({column}) THEN extract(epoch from {column}) * 1000000 END)::bigint"
        return f"{column}::text" if kind is Kind.JSON else column

    def pack(self, columns: list[tuple[Kind, Sequence[Any]]]) -> list[str]:
        return [number_array(values) if kind in _NUMERIC else to_json(values) for kind, values in columns]

    def unpack(self, kinds: list[Kind]) -> tuple[str, list[str]]:
        sources = (
            "unnest(%s::bigint[])" if k in _NUMERIC else "json_array_elements_text(%s::json)" for k in kinds
        )
        names = [f"c{index}" for index in range(len(kinds))]
        values = [self._FROM_BATCH.get(kind, "{}").format(f"v.c{index}") for index, kind in enumerate(kinds)]
        return f"ROWS FROM ({', '.join(sources)}) AS v({', '.join(names)})", values

    def among(self, column: str, values: Collection[int] | Collection[str]) -> Sql:
        if isinstance(next(iter(values)), int):
            return f"{column} = ANY(%s::bigint[])", [number_array(list(values))]
        return f"{column} = ANY(%s::text[])", [list(values)]

    def insert(self, cursor: CursorWrapper, sql: str, params: list[Any], count: int) -> Sequence[int]:
        cursor.execute(f"{sql} RETURNING id", params)
        return [row[0] for row in cursor.fetchall()]

    def update(self, table: str, assignments: Sql, batch: Sql, condition: str) -> Sql:
        # Naming the ids a second time keeps any plan from reading rows outside the batch.
        sql, params = super().update(table, assignments, batch, f"t.id = ANY(%s::bigint[]) AND {condition}")
        return sql, [*params, batch[1][0]]


class SQLite(Dialect):
    """SQLite has no row locks: a transaction that has the write lock is the only writer."""

    def read(self, kind: Kind, column: str) -> str:
        if kind is Kind.INSTANT:
            seconds = f"round((julianday(substr({column}, 1, 19)) - 2440587.5) * 86400)"
            return f"CAST({seconds} AS INTEGER) * 1000000 + CAST(substr({column}, 21, 6) AS INTEGER)"
        # Any column can hold any type here, if someone writes it by SQL.
        return f"CAST({column} AS {'TEXT' if kind in (Kind.TEXT, Kind.JSON) else 'INTEGER'})"

    def unpack(self, kinds: list[Kind]) -> tuple[str, list[str]]:
        return "json_each(%s) AS v", [f"json_extract(v.value, '$[{index}]')" for index in range(len(kinds))]

    def among(self, column: str, values: Collection[int] | Collection[str]) -> Sql:
        return f"{column} IN (SELECT value FROM json_each(%s))", [to_json(list(values))]

    def insert(self, cursor: CursorWrapper, sql: str, params: list[Any], count: int) -> Sequence[int]:
        cursor.execute(sql, params)
        return range(cursor.lastrowid - count + 1, cursor.lastrowid + 1)

    def select(
        self, cursor: CursorWrapper, columns: Sequence[str], rest: str, params: list[Any]
    ) -> Sequence[Any]:
        # Fetch one row of JSON. The driver gives up the GIL at each row, and it is slow to get back.
        named = ", ".join(f"{column} AS c{index}" for index, column in enumerate(columns))
        names = ", ".join(f"c{index}" for index in range(len(columns)))
        cursor.execute(f"SELECT json_group_array(json_array({names})) FROM (SELECT {named} {rest})", params)
        return json.loads(cursor.fetchone()[0])  # type: ignore[no-any-return]


class MySQL(Dialect):
    lock = " FOR UPDATE"
    try_lock = " FOR UPDATE SKIP LOCKED"
    now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    returns_all_ids = False

    def by_index(self, table: str, index: str) -> str:
        return f"{table} FORCE INDEX ({index})"

    def first_of_each_group(self, table: str, index: str, group: Sequence[str], by: str) -> str:
        """A plain GROUP BY, as MySQL jumps from group to group by itself."""
        columns = ", ".join(group)
        source = self.by_index(table, index)
        return f"SELECT {columns}, MIN({by}) FROM {source} WHERE {by} >= 0 GROUP BY {columns}"

    def parameter(self, kind: Kind, value: Any) -> Any:
        return int(value) if kind is Kind.FLAG else super().parameter(kind, value)

    def read(self, kind: Kind, column: str) -> str:
        return f"TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {column})" if kind is Kind.INSTANT else column

    def unpack(self, kinds: list[Kind]) -> tuple[str, list[str]]:
        types = {Kind.TEXT: "LONGTEXT CHARACTER SET utf8mb4", Kind.INSTANT: "DATETIME(6)"}
        types[Kind.JSON] = types[Kind.TEXT]
        shape = ", ".join(f"c{i} {types.get(kind, 'BIGINT')} PATH '$[{i}]'" for i, kind in enumerate(kinds))
        return f"JSON_TABLE(%s, '$[*]' COLUMNS ({shape})) AS v", [f"v.c{i}" for i in range(len(kinds))]

    def among(self, column: str, values: Collection[int] | Collection[str]) -> Sql:
        return f"{column} IN %s", [tuple(values)]

    def insert(self, cursor: CursorWrapper, sql: str, params: list[Any], count: int) -> Sequence[int]:
        cursor.execute(sql, params)
        return [cursor.lastrowid]

    def update(self, table: str, assignments: Sql, batch: Sql, condition: str) -> Sql:
        # Any other plan would scan, and so wait for, rows outside the batch.
        join = f"{batch[0]} STRAIGHT_JOIN {table} AS t FORCE INDEX (PRIMARY)"
        return f"UPDATE {join} SET {assignments[0]} WHERE {condition}", batch[1] + assignments[1]


DIALECTS: dict[str, Dialect] = {"postgresql": PostgreSQL(), "sqlite": SQLite(), "mysql": MySQL()}


def number_array(numbers: Sequence[Any]) -> str:
    """A PostgreSQL array literal. JSON's list differs only in its brackets, and is much quicker to make."""
    return f"{{{to_json(numbers)[1:-1]}}}"


def _as_text(instant: Micros) -> str:
    """The instant as text, in the form that `InstantField` writes."""
    second, fraction = divmod(instant, SECOND)
    return f"{_second_as_text(second)}.{fraction:06d}" if fraction else _second_as_text(second)


@lru_cache(maxsize=1024)
def _second_as_text(second: int) -> str:
    return str(to_datetime(second * SECOND).replace(tzinfo=None))
