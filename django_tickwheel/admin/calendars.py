"""Holidays, dates and blackout windows that tasks can leave out."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext, pgettext

from django_tickwheel.admin.base import TickwheelAdmin
from django_tickwheel.admin.forms.merging import MergingAdmin, MergingForm
from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import to_datetime
from django_tickwheel.models import Calendar
from django_tickwheel.templatetags.tickwheel_admin import day_in_words
from django_tickwheel.triggers import read_calendar
from django_tickwheel.triggers.exclusions import Blackouts
from django_tickwheel.triggers.wall_clock import DAY_SECONDS, to_date, to_day

_SHOWN = 20


def _lines(example: str) -> forms.Textarea:
    return forms.Textarea({"placeholder": example, "class": "tw-code", "dir": "ltr", "spellcheck": "false"})


class CalendarForm(MergingForm):
    entry_lists = ("holidays", "dates", "windows")
    file = forms.FileField(
        label=_("Add from a file"),
        help_text=_(
            "An .ics file from a calendar program, or a list of dates. Its days are added to those above."
        ),
        required=False,
        widget=forms.FileInput({"accept": ".ics,.csv,.txt"}),
    )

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
            "holidays": _(
                "One on each line: a country such as DE, a region such as DE-BY, or a market such as NYSE."
            ),
            "dates": _(
                "One on each line: 2027-05-07 for that day, or 12-24 for that day in every year. "
                "You can paste a list from a spreadsheet."
            ),
            "windows": _(
                "One on each line: 2027-12-15..2028-01-05 (the last day included), 12-15..01-05 for every "
                "year, 2027-03-01 22:00..2027-03-02 04:00, or 22:00..04:00 for every night."
            ),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.merge()
        for part in self.fields.keys() & self.entry_lists:
            lines = len((self[part].value() or "").splitlines())
            self.fields[part].widget.attrs["rows"] = min(max(4, lines + 1), _SHOWN)

    def clean(self) -> None:
        """The model stops at its first fault, so each part is read by itself."""
        if upload := self.cleaned_data.get("file"):
            self._add_from(upload)
        for part in self.entry_lists:
            try:
                read_calendar("any", **{part: self.cleaned_data.get(part, "")})
            except InvalidTask as error:
                self.add_faults(error)

    def full_clean(self) -> None:
        super().full_clean()
        if self.errors and self.instance.pk:
            # The page's title and its read-only parts must tell of the stored calendar, not the refused one.
            self.instance.refresh_from_db(self.instance._state.db)

    def _add_from(self, upload: Any) -> None:
        """Adds the file's days to the posted text too, as a form that is shown again has no file."""
        upload.seek(0)  # After a refusal the form is read a second time.
        try:
            found = read_calendar("any", dates=upload)
        except InvalidTask as error:
            self.add_error("file", forms.ValidationError(error.messages))
            return
        for part in ("dates", "windows"):
            lines = [self.data.get(part, ""), *getattr(found, part)]
            self.data[part] = self.cleaned_data[part] = "\n".join(lines).strip()

    def validate_unique(self) -> None:
        """`save()` checks the name instead, as it asks the write database and not a replica."""


class CalendarAdmin(MergingAdmin, TickwheelAdmin):
    form = CalendarForm
    list_display = ["name", "public_holidays", "single_dates", "blackout_windows", "declared_in"]
    search_fields = ["name"]
    search_help_text = _("A calendar's name.")
    ordering = ["name"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.declared_in) and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.declared_in) and super().has_delete_permission(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        if obj is None:
            return []
        shown = {
            "declared_in": obj.declared_in,
            "coming_days": True,
            "excluded_by": self.abilities(request)["tasks"],
        }
        return [name for name, applies in shown.items() if applies]

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Tasks keep a calendar from being deleted. Only users who may see tasks are told which."""
        deleted, counts, lacking, protected = super().get_deleted_objects(objs, request)
        keys = sorted({key for each in objs for key in _keys_excluding(each)})
        if self.abilities(request)["tasks"]:
            tasks = [_("Task: %s") % key for key in keys[:_SHOWN]]
        else:
            tasks = [ngettext("%d task", "%d tasks", len(keys)) % len(keys)] if keys else []
        return deleted, counts, lacking, [*protected, *tasks]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """The refusal of a new name lists tasks, so users who may not see tasks get other words."""
        try:
            super().save_model(request, obj, form, change)
        except InvalidTask as error:
            taken = self.get_queryset(request).filter(name=obj.name).exclude(pk=obj.pk)
            if "name" not in error.message_dict or self.abilities(request)["tasks"] or taken.exists():
                raise
            message = _("Tasks exclude this calendar, and this change would leave one unable to run.")
            raise InvalidTask({"name": str(message)}) from error

    @admin.display(description=_("whole days left out in the next year"))
    def coming_days(self, calendar: Calendar) -> Any:
        try:
            blackouts = Blackouts((calendar.rules(),))
        except InvalidTask as error:
            return " ".join(error.messages)
        today = to_day(timezone.localdate(to_datetime(current_time())))
        days = groupby(
            range(today, today + 366), lambda day: blackouts.remaining(day * DAY_SECONDS) >= DAY_SECONDS
        )
        stretches = [list(stretch) for left_out, stretch in days if left_out]
        ends = [[day_in_words(to_date(day)) for day in sorted({each[0], each[-1]})] for each in stretches]
        return _as_lines([" \N{EN DASH} ".join(pair) for pair in ends] or [pgettext("days", "None")])

    @admin.display(description=_("excluded by"))
    def excluded_by(self, calendar: Calendar) -> Any:
        return _as_lines(_keys_excluding(calendar) or [_("No task")])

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


def _as_lines(lines: Sequence[Any]) -> str:
    rest = [_("and %d more") % (len(lines) - _SHOWN)] if len(lines) > _SHOWN else []
    return format_html_join("", "<div>{}</div>", zip([*lines[:_SHOWN], *rest]))


def _in_brief(entries: str) -> str:
    return Truncator(", ".join(entries.splitlines())).chars(80)
