"""Arguments and options in words, for a task, a job or a function's defaults."""

import json
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_tickwheel.engine.definition import STORED_OPTIONS, changed_options, read_options
from django_tickwheel.functions import Function
from django_tickwheel.models import PeriodicTask
from django_tickwheel.templatetags.tickwheel_admin import as_text
from django_tickwheel.triggers import format_duration


def defaults_of(function: Function) -> dict[str, Any]:
    """What `@register` changes, as a form holds it. A bad value stays, so that saving names its fault."""
    errors: dict[str, Any] = {}
    changed = changed_options(read_options(function.defaults, errors))
    return changed | {name: str(function.defaults[name]) for name in errors if name != "routing"}


def options_in_words(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if name not in STORED_OPTIONS:  # A newer release may have written it.
            yield name, as_text(value)
            continue
        field: Any = PeriodicTask._meta.get_field(name)
        yield capfirst(field.verbose_name), as_text(_in_words(field, value))


def _in_words(field: Any, value: Any) -> Any:
    if field.choices:
        return str(dict(field.flatchoices).get(str(value), value))
    if isinstance(value, timedelta):
        return format_duration(value)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if value is True:
        return _("Yes")
    return _("Unlimited") if value is None else value


def call_in_words(args: Any, kwargs: Any, separator: str = ", ") -> str:
    if not isinstance(args, list) or not isinstance(kwargs, dict):  # The row is damaged.
        return as_text([args, kwargs])
    named = [*(("", value) for value in args), *((f"{name}=", value) for name, value in kwargs.items())]
    return separator.join(name + json.dumps(value, ensure_ascii=False) for name, value in named)
