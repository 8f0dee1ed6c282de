"""The task list's rows and filters."""

from contextlib import suppress
from datetime import UTC
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.overview.incidents import TROUBLES
from django_tickwheel.admin.paging import FetchedList
from django_tickwheel.admin.queries import FEW_TASKS, LARGE_TASK_COLUMNS, all_tasks, in_order, recent_runs
from django_tickwheel.admin.queues import why_undeclared
from django_tickwheel.forms.builder import ADVANCED_KINDS, KINDS
from django_tickwheel.functions import registry
from django_tickwheel.instants import in_utc, span_to_micros, to_datetime, to_micros
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.templatetags.tickwheel_admin import badge, clock, dates_in_order
from django_tickwheel.triggers import ScheduleSpec, describe, parse_moment, parse_zone, trigger_types

STRIP_LENGTH = 10
TRIGGER_LABELS = {"interval": _("Interval"), "date": KINDS["date"], **ADVANCED_KINDS}


def trigger_choices() -> list[tuple[str, Any]]:
    return list((TRIGGER_LABELS | {n: n for n in trigger_types() if n not in TRIGGER_LABELS}).items())


def schedule_in_words(task: PeriodicTask) -> str:
    start, end = (moment and to_micros(in_utc(moment)) for moment in (task.start_time, task.end_time))
    exclude = tuple(map(str, task.exclude)) if isinstance(task.exclude, list) else ()
    jitter = span_to_micros(task.jitter)
    spec = ScheduleSpec(
        task.trigger, task.trigger_config, start, end, task.timezone, jitter, exclude, task.on_excluded
    )
    return dates_in_order(describe(spec))


def trigger_as_written(task: PeriodicTask) -> str:
    """A one-off's time is stored in UTC, but was given in the task's zone."""
    with suppress(ValueError):
        if task.trigger == "date":
            zone = parse_zone(task.timezone)
            return f"{to_datetime(parse_moment(task.trigger_config, UTC), zone):%Y-%m-%d %H:%M:%S %Z}"
    return task.trigger_config


def state_badges(task: PeriodicTask, overdue: bool) -> str:
    badges = [badge(task.state, task.get_state_display())]
    if task.problem:
        badges.append(badge("failed", _("Cannot run")))
    elif why_undeclared(task.queue):
        badges.append(badge("failed", _("Queue not declared")))
    if overdue:
        badges.append(badge("missed", _("Overdue")))
    if failures := task.consecutive_failures:
        badges.append(badge("failed", ngettext("%d failure", "%d failures", failures) % failures))
    return format_html_join(" ", "{}", zip(badges))


def outcome_strip(runs: list[TaskRun]) -> str:
    marks = [(run.status, run.get_status_display(), clock(run.scheduled_for)) for run in runs]
    return format_html(
        '<span class="tw-strip" role="img" aria-label="{}">{}</span>',
        ", ".join(label for _status, label, _at in marks),
        format_html_join("", '<i class="tw-{}" title="{}, {}"></i>', marks),
    )


class _ColumnFilter(admin.SimpleListFilter):
    """A filter whose choices come from code, which saves a pass over the table."""

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(**{str(self.parameter_name): self.value()}) if self.value() else queryset


class TriggerFilter(_ColumnFilter):
    title, parameter_name = _("trigger"), "trigger"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return trigger_choices()


class FunctionFilter(_ColumnFilter):
    title, parameter_name = _("function"), "function"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        paths = [function.path for function in registry.all()]
        names = [path.rpartition(".")[2] for path in paths]
        return list(zip(paths, names if len(set(names)) == len(names) else paths, strict=True))


class AttentionFilter(admin.SimpleListFilter):
    title, parameter_name = _("health"), "health"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(name, trouble.label) for name, trouble in TROUBLES.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return TROUBLES[name].find(queryset) if (name := self.value() or "") in TROUBLES else queryset


class SourceFilter(admin.SimpleListFilter):
    title, parameter_name = _("source"), "source"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("code", _("Declared in code")), ("database", _("Added at run time"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() == "code":
            return queryset.filter(declared_in__gt="")
        return queryset.filter(declared_in="") if self.value() else queryset


class TaskList(FetchedList):
    def get_results(self, request: HttpRequest) -> None:
        if not 0 < self.page_num < 1 << 32:
            raise IncorrectLookupParameters
        ids, count = self._page_of_ids()
        if not ids and self.page_num > 1:
            raise IncorrectLookupParameters
        overdue = TROUBLES["overdue"].find(all_tasks().filter(pk__in=ids))
        overdue_ids, runs = set(overdue.values_list("pk", flat=True)), recent_runs(ids, STRIP_LENGTH)
        tasks = in_order(self._own_tasks(), ids)
        model_admin: Any = self.model_admin
        for task in tasks:
            task.may_operate = model_admin.has_operate_permission(request, task)
            task.recent, task.is_overdue = runs[task.pk], task.pk in overdue_ids
            task.list_url = request.get_full_path()
        self.show(tasks, Paginator(range(count), self.list_per_page))

    def _own_tasks(self) -> QuerySet[Any]:
        """The tasks before any filter or search, with what a project's `get_queryset` has annotated."""
        tasks: QuerySet[Any] = self.root_queryset
        return tasks.defer(*LARGE_TASK_COLUMNS).order_by()

    def _page_of_ids(self) -> tuple[list[int], int]:
        """Only ids are sorted, and a search that finds few tasks passes over the table once."""
        size, start = self.list_per_page, (self.page_num - 1) * self.list_per_page
        ids = self.queryset.values_list("pk", flat=True)
        matching = list(ids.order_by()[:FEW_TASKS])
        if len(matching) < FEW_TASKS:
            ordered = self._own_tasks().filter(pk__in=matching).order_by(*self.queryset.query.order_by)
            return list(ordered.values_list("pk", flat=True)[start : start + size]), len(matching)
        return list(ids[start : start + size]), self.queryset.count()

    def url_for_result(self, result: Any) -> str:
        return str(self.model_admin.url("page", result.pk))  # type: ignore[attr-defined]
