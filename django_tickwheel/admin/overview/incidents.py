"""What is wrong with tasks and runs: why, since when, and when each last succeeded."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_tickwheel.admin.queries import (
    Origin,
    State,
    Status,
    all_nodes,
    all_runs,
    all_tasks,
    brief,
    history,
    owes_instants,
    scrub_failures,
    summary_of,
)
from django_tickwheel.admin.trail import alerts_of
from django_tickwheel.api import scheduler
from django_tickwheel.engine.run import FAILURES, RunGroup
from django_tickwheel.engine.unserved import why_unserved
from django_tickwheel.instants import to_datetime
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.models.task_reports import ALERTING, FAILING
from django_tickwheel.stored_sentences import translated
from django_tickwheel.templatetags.tickwheel_admin import number, relative

MOST_SEARCHED = 5000  # So many of a task's latest runs are searched for a success.
_MOST_STUCK = 3


class Trouble(NamedTuple):
    label: Any
    find: Callable[[Any], QuerySet[Any]]  # It narrows a queryset of tasks to those in this trouble.


# The overview, the task list's filter and a task's page all go by these.
TROUBLES = {
    "unrunnable": Trouble(
        gettext_lazy("No node can run it"), lambda tasks: tasks.filter(parked=True).exclude(problem="")
    ),
    "overdue": Trouble(gettext_lazy("Overdue"), lambda tasks: tasks.overdue()),
    "failing": Trouble(gettext_lazy("Failing"), lambda tasks: tasks.filter(FAILING)),
    "failed": Trouble(
        gettext_lazy("Paused or ended after a failure"),
        lambda tasks: tasks.filter(consecutive_failures__gt=0, state__in=[State.PAUSED, State.FINISHED]),
    ),
    "ahead": Trouble(gettext_lazy("Ahead of the clock"), lambda tasks: tasks.ahead_of_clock()),
    "alerting": Trouble(gettext_lazy("With an open alert"), lambda tasks: tasks.filter(ALERTING)),
}


@dataclass
class Incident:
    tone: str
    label: str
    task: PeriodicTask | None
    what: str
    why: str = ""
    run: TaskRun | None = None  # This is the run to look at.
    last_success: TaskRun | None = None
    no_success: str = ""


@dataclass
class _Record:
    """What a task's latest runs say."""

    success: TaskRun | None
    first_failure: TaskRun | None  # This is the first one after that success.
    last_failure: TaskRun | None
    has_older: bool
    backfill_succeeded: bool


def stuck_runs() -> QuerySet[Any]:
    """The runs that have outlasted `warn_after`, the oldest first."""
    ids = all_nodes().live().stuck_run_ids()
    return brief(all_runs()).filter(pk__in=ids, status=Status.RUNNING).order_by("started_at")


def troubles_of(task: PeriodicTask) -> list[str]:
    itself = all_tasks().filter(pk=task.pk)
    return [name for name, trouble in TROUBLES.items() if trouble.find(itself).exists()]


def incidents_of(task: PeriodicTask, troubles: Collection[str], with_runs: bool) -> list[Incident]:
    """A trouble that follows from another one is left out."""
    stuck = list(stuck_runs().filter(task=task.pk)[:_MOST_STUCK]) if with_runs else []
    tasks = {name: [task] for name in troubles}
    if "unrunnable" in tasks:
        tasks.pop("overdue", None)
    if stuck or len(tasks) > 1:
        tasks.pop("alerting", None)
    return [incident for some in explain(tasks, stuck, with_runs).values() for incident in some]


def explain(
    tasks: dict[str, list[PeriodicTask]], stuck: Sequence[TaskRun], with_runs: bool
) -> dict[str, list[Incident]]:
    """The incidents of each kind. They tell something from the history only if `with_runs` is set."""
    owners = all_tasks().in_bulk({run.task_id for run in stuck if run.task_id})
    ids = {*owners, *(task.pk for some in tasks.values() for task in some)}
    records = _records(ids) if with_runs and ids else {}
    found = {"stuck": [_stuck(run, owners.get(run.task_id or 0)) for run in stuck]}
    for kind, some in tasks.items():
        if kind == "overdue":
            found[kind] = _overdue(some)
        elif kind == "alerting":
            found[kind] = [_alerting(task, with_runs) for task in some]
        elif kind in ("failing", "failed"):
            found[kind] = [_failing(task, records.get(task.pk), kind == "failing") for task in some]
        else:
            found[kind] = list(map(_ahead if kind == "ahead" else _cannot_run, some))
    for incident in (each for some in found.values() for each in some):
        if record := records.get(incident.task.pk if incident.task else 0):
            incident.last_success = record.success
            incident.no_success = _no_success(record)
    return found


