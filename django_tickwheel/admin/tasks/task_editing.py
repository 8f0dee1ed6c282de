"""The views behind the forms that add, copy and change a task, and that run a function once."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.decorators import method_decorator
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from django_tickwheel.admin.base import TickwheelAdmin, require
from django_tickwheel.admin.forms.call_fields import readable_name
from django_tickwheel.admin.forms.job_form import JobForm
from django_tickwheel.admin.forms.merging import MergingAdmin
from django_tickwheel.admin.forms.task_form import TaskForm
from django_tickwheel.functions import registry

# Arguments may be secret, so error reports must not quote what was posted.
_unreported = method_decorator(sensitive_post_parameters())


class TaskEditing(MergingAdmin, TickwheelAdmin):
    form = TaskForm

    class Media:
        css = {"all": ["tickwheel/schedule.css"]}
        js = ["tickwheel/form.js", "tickwheel/picker.js"]

    def own_urls(self) -> list[URLPattern]:
        return [
            *super().own_urls(),
            self.route("draft/", "draft", self.draft_view, "POST"),
            self.route("<int:pk>/draft/", "draft", self.draft_view, "POST"),
            self.route("run-once/", "run_once", self.run_once_view, "GET", "HEAD", "POST"),
            self.route("run-once/draft/", "run_once_draft", self.run_once_draft_view, "POST"),
        ]

    # A task

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return []  # Its fields depend on the function, so TaskForm lays them out.

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        if obj is None and "copy" in request.GET:
            form.original = self.find(request, request.GET["copy"])
            require(self.has_view_or_change_permission(request, form.original))
        return form

    @_unreported
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return super().changeform_view(request, *args, **kwargs)

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        task, form = context["original"], context["adminform"].form
        draft_url = self.url("draft", task.pk) if task else self.url("draft")
        draft_url += f"?copy={form.original.pk}" if form.original else ""
        context |= {"form": form, "draft_url": draft_url}
        return super().render_change_form(request, context, *args, **kwargs)

    def response_add(self, request: HttpRequest, obj: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().response_add(request, obj, *args, **kwargs)
        if "_addanother" in request.POST and "copy" in request.GET:  # The next task is no copy.
            response["Location"] = self.url("add")
        return response

    def draft_view(self, request: HttpRequest, pk: int | None = None) -> HttpResponse:
        """The parts of the form that follow what is typed. Nothing is saved."""
        task = None if pk is None else self.find(request, pk)
        require(self.has_add_permission(request) if pk is None else self.has_change_permission(request, task))
        form = self.get_form(request, task, fields=[])(request.POST, instance=task, draft=True)
        return TemplateResponse(request, "admin/tickwheel/parts/draft.html", {"form": form})

    # A job

    def has_run_once_permission(self, request: HttpRequest) -> bool:
        """Running once chooses any call, as adding a task does, and starts it, as operating does."""
        return self.has_add_permission(request) and self.has_operate_permission(request)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"can_run_once": self.has_run_once_permission(request), **(extra_context or {})}
        return super().changelist_view(request, context)

    @_unreported
    def run_once_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_run_once_permission(request))
        data = request.POST if request.method == "POST" else None
        form = JobForm(data, initial={"function": request.GET.get("function")})
        if not form.is_valid():
            return self.page(request, "run_once.html", _("Run a function once"), form=form)
        run = form.enqueue()
        name = readable_name(registry.resolve(form.call["function"]))
        self.succeed(request, _("“%s” is queued to run once.") % name)
        if not self.abilities(request)["runs"]:
            return HttpResponseRedirect(self.url("run_once"))
        return HttpResponseRedirect(self.run_url(run.id))

    def run_once_draft_view(self, request: HttpRequest) -> HttpResponse:
        require(self.has_run_once_permission(request))
        form = JobForm(request.POST, draft=True)
        return TemplateResponse(request, "admin/tickwheel/parts/arguments.html", {"form": form})
