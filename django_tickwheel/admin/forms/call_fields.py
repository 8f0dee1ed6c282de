"""The choice of a function and its arguments, for a task or a job."""

from collections.abc import Mapping, Sequence
from inspect import Parameter as Kind
from typing import Any

from django import forms
from django.apps import apps
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_tickwheel.admin.definitions import defaults_of, options_in_words
from django_tickwheel.admin.forms.argument_fields import ARGUMENT, LEFT_OUT, ArgumentField
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import Function, Parameter, registry
from django_tickwheel.functions.commands import Command
from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.masking import masked_call, masked_options

_POSITIONAL = (Kind.POSITIONAL_ONLY, Kind.POSITIONAL_OR_KEYWORD)


def readable_name(function: Function) -> str:
    return capfirst(function.path.rpartition(".")[2].replace("_", " ").strip())


def function_choices() -> list[tuple[Any, Any]]:
    groups: dict[str, list[tuple[str, str]]] = {}
    for function in registry.all():
        summary = Truncator(" ".join(function.doc.partition("\n\n")[0].split())).chars(70)
        label = " \N{EN DASH} ".join(filter(None, [readable_name(function), summary]))
        groups.setdefault(_group_of(function), []).append((function.path, label))
    for members in groups.values():
        labels = [label for _path, label in members]
        members[:] = [
            (path, f"{text} ({path})" if labels.count(text) > 1 else text) for path, text in members
        ]
    return [("", _("Choose a function")), *groups.items()]


def _group_of(function: Function) -> str:
    if isinstance(function, Command):
        return _("Management commands")
    app = apps.get_containing_app_config(function.module)
    return str(app.verbose_name) if app else function.path.rpartition(".")[0]


class CallFields(forms.Form):
    function = forms.ChoiceField(label=gettext_lazy("Function"), widget=forms.Select({"dir": "ltr"}))

    draft = False  # A draft shows what was posted, and neither complains about it nor saves it.

    def add_arguments(
        self, stored_path: str = "", args: Any = None, kwargs: Any = None, *, keep_secrets: bool = True
    ) -> None:
        """Adds the fields of the chosen function's parameters, and fills in those that were not posted."""
        path = self["function"].value() or ""
        self.chosen, stored_function = registry.find(path), registry.find(stored_path)
        self.defaults = defaults_of(self.chosen) if self.chosen else {}
        gone = [(_("Not registered"), [(stored_path,) * 2])] if stored_path and not stored_function else []
        self.fields["function"].choices = function_choices() + gone  # type: ignore[attr-defined]
        self.same_function = self.chosen is stored_function
        parameters = self.chosen.parameters if self.chosen else ()
        args, kwargs = (args, kwargs) if self.same_function else ([], {})
        self.stored_arguments = _by_parameter(parameters, args, kwargs)
        shown = _by_parameter(parameters, *masked_call(stored_path, args, kwargs))
        self.kept_arguments = {
            name: value
            for name, value in self.stored_arguments.items()
            if keep_secrets or value == shown.get(name)
        }
        self.arguments = [
            ArgumentField(each, self.kept_arguments.get(each.name, LEFT_OUT), shown.get(each.name, LEFT_OUT))
            for each in parameters
        ]
        # The inputs that were posted may be another function's.
        self.arguments_unseen = self.data.get("arguments_of", path) != path
        posted_for = registry.find(self.data["arguments_of"]) if self.arguments_unseen else None
        carried = [
            each.name
            for each in map(ArgumentField, posted_for.parameters if posted_for else ())
            if not each.secret and self.data.get(each.name) not in (None, "", each.field.initial)
        ]
        for argument in self.arguments:
            self.fields |= argument.fields
            if argument.name not in (carried if self.arguments_unseen else self.data):
                self.data[argument.name] = argument.field.initial  # type: ignore[index]

    def read_call(self) -> dict[str, Any]:
        """The function, and its arguments unless they are the stored ones. It adds errors to the form."""
        if self.chosen is None:
            return {}
        if self.arguments_unseen and self.arguments:
            self.add_error("function", _("Check this function's arguments below, then save again."))
        values = dict(self.kept_arguments)
        for argument in self.arguments:
            name, key = argument.name, argument.parameter.name
            text = (self[name].value() or "").replace("\r\n", "\n")
            if self.cleaned_data.get(argument.removal) and not text:
                values.pop(key)
            elif name in self.cleaned_data and (key not in values or text != argument.initial_text):
                try:
                    values[key] = argument.read(text, self.cleaned_data[name])
                except Refused as fault:
                    self.add_error(name, str(fault))
        options: dict[str, Any] = {"function": self.chosen.path}
        given = {name: value for name, value in values.items() if value is not LEFT_OUT}
        is_unchanged = _not_empty(given, self.chosen) == _not_empty(self.stored_arguments, self.chosen)
        if not (self.same_function and is_unchanged):
            options["args"], options["kwargs"] = _as_call(self.chosen.parameters, given)
        return options

    def placed(self, error: InvalidTask) -> InvalidTask:
        """Moves each argument's fault to its field, by the parameter's name that the fault begins with."""
        faults = dict(error.message_dict)
        for text in faults.pop("args", []) + faults.pop("kwargs", []):
            name, _colon, fault = text.partition(": ")
            if ARGUMENT + name in self.fields:
                faults[ARGUMENT + name] = [fault]
            elif not any(each.name in self.errors for each in self.arguments):
                faults.setdefault("function", []).append(text)
        return InvalidTask(faults)

    def full_clean(self) -> None:
        if self.draft:
            self._errors = forms.utils.ErrorDict()
            return
        super().full_clean()
        for each in self.arguments if self.errors else ():
            if each.secret and self[each.name].value() and each.name not in self.errors:
                self.add_error(each.name, _("Type it again. A secret is never sent back to this page."))

    def is_valid(self) -> bool:
        return not self.draft and super().is_valid()

    def argument_fields(self) -> list[forms.BoundField]:
        return [self[name] for argument in self.arguments for name in argument.fields]

    def defaults_in_words(self) -> list[tuple[str, str]]:
        return list(options_in_words(masked_options(self["function"].value(), self.defaults)))