def _no_success(record: _Record) -> str:
    if not record.has_older:
        return _("Only backfills have succeeded") if record.backfill_succeeded else _("No success on record")
    if record.backfill_succeeded:
        return _("Only backfills succeeded in its last %s runs") % number(MOST_SEARCHED)
    return _("No success in its last %s runs") % number(MOST_SEARCHED)


def _records(tasks: Collection[int]) -> dict[int, _Record]:
    own = history(OuterRef("pk")).values("pk")
    floor = Coalesce(Subquery(own[MOST_SEARCHED - 1 : MOST_SEARCHED]), 0, output_field=TaskRun._meta.pk)
    successes = own.filter(Q(status=Status.SUCCEEDED) | Q(status=Status.SENT), pk__gte=OuterRef("floor"))
    # Making up for an old instant ends no streak of failures, but a backfill that fails adds to it.
    counted = successes.exclude(origin=Origin.BACKFILL)
    failures = own.filter(status__in=sorted(FAILURES))
    rows = list(
        all_tasks()
        .filter(pk__in=tasks)
        .annotate(floor=floor, success=Subquery(counted[:1]))
        .annotate(after=Coalesce("success", "floor"))
        .values_list(
            *("pk", "floor", Exists(successes.filter(origin=Origin.BACKFILL)), "success"),
            Subquery(failures.filter(pk__gte=OuterRef("after")).reverse()[:1]),
            Subquery(failures.filter(pk__gte=OuterRef("floor"))[:1]),
        )
    )
    runs = brief(all_runs()).in_bulk({pk for row in rows for pk in row[3:] if pk})
    scrub_failures(runs.values())
    return {
        pk: _Record(runs.get(success), runs.get(first), runs.get(last), bool(floor), backfilled)
        for pk, floor, backfilled, success, first, last in rows
    }


def _failing(task: PeriodicTask, record: _Record | None, is_active: bool) -> Incident:
    count = task.consecutive_failures
    first, last = (record.first_failure, record.last_failure) if record else (None, None)
    if first and count == 1:
        what = _when(_("It failed {when}."), (last or first).finished_at)
    elif first and record and (record.success or not record.has_older):
        words = ngettext(
            "{count} failure in a row, the first {when}.",
            "{count} failures in a row, the first {when}.",
            count,
        )
        what = _when(words, first.finished_at, count=number(count))
    else:
        what = ngettext("%s failure in a row.", "%s failures in a row.", count) % number(count)
    if is_active:
        label = _("Failing")
    else:
        label = _("Paused after a failure") if task.state == State.PAUSED else _("Ended in failure")
    return Incident(
        "failed" if is_active else "cancelled", label, task, what, summary_of(last) if last else "", last
    )


def _overdue(tasks: Sequence[PeriodicTask]) -> list[Incident]:
    if not tasks:
        return []
    storage, found = scheduler.storage, []
    now = storage.now()
    nodes = storage.nodes.live(now)
    waiting = (
        all_runs().filter(task=OuterRef("pk"), status=Status.QUEUED).order_by("ready_at").values("ready_at")
    )
    queued = dict(all_tasks().filter(pk__in=[t.pk for t in tasks]).values_list("pk", Subquery(waiting[:1])))
    for task in tasks:
        if task.next_at is not None and owes_instants(task, now):
            what = _when(_("It was due {when}."), to_datetime(task.next_at))
        else:
            what = _when(_("A run that was due {when} has not started."), queued.get(task.pk))
        group = RunGroup(task.queue, task.priority, task.function, task.isolated)
        why = task.problem or (why_unserved(storage, group, nodes) if nodes else _("No node is running."))
        found.append(
            Incident(
                "missed",
                _("Overdue"),
                task,
                what,
                translated(why) or _("No node has had room or time for it."),
            )
        )
    return found


def _cannot_run(task: PeriodicTask) -> Incident:
    what = _("No node can run this task.")
    return Incident("failed", _("Cannot run"), task, what, translated(task.problem))


def _stuck(run: TaskRun, task: PeriodicTask | None) -> Incident:
    what = _when(_("A run that started {when} is taking longer than it should."), run.started_at)
    return Incident("missed", _("Stuck"), task, what, run=run)


def _ahead(task: PeriodicTask) -> Incident:
    why = _(
        "Either the clock is behind, or it was ahead. Once it is right, run “manage.py tickwheel fix-clock”."
    )
    return Incident(
        "missed", _("Ahead of the clock"), task, _("It is silent until the clock catches up."), why
    )


def _alerting(task: PeriodicTask, with_runs: bool) -> Incident:
    incident = Incident("missed", _("Alert"), task, _("It has not succeeded since its last alert."))
    if with_runs and (alert := alerts_of(task.key).first()):
        incident.what = _when(
            _("An alert was raised {when}, and it has not succeeded since."), alert.created_at
        )
        incident.why = translated(alert.reason)
    return incident


def _when(sentence: str, moment: datetime | None, **words: str) -> str:
    return format_html(sentence, when=relative(moment), **words)
