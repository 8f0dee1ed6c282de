"""Adding and changing a task. Only what the person changed is written, so a form left open undoes nothing."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django import forms
from django.conf import settings
from django.utils.translation import gettext as _

from django_tickwheel.admin.argument_fields import LEFT_OUT, ArgumentField
from django_tickwheel.admin.arguments import as_call, by_parameter
from django_tickwheel.admin.base import RefusableForm
from django_tickwheel.admin.definitions import defaults_of, options_in_words
from django_tickwheel.admin.inputs import write_moment
from django_tickwheel.admin.option_fields import CONFIG_FIELDS, SECTIONS, OptionFields
from django_tickwheel.admin.queues import queue_choices, why_undeclared
from django_tickwheel.admin.schedule_preview import preview_of
from django_tickwheel.admin.task_list import trigger_choices
from django_tickwheel.engine.definition import STORED_OPTIONS, define
from django_tickwheel.engine.task import PAUSED
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import registry
from django_tickwheel.functions.function import DEFAULT_OPTIONS
from django_tickwheel.functions.limits import Refused
from django_tickwheel.instants import in_utc
from django_tickwheel.models import Calendar, PeriodicTask
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.triggers import format_duration, parse_zone

_OWN_FIELD = [name for name in STORED_OPTIONS if name not in ("function", "args", "kwargs", "trigger_config")]


class TaskForm(OptionFields, RefusableForm):
    class Meta:
        model = PeriodicTask
        fields: list[str] = []

    def __init__(self, *args: Any, draft: bool = False, **kwargs: Any) -> None:
        """A draft shows what was posted, and neither complains about it nor saves it."""
        super().__init__(*args, **kwargs)
        self.data = self.data.copy()  # type: ignore[attr-defined]
        self.draft = draft or "_draft" in self.data
        self.adding = self.instance.pk is None
        self.stored = {name: _exact(getattr(self.instance, name)) for name in STORED_OPTIONS}
        asked = self.initial
        self.initial = {**self._texts_of(self.stored), **asked}
        self.chosen = registry.find(self["function"].value() or "")
        self.defaults = defaults_of(self.chosen) if self.chosen else {}
        if self.adding:
            self.initial = {**self._texts_of(self.stored | self.defaults), **asked}
        self._add_arguments()
        self.shown = self._as_first_shown()
        if self.adding and self.arguments_unseen:
            self._fill_in_defaults()
        self._offer_choices()

    # Building it

    def _texts_of(self, stored: dict[str, Any]) -> dict[str, Any]:
        zone = _zone(stored["timezone"])
        texts = {name: _as_text(stored[name], zone) for name in _OWN_FIELD}
        trigger, config = stored["trigger"] or "interval", stored["trigger_config"]
        if trigger == "date":
            with suppress(ValueError):
                config = write_moment(datetime.fromisoformat(config), zone)
        function = registry.find(stored["function"])
        return texts | {
            "function": function.path if function else stored["function"],
            "trigger": trigger,
            CONFIG_FIELDS.get(trigger, "trigger_config"): config,
            "timezone": stored["timezone"] or zone.key,
            "jitter": texts["jitter"] if stored["jitter"] else "",
            "routing": self.fields["routing"].write(stored["routing"] or {}),  # type: ignore[attr-defined]
        }

    def _add_arguments(self) -> None:
        parameters = self.chosen.parameters if self.chosen else ()
        self.same_function = self.chosen is registry.find(self.stored["function"])
        call = (self.stored["args"], self.stored["kwargs"]) if self.same_function else ([], {})
        self.stored_arguments = by_parameter(parameters, *call)
        self.arguments = [
            ArgumentField(each, self.stored_arguments.get(each.name, LEFT_OUT)) for each in parameters
        ]
        # The inputs that were posted may be another function's.
        self.arguments_unseen = (
            self.data.get("arguments_of", self["function"].value()) != self["function"].value()
        )
        for argument in self.arguments:
            self.fields[argument.name] = argument.field
            if self.arguments_unseen or argument.name not in self.data:
                self.data[argument.name] = argument.field.initial  # type: ignore[index]

    def _fill_in_defaults(self) -> None:
        """The function has changed. Options that are as they were shown follow it, and typed ones stay."""
        for name in DEFAULT_OPTIONS:
            if _comparable(self[name].value()) == self.shown[name]:
                self.data[name] = self[name].initial  # type: ignore[index]
            self.shown[name] = _comparable(self[name].initial)

    def _offer_choices(self) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for function in registry.all():
            groups.setdefault(function.path.rpartition(".")[0], []).append((function.path, function.path))
        if (path := self.stored["function"]) and not registry.find(path):
            groups[_("Not registered")] = [(path, path)]
        calendars = Calendar.objects.using(write_alias()).values_list("name", flat=True)
        fields: Any = self.fields
        fields["function"].choices = [("", _("Choose a function")), *groups.items()]
        fields["trigger"].choices = trigger_choices()
        fields["queue"].choices = queue_choices(self["queue"].initial)
        self["queue"].help_text = why_undeclared(self["queue"].initial) or fields["queue"].help_text
        fields["exclude"].choices = [(name, name) for name in sorted({*calendars, *self.stored["exclude"]})]

    def _as_first_shown(self) -> dict[str, Any]:
        """What each field held when the page was opened. It travels in a hidden input."""
        shown = {name: _comparable(self[name].initial) for name in self.fields}
        with suppress(ValueError, TypeError, RecursionError):
            shown |= json.loads(self.data.get("shown", "{}"))
        return shown

    # Reading it

    @cached_property
    def changed_data(self) -> list[str]:
        return [name for name in self.fields if _comparable(self[name].value()) != self.shown[name]]

    def _touched(self, *names: str) -> bool:
        return self.adding or any(name in self.changed_data for name in names)

    @property
    def config_field(self) -> str:
        return CONFIG_FIELDS.get(self["trigger"].value(), "trigger_config")

    def field_for(self, option: str) -> str | None:
        if option == "trigger_config" or (option == "trigger" and self["trigger"].value()):
            return self.config_field
        return super().field_for(option)

    def _schedule_options(self) -> dict[str, Any]:
        """The stored options, with the changes to all but the function, its arguments and its routing."""
        typed = {name: self[name].value() for name in _OWN_FIELD if name != "routing"}
        typed = {
            name: value.strip() or None if isinstance(value, str) else value for name, value in typed.items()
        }
        options = self.stored | {name: value for name, value in typed.items() if self._touched(name)}
        # Times are typed as on the zone's clock, so they and the zone change together.
        on_the_clock = ["timezone", "start_time", "end_time", *(["at"] if self.config_field == "at" else [])]
        if any(self._touched(name) and self[name].value() for name in on_the_clock):
            options["timezone"] = typed["timezone"]
        if self._touched("timezone"):
            options |= {name: typed[name] for name in ("start_time", "end_time")}
        if self._touched("trigger", self.config_field) or (
            "at" in on_the_clock and self._touched("timezone")
        ):
            options |= {"trigger": typed["trigger"], "trigger_config": self[self.config_field].value() or ""}
        if options["misfire"] != "skip":
            options["misfire_grace"] = None
        return options | {"timezone": options["timezone"] or None}

    def _call_options(self) -> dict[str, Any]:
        if self.chosen is None or not self._touched(
            "function", "routing", *(each.name for each in self.arguments)
        ):
            return {}
        values = dict(self.stored_arguments)
        for argument in self.arguments:
            name = argument.name
            if name in self.cleaned_data and (not self.same_function or self._touched(name)):
                try:
                    values[argument.parameter.name] = argument.read(
                        self[name].value(), self.cleaned_data[name]
                    )
                except Refused as fault:
                    self.add_error(name, str(fault))
        options: dict[str, Any] = {"function": self.chosen.path}
        if not self.same_function or values != self.stored_arguments:
            options["args"], options["kwargs"] = as_call(self.chosen.parameters, values)
        if not self.chosen.runs_on:
            return options | {"routing": {}}
        options |= {"timeout": None, "isolated": False, "fresh_process": False}
        return options | ({"routing": self.cleaned_data.get("routing")} if self._touched("routing") else {})

    def full_clean(self) -> None:
        if self.draft:
            self._errors = forms.utils.ErrorDict()
        else:
            super().full_clean()

    def is_valid(self) -> bool:
        return not self.draft and super().is_valid()

    def _post_clean(self) -> None:
        if self.arguments_unseen and self.arguments:
            self.add_error("function", _("Check this function's arguments below, then save again."))
        if self.config_field != "trigger_config" and not self.cleaned_data.get(self.config_field):
            self.add_error(self.config_field, self.fields[self.config_field].error_messages["required"])
        try:
            self.clean_options = define(self._schedule_options() | self._call_options()).options()
        except InvalidTask as error:
            self.add_faults(self._placed(error))

    def _placed(self, error: InvalidTask) -> InvalidTask:
        """Faults of arguments begin with the parameter's name."""
        faults = dict(error.message_dict)
        for text in faults.pop("args", []) + faults.pop("kwargs", []):
            name, _colon, fault = text.partition(": ")
            if f"arg_{name}" in self.fields:
                faults[f"arg_{name}"] = [fault]
            elif not any(each.name in self.errors for each in self.arguments):
                faults.setdefault("function", []).append(text)
        return InvalidTask(faults)

    def save(self, commit: bool = True) -> Any:
        for name, value in self.clean_options.items():
            if value != self.stored[name]:
                setattr(self.instance, name, value)
        if self.adding and self.cleaned_data["paused"]:
            self.instance.state = PAUSED
        return super().save(commit)

    # Showing it

    def shown_as_json(self) -> str:
        return json.dumps(self.shown)

    def argument_fields(self) -> list[forms.BoundField]:
        return [self[argument.name] for argument in self.arguments]

    def trigger_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in (*CONFIG_FIELDS.values(), "trigger_config")]

    def sections(self) -> Iterator[tuple[Any, list[forms.BoundField], bool]]:
        """Each with its fields, and whether it has to be unfolded."""
        faulty = {*self.errors, *(["queue"] if why_undeclared(self["queue"].initial) else [])}
        for title, names in SECTIONS:
            yield title, [self[name] for name in names], not faulty.isdisjoint(names)

    def defaults_in_words(self) -> list[tuple[str, str]]:
        return list(options_in_words(self.defaults))

    def fields_with_defaults(self) -> list[forms.BoundField]:
        """Routing is left out, as it is drawn with the arguments."""
        return [self[name] for name in DEFAULT_OPTIONS if name != "routing"]

    def zones(self) -> list[str]:
        return _zone_names()

    def preview(self) -> dict[str, Any]:
        if self.config_field != "trigger_config" and not self[self.config_field].value():
            return {}
        try:
            return preview_of(self._schedule_options(), self.instance)
        except InvalidTask as error:
            return {"faults": error.messages}


@cache
def _zone_names() -> list[str]:
    return sorted(available_timezones() - {"localtime"})


def _zone(name: str | None) -> ZoneInfo:
    """A name that is no zone is reported by `define`."""
    try:
        return parse_zone(name)
    except ValueError:
        return parse_zone(settings.TIME_ZONE)


def _exact(value: Any) -> Any:
    return in_utc(value) if isinstance(value, datetime) else value


def _as_text(value: Any, zone: ZoneInfo) -> Any:
    if isinstance(value, datetime):
        return write_moment(value, zone)
    return format_duration(value) if isinstance(value, timedelta) else value


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return sorted(value) or ""
    return "" if value is None or value is False else str(value).replace("\r\n", "\n")
