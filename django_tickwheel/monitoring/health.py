"""Whether work is being served. The check asks only the database, so it notices a dead or hung node."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self

from django.db.models import QuerySet

from django_tickwheel.api import operations, scheduler
from django_tickwheel.api.operations import why_unwritable, write_alias
from django_tickwheel.instants import MINUTE, SECOND, Micros, in_utc, to_datetime, to_micros
from django_tickwheel.models import Node, PeriodicTask, TaskRun

MOST_COUNTED = 10_000
LARGE_TABLE = 10_000  # With more tasks than this, what a pass over their table finds is kept for a minute.
_MOST_NAMED = 5
_RECENT_BEAT = timedelta(seconds=3)
_LONGEST_MAIL_DELAY: Micros = 10 * MINUTE  # A digest may wait for half of this.
_AHEAD = (
    "Tasks that are ahead of the clock, and silent until it catches up: {}. Either the clock is behind, or "
    "it was ahead. Once it is right, run `manage.py tickwheel fix-clock`."
)
# For each database with a large table, this is when a search last found no task ahead of the clock.
_none_ahead_at: dict[str, datetime] = {}


@dataclass(frozen=True, slots=True)
class NodeHealth:
    name: str
    workers: int
    running: int
    heartbeat_at: datetime
    dispatched_at: datetime
    hung: bool
    all_stuck: bool

    @classmethod
    def of(cls, node: Node) -> Self:
        times = in_utc(node.heartbeat_at), in_utc(node.dispatched_at)
        return cls(node.name, node.workers, node.running, *times, node.is_hung, node.all_stuck)


@dataclass(frozen=True, slots=True)
class Health:
    problems: list[str]
    nodes: list[NodeHealth] = field(default_factory=list)  # Only live nodes are listed.
    overdue: int = 0  # This count and the next two stop at `MOST_COUNTED`.
    stuck: int = 0
    ahead_of_clock: int = 0
    writable: bool = True
    notes: list[str] = field(default_factory=list)  # These are worth knowing, but are no fault.

    @property
    def status(self) -> str:
        return "failing" if self.problems else "ok"


def check_health(host: str | None = None) -> Health:
    """Check the cluster, or only the nodes of one host. Overdue work does not count against a host."""
    if scheduler.mode == "memory":
        return Health(["The scheduler is on memory storage, which cannot be watched from outside."])
    alias, instant = write_alias(), operations.now()
    now = to_datetime(instant)
    live = Node.objects.using(alias).live(now).order_by("name").defer("functions", "triggers", "declarations")
    nodes = [NodeHealth.of(node) for node in (live if host is None else live.filter(host=host))]
    notes = _notes(instant)
    # A recent heartbeat shows that the database can be written, and spares it the probe.
    has_recent_write = any(now - node.heartbeat_at < _RECENT_BEAT and not node.hung for node in nodes)
    if not has_recent_write and (cause := why_unwritable(alias)):
        return Health([f"The database cannot be written: {cause}"], nodes, writable=False, notes=notes)
    problems = _node_problems(nodes, now, host)
    if host is not None:
        return Health(problems, nodes, notes=notes)
    overdue, ahead = _keys(PeriodicTask.objects.using(alias).overdue(now)), _ahead_of_clock(alias, now)
    running = TaskRun.objects.using(alias).filter(status=TaskRun.Status.RUNNING)
    stuck = _keys(running.filter(pk__in=live.stuck_run_ids()), "task_key")
    faults = {"Overdue tasks: {}.": overdue, "Runs past their warn_after: {}.": stuck, _AHEAD: ahead}
    problems += [sentence.format(_count_and_names(keys)) for sentence, keys in faults.items() if keys]
    problems += _unserved_work(instant)
    if (since := unsent_since(instant)) is not None:
        problems.append(f"Alerts have waited {_seconds(instant - since)} to be mailed. See a node's log.")
    return Health(problems, nodes, len(overdue), len(stuck), len(ahead), notes=notes)


def clock_difference(now: Micros) -> Micros:
    """How far the database's clock is ahead of this host's, or 0 if they are too close to matter."""
    ahead = operations.clock_offset(now)
    return ahead if abs(ahead) >= MINUTE else 0


def unsent_since(now: Micros) -> Micros | None:
    """When the oldest alert that waits to be mailed was raised, if it has waited too long."""
    since = operations.oldest_unsent_alert()
    return since if since is not None and now - since > _LONGEST_MAIL_DELAY else None


def _notes(now: Micros) -> list[str]:
    notes = [str(hold) for hold in scheduler.holds()]
    if ahead := clock_difference(now):  # Nothing here can tell which of the two clocks is right.
        side = "ahead of" if ahead > 0 else "behind"
        notes.append(
            f"The database's clock, which nodes go by, is {_seconds(abs(ahead))} {side} this host's."
        )
    if foreign := operations.why_foreign():  # This process may only lack a setting that the nodes have.
        notes.append(foreign)
    return notes


def _node_problems(nodes: list[NodeHealth], now: datetime, host: str | None) -> list[str]:
    if not nodes:
        where = "" if host is None else f" on {host}"
        return [f"No node is running{where}. Start one with `manage.py runscheduler`."]
    problems = []
    for node in nodes:
        if node.hung:
            span = _seconds(to_micros(now) - to_micros(node.dispatched_at))
            problems.append(f"The dispatch loop of node {node.name} has stood still for {span}.")
        elif node.all_stuck:
            problems.append(
                f"The workers of node {node.name} are all held by runs that are past their warn_after."
            )
    return problems


def _keys(rows: QuerySet[Any], column: str = "key") -> list[str]:
    return list(rows.values_list(column, flat=True)[:MOST_COUNTED])


def _count_and_names(keys: list[str]) -> str:
    names = sorted(set(keys))
    named = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
    return f"{len(keys):,}{' or more' if len(keys) == MOST_COUNTED else ''} ({named})"


def _ahead_of_clock(alias: str, now: datetime) -> list[str]:
    """The search reads the whole table, because an index for it would slow down every run."""
    tasks, searched_at = PeriodicTask.objects.using(alias), _none_ahead_at.get(alias)
    if searched_at and abs(now - searched_at) < timedelta(minutes=1):
        return []
    found = _keys(tasks.ahead_of_clock(now))
    if not found and tasks.values("pk")[LARGE_TABLE:].exists():
        _none_ahead_at[alias] = now
    return found


def _unserved_work(now: Micros) -> list[str]:
    waits = operations.unserved_since(now)
    problems = [f"Work has waited for {_seconds(now - since)}. {reason}" for reason, since in waits.items()]
    if (further := len(problems) - _MOST_NAMED) > 0:
        problems[_MOST_NAMED:] = [f"Further queues or functions that nobody serves: {further:,}."]
    return problems


def _seconds(span: Micros) -> str:
    return f"{span / SECOND:,.0f} s"
