"""Looks after the database connections of a long-lived thread, as request signals do for a web worker."""

import threading
from contextlib import suppress
from time import monotonic
from typing import Any

from django.db import connections
from django.db.backends.dummy.base import DatabaseWrapper as PlainWrapper
from django.db.backends.signals import connection_created
from django.utils.functional import cached_property

from django_tickwheel.deadlines import Deadline
from django_tickwheel.executors import sessions

# After this long, an unused thread or worker process is let go, with its connections.
IDLE_SECONDS = 300.0
# A connection is trusted for this long after a health check, so that a busy thread does not pay for one in
# every run.
_TRUSTED_SECONDS = 0.02
_PING_SECONDS = 10

# Django changes these attributes of a connection as it works. A change to any other is a run's doing.
_DJANGO_STATE = vars(PlainWrapper({})).keys() - {"settings_dict", "force_debug_cursor"} | {
    "isolation_level",
    "transaction_mode",
    "init_commands",
    "_named_cursor_idx",
}

_local = threading.local()


class ThreadConnections:
    """Make it in the thread that it serves, and call `before` and `after` around each piece of work.

    Connections stay open whatever CONN_MAX_AGE says, for as long as no work leaves a trace on them.
    """

    def __init__(self) -> None:
        self._kept: list[_Kept] = []
        self.unmanaged: list[Any] = []  # Work has put these connections into `connections` itself.
        self._check_at = 0.0
        for alias in list(connections):
            self._keep(alias)
        _local.connections = self
        connection_created.connect(_note_unmanaged)

    def __contains__(self, connection: object) -> bool:
        return any(kept.connection is connection for kept in self._kept)

    def before(self) -> None:
        now = monotonic()
        if now >= self._check_at:
            self._check_at = now + _TRUSTED_SECONDS
            for kept in self._kept:
                # Django then pings, and reconnects if need be, on first use: other work pays nothing.
                kept.connection.health_check_enabled, kept.connection.health_check_done = True, False

    def after(self) -> bool:
        """Tidy up, and say whether a transaction had been left open and was rolled back."""
        left_open, to_replace = False, self.unmanaged
        for kept in self._kept:
            connection = kept.connection
            if connection.connection is not None:
                left_open |= _tidy_up(connection)
            if not kept.is_unchanged():
                to_replace.append(connection)
        while to_replace:
            left_open |= self._replace(to_replace.pop())
        return left_open

    def has_state(self) -> bool:
        """Whether work has opened a transaction, or has changed a session or a connection object."""
        return bool(self.unmanaged) or any(kept.has_state() for kept in self._kept)

    def close(self) -> None:
        while self._kept:
            self._kept.pop().close()

    def _keep(self, alias: str) -> None:
        with suppress(Exception):  # Work that uses a broken alias gets the error itself.
            self._kept.append(_Kept(connections[alias]))

    def _replace(self, connection: Any) -> bool:
        """Have Django make a new wrapper, free of what a run set. Returns whether a transaction was open."""
        left_open = _in_transaction(connection)
        _disconnect(connection)
        for kept in [kept for kept in self._kept if kept.connection.alias == connection.alias]:
            self._kept.remove(kept)
            kept.close()
        with suppress(AttributeError):
            del connections[connection.alias]
        self._keep(connection.alias)
        return left_open


