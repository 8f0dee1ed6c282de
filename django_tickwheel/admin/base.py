"""What all Tickwheel pages share: the write database, the audit log's actor, permissions and refusals."""

from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_http_methods

from django_tickwheel.admin import requests
from django_tickwheel.admin.page_language import in_one_language
from django_tickwheel.admin.theme import CHECKBOX_CLASSES, STYLESHEETS, ModelAdmin
from django_tickwheel.conf import get_config
from django_tickwheel.engine.editing.actor import acting_as
from django_tickwheel.errors import InvalidTask, RunNotFound, TaskNotFound
from django_tickwheel.models import AuditEntry, Calendar, Node, PeriodicTask, TaskRun
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.storage.database.tenant_schemas import is_in_tenant
from django_tickwheel.stored_sentences import translated

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Any]
else:
    ModelForm = forms.ModelForm

View = Callable[..., HttpResponse]
_SECTIONS = {
    "tasks": PeriodicTask,
    "runs": TaskRun,
    "nodes": Node,
    "audit": AuditEntry,
    "calendars": Calendar,
}


def require(permitted: bool) -> None:
    if not permitted:
        raise PermissionDenied


class RefusableForm(ModelForm):
    """Some faults, such as a taken key, are known only on saving. The form is then shown again with them."""

    refusal: InvalidTask | None = None

    def field_for(self, option: str) -> str | None:
        return option if option in self.fields else None

    def add_faults(self, error: InvalidTask) -> None:
        for option, faults in error.message_dict.items():
            if (name := self.field_for(option)) is None or name not in self.errors:
                self.add_error(name, forms.ValidationError([translated(each) for each in faults]))

    def full_clean(self) -> None:
        super().full_clean()
        if self.refusal:
            self.add_faults(self.refusal)


