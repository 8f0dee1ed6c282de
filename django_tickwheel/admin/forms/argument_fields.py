"""The form field for one parameter of a function, chosen by its annotation."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

from django import forms
from django.utils import timezone
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_tickwheel.admin.forms.inputs import (
    DayField,
    LinesField,
    MomentField,
    NumberField,
    PairsField,
    SecretInput,
    SecretLinesInput,
    SpanField,
    TimeOfDayField,
    ValueField,
    WholeNumberField,
    write_value,
)
from django_tickwheel.admin.forms.masks import unmasked
from django_tickwheel.forms.times import write_moment
from django_tickwheel.functions import Parameter
from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.secret_types import is_secret_type
from django_tickwheel.functions.secrets import is_secret, masked_argument
from django_tickwheel.triggers import format_duration

ARGUMENT = "arg_"  # The name of each argument's field begins with this.
LEFT_OUT: Any = inspect.Parameter.empty
_TEXTUAL = (str, Decimal)  # A decimal such as 1.10 must not pass through a float.


class ArgumentField:
    def __init__(self, parameter: Parameter, stored: Any = LEFT_OUT, shown: Any = LEFT_OUT) -> None:
        """`shown` is the value with its secrets masked. A copied task has only that."""
        self.parameter, self.name = parameter, ARGUMENT + parameter.name
        self.type, self.nullable = _unwrap(parameter.annotation)
        self.options = {} if parameter.variadic else _options_of(self.type)
        # A choice among values that the page lists has nothing to hide, whatever its name.
        self.secret = is_secret(parameter) and not self.options
        shown = LEFT_OUT if self.secret else stored if self.options else shown
        self._masks = () if stored is LEFT_OUT else (shown, stored)
        self.field = field = self._make_field(shown)
        field.label = capfirst(parameter.name.replace("_", " ").strip())
        field.required = parameter.required and not self.nullable and not isinstance(field, LinesField)
        field.initial = "" if shown is LEFT_OUT else self._write(shown)
        self.fields, self.removal = {self.name: field}, f"remove_{self.name}"
        if self.secret:
            self._make_write_only(is_stored=stored not in (LEFT_OUT, None, ""))
        default = "" if self.secret else self._default_text()
        # Where an empty field means None or no text, it cannot also mean the default, so that is filled in.
        self.blank_is_value = bool(default) and (self.nullable or self.type is str)
        if self.blank_is_value and shown is LEFT_OUT:
            field.initial = default
        if isinstance(field, forms.ChoiceField):
            labels = {text: label for text, (_value, label) in self.options.items()}
            blank = (
                _("Default (%s)") % labels[default]
                if default in labels and not self.nullable
                else "---------"
            )
            field.choices = [("", blank), *labels.items()]
        elif default and not self.blank_is_value:
            usual = _("Default: %s") % ", ".join(default.splitlines())
            field.help_text = f"{field.help_text} {usual}".strip()

    @property
    def initial_text(self) -> str:
        return str(self.field.initial).replace("\r\n", "\n")

    def _make_write_only(self, *, is_stored: bool) -> None:
        field = self.field
        field.widget = SecretLinesInput() if isinstance(field.widget, forms.Textarea) else SecretInput()
        if is_stored:
            field.required = False
            field.help_text = _("A value is stored, and is never shown. Leave this empty to keep it.")
            if not self.parameter.required:
                label = _("Remove the stored value of “%s”") % field.label
                self.fields[self.removal] = forms.BooleanField(label=label, required=False)

    def read(self, text: str, cleaned: Any) -> Any:
        """The value to store, or LEFT_OUT. Raises `Refused`."""
        parameter = self.parameter
        if parameter.variadic:
            return self._unmasked(cleaned)
        if self.blank_is_value and text == self._default_text():
            return LEFT_OUT
        if not text:
            if not parameter.required and not self.blank_is_value:
                return LEFT_OUT
            cleaned = None if self.nullable else cleaned
        elif self.options:
            cleaned = self.options[cleaned][0]
        elif self.type is str:
            cleaned = cleaned.replace("\r\n", "\n")
        return parameter.store(self._unmasked(cleaned))

    def _unmasked(self, typed: Any) -> Any:
        return typed if self.secret else unmasked(typed, *self._masks)

    def _make_field(self, stored: Any) -> forms.Field:
        kind, origin, members = self.type, get_origin(self.type) or self.type, get_args(self.type)
        one_a_line, pairs = _("One on each line."), _("One on each line, as name = value.")
        if self.parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            return LinesField(only_text=kind in _TEXTUAL, help_text=one_a_line)
        if self.parameter.variadic:
            return PairsField(only_text=kind in _TEXTUAL, help_text=pairs)
        if self.options:
            return forms.ChoiceField()
        if kind is str or (self.secret and (kind is Any or is_secret_type(kind))):
            lines = isinstance(stored, str) and ("\n" in stored or "\r" in stored)
            return forms.CharField(strip=False, widget=forms.Textarea({"rows": 4}) if lines else None)
        if field := _scalar_field(kind):
            return field
        if origin is Any or not isinstance(origin, type) or origin is bytes:
            return ValueField(help_text=_('Text, a number, true, false or JSON. Write "7" for the text 7.'))
        only_text = bool(members) and all(each in (*_TEXTUAL, ...) for each in members)
        if (
            issubclass(origin, Mapping)
            or hasattr(origin, "__dataclass_fields__")
            or hasattr(origin, "model_fields")
        ):
            names = getattr(origin, "model_fields", None) or getattr(origin, "__annotations__", ())
            known = " " + _("Names: %s.") % ", ".join(names) if names else ""
            return PairsField(only_text=only_text, help_text=pairs + known)
        if origin is Iterable or (issubclass(origin, Collection) and not issubclass(origin, str)):
            return LinesField(only_text=only_text, help_text=one_a_line)
        return ValueField()

    def _write(self, stored: Any) -> str:
        field = self.field
        if stored is None and self.nullable:
            return ""
        try:
            if self.type in (datetime, timedelta) and not self.parameter.variadic:
                value = self.parameter.load(stored)
                zone = timezone.get_current_timezone()
                return format_duration(value) if self.type is timedelta else write_moment(value, zone)
            if isinstance(field, ValueField):
                return field.write(stored)
        except (Refused, TypeError, AttributeError):  # It was stored under another annotation.
            pass
        return stored if isinstance(stored, str) and not self.options else write_value(stored)

    def _default_text(self) -> str:
        if self.parameter.default is LEFT_OUT or self.parameter.default is None:
            return ""
        try:
            default = self.parameter.store(self.parameter.default)
            return self._write(default if self.options else masked_argument(self.parameter, default))
        except Refused:  # The default is a sentinel, which cannot be stored.
            return ""


def _unwrap(annotation: Any) -> tuple[Any, bool]:
    """The type inside `Annotated` and `| None`, and whether None is allowed."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _unwrap(members[0])
    if origin in (Union, UnionType) and NoneType in members:
        others = [member for member in members if member is not NoneType]
        return _unwrap(others[0])[0] if len(others) == 1 else Any, True
    return annotation, False


def _options_of(kind: Any) -> dict[str, tuple[Any, Any]]:
    """Each choice's value and label, by its text in the form."""
    if kind is bool:
        return {"true": (True, _("Yes")), "false": (False, _("No"))}
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    options = {}
    for value in kind if is_enum else get_args(kind) if get_origin(kind) is Literal else ():
        if isinstance(value, Enum):
            label = getattr(value, "label", capfirst(value.name.replace("_", " ").lower()))
            options[write_value(value.value)] = value, label
        else:
            options[write_value(value)] = value, str(value)
    return options


def _scalar_field(kind: Any) -> forms.Field | None:
    if kind is date:
        return DayField()
    if kind is time:
        return TimeOfDayField()
    if kind is datetime:
        zone = timezone.get_current_timezone_name()
        return MomentField(help_text=_("In %s.") % zone)
    if kind is timedelta:
        return SpanField(help_text=_("Such as 90s, 15m or 1h30m."))
    plain = (
        (int, WholeNumberField),
        (float, NumberField),
        (Decimal, NumberField),
        (UUID, forms.UUIDField),
    )
    return next((field() for annotation, field in plain if kind is annotation), None)
