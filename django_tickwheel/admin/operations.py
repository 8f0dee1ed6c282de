"""Pausing, resuming, running, backfilling and deleting tasks, one at a time and in bulk."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.backfill import BackfillForm
from django_tickwheel.admin.base import TickwheelAdmin, require
from django_tickwheel.admin.queries import first_and_count
from django_tickwheel.admin.task_list import schedule_in_words
from django_tickwheel.api import scheduler
from django_tickwheel.engine.task import ACTIVE, PAUSED, RETIRED
from django_tickwheel.models import PeriodicTask

MOST_RUN_AT_ONCE = 1000


class TaskOperations(TickwheelAdmin):
    actions = ["pause_selected", "resume_selected", "run_selected", "delete_selected"]

    def own_urls(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/pause/", "pause", self.pause_view, "POST"),
            self.route("<int:pk>/resume/", "resume", self.resume_view, "POST"),
            self.route("<int:pk>/run/", "run", self.run_view, "POST"),
            self.route("<int:pk>/backfill/", "backfill", self.backfill_view, "GET", "HEAD", "POST"),
        ]

    def _to_operate(self, request: HttpRequest, pk: int) -> Any:
        require(self.has_operate_permission(request))
        task = self.find(request, pk)
        require(self.has_operate_permission(request, task))
        return task

    def _done(self, request: HttpRequest, message: Any) -> None:
        self.message_user(request, message, messages.SUCCESS)

    def _report_state(self, request: HttpRequest, task: PeriodicTask) -> HttpResponse:
        task.refresh_from_db(task._state.db, ["state"])
        words = {"task": task, "state": task.get_state_display().lower()}
        self._done(request, _("“%(task)s” is %(state)s.") % words)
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
            url = reverse("admin:tickwheel_taskrun_change", args=[run.id], current_app=self.admin_site.name)
            message = format_html('{} <a href="{}">{}</a>', message, url, _("Watch it"))
        self._done(request, message)
        return self.go_back(request)

    def backfill_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """GET counts the instants of a range, and POST queues them."""
        task, queueing = self._to_operate(request, pk), request.method == "POST"
        form = BackfillForm(task, request.POST if queueing else request.GET or None)
        backfill = form.backfill(dry_run=not queueing)
        if backfill and queueing:
            count = len(backfill.instants)
            self._done(request, ngettext("Queued %d run.", "Queued %d runs.", count) % count)
            return HttpResponseRedirect(self.url("page", pk))
        title = _("Backfill “%(task)s”") % {"task": task}
        context = {"form": form, "backfill": backfill, "schedule": schedule_in_words(task)}
        return self.page(request, "backfill.html", title, original=task, crumb=_("Backfill"), **context)

    # In bulk

    @admin.action(description=_("Pause selected tasks"), permissions=["operate"])
    def pause_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        count = queryset.filter(state=ACTIVE).update(state=PAUSED)
        self._done(request, ngettext("Paused %d task.", "Paused %d tasks.", count) % count)

    @admin.action(description=_("Resume selected tasks"), permissions=["operate"])
    def resume_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        count = queryset.filter(state=PAUSED).update(state=ACTIVE)
        self._done(request, ngettext("Resumed %d task.", "Resumed %d tasks.", count) % count)

    @admin.action(description=_("Run selected tasks now"), permissions=["operate"])
    def run_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        tasks = queryset.exclude(state=RETIRED).order_by("key")
        keys = list(tasks.values_list("key", flat=True)[: MOST_RUN_AT_ONCE + 1])
        if len(keys) > MOST_RUN_AT_ONCE:
            refusal = _("At most %d tasks can be run at once. Nothing was queued.") % MOST_RUN_AT_ONCE
            self.message_user(request, refusal, messages.ERROR)
            return
        with transaction.atomic(queryset.db):
            for key in keys:
                scheduler.run_now(key)
        self._done(request, ngettext("Queued %d run.", "Queued %d runs.", len(keys)) % len(keys))

    @admin.action(description=_("Delete selected tasks"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse | None:
        """In place of Django's own, which puts every row on the confirmation page."""
        removable = Q(declared_in="") | Q(state=RETIRED)
        if request.POST.get("post"):
            count = queryset.filter(removable).delete()[0]
            self._done(request, ngettext("Deleted %d task.", "Deleted %d tasks.", count) % count)
            return None
        tasks, count = first_and_count(queryset.filter(removable), 20)
        return self.page(
            request,
            "delete_tasks.html",
            _("Delete tasks"),
            tasks=tasks,
            count=count,
            unlisted=count - len(tasks),
            declared=queryset.exclude(removable).count(),
            selected=request.POST.getlist(ACTION_CHECKBOX_NAME),
            select_across=request.POST.get("select_across", "0"),
        )