class _Kept:
    """One of Django's connection wrappers, and what it looked like before any run had it."""

    _state: dict[str, Any]
    _wrappers: list[Any]
    _settings: dict[str, Any]

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._deadline: Deadline | None = None
        self._connect, self._is_usable = connection.connect, connection.is_usable
        connection.connect, connection.is_usable = self._connect_cleanly, self._ping
        connection.settings_dict = dict(connection.settings_dict)  # All threads would share the original.
        if connection.connection is None and not pool_limit(options := connection.settings_dict["OPTIONS"]):
            # The default pool has four connections. Further runs would wait for one, and then fail.
            connection.settings_dict["OPTIONS"] = {name: options[name] for name in options.keys() - {"pool"}}
        sessions.watch(connection)
        self._remember()

    def has_state(self) -> bool:
        connection = self.connection
        has_changed_session = connection.connection is not None and connection in sessions.changed
        return has_changed_session or _in_transaction(connection) or not self.is_unchanged()

    def is_unchanged(self) -> bool:
        connection = self.connection
        if connection.execute_wrappers != self._wrappers or connection.settings_dict != self._settings:
            return False
        state = vars(connection)
        if state == self._state:
            return True
        for name in (state.keys() | self._state.keys()) - _DJANGO_STATE:
            is_cache = isinstance(getattr(type(connection), name, None), cached_property)
            if state.get(name, self) is not self._state.get(name, self) and not is_cache:
                return False
        connection.rollback_exc = None  # It would keep a failed run's locals alive.
        self._state = dict(state)
        return True

    def close(self) -> None:
        _disconnect(self.connection)
        if self._deadline:
            self._deadline.close()

    def _remember(self) -> None:
        connection = self.connection
        self._state = dict(vars(connection))
        self._wrappers, self._settings = list(connection.execute_wrappers), dict(connection.settings_dict)

    def _connect_cleanly(self) -> None:
        """Connect. What the project's signal receivers set meanwhile is how every run starts."""
        connection, was_unchanged = self.connection, self.is_unchanged()
        self._connect()
        # Without CONN_HEALTH_CHECKS a pool hands out connections that the server has dropped.
        settings = connection.settings_dict
        while settings["OPTIONS"].get("pool") and not settings["CONN_HEALTH_CHECKS"] and not self._ping():
            connection.close()
            self._connect()
        sessions.watch(connection)
        if was_unchanged:
            self._remember()

    def _ping(self) -> bool:
        if self.connection.vendor != "postgresql":
            return bool(self._is_usable())
        self._deadline = self._deadline or Deadline(self.connection, _PING_SECONDS)
        return bool(self._deadline.guard(self._is_usable)())


def pool_limit(options: dict[str, Any]) -> int | None:
    """The most connections that the project has allowed a process's pool, if it has said."""
    pool = options.get("pool")
    return pool.get("max_size") if isinstance(pool, dict) else None


def is_worker_thread() -> bool:
    return hasattr(_local, "connections")


def _note_unmanaged(connection: Any, **kwargs: object) -> None:
    own = getattr(_local, "connections", None)
    # One made by create_connection() belongs to its maker.
    if own is not None and connection not in own and connection in connections.all(initialized_only=True):
        own.unmanaged.append(connection)


def _tidy_up(connection: Any) -> bool:
    left_open = _in_transaction(connection)
    settings = connection.settings_dict
    # After an error the session may answer and yet be of no use, as one that a failover has made read-only.
    if (
        left_open
        or connection.errors_occurred
        or connection.autocommit != settings["AUTOCOMMIT"]
        or settings["OPTIONS"].get("pool")
        or connection in sessions.changed
    ):
        _disconnect(connection)
    if connection.queries_log:
        connection.queries_log.clear()
    return left_open


def _disconnect(connection: Any) -> None:
    # Django keeps hold of a connection that is closed inside atomic(), and refuses to make another.
    connection.in_atomic_block = connection.closed_in_transaction = connection.needs_rollback = False
    connection.savepoint_ids, connection.atomic_blocks = [], []
    if connection.connection is None:
        return
    is_changed = connection.errors_occurred or connection in sessions.changed
    with suppress(Exception):  # Closing would do, but not for a pool or for SQLite in memory.
        connection.rollback()
        if connection.autocommit != connection.settings_dict["AUTOCOMMIT"]:
            connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
    with suppress(Exception):
        if is_changed and connection.settings_dict["OPTIONS"].get("pool"):
            connection.connection.close()  # Otherwise the pool would hand its session on.
        connection.close()


def _in_transaction(connection: Any) -> bool:
    driver = connection.connection
    if driver is None:
        return False
    if connection.in_atomic_block:
        return True
    # Where the driver can be asked, it also knows of a BEGIN sent as plain SQL.
    if connection.vendor == "postgresql":
        status = (getattr(driver, "pgconn", None) or driver.info).transaction_status  # psycopg 2 has `info`.
        return status in (2, 3)  # These mean in a transaction, and in a failed one.
    if connection.vendor == "sqlite":
        try:
            return bool(driver.in_transaction)
        except connection.Database.ProgrammingError:  # It was closed behind Django's back.
            connection.connection = None
            return False
    if connection.vendor == "mysql" and connection.autocommit and connection in sessions.changed:
        with suppress(connection.Database.Error), driver.cursor() as cursor:
            cursor.execute("SAVEPOINT tickwheel")  # Outside a transaction it is gone at once.
            cursor.execute("RELEASE SAVEPOINT tickwheel")
            return True
    return bool(connection.settings_dict["AUTOCOMMIT"] and not connection.autocommit)
