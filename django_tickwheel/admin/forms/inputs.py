"""Form fields that let people write times, lists and mappings without JSON."""

import json
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _

from django_tickwheel.forms.times import DayInput, MomentInput, TimeOfDayInput, read_moment, read_time_of_day
from django_tickwheel.instants import to_datetime
from django_tickwheel.triggers import parse_duration, parse_moment


def read_value(text: str, *, only_text: bool = False) -> Any:
    """Numbers, true, null, "quoted text", lists and objects as in JSON; anything else is text."""
    text = text.strip()
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    return text if only_text and not text.startswith('"') else value


def write_value(value: Any, *, only_text: bool = False) -> str:
    plain = isinstance(value, str) and value and value.isprintable()
    return (
        str(value)
        if plain and read_value(value, only_text=only_text) == value
        else json.dumps(value, ensure_ascii=False)
    )


class SecretInput(forms.PasswordInput):
    def __init__(self) -> None:
        # Otherwise a browser would fill in the password for the admin itself.
        super().__init__({"autocomplete": "new-password", "data-tw-secret": True})


class SecretLinesInput(forms.Textarea):
    def __init__(self) -> None:
        super().__init__({"rows": 3, "autocomplete": "off", "spellcheck": "false", "data-tw-secret": True})

    def format_value(self, value: Any) -> None:
        return None


class ReadField(forms.CharField):
    """Plain text, so that what cannot be read reaches the server and is refused, with its reason."""

    def read(self, text: str) -> Any:
        raise NotImplementedError

    def clean(self, value: Any) -> Any:
        try:
            return self.read(text) if (text := super().clean(value)) else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error


class SpanField(ReadField):
    def read(self, text: str) -> timedelta:
        return parse_duration(text)


class MomentField(ReadField):
    widget = MomentInput

    def read(self, text: str) -> datetime:
        zone = timezone.get_current_timezone()
        moment = to_datetime(read_moment(text, zone), zone)
        return moment if settings.USE_TZ else moment.replace(tzinfo=None)


class DayField(ReadField):
    widget = DayInput

    def read(self, text: str) -> date:
        with suppress(ValueError):
            return date.fromisoformat(text)  # This takes any year, where the other spellings start at 1970.
        with suppress(ValueError):
            if (first := parse_moment(text, UTC)) != parse_moment(text, UTC, as_end=True):
                return to_datetime(first).date()
        raise ValueError(_("“%s” is not a date. Write the year first, like 2027-06-30.") % text[:100])


class TimeOfDayField(ReadField):
    widget = TimeOfDayInput

    def read(self, text: str) -> time:
        return read_time_of_day(text)


class WholeNumberField(ReadField):
    def read(self, text: str) -> int:
        if not re.fullmatch(r"[+-]?\d{1,100}", text):
            raise ValueError(_("“%s” is not a whole number. Write only digits, like 1500.") % text[:100])
        return int(text)


class NumberField(ReadField):
    def read(self, text: str) -> Decimal:
        if not re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?", text):
            message = _("“%s” is not a number. Write digits with a point and no comma, like 1500.90.")
            raise ValueError(message % text[:100])
        return Decimal(text)


class ValueField(forms.CharField):
    """Any stored value. `write` gives the text that `read` takes back."""

    def __init__(self, *, only_text: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.only_text = only_text

    def clean(self, value: Any) -> Any:
        return self.read(super().clean(value))

    def read(self, text: str) -> Any:
        return read_value(text, only_text=self.only_text)

    def write(self, value: Any) -> str:
        return write_value(value, only_text=self.only_text)


class LinesField(ValueField):
    widget = forms.Textarea({"rows": 3, "class": "tw-code", "dir": "ltr", "spellcheck": "false"})

    def read(self, text: str) -> Any:
        return [ValueField.read(self, line) for line in text.split("\n") if line.strip()]

    def write(self, value: Any) -> str:
        return "\n".join(ValueField.write(self, item) for item in value)


class PairsField(LinesField):
    _PAIR = re.compile(r'("(?:[^"\\]|\\.)*"\s*|[^=]+)=(.*)', re.DOTALL)

    def read(self, text: str) -> Any:
        pairs = {}
        for line in filter(None, map(str.strip, text.split("\n"))):
            if not (match := self._PAIR.fullmatch(line)):
                raise forms.ValidationError(_("Write each line as name = value, not “%s”.") % line[:100])
            if (name := read_value(match[1], only_text=True)) in pairs:
                raise forms.ValidationError(_("“%s” is given twice.") % name[:100])
            pairs[name] = ValueField.read(self, match[2])
        return pairs

    def write(self, value: Any) -> str:
        names = [json.dumps(name) if "=" in name else write_value(name, only_text=True) for name in value]
        texts = [ValueField.write(self, item) for item in value.values()]
        return "\n".join(f"{name} = {text}" for name, text in zip(names, texts, strict=True))