def _not_empty(values: dict[str, Any], function: Function) -> dict[str, Any]:
    """No `*args` and an empty list of them are the same call."""
    variadic = [each.name for each in function.parameters if each.variadic]
    return {name: value for name, value in values.items() if value or name not in variadic}


def _by_parameter(parameters: Sequence[Parameter], args: Any, kwargs: Any) -> dict[str, Any]:
    """The stored value of each parameter. A value that no parameter takes any more is dropped."""
    args = list(args) if isinstance(args, list) else []
    kwargs = dict(kwargs) if isinstance(kwargs, dict) else {}
    values = {}
    for parameter in parameters:
        name, kind = parameter.name, parameter.kind
        if kind in _POSITIONAL and args:
            values[name] = args.pop(0)
        elif parameter.variadic:
            values[name] = args if kind is Kind.VAR_POSITIONAL else kwargs
        elif kind is not Kind.POSITIONAL_ONLY and name in kwargs:
            values[name] = kwargs.pop(name)
    return values


def _as_call(parameters: Sequence[Parameter], values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """`args` and `kwargs`. Values go by name where they can, so that the parameters' order may change."""
    given = [each for each in parameters if values.get(each.name, LEFT_OUT) is not LEFT_OUT]
    by_position = [
        parameters.index(each) + 1
        for each in given
        if each.kind is Kind.POSITIONAL_ONLY or (each.kind is Kind.VAR_POSITIONAL and values[each.name])
    ]
    count = max(by_position, default=0)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        value = values[parameter.name] if parameter in given else parameter.default
        if index < count:
            args += value if parameter.variadic else [value]
        elif parameter in given and parameter.kind is not Kind.VAR_POSITIONAL:
            kwargs |= value if parameter.variadic else {parameter.name: value}
    return args, kwargs
