"""Holidays, dates and blackout windows that tasks can leave out."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils.html import format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.base import RefusableForm, TickwheelAdmin
from django_tickwheel.api import scheduler
from django_tickwheel.models import Calendar

_SHOWN_TASKS = 20


def _lines(example: str) -> forms.Textarea:
    return forms.Textarea({"rows": 4, "placeholder": example, "class": "tw-code", "spellcheck": "false"})


class CalendarForm(RefusableForm):
    class Meta:
        model = Calendar
        fields = ["name", "holidays", "dates", "windows"]
        widgets = {
            "holidays": _lines("DE-BY"),
            "dates": _lines("12-24\n2027-05-07"),
            "windows": _lines("12-15..01-05\n22:00..04:00"),
        }
        help_texts = {
            "name": _("Tasks exclude it by this name. Each reads it in its own time zone."),
            "holidays": _("One on each line: a country such as DE, or a region such as DE-BY."),
            "dates": _("One on each line: 2027-05-07 for that day, or 12-24 for that day in every year."),
            "windows": _(
                "One on each line: 2027-12-15..2028-01-05 (the last day included), 12-15..01-05 for every "
                "year, 2027-03-01 22:00..2027-03-02 04:00, or 22:00..04:00 for every night."
            ),
        }

    def validate_unique(self) -> None:
        """Left to `save()`, which asks the write database."""


class CalendarAdmin(TickwheelAdmin):
    form = CalendarForm
    list_display = ["name", "public_holidays", "single_dates", "blackout_windows", "declared_in"]
    search_fields = ["name"]
    ordering = ["name"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.declared_in) and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.declared_in) and super().has_delete_permission(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        declared = ["declared_in"] if obj and obj.declared_in else []
        return [*declared, "excluded_by"] if obj and self.abilities(request)["tasks"] else declared

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, lacking, _protected = super().get_deleted_objects(objs, request)
        keys = sorted({key for calendar in objs for key in _keys_excluding(calendar)})
        return deleted, counts, lacking, [_("Task: %s") % key for key in keys[:_SHOWN_TASKS]]

    @admin.display(description=_("excluded by"))
    def excluded_by(self, calendar: Calendar) -> Any:
        keys = _keys_excluding(calendar)
        lines = keys[:_SHOWN_TASKS] or [str(_("No task"))]
        if len(keys) > _SHOWN_TASKS:
            lines.append(_("and %d more") % (len(keys) - _SHOWN_TASKS))
        return format_html_join("", "<div>{}</div>", zip(lines))

    @admin.display(description=_("public holidays"))
    def public_holidays(self, calendar: Calendar) -> str:
        return _in_brief(calendar.holidays)

    @admin.display(description=_("dates"))
    def single_dates(self, calendar: Calendar) -> str:
        return _in_brief(calendar.dates)

    @admin.display(description=_("blackout windows"))
    def blackout_windows(self, calendar: Calendar) -> str:
        return _in_brief(calendar.windows)


def _keys_excluding(calendar: Calendar) -> list[str]:
    return list(scheduler.storage.tasks.keys_excluding(calendar.name))


def _in_brief(entries: str) -> str:
    return Truncator(", ".join(entries.splitlines())).chars(80)
