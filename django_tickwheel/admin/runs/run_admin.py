"""The run list and the run page."""

from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.base import RecordAdmin, require
from django_tickwheel.admin.queries import Origin, Status, all_tasks, brief, summary_of
from django_tickwheel.admin.queues import QueueFilter, has_several_queues
from django_tickwheel.admin.runs.gaps import Gap, gap_of
from django_tickwheel.admin.runs.run_list import KindFilter, RunList, StatusFilter, TaskFilter, TimeFilter
from django_tickwheel.admin.runs.run_page import run_page_context
from django_tickwheel.api import scheduler
from django_tickwheel.errors import InvalidTask
from django_tickwheel.forms.times import write_moment
from django_tickwheel.instants import in_utc
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.templatetags.tickwheel_admin import (
    breakable,
    clock,
    duration,
    number,
    queued_backfill,
    span,
    status_badge,
)
from django_tickwheel.triggers import parse_zone


class TaskRunAdmin(RecordAdmin):
    list_display = ["task_and_number", "outcome", "queue", "instant", "started_late", "took", "detail"]
    list_filter = [TaskFilter, StatusFilter, KindFilter, QueueFilter, TimeFilter]
    sortable_by = ()
    search_fields = ["task_key"]
    search_help_text = _("A task's key or name, past or present, or a job's function.")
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
        return queryset, False  # RunList searches the tasks instead.

    def abilities(self, request: HttpRequest, obj: Any = None) -> dict[str, bool]:
        can = super().abilities(request, obj)
        return can | {"operate": self._may_operate(request)(obj)} if obj else can

    def _may_operate(self, request: HttpRequest) -> Callable[[TaskRun], bool]:
        """Whoever may not operate a task, or has it hidden from them, may not do so through its runs."""

        @cache
        def on_task(pk: int | None) -> bool:
            if pk is None or not self.admin_site.is_registered(PeriodicTask):
                return True
            tasks: Any = self.admin_site.get_model_admin(PeriodicTask)
            task = tasks.get_object(request, str(pk))
            return task is not None and tasks.has_operate_permission(request, task)

        return lambda run: self.has_operate_permission(request, run) and on_task(run.task_id)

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
        return duration(run)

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
            return super().change_view(
                request, object_id, *args, **kwargs
            )  # Django says that the run is gone.
        title = _("Job #%(id)d: %(key)s") if run.origin == Origin.JOB else _("Run #%(id)d of %(key)s")
        words = {"id": run.pk, "key": run.task_key}
        context = run_page_context(run, self.abilities(request))
        return self.page(request, "run.html", title % words, original=run, **context)

    def _to_operate(self, request: HttpRequest, pk: int) -> Any:
        require(self.has_operate_permission(request))
        run = self.find(request, pk)
        require(self._may_operate(request)(run))
        return run

    def cancel_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        status = scheduler.cancel(self._to_operate(request, pk).pk).status
        if status == Status.RUNNING:
            self.succeed(request, _("The run has been asked to stop."))
        elif status == Status.CANCELLED:
            self.succeed(request, _("The run is cancelled."))
        else:
            self.message_user(request, _("The run had ended already."), messages.WARNING)
        return self.go_back(request)

    def again_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        earlier = self._to_operate(request, pk)
        if earlier.task_id and (gap := gap_of(earlier)):
            return HttpResponseRedirect(self._backfill_url(earlier, gap))
        run = scheduler.run_again(earlier.pk)
        if earlier.origin == Origin.JOB:
            message = _("Queued a new job with the same arguments and options.")
        else:
            message = _("Queued a new run for the same instant.")
        self.succeed(request, message)
        return HttpResponseRedirect(self.url("change", run.id))

    def _backfill_url(self, run: TaskRun, gap: Gap | None = None) -> str:
        site = self.admin_site.name
        url = reverse("admin:tickwheel_periodictask_backfill", args=[run.task_id], current_app=site)
        if gap is None:
            return url
        zone = parse_zone(all_tasks().get(pk=run.task_id).timezone)
        # The form holds whole seconds, and an interval's instants may lie between them.
        end = gap.end + timedelta(seconds=1 if gap.end.microsecond else 0)
        return f"{url}?{urlencode({'start': write_moment(gap.first, zone), 'end': write_moment(end, zone)})}"

    # Bulk actions

    def _ticked(self, request: HttpRequest, runs: QuerySet[Any]) -> list[TaskRun]:
        """The ticked runs that the user may operate. "Select all" is ignored, as `runs` is not filtered."""
        ticked = brief(runs.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME)))
        ticked = ticked.order_by("task_key", "pk")  # Other edits lock tasks in this order too.
        permitted = list(filter(self._may_operate(request), ticked))
        if refused := len(ticked) - len(permitted):
            message = ngettext(
                "%d run was left out, as you may not operate it.",
                "%d runs were left out, as you may not operate them.",
                refused,
            )
            self.message_user(request, message % refused, messages.WARNING)
        return permitted

    @admin.action(description=_("Cancel selected runs"), permissions=["operate"])
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        runs = self._ticked(request, queryset.filter(status__in=(Status.QUEUED, Status.RUNNING)))
        for run in runs:
            scheduler.cancel(run.pk)
        message = ngettext(
            "%d run cancelled or asked to stop.", "%d runs cancelled or asked to stop.", len(runs)
        )
        self.succeed(request, message % len(runs))
        backfills = {run.task_id: run for run in runs if run.origin == Origin.BACKFILL and run.task_id}
        for task_id, run in backfills.items():
            if queued_backfill(task_id):
                rest = _("More of the backfill of “%(task)s” is queued.") % {"task": run.task_key}
                link = self._backfill_url(run), _("Cancel all of it")
                self.message_user(request, format_html('{} <a href="{}">{}</a>', rest, *link))

    @admin.action(description=_("Run selected runs again"), permissions=["operate"])
    def run_selected_again(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        ticked = self._ticked(request, queryset.exclude(status=Status.DEFERRED))
        under_way = {_work_of(run) for run in ticked if run.status in (Status.QUEUED, Status.RUNNING)}
        runs = {_work_of(run): run for run in ticked if _work_of(run) not in under_way}.values()
        with transaction.atomic(queryset.db):
            # Gaps come last, as a backfill leaves out the instants that are queued by then.
            count = sum(map(_run_again, sorted(runs, key=lambda run: run.instants > 1)))
        message = ngettext("Queued %d run.", "Queued %d runs.", count)
        self.succeed(request, message % count)


def _work_of(run: TaskRun) -> object:
    """A value that all attempts of a job share, as do all runs of a task at one instant."""
    if run.task_id is None:
        return run.first_attempt_id or run.pk
    return run.task_id, in_utc(run.scheduled_for), run.instants


def _run_again(run: TaskRun) -> int:
    if not run.task_id or (gap := gap_of(run)) is None:
        scheduler.run_again(run.pk)
        return 1
    if not gap.on_schedule:
        message = _("Nothing was queued: the gap #%(id)d is from an earlier schedule. Open it to backfill.")
        raise InvalidTask({"key": message % {"id": run.pk}})
    return len(scheduler.backfill(all_tasks().get(pk=run.task_id).key, gap.first, gap.end).instants)


def remarks_on(run: TaskRun) -> str:
    """One line for a table of runs that were read with `brief`."""
    gap = ngettext(
        "%(count)s instant, in a gap until %(end)s",
        "%(count)s instants, in a gap until %(end)s",
        run.instants,
    )
    remarks = [
        run.get_origin_display() if run.origin != Origin.SCHEDULE else "",
        _("Attempt %d") % run.attempt if run.attempt > 1 else "",
        gap % {"count": number(run.instants), "end": clock(run.finished_at)} if run.instants > 1 else "",
        summary_of(run),
    ]
    return " · ".join(filter(None, remarks))
