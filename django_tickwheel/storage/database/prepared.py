"""Prepares a node's statements on PostgreSQL, where planning a small one takes longer than running it.

It needs psycopg 3 and a session of its own, so a node behind a pooler does without.
"""

from functools import lru_cache
from time import monotonic
from typing import Any

from django.db.backends.utils import CursorWrapper

# A plan goes by the tables' sizes, and those can grow a thousandfold before the statistics are renewed.
_PLAN_SECONDS = 5


class PreparedCursor(CursorWrapper):
    """One cursor for the life of a connection. Django's own put the parameters into the statement's text."""

    def __init__(self, connection: Any) -> None:
        super().__init__(None, connection)
        self._planned_at = monotonic()
        self._reused = lru_cache(maxsize=connection.connection.prepared_max)(self._new_driver_cursor)
        connection.connection.prepare_threshold = 1
        # The server would go on planning any statement whose limit is a parameter.
        self._execute_plainly("SET plan_cache_mode = force_generic_plan")

    def execute(self, sql: Any, params: Any = None) -> Any:
        if monotonic() > self._planned_at + _PLAN_SECONDS:
            self._planned_at = monotonic()
            self._execute_plainly("DISCARD PLANS")
        self.cursor, sql = self._reused(sql)
        return super().execute(sql, params)

    def close(self) -> None:
        """Free the rows, which may be large, and keep the cursor."""
        if self.cursor is not None and self.cursor.pgresult is not None:
            self.cursor.pgresult.clear()

    def _new_driver_cursor(self, sql: str) -> tuple[Any, str]:
        # A psycopg cursor keeps its adapters only while it is given the very same string object.
        with self.db.wrap_database_errors:
            return self.db.Database.Cursor(self.db.connection), sql

    def _execute_plainly(self, sql: str) -> None:
        with self.db.cursor() as cursor:
            cursor.execute(sql)
