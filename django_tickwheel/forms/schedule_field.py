"""One form field for a whole schedule. Its cleaned value is keyword arguments for `scheduler.add`."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_tickwheel.api import scheduler
from django_tickwheel.errors import InvalidTask
from django_tickwheel.forms.builder import ADVANCED_KINDS, KINDS, ScheduleBuilder
from django_tickwheel.forms.patterns import read_back
from django_tickwheel.language import in_own_language
from django_tickwheel.triggers import (
    ScheduleSpec,
    describe_duration,
    parse_duration,
    parse_zone,
    read_schedule,
    trigger_types,
)

_CHECKED_RUNS = 100


class Typed(dict[str, Any]):
    """What was posted for each of the builder's fields, as opposed to a schedule's options."""


class ScheduleInput(forms.Widget):
    template_name = "tickwheel/schedule_input.html"
    use_fieldset = True
    kinds: Mapping[str, Any] = KINDS

    class Media:
        css = {"all": ["tickwheel/schedule.css"]}
        js = ["tickwheel/picker.js"]

    def builder(self, value: Any, **options: Any) -> ScheduleBuilder:
        """A form that shows `value`, which is `Typed`, a schedule's options or None."""
        if not isinstance(value, Typed):
            value = self._texts_of(read_schedule(value)) if value else self._blank()
        builder = ScheduleBuilder(initial=value, use_required_attribute=False, **options)
        builder.offer(self.kinds if self.is_required else {"": gettext_lazy("Never"), **self.kinds})
        return builder

    def _blank(self) -> dict[str, Any]:
        first = "daily" if "daily" in self.kinds else next(iter(self.kinds))
        return {
            "trigger": first if self.is_required else "",
            "timezone": timezone.get_current_timezone_name(),
        }

    def _texts_of(self, spec: ScheduleSpec) -> dict[str, Any]:
        texts = read_back(
            spec.trigger, spec.trigger_config, parse_zone(spec.timezone), spec.exclude, spec.on_excluded
        )
        kind = texts["trigger"] if texts["trigger"] in self.kinds else spec.trigger
        return texts | {"trigger": kind, "timezone": spec.timezone}

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        attrs = self.build_attrs(self.attrs, attrs)
        auto_id = attrs.get("id", f"id_{name}").removesuffix(name).replace("%", "%%") + "%s"
        form = self.builder(value, prefix=name, auto_id=auto_id)
        return {"form": form, "disabled": attrs.get("disabled", False)}

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Typed:
        posted = ScheduleBuilder(data, prefix=name)
        return Typed({field.name: field.data for field in posted})

    def value_omitted_from_data(self, data: Any, files: Any, name: str) -> bool:
        return f"{name}-trigger" not in data

    def id_for_label(self, id_: str) -> str:
        return ""

    def use_required_attribute(self, initial: Any) -> bool:
        return False


class ScheduleField(forms.Field):
    widget: Any = ScheduleInput

    def __init__(
        self,
        *,
        kinds: Iterable[str] = (*KINDS, "cron", "rrule"),
        min_interval: Any = "1m",
        exclude: Iterable[str] = (),
        on_excluded: str = "skip",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        known = {name: name for name in trigger_types()} | KINDS | ADVANCED_KINDS
        labels = dict(kinds) if isinstance(kinds, Mapping) else {kind: known.get(kind) for kind in kinds}
        if not labels or labels.keys() - known.keys():
            raise ValueError(f"kinds takes some of {', '.join(known)}. Import a trigger of your own first.")
        self.widget.kinds = labels
        self.min_interval = parse_duration(min_interval or 0)
        self.exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        self.on_excluded = on_excluded
        self._shown: Any = None

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        """Each form has its own copy of the field, which can therefore know that form's initial value."""
        bound = super().get_bound_field(form, field_name)
        self._shown = bound.initial
        return bound

    def has_changed(self, initial: Any, data: Any) -> bool:
        if self.disabled:
            return False
        before, after = self.widget.builder(initial), self.widget.builder(data)
        names = ["trigger", *((*after.parts, "timezone") if after.typed("trigger") else ())]
        return any(before.typed(name) != after.typed(name) for name in names)

    def to_python(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, Typed) and (not self._shown or self.has_changed(self._shown, value)):
            return self._read(self.widget.builder(value)) if value["trigger"] else None
        # An untouched schedule keeps its spelling, and is not refused for having ended since.
        kept = self._shown if isinstance(value, Typed) else value
        if not kept:
            return None
        spec = read_schedule(kept)
        recounts = spec.on_excluded == "recount" or self.widget.builder(kept).counts_working_days
        return self._options(spec, recounts=recounts)

    def _read(self, builder: ScheduleBuilder) -> dict[str, Any]:
        builder.fields["trigger"].clean(builder.typed("trigger"))
        try:
            spec = read_schedule(builder.read_trigger() | {"timezone": builder.zone.key})
            options = self._options(spec, recounts=builder.counts_working_days)
            self._check_runs(spec, scheduler.preview(_CHECKED_RUNS, **options))
        except InvalidTask as error:
            faults = [
                _("%(label)s: %(fault)s") % {"label": builder[name].label, "fault": fault}
                if name in (*builder.parts, "timezone")
                else fault
                for name, messages in error.message_dict.items()
                for fault in messages
            ]
            raise forms.ValidationError(faults) from error
        return options

    def _check_runs(self, spec: ScheduleSpec, runs: list[datetime]) -> None:
        if not runs:
            past = spec.trigger == "date" and not self.exclude
            message = _("That time has passed.") if past else _("This schedule would never run.")
            raise forms.ValidationError(message, "never")
        # A day that the clocks shorten still counts as a day.
        gaps = (max(b - a, b.astimezone(UTC) - a.astimezone(UTC)) for a, b in pairwise(runs))
        if any(gap < self.min_interval for gap in gaps):
            with in_own_language():
                message = _("Runs must be at least %s apart.") % describe_duration(self.min_interval)
            raise forms.ValidationError(message, "too_frequent")

    def _options(self, spec: ScheduleSpec, *, recounts: bool) -> dict[str, Any]:
        """The schedule's options as a person would write them, in values that JSON can hold."""
        options: dict[str, Any] = {"trigger": spec.trigger, "trigger_config": spec.trigger_config}
        if spec.trigger in (*KINDS, *ADVANCED_KINDS):
            options = {"at" if spec.trigger == "date" else spec.trigger: spec.trigger_config}
        options["timezone"] = spec.timezone
        if self.exclude:
            options["exclude"] = list(self.exclude)
        if recounts or self.on_excluded != "skip":
            options["on_excluded"] = "recount" if recounts else self.on_excluded
        return options
