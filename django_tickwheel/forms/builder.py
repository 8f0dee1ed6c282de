"""The fields that a schedule is put together from, for the admin and for `ScheduleField`."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.conf import settings
from django.utils.dates import WEEKDAYS_ABBR
from django.utils.translation import gettext_lazy as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.forms import patterns
from django_tickwheel.forms.times import MomentInput, TimeOfDayInput, read_moment, read_time_of_day
from django_tickwheel.forms.zones import find_zone, zone_choices

KINDS = {
    "interval": _("Every few minutes or hours"),
    "daily": _("Daily"),
    "weekly": _("Weekly"),
    "monthly": _("Monthly"),
    "date": _("Once"),
}
ADVANCED_KINDS = {"cron": _("Cron"), "rrule": _("Recurrence rule"), "repeat_after": _("Fixed delay")}
_CODE = {"class": "tw-code", "dir": "ltr"}


def text_field(label: Any, help_text: Any = "", example: Any = "", **attrs: str) -> forms.CharField:
    widget = forms.TextInput({"placeholder": example, "autocomplete": "off", "spellcheck": "false", **attrs})
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def _read_amount(text: str) -> str:
    """A duration with units of its own is left for the trigger to read."""
    if not re.fullmatch(r"\d*\.?\d+|.*\d.*[a-zA-Z:].*", text[:200]):
        raise ValueError(_("“%s” is not a number. Write digits, like 15 or 1.5.") % text[:100])
    return text


def _days_of_month() -> list[tuple[Any, list[tuple[str, Any]]]]:
    days = [
        (str(day), (_("Day %d") if day <= 28 else _("Day %d (skips months without it)")) % day)
        for day in range(1, 32)
    ]
    from_end = {-1: _("Last working day"), -2: _("Second last working day"), -3: _("Third last working day")}
    working = [
        (f"{patterns.WORKING}{nth}", from_end.get(nth) or _("Working day %d") % nth)
        for nth in patterns.WORKING_DAYS
    ]
    return [(_("Days"), [*days, ("last", _("Last day"))]), (_("Working days"), working)]


class ScheduleBuilder(forms.Form):
    trigger = forms.ChoiceField(label=_("How often"), widget=forms.RadioSelect, initial="interval")
    interval = text_field(_("Every"), example="15", inputmode="decimal", dir="ltr")
    unit = forms.ChoiceField(
        label=_("Unit"),
        choices={"seconds": _("seconds"), "minutes": _("minutes"), "hours": _("hours"), "days": _("days")},
        initial="minutes",
        required=False,
    )
    weekdays = forms.MultipleChoiceField(
        label=_("On these days"),
        choices=[(name, WEEKDAYS_ABBR[day]) for day, name in enumerate(patterns.WEEKDAYS)],
        initial=list(patterns.WEEKDAYS[:5]),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    month_day = forms.ChoiceField(
        label=_("Day of the month"),
        help_text=_("Working days are Monday to Friday, less any days off."),
        choices=_days_of_month,
        initial="1",
        required=False,
    )
    time_of_day = forms.CharField(
        label=_("Time of day"), initial="09:00", required=False, widget=TimeOfDayInput
    )
    at = forms.CharField(label=_("Date and time"), required=False, widget=MomentInput)
    cron = text_field(
        _("Cron expression"),
        _("Minute, hour, day of month, month and weekday. A sixth field puts seconds first."),
        "0 9 * * mon-fri",
        **_CODE,
    )
    rrule = text_field(
        _("Rule"),
        _("An RRULE, as calendar programs write it."),
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO;BYHOUR=9;BYMINUTE=0;BYSECOND=0",
        **_CODE,
    )
    repeat_after = text_field(_("Delay"), _("Counted from the end of each run. Such as 30s or 5m."), "30s")
    trigger_config = text_field(_("Configuration"), _("The text that this trigger is built from."), **_CODE)
    timezone = text_field(_("Time zone"), _("Type a city, such as Berlin or New York."), dir="ltr")

    def offer(self, kinds: Mapping[str, Any]) -> None:
        self.fields["trigger"].choices = list(kinds.items())  # type: ignore[attr-defined]
        self.fields["timezone"].widget.attrs["list"] = f"{self['timezone'].html_name}-choices"

    # Reading what was typed

    @property
    def parts(self) -> tuple[str, ...]:
        """The fields of the chosen kind."""
        return patterns.parts_of(self.typed("trigger"))

    @property
    def counts_working_days(self) -> bool:
        return "month_day" in self.parts and self.typed("month_day").startswith(patterns.WORKING)

    def typed(self, name: str) -> str:
        return str(self[name].value() or "").strip()

    @property
    def zone(self) -> ZoneInfo:
        """The typed zone, or the site's if that is empty or wrong. `read_trigger` reports a wrong one."""
        with suppress(ValueError):
            return find_zone(self.typed("timezone"))
        return find_zone(settings.TIME_ZONE)

    def read_trigger(self) -> dict[str, Any]:
        """`trigger` and `trigger_config`. Raises `InvalidTask` with the faults by field."""
        kind = self.typed("trigger")
        read = self.read_fields(
            {
                "interval": _read_amount,
                "time_of_day": read_time_of_day,
                "at": lambda text: read_moment(text, self.zone),
                "timezone": find_zone,
            },
            *self.parts,
            "timezone",
            optional=("unit", "trigger_config", "timezone"),
        )
        match kind:
            case "interval":
                config = patterns.write_interval(read["interval"], read["unit"] or "seconds")
            case "daily" | "weekly":
                days = read.get("weekdays", patterns.WEEKDAYS)
                kind, config = patterns.write_weekly(days, read["time_of_day"])
            case "monthly":
                kind, config = patterns.write_monthly(read["month_day"], read["time_of_day"])
            case _:
                config = self.typed(self.parts[0])
        return {"trigger": kind, "trigger_config": config}

    def read_fields(
        self, readers: Mapping[str, Callable[[str], Any]], *names: str, optional: Collection[str]
    ) -> dict[str, Any]:
        """Cleans only these fields, so that a form that is half filled in can be previewed."""
        read, faults = {}, {}
        for name in names:
            field = self.fields[name]
            try:
                if value := field.clean(self[name].value()):
                    value = readers[name](value) if name in readers else value
                elif name not in optional:
                    raise forms.ValidationError(field.error_messages["required"], "required")
                read[name] = value
            except forms.ValidationError as error:
                faults[name] = error
            except ValueError as error:
                faults[name] = forms.ValidationError(str(error))
        if faults:
            raise InvalidTask(faults)
        return read

    # For the templates

    def kinds(self) -> list[Any]:
        return [radio for radio in self["trigger"] if radio.data["value"] in ("", *KINDS)]

    def advanced_kinds(self) -> list[Any]:
        return [radio for radio in self["trigger"] if radio.data["value"] not in ("", *KINDS)]

    def part_fields(self) -> Iterator[forms.BoundField]:
        offered = [radio.data["value"] for radio in self["trigger"] if radio.data["value"]]
        used = {name for kind in offered for name in patterns.parts_of(kind)}
        return (self[name] for name in ScheduleBuilder.base_fields if name in (*used, "timezone"))

    def zones(self) -> list[tuple[str, str]]:
        return zone_choices()
