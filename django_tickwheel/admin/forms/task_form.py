"""Adding, copying and changing a task. Only what the person changed is written."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.conf import settings
from django.utils.text import slugify
from django.utils.translation import gettext as _

from django_tickwheel.admin.forms.argument_fields import ARGUMENT
from django_tickwheel.admin.forms.call_fields import CallFields, readable_name
from django_tickwheel.admin.forms.masks import unmasked
from django_tickwheel.admin.forms.merging import MergingForm, comparable
from django_tickwheel.admin.forms.option_fields import SECTIONS, OptionFields
from django_tickwheel.admin.forms.task_schedule import TIMING, TaskSchedule
from django_tickwheel.admin.queries import State, all_tasks
from django_tickwheel.admin.queues import queue_choices, why_undeclared
from django_tickwheel.engine.definition import STORED_OPTIONS, define
from django_tickwheel.errors import InvalidTask, TaskExists
from django_tickwheel.forms.times import write_moment
from django_tickwheel.functions import registry
from django_tickwheel.functions.function import DEFAULT_OPTIONS
from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.secrets import Masker
from django_tickwheel.instants import in_utc
from django_tickwheel.models import PeriodicTask
from django_tickwheel.triggers import SCHEDULE_OPTIONS, format_duration, parse_zone

_PLAIN = [
    name
    for name in STORED_OPTIONS
    if name not in ("function", "args", "kwargs", "routing", *SCHEDULE_OPTIONS)
]
_LONGEST_STEM = 180  # This leaves a key or a name room for a suffix.


class TaskForm(CallFields, TaskSchedule, OptionFields, MergingForm):
    original: PeriodicTask | None = None  # A new task starts as a copy of this one.

    class Meta:
        model = PeriodicTask
        fields: list[str] = []

    def __init__(self, *args: Any, draft: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.draft = draft or "_draft" in self.data
        self.adding = self.instance.pk is None
        self.from_scratch = self.adding and self.original is None
        self.stored = _options_of(self.instance) if self.original is None else _copy_of(self.original)
        if not self.draft:
            self._merge()
        asked = self.initial
        self.initial = {**self._texts_of(self.stored), **asked}
        call = (self.stored[name] for name in ("function", "args", "kwargs"))
        self.add_arguments(*call, keep_secrets=not self.adding)
        if self.from_scratch:
            self.initial = {**self._texts_of(self.stored | self.defaults), **asked}
        if self.draft or self.adding:
            self.shown = self.posted_shown() or self.shown
        if self.from_scratch and self.arguments_unseen:
            self._fill_in_defaults()
        self._offer_choices()

    # Building the form

    def _merge(self) -> None:
        chosen = self.data.get("function")
        self.merge()
        if self.data.get("function") != chosen:  # Someone else's function came with its arguments.
            self.data["arguments_of"] = self.data["function"]

    def entangled(self, mine: set[str], theirs: set[str]) -> set[str]:
        found = theirs & TIMING if mine & TIMING else set()
        if "function" in theirs and any(name.startswith(ARGUMENT) for name in mine):
            found.add("function")
        if "function" in mine:
            found |= {name for name in theirs if name.startswith(ARGUMENT)}
        return found

    def _texts_of(self, stored: dict[str, Any]) -> dict[str, Any]:
        zone = _zone(stored["timezone"])
        texts = {name: _as_text(value, zone) for name, value in stored.items() if name in self.fields}
        function = registry.find(stored["function"])
        return texts | {
            **self.schedule_texts(zone),
            "function": function.path if function else stored["function"],
            "routing": self.fields["routing"].write(Masker().routing(stored["routing"] or {})),  # type: ignore[attr-defined]
            "paused": self.original is not None and self.original.state == State.PAUSED,
        }

    def _fill_in_defaults(self) -> None:
        """The function has changed. Options that are as they were shown follow it, and typed ones stay."""
        for name in DEFAULT_OPTIONS:
            if comparable(self[name].value()) == self.shown.get(name):
                self.data[name] = self[name].initial
            self.shown[name] = comparable(self[name].initial)

    def _offer_choices(self) -> None:
        self.offer_schedules()
        fields: Any = self.fields
        fields["queue"].choices = queue_choices(self["queue"].initial)
        self["queue"].help_text = why_undeclared(self["queue"].initial) or fields["queue"].help_text
        if not self.adding:
            fields["key"].required, self["key"].help_text = True, _("Code finds the task by it.")

    # Reading what was typed

    @cached_property
    def changed_data(self) -> list[str]:
        return [field.name for field in self if comparable(field.value()) != comparable(field.initial)]

    def touched(self, *names: str) -> bool:
        return self.from_scratch or any(name in self.changed_data for name in names)

    def field_for(self, option: str) -> str | None:
        if option in self.clashes:
            return option if option in self.fields else "function"
        if option == "trigger_config" or (option == "trigger" and self["trigger"].value()):
            return self.parts[0]
        return super().field_for(option)

    def _plain_options(self) -> dict[str, Any]:
        typed = {name: self[name].value() for name in _PLAIN if self.touched(name)}
        options = self.stored | {
            name: value.strip() or None if isinstance(value, str) else value for name, value in typed.items()
        }
        if options["misfire"] != "skip":
            options["misfire_grace"] = None
        if self.adding and not options["key"] and self.chosen:
            options["name"] = options["name"] or readable_name(self.chosen)
            options["key"] = _free_key(slugify(str(options["name"]), allow_unicode=True) or "task")
        return options

    def _placement_options(self) -> dict[str, Any]:
        if self.chosen is None or not (self.adding or self.touched("function", "routing")):
            return {}
        if not self.chosen.runs_on:
            return {"routing": {}}
        options: dict[str, Any] = {"timeout": None, "isolated": False, "fresh_process": False}
        if self.adding or self.touched("routing"):
            # A new task may have the secrets of its function's defaults, but not those of another task.
            known = self.defaults.get("routing") if self.adding else self.stored["routing"]
            try:
                options["routing"] = unmasked(
                    self.cleaned_data.get("routing"), Masker().routing(known), known
                )
            except Refused as fault:
                self.add_error("routing", str(fault))
        return options

    def _post_clean(self) -> None:
        schedule, faults = self.check_schedule()
        options = self._plain_options() | schedule | self.read_call() | self._placement_options()
        self.add_faults(InvalidTask(faults))
        try:
            self.clean_options = define(options).options()
        except InvalidTask as error:
            known = {
                *(SCHEDULE_OPTIONS if faults else ()),
                *(() if options["key"] or self.chosen else ["key"]),
            }
            rest = {name: each for name, each in error.message_dict.items() if name not in known}
            self.add_faults(self.placed(InvalidTask(rest)))
        if "key" not in self.errors and (key := options["key"]):
            others = all_tasks().filter(key=key).exclude(pk=self.instance.pk)
            try:
                TaskExists.check([key], others.values_list("key", flat=True))
            except TaskExists as error:
                self.add_faults(error)

    def save(self, commit: bool = True) -> Any:
        for name, value in self.clean_options.items():
            if self.adding or value != self.stored[name]:
                setattr(self.instance, name, value)
        if self.adding and self.cleaned_data["paused"]:
            self.instance.state = State.PAUSED
        return super().save(commit)

    # For the templates

    def sections(self) -> Iterator[tuple[Any, list[forms.BoundField], bool]]:
        """Each section's title, its fields, and whether a fault or a change in it has to be unfolded."""
        notable = {*self.errors, *self.changed_data}
        notable |= {"queue"} if why_undeclared(self["queue"].initial) else set()
        for title, names in SECTIONS:
            yield title, [self[name] for name in names], not notable.isdisjoint(names)

    def fields_with_defaults(self) -> list[forms.BoundField]:
        """Routing is left out, as it is drawn with the arguments."""
        return [self[name] for name in DEFAULT_OPTIONS if name != "routing"]


def _options_of(task: PeriodicTask) -> dict[str, Any]:
    options = {name: getattr(task, name) for name in STORED_OPTIONS}
    return {name: in_utc(value) if isinstance(value, datetime) else value for name, value in options.items()}


def _copy_of(task: PeriodicTask) -> dict[str, Any]:
    name = _("%s (copy)") % str(task)[:_LONGEST_STEM]
    return _options_of(task) | {"key": "", "name": name}


def _free_key(stem: str) -> str:
    stem = stem[:_LONGEST_STEM]
    keys = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(key for key in keys if not all_tasks().filter(key=key).exists())


def _zone(name: str | None) -> ZoneInfo:
    """A name that is no zone is reported on saving."""
    try:
        return parse_zone(name)
    except ValueError:
        return parse_zone(settings.TIME_ZONE)


def _as_text(value: Any, zone: ZoneInfo) -> Any:
    if isinstance(value, datetime):
        return write_moment(value, zone)
    return format_duration(value) if isinstance(value, timedelta) else value