class TickwheelAdmin(ModelAdmin):
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    preview_routes = ("draft", "run_once_draft")  # A POST to these changes nothing.

    class Media:
        css = {"all": STYLESHEETS}
        js = ["tickwheel/live.js"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(write_alias())

    def has_module_permission(self, request: HttpRequest) -> bool:
        return not is_in_tenant() and super().has_module_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """The site's autocomplete view asks this too, and `_logged_in` does not guard that view."""
        return not is_in_tenant() and super().has_view_permission(request, obj)

    def has_operate_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("tickwheel.operate_periodictask")

    def abilities(self, request: HttpRequest, obj: Any = None) -> dict[str, bool]:
        """Which other sections this site has and this user may see, and whether they may operate."""
        site = self.admin_site
        return {
            name: site.is_registered(model)
            and site.get_model_admin(model).has_view_or_change_permission(request)
            for name, model in _SECTIONS.items()
        } | {"operate": self.has_operate_permission(request, obj)}

    def action_checkbox(self, obj: Any) -> SafeString:
        """After Back, a browser would restore ticks by their places, where other rows may now be."""
        label = _("Select %(row)s for an action") % {"row": obj}
        classes = " ".join(["action-select", *CHECKBOX_CLASSES])
        attrs = {"class": classes, "aria-label": label, "autocomplete": "off"}
        return forms.CheckboxInput(attrs, lambda value: False).render(ACTION_CHECKBOX_NAME, str(obj.pk))

    # URLs

    def own_urls(self) -> list[URLPattern]:
        return []

    def route(self, pattern: str, name: str, view: View, *methods: str) -> URLPattern:
        allowed = require_http_methods(methods or ("GET", "HEAD"))(view)
        guarded = self.admin_site.admin_view(allowed)
        guarded.is_button = methods == ("POST",)  # type: ignore[attr-defined]
        return path(pattern, guarded, name=f"tickwheel_{self.opts.model_name}_{name}")

    def url(self, name: str, *args: Any) -> str:
        name = f"admin:tickwheel_{self.opts.model_name}_{name}"
        return reverse(name, args=args, current_app=self.admin_site.name)

    def run_url(self, run_id: int) -> str:
        return reverse("admin:tickwheel_taskrun_change", args=[run_id], current_app=self.admin_site.name)

    def run_list_url(self) -> str:
        return reverse("admin:tickwheel_taskrun_changelist", current_app=self.admin_site.name)

    def get_urls(self) -> list[URLPattern]:
        patterns = self.own_urls() + super().get_urls()
        previews = [f"tickwheel_{self.opts.model_name}_{name}" for name in self.preview_routes]
        for pattern in patterns:
            acting = self._acting(pattern.callback, once=pattern.name not in previews)
            pattern.callback = in_one_language(self._logged_in(acting), self.admin_site.name)
        return patterns

    def _logged_in(self, view: View) -> View:
        """Checks the login before the CSRF token, as the token may have expired along with the session."""
        checked, is_button = csrf_protect(view), getattr(view, "is_button", False)

        @csrf_exempt
        @wraps(view)
        def logged_in(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if is_in_tenant():  # A tenant grants its own permissions, and these pages show all tenants' work.
                raise Http404(
                    _("With django-tenants, Tickwheel's pages are only on the public schema's domain.")
                )
            respond, listing = partial(checked, request, *args, **kwargs), self.url("changelist")
            page = request.get_full_path()
            if is_button:
                page = f"{listing}{kwargs['pk']}/" if "pk" in kwargs else listing
            if not self.admin_site.has_permission(request):
                if request.method != "POST":
                    return respond()
                login_url = reverse("admin:login", current_app=self.admin_site.name)
                page = requests.on_this_site(request.POST.get("next"), page)
                return requests.log_in_and_return(page, login_url, by_way_of=listing)
            if request.method == "GET" and requests.RETURN_TO in request.GET:
                page = requests.on_this_site(request.GET[requests.RETURN_TO], listing)
                return requests.say_not_done(request, page)
            if request.method == "GET" and is_button:  # A project's own middleware has had the user log in.
                return requests.say_not_done(request, page)
            return requests.refresh(request, respond) if requests.is_refresh(request) else respond()

        return logged_in

    def _acting(self, view: Callable[..., Any], *, once: bool) -> View:
        """Names the user for the audit log, and shows what the scheduler refuses as a message."""

        @wraps(view)
        def acting(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if get_config().storage == "memory":
                return self.admin_site.admin_view(self._memory_view)(request)
            respond = partial(view, request, *args, **kwargs)
            try:
                with acting_as(request.user.get_username(), source="admin"):
                    if once and request.method == "POST":
                        return requests.act_once(request, respond)
                    return respond()
            except (InvalidTask, TaskNotFound, RunNotFound) as error:
                if request.method != "POST":
                    raise Http404(str(error)) from error
                self.message_user(request, " ".join(getattr(error, "messages", [str(error)])), messages.ERROR)
                return self.go_back(request)

        return acting

    # Views

    def _memory_view(self, request: HttpRequest) -> HttpResponse:
        require(any(self.get_model_perms(request).values()))
        return self.page(request, "page.html", capfirst(self.opts.verbose_name_plural), top_level=True)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if "%00" in request.META.get("QUERY_STRING", ""):
            raise BadRequest("A filter cannot hold a NUL character.")  # PostgreSQL would refuse the query.
        title = capfirst(self.opts.verbose_name_plural)
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except InvalidTask as error:
            request.tickwheel_refusal = error  # type: ignore[attr-defined]
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)  # This is a new class each time.
        form.refusal = getattr(request, "tickwheel_refusal", None)
        return form

    def succeed(self, request: HttpRequest, message: Any) -> None:
        self.message_user(request, message, messages.SUCCESS)

    def find(self, request: HttpRequest, pk: object) -> Any:
        if (found := self.get_object(request, str(pk))) is None:
            raise TaskNotFound(_("It does not exist. Perhaps it was deleted."))
        return found

    def page(self, request: HttpRequest, template: str, title: Any, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        shared = {"title": title, "subtitle": None, "opts": self.opts, "media": self.media}
        shared["zone"] = timezone.get_current_timezone_name()
        can = self.abilities(request, context.get("original"))
        context = {**self.admin_site.each_context(request), **shared, "can": can, **context}
        return TemplateResponse(request, f"admin/tickwheel/{template}", context)

    def go_back(self, request: HttpRequest) -> HttpResponse:
        """Redirects to the page whose button was pressed."""
        listing = self.url("changelist")
        otherwise = request.get_full_path() if request.path == listing else listing
        return HttpResponseRedirect(requests.on_this_site(request.POST.get("next"), otherwise))


class RecordAdmin(TickwheelAdmin):
    """Rows that only the scheduler writes."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
