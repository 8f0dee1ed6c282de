"""A node's own connections: outside any pool, and quick to notice that they are dead."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from django.db import connections, router

from django_tickwheel.conf import read_settings
from django_tickwheel.deadlines import Deadline
from django_tickwheel.executors.connections import is_worker_thread
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database import sqlite_transactions
from django_tickwheel.storage.database.node_cursor import NodeCursor

# A statement gets this long to be answered, on a quick thread and on any other.
_QUICK_SECONDS, _SLOW_SECONDS = 10, 120

_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "postgresql": {
        "connect_timeout": 5,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 10_000,
    },
    "mysql": {"connect_timeout": 5},
}
# Statistics lag far behind these tables, so plans are pinned to hash joins and plain index scans, which take
# linear time whatever the sizes, and clear dead entries as they go.
_SCAN_SETTINGS = ("jit", "enable_seqscan", "enable_bitmapscan")
_PLANNER_SETTINGS = (*_SCAN_SETTINGS, "enable_nestloop", "enable_mergejoin", "enable_sort")


class TransactionLimits(NamedTuple):
    idle_seconds: int  # A node that freezes loses its locks after this long.
    lock_wait_ms: int
    pins_plans: bool


DISPATCHING = TransactionLimits(2, 100, True)
EDITING = TransactionLimits(10, 2000, False)


class _Private:
    """What is known about one of a node's own connections."""

    def __init__(self, connection: Any, quick: bool) -> None:
        self.quick = quick
        self.session_limits: TransactionLimits | None = None
        self.latest_limits: TransactionLimits | None = None
        self.cursor: NodeCursor | None = None
        self.deadline = None
        self._connect, connection.connect = connection.connect, self._connect_anew
        if connection.vendor == "postgresql":
            self.deadline = deadline = Deadline(connection, _QUICK_SECONDS if quick else _SLOW_SECONDS)
            connection.execute_wrappers.append(deadline.guard(lambda execute, *args: execute(*args)))
            for name in ("connect", "commit", "rollback", "set_autocommit"):
                setattr(connection, name, deadline.guard(getattr(connection, name)))
            if quick:
                self.cursor = NodeCursor(connection)

    def _connect_anew(self) -> None:
        """Forget the last session first, as the project's code may use the new one before `set_up`."""
        self.session_limits = None
        if self.cursor:
            self.cursor.note_new_session()
        self._connect()


def write_alias() -> str:
    """The alias that Tickwheel writes to. It reads there too, as a replica lags."""
    return router.db_for_write(PeriodicTask)


@contextmanager
def private_connection(alias: str, *, quick: bool) -> Iterator[Any]:
    """Give this thread a connection of the node's own, in the place of the alias's usual one."""
    usual = connections[alias]
    vendor, settings = usual.vendor, usual.settings_dict
    seconds = _QUICK_SECONDS if quick else _SLOW_SECONDS
    timeouts = {"read_timeout": seconds, "write_timeout": seconds} if vendor == "mysql" else {}
    options = _DEFAULT_OPTIONS.get(vendor, {}) | timeouts | settings["OPTIONS"] | _forced_options(vendor)
    options.pop("collation", None)  # On MySQL it may belong to another character set.
    options.pop("cursor_factory", None)  # It may bind on the server, where statements cannot be joined.
    own = {"OPTIONS": options, "AUTOCOMMIT": True, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False}
    connection: Any = type(usual)(settings | own, alias)
    connection.make_debug_cursor = connection.make_cursor  # With DEBUG, Django would keep 9,000 batches.
    connection.tickwheel = private = _Private(connection, quick)
    connections[alias] = connection
    try:
        yield connection
    finally:
        connections[alias] = usual
        drop(connection)
        if private.deadline:
            private.deadline.close()


def _forced_options(vendor: str) -> dict[str, Any]:
    """Options that override the project's, so that each statement sees what was committed before it."""
    if vendor == "postgresql":
        # The drivers number the levels differently, and this import needs one of them.
        from django.db.backends.postgresql.psycopg_any import IsolationLevel

        return {"pool": False, "server_side_binding": False, "isolation_level": IsolationLevel.READ_COMMITTED}
    if vendor == "mysql":
        return {"isolation_level": "read committed", "charset": "utf8mb4"}
    return {"transaction_mode": "IMMEDIATE"}


def is_private(connection: Any) -> bool:
    return hasattr(connection, "tickwheel")


def bare_cursor(connection: Any) -> Any:
    """A cursor that `assertNumQueries` does not count, for a statement that is only sometimes made."""
    return (connection if is_private(connection) else connection.connection).cursor()


def node_cursor(connection: Any) -> NodeCursor | None:
    """The cursor for the statements that a node makes all the time, if this connection has one."""
    private: _Private | None = getattr(connection, "tickwheel", None)
    # A plan that was made during an edit would not be pinned.
    if private is None or (connection.in_atomic_block and private.latest_limits is EDITING):
        return None
    if connection.connection is None:
        connection.ensure_connection()
    return private.cursor


