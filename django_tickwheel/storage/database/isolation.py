"""An edit must see what was committed before it got its task's lock, at any isolation level."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections, transaction

from django_tickwheel.storage.database.connections import is_private

# For each connection that is in an edit, this says whether its plain reads may be out of date.
_in_edit: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


@contextmanager
def editing(alias: str) -> Iterator[None]:
    """A transaction of its own runs at READ COMMITTED. A caller's keeps the level that it has."""
    connection: Any = connections[alias]
    if connection in _in_edit:
        with transaction.atomic(alias):
            yield
        return
    is_outermost = transaction.get_autocommit(alias)
    with transaction.atomic(alias):
        if connection.vendor == "mysql":
            may_be_higher = connection.isolation_level != "read committed"
        else:  # Django does not know the default of a PostgreSQL server.
            may_be_higher = connection.vendor == "postgresql" and not is_private(connection)
        if may_be_higher and is_outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        # PostgreSQL refuses to lock or write a row that is newer than the snapshot. MySQL goes ahead.
        _in_edit[connection] = may_be_higher and not is_outermost and connection.vendor == "mysql"
        try:
            yield
        finally:
            del _in_edit[connection]


def reads_snapshot(alias: str) -> bool:
    """Whether this is an edit that sees the latest rows only by locking them."""
    return _in_edit.get(connections[alias], False)
