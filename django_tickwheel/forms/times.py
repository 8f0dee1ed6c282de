"""Dates and times as text. A browser's own picker sends nothing at all for one that it cannot read."""

import re
import unicodedata
from datetime import datetime, time, tzinfo
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_tickwheel.instants import Micros, in_utc
from django_tickwheel.triggers import parse_moment

_TIME_OF_DAY = re.compile(r"(\d\d?)(?:[:.h]?(\d\d)(?::(\d\d))?)?(?:h|uhr|([ap])\.?m?\.?)?")


class PickerInput(forms.TextInput):
    """Text, with a button that fills it in from the browser's picker."""

    template_name = "tickwheel/picker.html"
    picker = ""
    example: Any = ""

    class Media:
        css = {"all": ["tickwheel/schedule.css"]}
        js = ["tickwheel/picker.js"]

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        attrs = {"placeholder": self.example, "autocomplete": "off", "dir": "ltr", **(attrs or {})}
        return super().get_context(name, value, attrs) | {"picker": self.picker}


class MomentInput(PickerInput):
    picker, example = "datetime-local", gettext_lazy("YYYY-MM-DD HH:MM")


class DayInput(PickerInput):
    picker, example = "date", gettext_lazy("YYYY-MM-DD")


class TimeOfDayInput(PickerInput):
    picker, example = "time", gettext_lazy("HH:MM")


def read_moment(text: str, zone: tzinfo) -> Micros:
    """Raises ValueError, also for a date that has no time of day."""
    instant = parse_moment(text, zone)
    if instant != parse_moment(text, zone, as_end=True):
        raise ValueError(_("Add a time of day, such as %s 09:00.") % text.strip())
    return instant


def write_moment(moment: datetime | None, zone: tzinfo) -> str:
    if moment is None:
        return ""
    local = in_utc(moment).astimezone(zone)
    repeated = local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset()
    shown = local if repeated else local.replace(tzinfo=None)
    return shown.isoformat(" ", timespec="seconds" if local.second else "minutes")


def read_time_of_day(text: str) -> time:
    """Takes such text as 9, 09:30, 9.30, 0930 or 5:30 pm. Raises ValueError."""
    plain = unicodedata.normalize("NFKC", text)  # A Chinese keyboard types a full-width colon.
    if match := _TIME_OF_DAY.fullmatch("".join(plain.lower().split())):
        hour, minute, second = (int(part or 0) for part in match.groups()[:3])
        if (1 <= hour <= 12 if match[4] else hour < 24) and minute < 60 and second < 60:
            return time(hour % 12 + (12 if match[4] == "p" else 0) if match[4] else hour, minute, second)
    raise ValueError(_("“%s” is not a time of day. Write it like 09:00, 17:30 or 5:30 pm.") % text[:100])


def write_time_of_day(clock: time) -> str:
    return clock.isoformat("seconds" if clock.second else "minutes")
