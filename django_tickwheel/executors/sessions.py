"""Notices SQL that leaves something behind in a database session, for the next task to stumble on."""

import re
from typing import Any
from weakref import WeakSet

_STATEMENTS = re.compile(
    r"(?:^|;|\*/|--.*\n)\s*(?:set\s+(?!\s|local\b|transaction\b|constraints\b)|pragma\b[^;]*=|use\b|listen\b"
    r"|attach\b|lock\s+tables\b|create\s+(?:\w+\s+)?temp)"
)
_BEGIN = re.compile(r"(?:^|;)\s*(?:begin|start\s+transaction)\b", re.IGNORECASE)
_FUNCTIONS = ("set_config", "advisory_lock", "get_lock")

changed: WeakSet[Any] = WeakSet()


def watch(connection: Any) -> None:
    """Watch a new connection's SQL. What has been set until now is how every session starts."""
    changed.discard(connection)
    if _note not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _note)  # The project's own are popped from the end.


def _note(execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
    # Composed SQL cannot be read, and MySQL's driver cannot be asked whether a transaction is open.
    if (
        not isinstance(sql, str)
        or _changes_session(sql.lower())
        or (context["connection"].vendor == "mysql" and _BEGIN.search(sql))
    ):
        changed.add(context["connection"])
    return execute(sql, params, many, context)


def _changes_session(sql: str) -> bool:
    if any(name in sql for name in _FUNCTIONS):
        return True
    from_the_orm = sql.startswith(("select", "insert", "update", "delete")) and ";" not in sql
    return not from_the_orm and _STATEMENTS.search(sql) is not None
