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
# A process notifies at most once in this time. A node polls again this long after each notification, and so
# finds what was committed in between.
_QUIET_SECONDS = 0.002
_STOP_CHECK_SECONDS = 0.5
_RENEWAL_SECONDS = 30
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 8.0

_quiet_until: dict[str, float] = {}


def notify_after_commit(connection: Any, group: RunGroup | None) -> None:
    """Inside a transaction, NOTIFY would hold a lock of the whole server until the commit is on disk."""
    if connection.in_atomic_block or connection.get_autocommit():
        connection.on_commit(partial(_notify, connection, group))


def _notify(connection: Any, group: RunGroup | None) -> None:
    now = monotonic()
    if now < _quiet_until.get(connection.alias, 0) or connection.connection is None:
        return
    _quiet_until[connection.alias] = now + _QUIET_SECONDS
    # The work is committed, so the caller must not be told that it failed.
    with suppress(Error), connection.wrap_database_errors, bare_cursor(connection) as cursor:
        cursor.execute(f"SELECT pg_notify('{_CHANNEL}', %s)", [json.dumps(group)])


def listen(alias: str, wake: Wake, stopping: Event) -> None:
    retry = _FIRST_RETRY_SECONDS
    with private_connection(alias, quick=True) as connection:
        while not stopping.is_set():
            try:
                if is_behind_pooler(connection):
                    return  # It would pass our notifications to its other clients.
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
    """Returns after a while, so that the next statement shows whether the connection still answers."""
    driver, until = connection.connection, monotonic() + _RENEWAL_SECONDS
    heard = True  # Something may have been missed while it was not listening.
    with DefaultSelector() as selector:
        selector.register(driver.fileno(), EVENT_READ)
        while not stopping.is_set() and monotonic() < until:
            owed, heard = heard, bool(selector.select(_QUIET_SECONDS if heard else _STOP_CHECK_SECONDS))
            for payload in set(_take_notifications(connection)) if heard else ():
                wake(_group_in(payload))
            if owed:
                wake(None)


def _take_notifications(connection: Any) -> list[str | bytes]:
    """It raises if the server has closed the connection."""
    driver = connection.connection
    if connection.Database.__name__ == "psycopg2":
        driver.poll()
        return [driver.notifies.pop().payload for _ in range(len(driver.notifies))]
    driver.pgconn.consume_input()
    return [each.extra for each in iter(driver.pgconn.notifies, None)]


def _group_in(payload: str | bytes) -> RunGroup | None:
    try:
        queue, priority, function, isolated = json.loads(payload)
        return RunGroup(str(queue), int(priority), str(function), bool(isolated))
    except (TypeError, ValueError):
        return None
