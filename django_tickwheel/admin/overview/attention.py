"""The overview's answer to "is anything wrong?". It rests on the health check, so that the two agree."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from heapq import nsmallest
from typing import Any, NamedTuple

from django.db.models import F, Max, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_tickwheel.admin.overview.incidents import TROUBLES, Incident, explain, stuck_runs
from django_tickwheel.admin.queries import all_nodes, all_tasks, in_order, narrowed, of_visible_tasks
from django_tickwheel.api import scheduler
from django_tickwheel.instants import to_datetime, to_timedelta
from django_tickwheel.models import PeriodicTask
from django_tickwheel.monitoring.health import (
    MOST_COUNTED,
    Health,
    check_health,
    clock_difference,
    unsent_since,
)
from django_tickwheel.snapshots import QueueSnapshot
from django_tickwheel.stored_sentences import translated
from django_tickwheel.templatetags.tickwheel_admin import number, relative, span

_ROWS = 5
_LOST_SHOWN_FOR = timedelta(hours=1)
# The tasks of each kind are listed in ascending order of these values.
_ORDERS: dict[str, tuple[Any, ...]] = {
    "failing": (~F("critical"), -F("consecutive_failures"), "key"),
    "overdue": (Coalesce("due_at", 0),),
    "unrunnable": ("key",),
    "ahead": ("key",),
    "alerting": (~F("critical"), "key"),
    "failed": (-Coalesce("served_at", 0), "key"),
}


class Kind(NamedTuple):
    incidents: list[Incident]
    total: int

    @property
    def is_cut_short(self) -> bool:
        return self.total > _ROWS

    @property
    def total_in_words(self) -> str:
        return number(self.total) + ("+" if self.total >= MOST_COUNTED else "")


def attention_context(
    visible: QuerySet[Any], can: dict[str, bool], queues: Iterable[QueueSnapshot]
) -> dict[str, Any]:
    health = check_health()
    tasks, totals = dict[str, list[PeriodicTask]](), dict[str, int]()
    for name, candidates in _candidates(visible, health).items():
        tasks[name], totals[name] = _worst(TROUBLES[name].find(candidates), _ORDERS[name])
    stuck = list(of_visible_tasks(stuck_runs(), visible)[:_ROWS]) if can["runs"] and health.stuck else []
    totals["stuck"] = health.stuck if len(stuck) == _ROWS else 0
    # An open alert says nothing new about a task that is listed for another reason.
    listed = {task.pk for name, some in tasks.items() if name != "alerting" for task in some}
    listed |= {run.task_id for run in stuck}
    tasks["alerting"] = [task for task in tasks["alerting"] if task.pk not in listed]
    incidents = explain(tasks, stuck, can["runs"])
    return {
        "healthy": not health.problems,
        "faults": [*_faults(health, can, queues)],
        "attention": {name: Kind(some, totals[name] if some else 0) for name, some in incidents.items()},
        "has_incidents": any(incidents.values()),
    }


def _candidates(visible: QuerySet[Any], health: Health) -> dict[str, QuerySet[Any]]:
    """For each kind of trouble, the tasks among which it has to be looked for."""
    # Few tasks are in trouble as a rule, and one pass over the table then serves three of the kinds.
    troubled = narrowed(visible.filter(Q(consecutive_failures__gt=0) | Q(alerts__gt=0)))
    # The health check has looked for two more, unless it stopped at a database that cannot be written.
    return {
        "failing": troubled,
        "overdue": visible if health.overdue or not health.writable else visible.none(),
        "unrunnable": visible,
        "ahead": visible if health.ahead_of_clock or not health.writable else visible.none(),
        "alerting": troubled,
        "failed": troubled,
    }


def _worst(tasks: QuerySet[Any], order: tuple[Any, ...]) -> tuple[list[PeriodicTask], int]:
    """The first few tasks, and how many there are. To sort them, the database would read every match."""
    rows = list(tasks.order_by().values_list(*order, "pk")[:MOST_COUNTED])
    return in_order(all_tasks(), [row[-1] for row in nsmallest(_ROWS, rows)]), len(rows)


def _faults(
    health: Health, can: dict[str, bool], queues: Iterable[QueueSnapshot]
) -> Iterator[tuple[str, str]]:
    """The faults that belong to no one task, each with the status whose colour it takes."""
    now = scheduler.storage.now()
    if not health.writable:
        yield "failed", _("The database cannot be written, so nothing can start or be recorded.")
    if not health.nodes:
        words = _("No scheduler is running.")
        if last := all_nodes().aggregate(last=Max("heartbeat_at"))["last"]:
            words = _("No scheduler is running. The last one was heard from {when}.")
            words = format_html(words, when=relative(last))
        yield "failed", words
    yield from _node_faults(health, can["nodes"])
    if can["nodes"]:
        since = to_datetime(now) - _LOST_SHOWN_FOR
        gone = all_nodes().filter(Q(lost=True, stopped_at__gte=since) | Q(stopped_at=None))
        gone = gone.exclude(pk__in=all_nodes().live()).order_by("-heartbeat_at")
        for name, lost, last in gone.values_list("name", "lost", "heartbeat_at")[:_ROWS]:
            if lost:
                words = _("The node {name} was lost. It was last heard from {when}.")
            else:
                words = _("The node {name} is silent. It was last heard from {when}.")
            yield "missed", format_html(words, name=name, when=relative(last))
    if health.stuck and not can["runs"]:
        words = ngettext("%s run is stuck.", "%s runs are stuck.", health.stuck)
        yield "missed", words % number(health.stuck)
    for queue in queues:
        if queue.problem and health.nodes:
            words = _("The queue “{name}” has work that no node takes. Its oldest run was due {when}.")
            text = format_html(words, name=queue.name, when=relative(queue.waiting_since))
            yield "failed", format_html("{} {}", text, translated(queue.problem))
    if (unsent := unsent_since(now)) is not None:
        words = _("An alert that was raised {when} has not been mailed. A node's log says why.")
        yield "failed", format_html(words, when=relative(to_datetime(unsent)))
    if ahead := clock_difference(now):
        if ahead > 0:
            words = _("The database's clock, which nodes go by, is %s ahead of this server's.")
        else:
            words = _("The database's clock, which nodes go by, is %s behind this server's.")
        yield "missed", words % span(to_timedelta(abs(ahead)))


def _node_faults(health: Health, named: bool) -> Iterator[tuple[str, str]]:
    for node in [node for node in health.nodes if node.hung or node.all_stuck][:_ROWS]:
        if node.hung and named:
            words = _("The node {name} is alive, but stopped starting runs {when}.")
        elif node.hung:
            words = _("A node is alive, but stopped starting runs {when}.")
        elif named:
            words = _("Stuck runs hold all the workers of the node {name}.")
        else:
            words = _("Stuck runs hold all the workers of a node.")
        yield "failed", format_html(words, name=node.name, when=relative(node.dispatched_at))
