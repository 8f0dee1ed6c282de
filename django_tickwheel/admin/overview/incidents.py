"""What is wrong with tasks and runs: why, since when, and when each last succeeded."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_tickwheel.admin.queries import all_runs, all_tasks, brief, history, summary_of
from django_tickwheel.api import scheduler
from django_tickwheel.engine.run import BACKFILL, FAILURES, QUEUED, RUNNING, SENT, SUCCEEDED, RunGroup
from django_tickwheel.engine.task import ACTIVE, PAUSED
from django_tickwheel.engine.unserved import why_unserved
from django_tickwheel.instants import to_datetime
from django_tickwheel.models import Alert, Node, PeriodicTask, TaskRun
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.stored_sentences import translated
from django_tickwheel.templatetags.tickwheel_admin import number, relative

MOST_SEARCHED = 5000  # So many of a task's latest runs are searched for a success.
_MOST_STUCK = 3


@dataclass
class Incident:
    tone: str
    label: str
    task: PeriodicTask | None
    what: str
    why: str = ""
    run: TaskRun | None = None  # This is the one to look at.
    last_success: TaskRun | None = None
    no_success: str = ""


@dataclass
class _Record:
    """What a task's latest runs say."""

    success: TaskRun | None
    first_failure: TaskRun | None  # This is the first one after that success.
    last_failure: TaskRun | None
    has_older: bool


def stuck_runs() -> QuerySet[Any]:
    """Those that have outlasted `warn_after`, the oldest first."""
    ids = Node.objects.using(write_alias()).live().stuck_run_ids()
    return brief(all_runs()).filter(pk__in=ids, status=RUNNING).order_by("started_at")


def all_alerts() -> QuerySet[Any]:
    return Alert.objects.using(write_alias()).defer("details").order_by("-pk")


def incidents_of(task: PeriodicTask, overdue: bool, with_runs: bool) -> list[Incident]:
    ahead = all_tasks().filter(pk=task.pk).ahead_of_clock().exists()  # type: ignore[attr-defined]
    stuck = list(stuck_runs().filter(task=task.pk)[:_MOST_STUCK]) if with_runs else []
    applies = {
        "unrunnable": bool(task.problem),
        "overdue": overdue and not task.problem,
        "failing" if task.state == ACTIVE else "failed": task.consecutive_failures > 0,
        "ahead": ahead,
    }
    applies["alerting"] = bool(task.alerts) and task.state == ACTIVE and not (stuck or any(applies.values()))
    found = explain({kind: [task] for kind in applies if applies[kind]}, stuck, with_runs)
    return [incident for some in found.values() for incident in some]


def explain(
    tasks: dict[str, list[PeriodicTask]], stuck: Sequence[TaskRun], with_runs: bool
) -> dict[str, list[Incident]]:
    """By kind. Only `with_runs` do they tell anything from the history."""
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
            if record.has_older:
                incident.no_success = _("No success in its last %s runs") % number(MOST_SEARCHED)
            else:
                incident.no_success = _("No success on record")
    return found


def _records(tasks: Collection[int]) -> dict[int, _Record]:
    own = history(OuterRef("pk")).values("pk")
    floor = Coalesce(Subquery(own[MOST_SEARCHED - 1 : MOST_SEARCHED]), 0, output_field=TaskRun._meta.pk)
    # Making up for an old instant neither ends a streak of failures nor adds to it.
    latest = own.filter(pk__gte=OuterRef("floor")).exclude(origin=BACKFILL)
    failures = latest.filter(status__in=sorted(FAILURES))
    rows = list(
        all_tasks()
        .filter(pk__in=tasks)
        .annotate(floor=floor, success=Subquery(latest.filter(Q(status=SUCCEEDED) | Q(status=SENT))[:1]))
        .annotate(after=Coalesce("success", "floor"))
        .values_list(
            *("pk", "floor", "success"),
            Subquery(
                own.filter(pk__gte=OuterRef("after"), status__in=sorted(FAILURES))
                .exclude(origin=BACKFILL)
                .reverse()[:1]
            ),
            Subquery(failures[:1]),
        )
    )
    runs = brief(all_runs()).in_bulk({pk for row in rows for pk in row[2:] if pk})
    return {
        pk: _Record(runs.get(success), runs.get(first), runs.get(last), bool(floor))
        for pk, floor, success, first, last in rows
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
        label = _("Paused after a failure") if task.state == PAUSED else _("Ended in failure")
    return Incident(
        "failed" if is_active else "cancelled", label, task, what, summary_of(last) if last else "", last
    )


def _overdue(tasks: Sequence[PeriodicTask]) -> list[Incident]:
    if not tasks:
        return []
    storage, found = scheduler.storage, []
    now = storage.now()
    nodes = storage.nodes.live(now)
    waiting = all_runs().filter(task=OuterRef("pk"), status=QUEUED).order_by("ready_at").values("ready_at")
    queued = dict(all_tasks().filter(pk__in=[t.pk for t in tasks]).values_list("pk", Subquery(waiting[:1])))
    for task in tasks:
        if task.next_at is not None and task.next_at < now - storage.config.overdue_after:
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
    if with_runs and (alert := all_alerts().filter(task_key=task.key).first()):
        incident.what = _when(
            _("An alert was raised {when}, and it has not succeeded since."), alert.created_at
        )
        incident.why = translated(alert.reason)
    return incident


def _when(sentence: str, moment: datetime | None, **words: str) -> str:
    return format_html(sentence, when=relative(moment), **words)
