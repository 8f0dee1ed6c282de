"""The choice of a function and its arguments, for a task or a job."""

from typing import Any

from django import forms
from django.apps import apps
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_tickwheel.admin.definitions import defaults_of, options_in_words
from django_tickwheel.admin.forms.argument_fields import LEFT_OUT, ArgumentField
from django_tickwheel.admin.forms.arguments import as_call, by_parameter
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import Function, registry
from django_tickwheel.functions.commands import Command
from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.masking import masked_call, masked_options

ARGUMENT = "arg_"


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
    function = forms.ChoiceField(label=gettext_lazy("Function"))

    draft = False  # A draft shows what was posted, and neither complains about it nor saves it.

    def add_arguments(
        self, stored_path: str = "", args: Any = None, kwargs: Any = None, *, keep_secrets: bool = True
    ) -> None:
        """It writes to `self.data`."""
        path = self["function"].value() or ""
        self.chosen, stored_function = registry.find(path), registry.find(stored_path)
        self.defaults = defaults_of(self.chosen) if self.chosen else {}
        gone = [(_("Not registered"), [(stored_path,) * 2])] if stored_path and not stored_function else []
        self.fields["function"].choices = function_choices() + gone  # type: ignore[attr-defined]
        self.same_function = self.chosen is stored_function
        parameters = self.chosen.parameters if self.chosen else ()
        args, kwargs = (args, kwargs) if self.same_function else ([], {})
        self.stored_arguments = by_parameter(parameters, args, kwargs)
        shown = by_parameter(parameters, *masked_call(stored_path, args, kwargs))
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
        if not self.same_function or _not_empty(given, self.chosen) != _not_empty(
            self.stored_arguments, self.chosen
        ):
            options["args"], options["kwargs"] = as_call(self.chosen.parameters, given)
        return options

    def placed(self, error: InvalidTask) -> InvalidTask:
        """Faults of arguments begin with the parameter's name."""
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
