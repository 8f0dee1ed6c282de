"""Changing the limits that hold over all nodes."""

from typing import Any

from django_tickwheel import values
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.queues import declared_queue
from django_tickwheel.errors import InvalidTask


def set_global_limit(edit: Edit, runs: int | None, policy: str | None) -> None:
    old = edit.storage.nodes.read_limit(lock=True)
    new = old._replace(runs=runs, policy=policy or old.policy)
    edit.storage.nodes.write_limit(new)
    _audit(edit, {"max_concurrency": [old.runs, new.runs], "concurrency_policy": [old.policy, new.policy]})


def set_queue_limit(edit: Edit, name: Any, limit: Any) -> None:
    """Setting the limit that the settings have lets them apply again."""
    name = declared_queue(name)
    try:
        limit = values.limit(limit)
    except ValueError as error:
        raise InvalidTask({"limit": str(error)}) from None
    limits, declared = (
        dict(edit.storage.nodes.read_limit(lock=True).queues),
        edit.storage.config.queues[name].limit,
    )
    old = limits.pop(name, declared)
    edit.storage.nodes.write_queue_limits(limits if limit == declared else limits | {name: limit})
    _audit(edit, {f"limit of {name}": [old, limit]})


def _audit(edit: Edit, changes: dict[str, list[Any]]) -> None:
    edit.urgent = True
    edit.audit("limit", "", {name: pair for name, pair in changes.items() if pair[0] != pair[1]})
