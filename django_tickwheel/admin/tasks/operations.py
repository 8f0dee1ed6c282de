"""Pausing, resuming, running and backfilling tasks, one at a time and in bulk."""

from typing import Any

from django.contrib import admin, messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.base import require
from django_tickwheel.admin.forms.backfill import BackfillForm
from django_tickwheel.admin.queries import State, all_tasks, in_batches
from django_tickwheel.admin.tasks.deletion import TaskDeletion
from django_tickwheel.admin.tasks.task_list import schedule_in_words
from django_tickwheel.api import scheduler
from django_tickwheel.errors import InvalidTask
from django_tickwheel.models import PeriodicTask

MOST_RUN_AT_ONCE = 1000
_STATES: dict[str, Any] = {
    State.ACTIVE: _("“%(task)s” is active."),
    State.PAUSED: _("“%(task)s” is paused."),
    State.FINISHED: _("“%(task)s” is finished."),
    State.RETIRED: _("“%(task)s” is retired."),
}


class TaskOperations(TaskDeletion):
    actions = ["pause_selected", "resume_selected", "run_selected", "delete_selected"]

    def own_urls(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/pause/", "pause", self.pause_view, "POST"),
            self.route("<int:pk>/resume/", "resume", self.resume_view, "POST"),
            self.route("<int:pk>/run/", "run", self.run_view, "POST"),
            self.route("<int:pk>/backfill/", "backfill", self.backfill_view, "GET", "HEAD", "POST"),
            self.route("<int:pk>/cancel-backfill/", "cancel_backfill", self.cancel_backfill_view, "POST"),
        ]

    def history_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        require(self.abilities(request)["audit"])  # It tells who changed what, as the audit log does.
        return super().history_view(request, *args, **kwargs)

    def _to_operate(self, request: HttpRequest, pk: int) -> Any:
        require(self.has_operate_permission(request))
        task = self.find(request, pk)
        require(self.has_operate_permission(request, task))
        return task

    def _report_state(self, request: HttpRequest, task: PeriodicTask) -> HttpResponse:
        task.refresh_from_db(task._state.db, ["state"])
        self.succeed(request, _STATES[task.state] % {"task": task})
        return self.go_back(request)

    def pause_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        task = self._to_operate(request, pk)
        scheduler.pause(task.key, request.POST.get("note", ""))
        return self._report_state(request, task)

    def resume_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        task = self._to_operate(request, pk)
        scheduler.resume(task.key)
        return self._report_state(request, task)

    def run_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        task = self._to_operate(request, pk)
        run = scheduler.run_now(task.key)
        message = _("Queued a run of “%(task)s”.") % {"task": task}
        if self.abilities(request)["runs"]:
            message = format_html('{} <a href="{}">{}</a>', message, self.run_url(run.id), _("Watch it"))
        self.succeed(request, message)
        return self.go_back(request)

    def backfill_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """GET counts the instants of a range, and POST queues them."""
        task, posted = self._to_operate(request, pk), request.method == "POST"
        form = BackfillForm(task, request.POST if posted else request.GET or None)
        if "count" in request.POST:
            typed = {name: request.POST[name] for name in form.fields if name in request.POST}
            return HttpResponseRedirect(f"{request.path}?{urlencode(typed)}")
        if posted and (queued := form.queue()):
            self._report_queued(request, len(queued.instants))
            return HttpResponseRedirect(self.url("page", pk))
        if posted and not form.errors:
            message = _("Nothing was queued, as the range or its instants had changed. Check them again.")
            self.message_user(request, message, messages.WARNING)
        backfill = form.count()
        return self.page(
            request,
            "backfill.html",
            _("Backfill “%(task)s”") % {"task": task},
            original=task,
            crumb=_("Backfill"),
            form=form,
            backfill=backfill,
            counted=form.receipt(backfill.instants) if backfill else "",
            schedule=schedule_in_words(task),
            task=task,
        )

    def cancel_backfill_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        count = scheduler.cancel_backfill(self._to_operate(request, pk).key)
        self.succeed(
            request, ngettext("Cancelled %d queued run.", "Cancelled %d queued runs.", count) % count
        )
        return self.go_back(request)

    def _report_queued(self, request: HttpRequest, count: int) -> None:
        self.succeed(request, ngettext("Queued %d run.", "Queued %d runs.", count) % count)

    # In bulk

    def _operable_ids(self, request: HttpRequest, tasks: QuerySet[Any]) -> list[int]:
        verdicts = {task.pk: self.has_operate_permission(request, task) for task in tasks.iterator(1000)}
        ids = [pk for pk, permitted in verdicts.items() if permitted]
        if refused := len(verdicts) - len(ids):
            message = ngettext(
                "%d task was left out, as you may not operate it.",
                "%d tasks were left out, as you may not operate them.",
                refused,
            )
            self.message_user(request, message % refused, messages.WARNING)
        return ids

    def _change_state(self, request: HttpRequest, tasks: QuerySet[Any], old: str, new: str) -> int:
        ids = self._operable_ids(request, tasks.filter(state=old).order_by("key"))
        with transaction.atomic(tasks.db):
            return sum(batch.filter(state=old).update(state=new) for batch in in_batches(all_tasks(), ids))

    @admin.action(description=_("Pause selected tasks"), permissions=["operate"])
    def pause_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        count = self._change_state(request, queryset, State.ACTIVE, State.PAUSED)
        self.succeed(request, ngettext("Paused %d task.", "Paused %d tasks.", count) % count)

    @admin.action(description=_("Resume selected tasks"), permissions=["operate"])
    def resume_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        count = self._change_state(request, queryset, State.PAUSED, State.ACTIVE)
        self.succeed(request, ngettext("Resumed %d task.", "Resumed %d tasks.", count) % count)

    @admin.action(description=_("Run selected tasks now"), permissions=["operate"])
    def run_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        tasks = queryset.exclude(state=State.RETIRED).order_by("key")
        if tasks[MOST_RUN_AT_ONCE:].exists():
            refusal = _("At most %d tasks can be run at once. Nothing was queued.") % MOST_RUN_AT_ONCE
            raise InvalidTask({"key": refusal})
        ids = self._operable_ids(request, tasks)
        with transaction.atomic(queryset.db):
            for batch in in_batches(tasks, ids):
                for key in batch.values_list("key", flat=True):
                    scheduler.run_now(key)
        self._report_queued(request, len(ids))
