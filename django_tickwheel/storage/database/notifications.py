"""Wakes the nodes through PostgreSQL's NOTIFY. That only hastens their next poll, so it may be lost."""

import json
import logging
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, DefaultSelector
from threading import Event
from time import monotonic
from typing import Any

from django.db import Error

from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.storage import Wake
from django_tickwheel.storage.database.connections import (
    bare_cursor,
    drop,
    is_behind_pooler,
    private_connection,
)

logger = logging.getLogger("django_tickwheel")

_CHANNEL = "tickwheel"
# After a notification a process sends no other for a while, and says how long. Meanwhile a node polls this
# often, and so finds what is committed in between.
_POLL_SECONDS = 0.002
# A process that adds work without a pause stays quiet for longer, as a notification costs half an insert.
_LONG_QUIET_SECONDS = 0.03
_STOP_CHECK_SECONDS = 0.5
_RENEWAL_SECONDS = 30
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 8.0

_quiet_until: dict[str, float] = {}
_round_trip: dict[str, float] = {}


def notify_after_commit(connection: Any, group: RunGroup | None) -> None:
    """Notify after the commit. Before it, NOTIFY would hold a lock of the whole server for too long."""
    if connection.in_atomic_block or connection.get_autocommit():
        connection.on_commit(partial(_notify, connection, group))


def _notify(connection: Any, group: RunGroup | None) -> None:
    now, quiet_until = monotonic(), _quiet_until.get(connection.alias, 0)
    if now < quiet_until or connection.connection is None:
        return
    # Waiting for a distant database, for the last notification and for this insert, is no pause.
    pause = now - quiet_until - 3 * _round_trip.get(connection.alias, 0)
    quiet = _LONG_QUIET_SECONDS if pause < _POLL_SECONDS else _POLL_SECONDS
    _quiet_until[connection.alias] = now + quiet
    # The work is committed, so the caller must not be told that it failed.
    with suppress(Error), connection.wrap_database_errors, bare_cursor(connection) as cursor:
        cursor.execute(f"SELECT pg_notify('{_CHANNEL}', %s)", [json.dumps([quiet, group])])
    _round_trip[connection.alias] = monotonic() - now


def listen(alias: str, wake: Wake, stopping: Event) -> None:
    retry = _FIRST_RETRY_SECONDS
    with private_connection(alias, quick=True) as connection:
        while not stopping.is_set():
            try:
                if is_behind_pooler(connection):
                    return  # A pooler would pass our notifications to its other clients.
                with connection.cursor() as cursor:
                    cursor.execute(f"LISTEN {_CHANNEL}")
                _wait_for_notifications(connection, wake, stopping)
                retry = _FIRST_RETRY_SECONDS
            except Exception as error:
                if retry == _LONGEST_RETRY_SECONDS / 2:
                    logger.warning("The node cannot listen for new work, and finds it by polling: %s", error)
                logger.debug("Lost the connection that listens for edits.", exc_info=True)
                drop(connection)
                stopping.wait(retry)
                retry = min(retry * 2, _LONGEST_RETRY_SECONDS)


def _wait_for_notifications(connection: Any, wake: Wake, stopping: Event) -> None:
    """Pass notifications on for a while. The caller's next statement then tests the connection."""
    driver, until = connection.connection, monotonic() + _RENEWAL_SECONDS
    poll_until: float | None = 0  # One poll finds what was missed while nobody was listening.
    with DefaultSelector() as selector:
        selector.register(driver.fileno(), EVENT_READ)
        while not stopping.is_set() and monotonic() < until:
            heard = selector.select(_STOP_CHECK_SECONDS if poll_until is None else _POLL_SECONDS)
            if poll_until is not None:
                poll_until = poll_until if monotonic() < poll_until else None
                wake(None)
            for quiet, group in map(_read_payload, set(_take_notifications(connection)) if heard else ()):
                poll_until = max(poll_until or 0, monotonic() + quiet)
                wake(group)


def _take_notifications(connection: Any) -> list[str | bytes]:
    """The payloads that have arrived. It raises if the server has closed the connection."""
    driver = connection.connection
    if connection.Database.__name__ == "psycopg2":
        driver.poll()
        return [driver.notifies.pop().payload for _ in range(len(driver.notifies))]
    driver.pgconn.consume_input()
    return [each.extra for each in iter(driver.pgconn.notifies, None)]


def _read_payload(payload: str | bytes) -> tuple[float, RunGroup | None]:
    """How long its sender stays quiet, and the group that has new runs. Anyone may send anything."""
    quiet = _POLL_SECONDS
    with suppress(TypeError, ValueError):
        seconds, group = json.loads(payload)
        quiet = min(_LONG_QUIET_SECONDS, seconds)
        queue, priority, function, isolated = group
        return quiet, RunGroup(str(queue), int(priority), str(function), bool(isolated))
    return quiet, None
