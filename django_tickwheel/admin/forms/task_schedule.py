"""The part of the task form that says when: the builder, with a start, an end and days off."""

from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from django_tickwheel.admin.forms.option_fields import policy_field
from django_tickwheel.admin.forms.schedule_preview import Preview, why_never
from django_tickwheel.errors import InvalidTask
from django_tickwheel.forms.builder import ADVANCED_KINDS, KINDS, ScheduleBuilder, text_field
from django_tickwheel.forms.patterns import read_back
from django_tickwheel.forms.times import MomentInput, read_moment
from django_tickwheel.forms.zones import find_zone
from django_tickwheel.models import Calendar, PeriodicTask
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.triggers import SCHEDULE_OPTIONS, parse_duration, read_schedule, trigger_types

_BOUNDS = ("start_time", "end_time")
# The meaning of each of these fields depends on the others.
TIMING = {*ScheduleBuilder.base_fields, *_BOUNDS}


class TaskSchedule(ScheduleBuilder):
    exclude = forms.MultipleChoiceField(
        label=_("Days off"),
        help_text=_("It does not run on the days and hours of these calendars."),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    on_excluded = policy_field("on_excluded", label=_("If a run falls on a day off"))
    start_time = forms.CharField(
        label=_("Start time"),
        help_text=_("It does not run before this. Minutes and hours are counted from here."),
        required=False,
        widget=MomentInput,
    )
    end_time = forms.CharField(
        label=_("End time"),
        help_text=_("After it, the task is finished."),
        required=False,
        widget=MomentInput,
    )
    jitter = text_field(
        _("Random delay"),
        _("Put off each start by up to this long, to spread the load."),
        pgettext_lazy("duration", "None"),
    )

    instance: PeriodicTask
    stored: dict[str, Any]
    asks_first = ""  # This is the instant that the person has yet to agree to.

    def touched(self, *names: str) -> bool:
        raise NotImplementedError

    # Building the form

    def schedule_texts(self, zone: ZoneInfo) -> dict[str, Any]:
        stored = self.stored
        texts = {"timezone": stored["timezone"] or zone.key} | ({} if stored["jitter"] else {"jitter": ""})
        if not stored["trigger"]:
            return texts | {"trigger": self.fields["trigger"].initial}
        texts |= read_back(
            stored["trigger"], stored["trigger_config"], zone, stored["exclude"], stored["on_excluded"]
        )
        # The builder's working days imply the policy, so the hidden field must not keep it.
        implied = texts["trigger"] == "monthly" and stored["on_excluded"] == "recount"
        return texts | ({"on_excluded": "skip"} if implied else {})

    def offer_schedules(self) -> None:
        built_in = KINDS | ADVANCED_KINDS
        self.offer(built_in | {name: name for name in trigger_types() if name not in built_in})
        calendars = Calendar.objects.using(write_alias()).values_list("name", flat=True)
        names = sorted({*calendars, *self.stored["exclude"]})
        self.fields["exclude"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]

    # Reading what was typed

    @cached_property
    def _schedule(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The stored options with the changes, and every fault by field."""
        options = {name: value for name, value in self.stored.items() if name in SCHEDULE_OPTIONS}
        faults: dict[str, Any] = {}
        # Times are typed as on the zone's clock, so they and the zone change together.
        rezoned = self.touched("timezone")
        retimed = self.touched("trigger", *self.parts) or (rezoned and "at" in self.parts)
        changed = [name for name in (*_BOUNDS, "jitter", "exclude") if self.touched(name)]
        changed += ["timezone", *_BOUNDS] if rezoned else []
        readers: dict[str, Any] = dict.fromkeys(_BOUNDS, lambda text: read_moment(text, self.zone))
        try:
            self.read_fields(
                readers | {"timezone": find_zone, "jitter": parse_duration}, *changed, optional=changed
            )
        except InvalidTask as error:
            faults |= error.message_dict
        options |= {
            name: self[name].value() if name == "exclude" else self.typed(name) or None for name in changed
        }
        options |= dict.fromkeys(faults) | ({"timezone": self.zone.key} if rezoned else {})
        if self.touched("trigger", "month_day", "exclude", "on_excluded"):
            options["on_excluded"] = self._policy()
        try:
            options |= self.read_trigger() if retimed else {}
            read_schedule(options)
        except InvalidTask as error:
            faults = error.message_dict | faults
        return options, faults

    def _policy(self) -> str | None:
        if self.counts_working_days:
            return "recount"
        policy = self.typed("on_excluded")
        # Only a rule counts days, so for any other schedule this comes to leaving the run out.
        return None if policy == "recount" and "rrule" not in self.parts else policy or None

    @cached_property
    def preview(self) -> Preview | None:
        return None if self.preview_faults else self._preview[0]

    @property
    def preview_faults(self) -> list[str]:
        return [fault for faults in self._preview[1].values() for fault in faults]

    @cached_property
    def _preview(self) -> tuple[Preview | None, dict[str, Any]]:
        options, faults = self._schedule
        if not all(self[name].value() or name in ("unit", "trigger_config") for name in self.parts):
            return None, {}
        try:
            return (None if faults else Preview(options, self.instance)), faults
        except InvalidTask as error:
            # The trigger is valid by now, so calendars that leave it no time are the likely cause.
            return None, {"exclude": error.messages} if options["exclude"] else error.message_dict

    def check_schedule(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options and the faults, which include what would surprise whoever saves."""
        options, faults = self._schedule
        preview = self.preview
        if preview is None:
            return options, faults or self._preview[1]
        if self.instance.pk and not self.touched(*TIMING, "exclude", "on_excluded"):
            return options, {}
        if preview.never:
            return options, why_never(options, self.instance)
        if preview.surprise and self.data.get("agreed") != preview.spec.trigger_config:
            self.asks_first = preview.spec.trigger_config
            return options, {"at": [preview.surprise]}
        return options, {}

    def agreement(self) -> dict[str, Any]:
        """The box that lets a one-off run at once, or again. It holds for one instant only."""
        preview = self.preview
        instant = preview.spec.trigger_config if preview and preview.surprise else ""
        agreed = bool(instant) and self.data.get("agreed") == instant
        return {"instant": instant, "agreed": agreed} if agreed or self.asks_first else {}
