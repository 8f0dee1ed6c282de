"""The engine's own connections: outside any pool, and quick to notice that they are dead."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any

from django.db import connections, router

from django_tickwheel.models import PeriodicTask

logger = logging.getLogger("django_tickwheel")

CHANNEL = "tickwheel"

_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "postgresql": {
        "connect_timeout": 5,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 10_000,
    },
    "mysql": {"connect_timeout": 5, "read_timeout": 60, "write_timeout": 60},
}
# Each statement must see what was committed before it, whatever level the project has chosen.
_FORCED_OPTIONS: dict[str, dict[str, Any]] = {
    "postgresql": {"pool": False, "isolation_level": 2},
    "mysql": {"isolation_level": "read committed"},
    "sqlite": {"transaction_mode": "IMMEDIATE"},
}

# Statistics lag far behind these tables, so plans are pinned to hash joins and plain index scans, which take
# linear time whatever the sizes, and clear dead entries as they go.
_PINNED_PLANS = "".join(
    f", set_config('{name}', 'off', true)"
    for name in ("jit", "enable_seqscan", "enable_bitmapscan", "enable_nestloop", "enable_mergejoin")
)


def write_alias() -> str:
    """Reads go there too: a replica lags."""
    return router.db_for_write(PeriodicTask)


@contextmanager
def private_connection(alias: str) -> Iterator[Any]:
    """Stands in for the alias on this thread."""
    usual = connections[alias]
    vendor, settings = usual.vendor, usual.settings_dict
    options = _DEFAULT_OPTIONS.get(vendor, {}) | settings["OPTIONS"] | _FORCED_OPTIONS[vendor]
    own = {"OPTIONS": options, "AUTOCOMMIT": True, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False}
    connection: Any = type(usual)(settings | own, alias)
    connection.make_debug_cursor = connection.make_cursor  # DEBUG would keep 9,000 batches
    connection.tickwheel_private = True
    connections[alias] = connection
    try:
        yield connection
    finally:
        connections[alias] = usual
        drop(connection)


def is_private(connection: Any) -> bool:
    return hasattr(connection, "tickwheel_private")


def drop(connection: Any) -> None:
    with suppress(Exception):
        connection.close()


def limit_transaction(connection: Any, *, dispatching: bool) -> None:
    """A frozen node soon loses its locks, and dispatch does not wait for a row that an edit holds."""
    if not is_private(connection) or connection.vendor == "sqlite":
        return
    idle_seconds, lock_wait_ms = (2, 100) if dispatching else (10, 60_000)
    if connection.vendor == "postgresql":  # for this transaction alone, as PgBouncer requires
        sql = (
            f"SELECT set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true), "
            f"set_config('lock_timeout', '{lock_wait_ms}', true){_PINNED_PLANS if dispatching else ''}"
        )
    else:
        # MySQL can limit only all idle time, which may cost the quieter threads a reconnect.
        idle = "idle_transaction_timeout" if connection.mysql_is_mariadb else "wait_timeout"
        sql = (
            f"SET SESSION {idle} = {idle_seconds}, innodb_lock_wait_timeout = {max(1, lock_wait_ms // 1000)}"
        )
    with connection.cursor() as cursor:
        cursor.execute(sql)


def set_up(connection: Any, **kwargs: Any) -> None:
    """Receives `connection_created`."""
    if connection.vendor != "sqlite" or connection.alias != write_alias():
        return
    # With a scheduler writing all the time, any of the project's transactions that reads before it writes
    # would fail at once. Begun IMMEDIATE, it waits its turn.
    connection.transaction_mode = connection.transaction_mode or "IMMEDIATE"
    if is_private(connection):
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA journal_mode = WAL")  # or the site's reads would block every claim
            cursor.execute("PRAGMA cache_size = -32000")


def listen(alias: str, wake: Callable[[], None], stopping: Event) -> None:
    """NOTIFY only hastens the next poll, so wherever it cannot work this simply returns."""
    usual: Any = connections[alias]
    if usual.vendor != "postgresql" or usual.Database.__name__ != "psycopg":
        return
    with private_connection(alias) as connection:
        while not stopping.is_set():
            try:
                connection.ensure_connection()
                driver = connection.connection
                if driver.execute("SELECT pg_backend_pid()").fetchone()[0] != driver.info.backend_pid:
                    return  # a pooler, which would pass our notifications to its other clients
                driver.execute(f"LISTEN {CHANNEL}")
                wake()
                while not stopping.is_set():
                    if list(driver.notifies(timeout=0.5, stop_after=1)):
                        wake()
            except Exception:
                logger.debug("Lost the connection that listens for edits.", exc_info=True)
                drop(connection)
                stopping.wait(0.5)
