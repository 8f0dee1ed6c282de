"""Prepares a node's statements on PostgreSQL, where planning a small one takes longer than running it.

It needs psycopg 3 and a session of its own, so a node behind a pooler does without.
"""

from time import monotonic
from typing import Any

# A plan goes by the tables' sizes, and those can grow a thousandfold before the statistics are renewed.
_PLAN_SECONDS = 5


class PreparedStatements:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._planned_at = monotonic()
        connection.connection.prepare_threshold = 1
        # The server would go on planning any statement whose limit is a parameter.
        self._execute("SET plan_cache_mode = force_generic_plan")

    def cursor(self) -> Any:
        """Django's own cursors put the parameters into the text, so they can prepare nothing."""
        connection = self._connection
        if monotonic() > self._planned_at + _PLAN_SECONDS:
            self._planned_at = monotonic()
            self._execute("DISCARD PLANS")
        with connection.wrap_database_errors:
            return connection.make_cursor(connection.Database.Cursor(connection.connection))

    def _execute(self, sql: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
