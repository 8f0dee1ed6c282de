"""Whether work is being served. It is judged from the database, so it notices a dead or hung node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django_tickwheel.api import scheduler
from django_tickwheel.engine.storage import NodeInfo
from django_tickwheel.engine.unserved import find_unserved
from django_tickwheel.instants import SECOND, Micros, in_utc, to_datetime
from django_tickwheel.models import Node, PeriodicTask
from django_tickwheel.storage.database.connections import write_alias

MOST_COUNTED = 10_000
_NAMED = 5


@dataclass(frozen=True, slots=True)
class NodeHealth:
    name: str
    workers: int
    running: int
    heartbeat_at: datetime
    dispatched_at: datetime
    hung: bool


@dataclass(frozen=True, slots=True)
class Health:
    problems: list[str]
    nodes: list[NodeHealth] = field(default_factory=list)  # the live ones
    overdue: int = 0  # at most MOST_COUNTED

    @property
    def status(self) -> str:
        return "failing" if self.problems else "ok"


def check_health(host: str | None = None) -> Health:
    """Of the cluster, or of one host's nodes, which are not to blame for overdue work."""
    storage = scheduler.storage
    if not storage.shared:
        return Health(["The scheduler is on memory storage, which cannot be watched from outside."])
    now = to_datetime(instant := storage.now())
    nodes = _live_nodes(now, host)
    problems = [
        f"The dispatch loop of node {node.name} has stood still for "
        f"{(now - node.dispatched_at).total_seconds():,.0f} s."
        for node in nodes
        if node.hung
    ]
    if not nodes:
        where = "" if host is None else f" on {host}"
        problems.append(f"No node is running{where}. Start one with `manage.py runscheduler`.")
    if host is not None:
        return Health(problems, nodes)
    overdue = PeriodicTask.objects.using(write_alias()).overdue(now)
    keys = list(overdue.values_list("key", flat=True)[:MOST_COUNTED])
    if keys:
        count = f"{len(keys):,}{' or more' if len(keys) == MOST_COUNTED else ''}"
        named = ", ".join(sorted(keys)[:_NAMED]) + (", ..." if len(keys) > _NAMED else "")
        problems.append(f"Overdue tasks: {count} ({named}).")
    return Health(problems + _unserved_work(instant, storage.nodes.live(instant)), nodes, len(keys))


def _unserved_work(now: Micros, nodes: Sequence[NodeInfo]) -> list[str]:
    """One problem for each reason, the longest wait first."""
    waits: dict[str, Micros] = {}
    for each in sorted(find_unserved(scheduler.storage, now, nodes), key=lambda each: each.since):
        waits.setdefault(each.reason, now - each.since)
    problems = [f"Work has waited for {wait / SECOND:,.0f} s. {reason}" for reason, wait in waits.items()]
    if len(problems) > _NAMED:
        problems[_NAMED:] = [f"Further queues or functions that nobody serves: {len(problems) - _NAMED:,}."]
    return problems


def _live_nodes(now: datetime, host: str | None) -> list[NodeHealth]:
    live = Node.objects.using(write_alias()).live(now).order_by("name")
    if host is not None:
        live = live.filter(host=host)
    return [
        NodeHealth(n.name, n.workers, n.running, in_utc(n.heartbeat_at), in_utc(n.dispatched_at), n.is_hung)
        for n in live.defer("functions", "triggers", "declarations")
    ]
