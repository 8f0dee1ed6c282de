"""Whether work is being served. It is judged from the database, so it notices a dead or hung node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet

from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.environment import why_foreign
from django_tickwheel.engine.records import NodeInfo
from django_tickwheel.engine.run import RUNNING
from django_tickwheel.engine.unserved import find_unserved
from django_tickwheel.instants import MINUTE, SECOND, Micros, in_utc, to_datetime
from django_tickwheel.models import Node, PeriodicTask, TaskRun
from django_tickwheel.models.task import TaskQuerySet
from django_tickwheel.monitoring.write_probe import why_unwritable

MOST_COUNTED = 10_000
LARGE_TABLE = 10_000
_NAMED = 5
_RECENT_BEAT = timedelta(seconds=3)
_LONGEST_MAIL_DELAY: Micros = 10 * MINUTE  # A digest may wait for half of this.
_AHEAD = (
    "Tasks that are ahead of the clock, and silent until it catches up: {}. Either the clock is behind, or "
    "it was ahead. Once it is right, run `manage.py tickwheel fix-clock`."
)
_none_ahead_at: dict[str, datetime] = {}  # This is by database, and only for large tables.


@dataclass(frozen=True, slots=True)
class NodeHealth:
    name: str
    workers: int
    running: int
    heartbeat_at: datetime
    dispatched_at: datetime
    hung: bool
    all_stuck: bool


@dataclass(frozen=True, slots=True)
class Health:
    problems: list[str]
    nodes: list[NodeHealth] = field(default_factory=list)  # These are the live ones.
    overdue: int = 0  # This and the next two are at most MOST_COUNTED.
    stuck: int = 0
    ahead_of_clock: int = 0
    writable: bool = True
    notes: list[str] = field(default_factory=list)  # These are worth knowing, but are no fault.

    @property
    def status(self) -> str:
        return "failing" if self.problems else "ok"


def check_health(host: str | None = None) -> Health:
    """Of the cluster, or of one host's nodes, which are not to blame for overdue work."""
    storage = scheduler.storage
    if not storage.shared:
        return Health(["The scheduler is on memory storage, which cannot be watched from outside."])
    now = to_datetime(instant := storage.now())
    live = Node.objects.using(storage.alias).live(now)
    nodes = _described(live if host is None else live.filter(host=host))
    notes = [*map(str, scheduler.holds()), *_clock_difference(instant)]
    # The asking process may lack a setting that the nodes have, so this is no fault by itself.
    if foreign := why_foreign(storage.nodes.read_limit().environment, storage.config.environment):
        notes.append(foreign)
    # Heartbeats show that the database can be written. Without them it may be to blame.
    if not any(now - node.heartbeat_at < _RECENT_BEAT and not node.hung for node in nodes) and (
        cause := why_unwritable(storage.alias)
    ):
        return Health([f"The database cannot be written: {cause}"], nodes, writable=False, notes=notes)
    problems = _node_problems(nodes, now, host)
    if host is not None:
        return Health(problems, nodes, notes=notes)
    tasks, runs = PeriodicTask.objects.using(storage.alias), TaskRun.objects.using(storage.alias)
    overdue, ahead = _keys(tasks.overdue(now), "key"), _ahead_of_clock(tasks, now)
    stuck = _keys(runs.filter(pk__in=live.stuck_run_ids(), status=RUNNING), "task_key")
    problems += _listed("Overdue tasks: {}.", overdue) + _listed("Runs past their warn_after: {}.", stuck)
    problems += _listed(_AHEAD, ahead) + _unserved_work(instant, storage.nodes.live(instant))
    problems += _unsent_alerts(instant)
    return Health(problems, nodes, len(overdue), len(stuck), len(ahead), notes=notes)


def _ahead_of_clock(tasks: TaskQuerySet, now: datetime) -> list[str]:
    """It takes a pass over the table, as an index would cost every run. A clean one holds for a minute."""
    last = _none_ahead_at.get(tasks.db)
    if last and abs(now - last) < timedelta(minutes=1):
        return []
    keys = _keys(tasks.ahead_of_clock(now), "key")
    if not keys and tasks.values("pk")[LARGE_TABLE:].exists():
        _none_ahead_at[tasks.db] = now
    return keys


def _node_problems(nodes: list[NodeHealth], now: datetime, host: str | None) -> list[str]:
    if not nodes:
        where = "" if host is None else f" on {host}"
        return [f"No node is running{where}. Start one with `manage.py runscheduler`."]
    return [
        f"The dispatch loop of node {node.name} has stood still for "
        f"{(now - node.dispatched_at).total_seconds():,.0f} s."
        if node.hung
        else f"The workers of node {node.name} are all held by runs that are past their warn_after."
        for node in nodes
        if node.hung or node.all_stuck
    ]


def _keys(rows: QuerySet[Any], column: str) -> list[str]:
    return list(rows.values_list(column, flat=True)[:MOST_COUNTED])


def _listed(problem: str, keys: list[str]) -> list[str]:
    count = f"{len(keys):,}{' or more' if len(keys) == MOST_COUNTED else ''}"
    names = sorted(set(keys))
    named = ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
    return [problem.format(f"{count} ({named})")] if keys else []


def clock_difference(now: Micros) -> Micros:
    """How far the database's clock is ahead of this host's, if it is far enough off to matter."""
    return ahead if abs(ahead := now - current_time()) >= MINUTE else 0


def unsent_since(now: Micros) -> Micros | None:
    """When the oldest alert that waits to be mailed was raised, if it has waited too long."""
    times = (alert.created_at for alert in scheduler.storage.alerts.unsent(1).values())
    return next((time for time in times if now - time > _LONGEST_MAIL_DELAY), None)


def _clock_difference(now: Micros) -> list[str]:
    """Nodes go by the database's clock alone, and nothing here can tell which of the two is right."""
    if not (ahead := clock_difference(now)):
        return []
    side = "ahead of" if ahead > 0 else "behind"
    return [f"The database's clock, which nodes go by, is {abs(ahead) / SECOND:,.0f} s {side} this host's."]


def _unsent_alerts(now: Micros) -> list[str]:
    if (since := unsent_since(now)) is None:
        return []
    return [f"Alerts have waited {(now - since) / SECOND:,.0f} s to be mailed. See a node's log."]


def _unserved_work(now: Micros, nodes: Sequence[NodeInfo]) -> list[str]:
    """One problem for each reason, the longest wait first."""
    waits: dict[str, Micros] = {}
    for each in sorted(find_unserved(scheduler.storage, now, nodes), key=lambda each: each.since):
        waits.setdefault(each.reason, now - each.since)
    problems = [f"Work has waited for {wait / SECOND:,.0f} s. {reason}" for reason, wait in waits.items()]
    if len(problems) > _NAMED:
        problems[_NAMED:] = [f"Further queues or functions that nobody serves: {len(problems) - _NAMED:,}."]
    return problems


def _described(nodes: QuerySet[Any]) -> list[NodeHealth]:
    return [
        NodeHealth(
            n.name,
            n.workers,
            n.running,
            in_utc(n.heartbeat_at),
            in_utc(n.dispatched_at),
            n.is_hung,
            n.all_stuck,
        )
        for n in nodes.order_by("name").defer("functions", "triggers", "declarations")
    ]
