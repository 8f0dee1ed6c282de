"""The task list, and the pages that add and change a task."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.base import require
from django_tickwheel.admin.queries import State, Status
from django_tickwheel.admin.queues import QueueFilter, has_several_queues
from django_tickwheel.admin.tasks import task_list
from django_tickwheel.admin.tasks.operations import TaskOperations
from django_tickwheel.admin.tasks.task_editing import TaskEditing
from django_tickwheel.admin.tasks.task_page import task_page_context
from django_tickwheel.models import PeriodicTask
from django_tickwheel.templatetags.tickwheel_admin import breakable, relative


def _live(name: str, task: PeriodicTask, content: Any) -> str:
    return format_html('<div id="tw-{}-{}" data-tw-live="10">{}</div>', name, task.pk, content)


class PeriodicTaskAdmin(TaskEditing, TaskOperations):
    list_display = ["task", "schedule", "waits_in", "condition", "next_run", "last_runs", "buttons"]
    list_filter = [
        "state",
        task_list.AttentionFilter,
        QueueFilter,
        task_list.TriggerFilter,
        task_list.SourceFilter,
        task_list.FunctionFilter,
    ]
    search_fields = ["key", "name", "function"]
    search_help_text = _("Key, name or function")
    ordering = ["key"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.list_editable:
            raise ImproperlyConfigured(
                f"{type(self).__name__} cannot have list_editable: saving the list would undo what others "
                "have changed since it was opened. Use the task's form, or an action."
            )

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.declared_in) and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        declared = obj and obj.declared_in and obj.state != State.RETIRED
        return not declared and super().has_delete_permission(request, obj)

    def own_urls(self) -> list[URLPattern]:
        return [
            *super().own_urls(),
            self.route("<int:pk>/", "page", self.task_view),
        ]

    # The list

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[task_list.TaskList]:
        return task_list.TaskList

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        shown: dict[Any, bool] = {
            "buttons": self.has_operate_permission(request),
            "last_runs": self.abilities(request)["runs"],
            "waits_in": has_several_queues(),
        }
        return [column for column in super().get_list_display(request) if shown.get(column, True)]

    @admin.display(description=_("task"), ordering="key")
    def task(self, task: PeriodicTask) -> str:
        below = task.key if str(task) != task.key else task.function
        tag = format_html(' <span class="tw-tag">{}</span>', _("code")) if task.declared_in else ""
        return format_html('{}{}<span class="tw-below">{}</span>', breakable(task), tag, breakable(below))

    @admin.display(description=_("schedule"))
    def schedule(self, task: PeriodicTask) -> str:
        return task_list.schedule_in_words(task)

    @admin.display(description=_("queue"), ordering="queue")
    def waits_in(self, task: PeriodicTask) -> str:
        below = _("priority %d") % task.priority if task.priority else ""
        return format_html('{}<span class="tw-below">{}</span>', task.queue, below)

    @admin.display(description=_("state"), ordering="state")
    def condition(self, task: Any) -> str:
        return _live("state", task, task_list.state_badges(task, task.is_overdue))

    @admin.display(description=_("next run"), ordering="next_run_at")
    def next_run(self, task: PeriodicTask) -> str:
        return _live("next", task, relative(task.next_run_at))

    @admin.display(description=_("last runs"))
    def last_runs(self, task: Any) -> str:
        if not task.recent:
            return _live("runs", task, format_html('<span class="tw-quiet">{}</span>', _("None yet")))
        last = next((run for run in reversed(task.recent) if run.status != Status.QUEUED), task.recent[-1])
        when = relative(last.finished_at) if last.finished_at else ""
        parts = task_list.outcome_strip(task.recent), last.get_status_display(), when
        return _live("runs", task, format_html('{}<span class="tw-below">{} {}</span>', *parts))

    @admin.display(description=_("actions"))
    def buttons(self, task: Any) -> str:
        context = {"task": task, "page": self.url("page", task.pk), "next": task.list_url}
        return _live("buttons", task, render_to_string("admin/tickwheel/parts/task_buttons.html", context))

    # The task page

    def task_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        task = self.get_object(request, str(pk))
        require(self.has_view_or_change_permission(request, task))
        if task is None:
            return super().change_view(request, str(pk))  # Django says that the task is gone.
        return self.page(
            request,
            "task.html",
            str(task),
            original=task,
            can_add=self.has_add_permission(request),
            can_change=self.has_change_permission(request, task),
            can_delete=self.has_delete_permission(request, task),
            **task_page_context(self, task, self.abilities(request, task), request.GET.get("weeks", "")),
        )

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        task = self.get_object(request, object_id)
        if task and request.method != "POST" and not self.has_change_permission(request, task):
            return self.task_view(request, task.pk)
        return super().change_view(request, object_id, *args, **kwargs)
