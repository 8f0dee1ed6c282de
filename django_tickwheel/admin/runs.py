"""The run list and the run page."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.base import RecordAdmin, require
from django_tickwheel.admin.queries import summary_of
from django_tickwheel.admin.queues import QueueFilter, has_several_queues
from django_tickwheel.admin.run_list import KindFilter, RunList, StatusFilter, TaskFilter, TimeFilter
from django_tickwheel.admin.run_page import run_page_context
from django_tickwheel.api import scheduler
from django_tickwheel.engine.run import CANCELLED, DEFERRED, JOB, QUEUED, RUNNING
from django_tickwheel.models import TaskRun
from django_tickwheel.templatetags.tickwheel_admin import breakable, clock, span, status_badge


class TaskRunAdmin(RecordAdmin):
    list_display = ["task_and_number", "outcome", "queue", "instant", "started_late", "took", "detail"]
    list_filter = [TaskFilter, StatusFilter, KindFilter, QueueFilter, TimeFilter]
    sortable_by = ()
    search_fields = ["task_key"]
    search_help_text = _("A task's key or name, or a job's function. For a removed task, its whole key.")
    actions = ["cancel_selected", "run_selected_again"]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[RunList]:
        return RunList

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        return [
            column
            for column in super().get_list_display(request)
            if column != "queue" or has_several_queues()
        ]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        return queryset, False  # RunList searches the tasks instead

    @admin.display(description=_("run"))
    def task_and_number(self, run: TaskRun) -> str:
        return format_html('{} <span class="tw-quiet">#{}</span>', breakable(run.task_key), run.pk)

    @admin.display(description=_("status"))
    def outcome(self, run: TaskRun) -> str:
        return status_badge(run)

    @admin.display(description=_("scheduled for"))
    def instant(self, run: TaskRun) -> str:
        return clock(run.scheduled_for)

    @admin.display(description=_("late by"))
    def started_late(self, run: TaskRun) -> str:
        return span(run.lateness)

    @admin.display(description=_("duration"))
    def took(self, run: TaskRun) -> str:
        return span(run.duration)

    @admin.display(description=_("detail"))
    def detail(self, run: TaskRun) -> str:
        return format_html('<span class="tw-clamp">{}</span>', remarks_on(run))

    # The run page

    def own_urls(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/cancel/", "cancel", self.cancel_view, "POST"),
            self.route("<int:pk>/again/", "again", self.again_view, "POST"),
        ]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        run = self.get_object(request, object_id)
        require(self.has_view_permission(request, run) and request.method != "POST")
        if run is None:
            return super().change_view(request, object_id, *args, **kwargs)  # says that it is gone
        title = _("Job #%(id)d: %(key)s") if run.origin == JOB else _("Run #%(id)d of %(key)s")
        words = {"id": run.pk, "key": run.task_key}
        return self.page(request, "run.html", title % words, original=run, **run_page_context(run))

    def cancel_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        require(self.has_operate_permission(request))
        status = scheduler.cancel(self.find(request, pk).pk).status
        if status == RUNNING:
            self.message_user(request, _("The run has been asked to stop."), messages.SUCCESS)
        elif status == CANCELLED:
            self.message_user(request, _("The run is cancelled."), messages.SUCCESS)
        else:
            self.message_user(request, _("The run had ended already."), messages.WARNING)
        return self.go_back(request)

    def again_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        require(self.has_operate_permission(request))
        earlier = self.find(request, pk)
        run = scheduler.run_again(earlier.pk)
        if earlier.origin == JOB:
            message = _("Queued a new job with the same arguments and options.")
        else:
            message = _("Queued a new run for the same instant.")
        self.message_user(request, message, messages.SUCCESS)
        return HttpResponseRedirect(self.url("change", run.id))

    # Bulk actions

    @admin.action(description=_("Cancel selected runs"), permissions=["operate"])
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        ids = _ticked(request, queryset.filter(status__in=(QUEUED, RUNNING)))
        for pk in ids:
            scheduler.cancel(pk)
        message = ngettext(
            "%d run cancelled or asked to stop.", "%d runs cancelled or asked to stop.", len(ids)
        )
        self.message_user(request, message % len(ids), messages.SUCCESS)

    @admin.action(description=_("Run selected runs again"), permissions=["operate"])
    def run_selected_again(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        ids = _ticked(request, queryset.exclude(status__in=(QUEUED, RUNNING, DEFERRED)))
        with transaction.atomic(queryset.db):
            for pk in ids:
                scheduler.run_again(pk)
        message = ngettext("Queued %d run.", "Queued %d runs.", len(ids))
        self.message_user(request, message % len(ids), messages.SUCCESS)


def remarks_on(run: TaskRun) -> str:
    """One line for a table of runs that were read with `brief`."""
    remarks = [
        run.get_origin_display() if run.origin != TaskRun.Origin.SCHEDULE else "",
        _("Attempt %d") % run.attempt if run.attempt > 1 else "",
        _("%d instants") % run.instants if run.instants > 1 else "",
        summary_of(run),
    ]
    return " · ".join(filter(None, remarks))


def _ticked(request: HttpRequest, runs: QuerySet[Any]) -> list[int]:
    """The list has no "select all", and its filters are not in the queryset."""
    ticked = runs.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))
    return sorted(ticked.values_list("pk", flat=True))
