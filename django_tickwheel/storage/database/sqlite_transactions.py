"""Lets the project's SQLite transactions begin without the write lock, and still write beside a node.

Once a transaction has read, SQLite refuses its first write, without waiting, if anyone else is writing or has
committed since. A node does both all the time. Such a transaction has changed nothing yet, so it is begun
again with the write lock. It goes on if its reads of the project's tables give the same rows as before,
since it cannot then tell the difference. Otherwise the conflict is real, and it fails as SQLite meant it to.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from copy import copy
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import Any
from weakref import WeakSet

from django.db import OperationalError
from django.db.backends.sqlite3.base import SQLiteCursorWrapper

from django_tickwheel.models import PeriodicTask

_OWN_TABLES = f"{PeriodicTask._meta.app_label}_"
# Nodes change Tickwheel's rows all the time, and an edit reads them again under the lock. Chance and the time
# differ in any case. For a query with any of these, the project's tables that it names are compared whole.
_UNREPEATABLE = re.compile(rf"\b{_OWN_TABLES}|\b(?:rand|uuid)\w*\(|'now'|\bcurrent_(?:date|time)", re.I)
# The same goes for a query that is made more often than this, to bound a comparison's memory and time.
_MOST_REPEATS = 1000
_KEEPS_DATA = re.compile(r"\s*(?:select|savepoint|release|rollback)\b", re.I)
_EMPTY_WRITE = f"DELETE FROM {PeriodicTask._meta.db_table} WHERE 0"


def watch(connection: Any) -> None:
    if _watcher_of(connection) is None:
        connection.execute_wrappers.insert(0, _Watcher())  # The project's own are popped from the end.


def take_write_lock(connection: Any) -> None:
    """Take the write lock. Call this in a transaction, before reading what is about to be changed."""

    def write() -> None:
        with connection.wrap_database_errors:
            connection.connection.execute(_EMPTY_WRITE)

    if watcher := _watcher_of(connection):
        watcher.attempt(connection, write, _EMPTY_WRITE)
        watcher.transaction = None
    else:
        write()


class _Watcher:
    """An execute wrapper. It only takes notes, until SQLite refuses a write."""

    def __init__(self) -> None:
        self.transaction: _Reading | None = None
        self._cursors: WeakSet[Any] = WeakSet()

    def __call__(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        connection, cursor = context["connection"], context["cursor"]
        if many:
            params = list(params)  # A first attempt would use up part of an iterator.
        self._cursors.discard(cursor)
        result = self.attempt(connection, partial(execute, sql, params, many, context), sql)
        if has_rows := cursor.cursor.description is not None:
            self._cursors.add(cursor)
        if sql[:5].upper() == "BEGIN":
            is_deferred = sql.upper() in ("BEGIN", "BEGIN DEFERRED")
            self.transaction = _Reading(connection.connection) if is_deferred else None
        elif self.transaction and many:
            self.transaction = None if params else self.transaction
        elif self.transaction:
            self.transaction.note(sql, copy(params), has_rows)
        return result

    def attempt(self, connection: Any, statement: Callable[[], Any], sql: str) -> Any:
        if self.transaction and not self.transaction.is_still_reading(connection.connection):
            self.transaction = None
        transaction = self.transaction
        if transaction and transaction.conflict and not _KEEPS_DATA.match(sql):
            raise OperationalError(transaction.conflict)
        try:
            return statement()
        except OperationalError as error:
            if not _is_busy(error):
                raise
            with connection.wrap_database_errors:
                if not self._catch_up(connection.connection, str(error)):
                    raise
        return statement()

    def _catch_up(self, driver: sqlite3.Connection, refusal: str) -> bool:
        """Leave the old snapshot, and say whether the statement should be tried again."""
        # With no WAL no node has ever run here, and this is between the project's own connections.
        if driver.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            return False
        if not driver.in_transaction:
            return self._finish_reads()
        if self.transaction is None or not self.transaction.reads:
            return False
        self._finish_reads()
        if not self.transaction.begin_again(refusal):
            return False
        self.transaction = None
        return True

    def _finish_reads(self) -> bool:
        """Fetch the rest of each half-read query, which holds on to its snapshot. Says if there was one."""
        found = False
        while self._cursors:
            wrapper = self._cursors.pop()
            with suppress(sqlite3.ProgrammingError):  # The cursor is closed.
                if rows := wrapper.cursor.fetchall():
                    wrapper.cursor, found = _ReadAhead(wrapper.cursor, rows), True
        return found


class _Reading:
    """A transaction that has changed no row so far."""

    def __init__(self, driver: sqlite3.Connection) -> None:
        self._driver = driver
        self._changes = driver.total_changes
        self._steps: list[tuple[str, Any]] = []  # These statements gave no rows. Most are savepoints.
        self.reads: dict[str, list[Any]] = {}
        self.conflict = ""

    def is_still_reading(self, driver: sqlite3.Connection) -> bool:
        return driver is self._driver and driver.in_transaction and driver.total_changes == self._changes

    def note(self, sql: str, params: Any, has_rows: bool) -> None:
        if not has_rows:
            self._steps.append((sql, params))
        elif len(repeats := self.reads.setdefault(sql, [])) <= _MOST_REPEATS:
            repeats.append(params)

    def begin_again(self, refusal: str) -> bool:
        """Restart with the write lock. Returns False, and forbids writing, if the reads have changed."""
        queries = list(self._queries_to_compare())
        before = self._digest(queries)
        self.conflict = refusal
        self._driver.rollback()
        try:
            self._begin("BEGIN IMMEDIATE")
            if self._digest(queries) == before:
                self.conflict = ""
        finally:
            if self.conflict:
                self._driver.rollback()
                self._begin("BEGIN")
        return not self.conflict

    def _begin(self, begin: str) -> None:
        for sql, params in [(begin, None), *self._steps]:
            self._execute(sql, params).close()

    def _queries_to_compare(self) -> Iterator[tuple[str, Any]]:
        texts: set[str] = set()
        for sql, repeats in self.reads.items():
            if len(repeats) > _MOST_REPEATS or _UNREPEATABLE.search(sql):
                texts.add(sql.lower())
            else:
                yield from ((sql, params) for params in repeats)
        text = " ".join(texts)
        for (name,) in self._driver.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"):
            if not name.startswith(_OWN_TABLES) and re.search(rf"\b{re.escape(name.lower())}\b", text):
                yield 'SELECT * FROM "{}"'.format(name.replace('"', '""')), None

    def _digest(self, queries: list[tuple[str, Any]]) -> bytes:
        digest = blake2b()
        for sql, params in queries:
            with closing(self._execute(sql, params)) as cursor:
                for row in cursor:
                    digest.update(repr(row).encode())
            digest.update(b";")
        return digest.digest()

    def _execute(self, sql: str, params: Any) -> sqlite3.Cursor:
        """Execute with Django's placeholders, but past the execute wrappers and the query log."""
        cursor = self._driver.cursor(SQLiteCursorWrapper)
        cursor.execute(sql, params)
        return cursor


class _ReadAhead:
    """Stands in for a cursor whose remaining rows have been fetched."""

    def __init__(self, cursor: Any, rows: list[Any]) -> None:
        self._cursor = cursor
        self._rows: Iterator[Any] = iter(rows)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("execute"):
            self._rows = self._cursor
        return getattr(self._cursor, name)

    def __iter__(self) -> Iterator[Any]:
        return self._rows

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self._rows, size or self._cursor.arraysize))

    def fetchall(self) -> list[Any]:
        return list(self._rows)


def _watcher_of(connection: Any) -> _Watcher | None:
    return next((each for each in connection.execute_wrappers if isinstance(each, _Watcher)), None)


def _is_busy(error: OperationalError) -> bool:
    return getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY")