def execute_soon(connection: Any, sql: str, params: Sequence[Any] = ()) -> None:
    """Run a statement whose answer is not needed. A node saves its round trip, and meets any error later."""
    if held := node_cursor(connection):
        return held.hold(sql, params)
    with connection.cursor() as cursor:
        cursor.execute(sql, params)


def drop(connection: Any) -> None:
    with suppress(Exception):
        connection.close()


def drop_unless_healthy(connection: Any) -> None:
    """Close the connection unless it can still write. The server may have no room for another."""
    if connection.connection is None or connection.vendor == "sqlite":
        return drop(connection)
    sql = "SELECT current_setting('transaction_read_only') = 'on'"
    with suppress(Exception):
        if not connection.in_atomic_block:
            with connection.cursor() as cursor:
                cursor.execute(sql if connection.vendor == "postgresql" else "SELECT @@read_only")
                if not cursor.fetchone()[0] and _can_write_in_session(connection):
                    return
    drop(connection)


def is_lock_timeout(error: BaseException) -> bool:
    cause: Any = error.__cause__
    if code := getattr(cause, "sqlite_errorname", None):
        return bool(code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
    # These are a lock time-out and a deadlock, on PostgreSQL and then on MySQL.
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    return state in ("55P03", "40P01") or error.args[:1] in ((1205,), (1213,))


def limit_transaction(connection: Any, limits: TransactionLimits) -> None:
    """Set a new transaction's limits on a node's own connection. On SQLite, take the write lock."""
    if connection.vendor == "sqlite":
        if not is_private(connection):
            sqlite_transactions.take_write_lock(connection)
    elif is_private(connection):
        connection.tickwheel.latest_limits = limits
        if connection.tickwheel.session_limits != limits:
            _set_limits(connection, limits, for_session=connection.vendor == "mysql")


def _set_limits(connection: Any, limits: TransactionLimits, *, for_session: bool) -> None:
    idle_seconds, lock_wait_ms, pins_plans = limits
    if connection.vendor == "postgresql":
        values = {
            "idle_in_transaction_session_timeout": f"'{idle_seconds}s'",
            "lock_timeout": f"'{lock_wait_ms}'",
        }
        values |= dict.fromkeys(_PLANNER_SETTINGS, "'off'" if pins_plans else "NULL")  # NULL is the default.
        calls = (f"set_config('{name}', {value}, {not for_session})" for name, value in values.items())
        sql = f"SELECT {', '.join(calls)}"
    else:
        # MySQL can limit only all idle time, which may cost the quieter threads a reconnect.
        idle = "idle_transaction_timeout" if connection.mysql_is_mariadb else "wait_timeout"
        sql = (
            f"SET SESSION {idle} = {idle_seconds}, innodb_lock_wait_timeout = {max(1, lock_wait_ms // 1000)}"
        )
    execute_soon(connection, sql)
    if for_session:
        connection.tickwheel.session_limits = limits


def _can_write_in_session(connection: Any) -> bool:
    if connection.vendor == "postgresql":
        return True
    with connection.cursor() as cursor:
        cursor.execute(
            "SHOW SESSION VARIABLES WHERE Variable_name IN ('tx_read_only', 'transaction_read_only')"
        )
        return all(value == "OFF" for _, value in cursor.fetchall())


def is_behind_pooler(connection: Any) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return bool(cursor.fetchone()[0] != connection.connection.info.backend_pid)


def set_up(connection: Any, **kwargs: Any) -> None:
    """Receives `connection_created`."""
    if not is_private(connection):
        if connection.vendor == "sqlite" and connection.alias == write_alias():
            _set_up_shared_sqlite(connection)
        return
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA cache_size = -32000")
    elif connection.vendor == "postgresql" and not is_behind_pooler(connection):
        _set_up_session(connection)  # A pooler would pass the settings to its other clients.


def _set_up_session(connection: Any) -> None:
    if not connection.tickwheel.quick:
        # Maintenance reads the same tables. Its queries are more varied, so only their scans are pinned.
        with connection.cursor() as cursor:
            cursor.execute("; ".join(f"SET {name} = off" for name in _SCAN_SETTINGS))
        return
    _set_limits(connection, DISPATCHING, for_session=True)  # This saves each transaction a round trip.
    connection.tickwheel.cursor.start_preparing()


def _set_up_shared_sqlite(connection: Any) -> None:
    if is_worker_thread():
        # A node runs functions side by side, so their transactions take turns rather than conflict.
        connection.transaction_mode = connection.transaction_mode or "IMMEDIATE"
    if read_settings()[0].storage != "memory":
        sqlite_transactions.watch(connection)
