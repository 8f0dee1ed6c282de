"""Who changed what."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.base import RecordAdmin
from django_tickwheel.admin.paging import NewestFirstList
from django_tickwheel.admin.trail import TrailFilter
from django_tickwheel.models import AuditEntry
from django_tickwheel.templatetags.tickwheel_admin import breakable, clock


class AuditEntryAdmin(RecordAdmin):
    list_display = ["time", "task", "action", "who", "what"]
    list_filter = [TrailFilter, "action", "source"]
    sortable_by = ()
    search_fields = ["task_key", "actor"]
    search_help_text = _("A task's key, or who made the change.")
    fields = readonly_fields = ("time", "task_key", "action", "who", "everything")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[NewestFirstList]:
        return NewestFirstList

    @admin.display(description=_("time"))
    def time(self, entry: AuditEntry) -> str:
        return clock(entry.created_at)

    @admin.display(description=_("task"))
    def task(self, entry: AuditEntry) -> str:
        return breakable(entry.task_key)

    @admin.display(description=_("who"))
    def who(self, entry: AuditEntry) -> str:
        return render_to_string("admin/tickwheel/parts/actor.html", {"entry": entry})

    @admin.display(description=_("changes"))
    def what(self, entry: AuditEntry) -> str:
        return render_to_string("admin/tickwheel/parts/changes.html", {"entry": entry, "longest": 120})

    @admin.display(description=_("changes"))
    def everything(self, entry: AuditEntry) -> str:
        return render_to_string("admin/tickwheel/parts/changes.html", {"entry": entry, "longest": 1 << 20})
