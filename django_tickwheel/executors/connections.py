"""Looks after the database connections of a long-lived thread, as request signals do for a web worker."""

import threading
from contextlib import suppress
from time import monotonic
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

from django_tickwheel.executors import sessions

IDLE_SECONDS = 300.0  # after which an unused thread or child process is let go, with its connections
_TRUSTED_SECONDS = 0.02  # between health checks, so that a busy thread does not pay for one in every run

_local = threading.local()


class Upkeep:
    """Make it in the thread that it serves, and call `before` and `after` around each piece of work.

    Connections stay open whatever CONN_MAX_AGE says. Both calls may be left out while `open` is empty.
    """

    def __init__(self) -> None:
        self.open: list[Any] = [each for each in connections.all(initialized_only=True) if each.connection]
        self._check_at = 0.0
        _local.upkeep = self
        connection_created.connect(_note_connection)

    def before(self) -> None:
        now = monotonic()
        if now >= self._check_at:
            self._check_at = now + _TRUSTED_SECONDS
            for connection in self.open:
                # Django then pings, and reconnects if need be, on first use: other work pays nothing.
                connection.health_check_enabled, connection.health_check_done = True, False

    def after(self) -> bool:
        """Tidy up, and say whether a transaction had been left open and was rolled back."""
        left_open = False
        for connection in tuple(self.open):
            if _in_transaction(connection):
                left_open = True
                self._release(connection)
            elif not _can_stay(connection):
                self._release(connection)
            if connection.queries_log:
                connection.queries_log.clear()
        return left_open

    def in_transaction(self) -> bool:
        return any(map(_in_transaction, self.open))

    def close(self) -> None:
        for connection in tuple(self.open):
            self._release(connection)

    def _release(self, connection: Any) -> None:
        # Django keeps hold of a connection that is closed inside atomic(), and refuses to make another.
        connection.in_atomic_block = connection.closed_in_transaction = connection.needs_rollback = False
        connection.savepoint_ids, connection.atomic_blocks = [], []
        if connection.connection is not None:
            with suppress(Exception):  # closing would do, but not for a pool or SQLite in memory
                connection.rollback()
                if connection.autocommit != connection.settings_dict["AUTOCOMMIT"]:
                    connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
            if connection in sessions.changed and connection.settings_dict["OPTIONS"].get("pool"):
                connection.connection.close()  # or the pool would hand its session on
            with suppress(Exception):
                connection.close()
        if connection.connection is None:
            self.open.remove(connection)


def _note_connection(connection: Any, **kwargs: object) -> None:
    upkeep = getattr(_local, "upkeep", None)
    # One made by create_connection() belongs to its maker.
    if upkeep is None or connection not in connections.all(initialized_only=True):
        return
    if connection not in upkeep.open:
        upkeep.open.append(connection)
    sessions.watch(connection)
    # Without CONN_HEALTH_CHECKS a pool hands out connections that the server has dropped.
    settings = connection.settings_dict
    if settings["OPTIONS"].get("pool") and not settings["CONN_HEALTH_CHECKS"] and not connection.is_usable():
        connection.close()
        connection.connect()


def _in_transaction(connection: Any) -> bool:
    driver = connection.connection
    if driver is None:
        return False
    if connection.in_atomic_block:
        return True
    # Where the driver can be asked, it also knows of a BEGIN sent as plain SQL.
    if connection.vendor == "postgresql":
        status = (getattr(driver, "pgconn", None) or driver.info).transaction_status  # psycopg 3, or 2
        return status in (2, 3)  # in a transaction; in a failed one
    if connection.vendor == "sqlite":
        try:
            return bool(driver.in_transaction)
        except connection.Database.ProgrammingError:  # closed behind Django's back
            connection.connection = None
            return False
    return bool(connection.settings_dict["AUTOCOMMIT"] and not connection.autocommit)


def _can_stay(connection: Any) -> bool:
    settings = connection.settings_dict
    if connection.connection is None or connection.autocommit != settings["AUTOCOMMIT"]:
        return False
    if settings["OPTIONS"].get("pool") or connection in sessions.changed:
        return False
    if connection.errors_occurred:
        connection.errors_occurred = False
        return bool(connection.is_usable())
    return True
