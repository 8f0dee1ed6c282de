"""Queues as the admin offers them, and why a run in one has not started."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.queries import Origin, State, Status
from django_tickwheel.api import scheduler
from django_tickwheel.conf import QueueRules, get_config
from django_tickwheel.engine.queues import rules_in_force
from django_tickwheel.engine.run import RunGroup
from django_tickwheel.engine.unserved import why_unserved
from django_tickwheel.instants import to_timedelta
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.stored_sentences import translated
from django_tickwheel.templatetags.tickwheel_admin import span


def has_several_queues() -> bool:
    return len(get_config().queues) > 1


def queue_choices(*also: Any) -> list[tuple[str, str]]:
    """The declared queues, and then any undeclared ones among `also`."""
    declared = get_config().queues
    others = dict.fromkeys(str(name) for name in also if name and str(name) not in declared)
    return [(name, name) for name in declared] + [(name, _("%s (not declared)") % name) for name in others]


def why_undeclared(queue: str) -> str:
    if queue in get_config().queues:
        return ""
    return _(
        'The queue “%s” is not declared in TICKWHEEL["QUEUES"], so no node starts its runs. '
        "Declare it, or choose another."
    ) % (queue,)


class QueueFilter(admin.SimpleListFilter):
    title, parameter_name = _("queue"), "queue"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        """Django neither shows nor applies a filter that has no choices."""
        return queue_choices(self.value()) if has_several_queues() or self.value() else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(queue=self.value()) if self.value() else queryset


def why_waiting(run: TaskRun, task: PeriodicTask | None) -> list[tuple[str, str]]:
    """What keeps a queued run from starting. Each reason comes with the status whose colour it takes."""
    if run.claimable_at is None:
        return [("queued", _why_blocked(run, task))]
    storage = scheduler.storage
    now, reasons = storage.now(), []
    group = RunGroup(run.queue, run.priority, run.function, run.isolated)
    if unserved := why_unserved(storage, group, storage.nodes.live(now)):
        reasons.append(("failed", translated(unserved)))
    if run.claimable_at > now:
        reasons.append(("queued", _("It is due in %s.") % span(to_timedelta(run.claimable_at - now))))
    elif not unserved:
        reasons += [("queued", text) for text in _limits_on(run.queue)]
    return reasons or [("queued", str(_("It starts when a node has a slot for it.")))]


def _why_blocked(run: TaskRun, task: PeriodicTask | None) -> str:
    if task and task.problem:
        return " ".join([str(_("No node can run its task.")), translated(task.problem)])
    if task and task.state == State.PAUSED and run.origin != Origin.MANUAL:
        return str(_("It waits for its task to be resumed."))
    return str(_("It waits for earlier runs of its task."))


def _limits_on(queue: str) -> Iterator[str]:
    storage = scheduler.storage
    overall = storage.nodes.read_cluster()
    limit, rate = rules_in_force(storage.config, overall.queues).get(queue, QueueRules())
    if limit and (running := storage.runs.count_running(queue)) >= limit:
        words = {"queue": queue, "running": running, "limit": limit}
        yield _("The queue “%(queue)s” is full: %(running)d running, with a limit of %(limit)d.") % words
    if rate:
        yield _("The queue “%(queue)s” starts runs at a rate of at most %(rate)s.") % {
            "queue": queue,
            "rate": rate,
        }
    if overall.runs and storage.runs.count(Status.RUNNING) >= overall.runs:
        yield _("The global limit of %d at once is reached.") % overall.runs
