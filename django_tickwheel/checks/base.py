"""What the checks share."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from django.core.checks import CheckMessage, Tags, Warning, register
from django.db import connections

from django_tickwheel.api.operations import write_alias
from django_tickwheel.conf import Config, read_settings
from django_tickwheel.storage.database.dialects import DIALECTS

CODE_TAG = "tickwheel"
STORAGE_TAG = "tickwheel_storage"  # A node on memory storage leaves out the checks with this tag.

Messages = Iterator[CheckMessage]
Check = Callable[[Config], Messages]


def check(tag: str, *, needs_settings: bool = False, deploy: bool = False) -> Callable[[Check], Any]:
    """Register a check. One that `needs_settings` is left out while they are bad, as it would mislead."""

    def add(find: Check) -> Any:
        def run(databases: Collection[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
            config, problems = read_settings()
            if (tag != CODE_TAG and config.storage == "memory") or (needs_settings and problems):
                return []
            if tag == Tags.database and not _may_query(databases or ()):
                return []
            return list(find(config))

        return register(tag, deploy=deploy)(run)

    return add


def is_supported(connection: Any) -> bool:
    return connection.vendor in DIALECTS


def nobody_is_mailed(task: str) -> CheckMessage:
    message = f"{task} is critical, but ADMINS is empty, so its alerts are mailed to nobody."
    hint = "Set ADMINS, or silence this if the task_critical signal or the log is watched instead."
    return Warning(message, hint, id="tickwheel.W006")


def _may_query(databases: Collection[str]) -> bool:
    alias = write_alias()
    return alias in databases and is_supported(connections[alias])
