"""Work that waits for no other reason than that no live node would take it."""

from collections.abc import Sequence
from typing import NamedTuple

from django_tickwheel.engine.queues import held_queues
from django_tickwheel.engine.records import NodeInfo
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.storage import Storage
from django_tickwheel.functions import registry
from django_tickwheel.instants import Micros
from django_tickwheel.language import gettext_noop


class Unserved(NamedTuple):
    group: RunGroup
    since: Micros
    reason: str


def find_unserved(storage: Storage, now: Micros, nodes: Sequence[NodeInfo]) -> list[Unserved]:
    """The groups whose first ready run has waited `OVERDUE_AFTER` for one of these nodes, in vain."""
    cutoff = now - storage.config.overdue_after
    late = {group: since for group, since in storage.runs.ready_groups().items() if since < cutoff}
    held = held_queues(storage.config, storage.nodes.read_cluster().holds, cutoff) if late else []
    return [
        Unserved(group, since, reason)
        for group, since in late.items()
        if group.queue not in held and (reason := why_unserved(storage, group, nodes))
    ]


def why_unserved(storage: Storage, group: RunGroup, nodes: Sequence[NodeInfo]) -> str:
    serving = [node for node in nodes if group.queue in node.queues]
    if not serving:
        if group.queue not in storage.config.queues:
            return gettext_noop('Its queue, %(queue)r, is not declared in TICKWHEEL["QUEUES"].') % {
                "queue": group.queue
            }
        return gettext_noop("No live node serves the queue %(queue)r.") % {"queue": group.queue}
    # Nodes publish only what is registered. What is found on demand here will be found there too.
    on_demand = not registry.find(group.function) and registry.find_stored(group.function)
    if not on_demand and not any(group.function in node.functions for node in serving):
        return gettext_noop(
            "No live node of the queue %(queue)r has the function %(function)r registered."
        ) % {"queue": group.queue, "function": group.function}
    return ""
