"""Changing the limits and holds that apply to all nodes."""

from typing import Any

from django_tickwheel import values
from django_tickwheel.engine.editing.actor import current_actor
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.task_edits import clean_note
from django_tickwheel.engine.holds import ALL_QUEUES, Hold, Holds, in_force
from django_tickwheel.engine.queues import declared_queue
from django_tickwheel.errors import InvalidTask


def set_global_limit(edit: Edit, runs: int | None, policy: str | None) -> None:
    old = edit.storage.nodes.read_cluster(lock=True)
    new = old._replace(runs=runs, policy=policy or old.policy)
    edit.storage.nodes.write_global_limit(new)
    _audit(edit, {"max_concurrency": [old.runs, new.runs], "concurrency_policy": [old.policy, new.policy]})


def set_queue_limit(edit: Edit, name: Any, limit: Any) -> None:
    """Set a queue's limit. Giving the limit that the settings have lets the settings apply again."""
    name = declared_queue(name)
    try:
        limit = values.positive_limit(limit)
    except ValueError as error:
        raise InvalidTask({"limit": str(error)}) from None
    limits = dict(edit.storage.nodes.read_cluster(lock=True).queues)
    declared = edit.storage.config.queues[name].limit
    old = limits.pop(name, declared)
    edit.storage.nodes.write_queue_limits(limits if limit == declared else limits | {name: limit})
    _audit(edit, {f"limit of {name}": [old, limit]})


def hold(edit: Edit, note: object, queue: Any) -> None:
    """Put one queue or all on hold. Holding again changes only the note, if one is given."""
    name = ALL_QUEUES if queue is None else declared_queue(queue)
    holds, note = edit.storage.nodes.read_cluster(lock=True).holds, clean_note(note)
    old = in_force(holds).get(name)
    if old and note in ("", old.note):
        return
    new = old._replace(note=note) if old else Hold(edit.now, note, current_actor.get()[1])
    _write_hold(edit, holds, name, new, "held", note)


def release(edit: Edit, queue: Any) -> None:
    holds = edit.storage.nodes.read_cluster(lock=True).holds
    # A queue that is no longer declared may still have a hold.
    name = ALL_QUEUES if queue is None else queue if queue and str(queue) in holds else declared_queue(queue)
    if old := in_force(holds).get(name):
        _write_hold(edit, holds, name, old._replace(until=edit.now), "released", "")


def _write_hold(edit: Edit, holds: Holds, name: str, hold: Hold, action: str, note: str) -> None:
    edit.storage.nodes.write_holds({**holds, name: hold})
    edit.urgent = True
    edit.audit(action, "", {"queue": [None, name]} if name else {}, note)


def _audit(edit: Edit, changes: dict[str, list[Any]]) -> None:
    edit.urgent = True
    edit.audit("limit", "", {name: pair for name, pair in changes.items() if pair[0] != pair[1]})
