"""Form fields that let people write times, lists and mappings without JSON."""

import json
import re
from datetime import datetime, tzinfo
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from django_tickwheel.instants import in_utc
from django_tickwheel.triggers import parse_duration


class MomentInput(forms.TextInput):
    """The browser's picker, unless it cannot hold the value or the value may need an offset added."""

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        context = super().get_context(name, value, attrs)
        fits = re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?", str(value))
        if not value or (fits and "aria-invalid" not in context["widget"]["attrs"]):
            context["widget"]["type"] = "datetime-local"
        return context


def write_moment(moment: datetime | None, zone: tzinfo) -> str:
    if moment is None:
        return ""
    local = in_utc(moment).astimezone(zone)
    repeated = local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset()
    shown = local if repeated else local.replace(tzinfo=None)
    return shown.isoformat(timespec="seconds" if local.second else "minutes")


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


class SpanField(forms.CharField):
    def clean(self, value: Any) -> Any:
        try:
            return parse_duration(text) if (text := super().clean(value)) else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error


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
    widget = forms.Textarea({"rows": 3, "class": "tw-code", "spellcheck": "false"})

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
