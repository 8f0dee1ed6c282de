"""Sends a node's statements to PostgreSQL in few round trips, and prepares them.

A statement whose answer is not needed yet is held back, and goes in one query with the next. So BEGIN travels
with a transaction's first read, and its last writes with COMMIT. The driver's pipeline mode would do the
same, but the server never times out a node that freezes within a pipeline, and it would keep its locks.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple

from django.db import Error
from django.db.backends.utils import CursorWrapper

_BEGIN, _COMMIT, _REPLAN = "BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT", "DISCARD PLANS"
# A plan goes by the tables' sizes, and those can grow a thousandfold before the statistics are renewed.
_PLAN_SECONDS = 5
_MOST_PREPARED = 200
# The server counts the time that a query takes to put together as idle, so large statements are not joined.
_MOST_HELD_CHARACTERS = 100_000
_IDLE = 0  # This is libpq's status for a session with no transaction.


class _Statement(NamedTuple):
    sql: str
    params: Sequence[Any] = ()
    rows: list[Any] | None = None  # Its answer is put here.


class NodeCursor(CursorWrapper):
    """The cursor of one of a node's own connections. It takes over that connection's transactions."""

    def __init__(self, connection: Any) -> None:
        super().__init__(None, connection)
        # Of a query with several statements, psycopg2 keeps only the last answer.
        self.keeps_each_answer = connection.Database.__name__ == "psycopg"
        self._held: list[_Statement] = []
        self._prepared: dict[str, str] | None = None  # This maps each statement to the SQL that runs it.
        self._planned_at = monotonic()
        self._reused = lru_cache(maxsize=_MOST_PREPARED)(self._new_driver_cursor)
        self._set_driver_autocommit = connection._set_autocommit
        connection._set_autocommit = self._set_autocommit
        connection._commit, connection._rollback = self._commit, self._rollback
        connection.execute_wrappers.append(self._send_held_first)

    def note_new_session(self) -> None:
        self._reused.cache_clear()
        self._prepared = None

    def start_preparing(self) -> None:
        """Planning a small statement takes longer than running it. This needs a session with no pooler."""
        # The server would go on planning any statement whose limit is a parameter.
        self._run("SET plan_cache_mode = force_generic_plan")
        self._prepared = {}

    def execute(self, sql: Any, params: Any = None) -> None:
        self._held.append(_Statement(sql, params or ()))
        self._send()

    def hold(self, sql: str, params: Sequence[Any] = ()) -> None:
        """Run a statement before the transaction's next one, which then raises any error."""
        self.db.validate_no_broken_transaction()  # Django would roll such a transaction back with no error.
        self._held.append(_Statement(sql, params))
        size = sum(len(value) for value in params if isinstance(value, str))
        if size > _MOST_HELD_CHARACTERS or not self.db.in_atomic_block:
            self._send()

    def hold_query(self, sql: str) -> Callable[[], Sequence[Any]]:
        """The same for a read. Returns a call that gives its rows, in this transaction."""
        rows: list[Any] = []
        self._held.append(statement := _Statement(sql, (), rows))

        def read() -> Sequence[Any]:
            if any(each is statement for each in self._held):
                self._send()
            return rows

        return read

    def close(self) -> None:
        """Free the rows, which may be large, and keep the cursor."""
        if (rows := getattr(self.cursor, "pgresult", None)) is not None:
            rows.clear()

    def _send(self) -> None:
        statements, self._held = self._held, []
        if self._prepared and monotonic() > self._planned_at + _PLAN_SECONDS:
            self._planned_at = monotonic()
            # It takes a snapshot, after which BEGIN could no longer choose the isolation level.
            statements.insert(1 if statements[0].sql == _BEGIN else 0, _Statement(_REPLAN))
        try:
            texts = self._prepare([each.sql for each in statements])
            self._run("; ".join(texts), [value for each in statements for value in each.params])
        except BaseException:
            # The held statements may never have left, so the transaction must not go on without them.
            if self.db.in_atomic_block:
                self.db.needs_rollback = True
            if self._prepared:
                self._prepared.clear()  # A migration may have spoilt one.
            raise
        for each in statements if self.keeps_each_answer else ():
            if each.rows is not None:
                each.rows.extend(self.cursor.fetchall())
            self.cursor.nextset()  # It stays on the last answer.

    def _run(self, sql: str, params: Sequence[Any] | None = None) -> None:
        self.cursor, sql = self._reused(sql)
        super().execute(sql, params)

    def _prepare(self, statements: list[str]) -> list[str]:
        if (prepared := self._prepared) is None:
            return statements
        if not 0 < len(prepared) < _MOST_PREPARED:
            self._run("DEALLOCATE ALL")
            self._prepared = prepared = {sql: sql for sql in (_BEGIN, _COMMIT, _REPLAN)}
        for sql in statements:
            if sql not in prepared:
                name, count = f"tickwheel_{len(prepared)}", sql.count("%s")
                self._run(f"PREPARE {name} AS {sql % tuple(f'${n + 1}' for n in range(count))}")
                prepared[sql] = f"EXECUTE {name}({', '.join(['%s'] * count)})" if count else f"EXECUTE {name}"
        return [prepared[sql] for sql in statements]

    def _new_driver_cursor(self, sql: str) -> tuple[Any, str]:
        # A psycopg cursor keeps its adapters only while it is given the very same string object.
        with self.db.wrap_database_errors:
            return self.db.create_cursor(), sql

    def _send_held_first(self, execute: Any, *args: Any) -> Any:
        """Keep the order of statements when one comes through another cursor, as the ORM's do."""
        if self._held:
            self._send()
        return execute(*args)

    # Django calls the next three in the place of the driver's, which stays in autocommit mode.

    def _set_autocommit(self, autocommit: bool) -> None:
        self._held = [] if autocommit else [_Statement(_BEGIN)]
        if autocommit:
            self._set_driver_autocommit(True)

    def _commit(self) -> None:
        try:
            self.execute(_COMMIT)
        except Exception:
            with suppress(Error):  # Django would not, after a value that the driver could not encode.
                self.db.rollback()
            raise

    def _rollback(self) -> None:
        self._held = []
        if self.db.connection is not None and self.db.connection.info.transaction_status != _IDLE:
            self._run("ROLLBACK")
