"""A management command as a function."""

from argparse import ArgumentTypeError
from functools import cached_property
from typing import Any

from django.core.management import BaseCommand, CommandError, call_command, get_commands, load_command_class
from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.arguments import Arguments
from django_tickwheel.functions.function import Function
from django_tickwheel.text import storable

PREFIX = "manage."


class Command(Function):
    def __init__(self, name: str) -> None:
        def run(*args: Any, **options: Any) -> None:
            _call(self._load(), name, args, options)

        super().__init__(PREFIX + name, run)
        self.name = name

    @cached_property
    def doc(self) -> str:
        return str(self._load().help)

    def check(self, args: Any, kwargs: Any) -> Arguments:
        args, kwargs = super().check(args, kwargs)
        if fault := self._rehearse(args, kwargs):
            args_at_fault = not kwargs or fault == self._rehearse(args, {})
            raise InvalidTask({"args" if args_at_fault else "kwargs": storable(fault, 1000)})
        return args, kwargs

    def _rehearse(self, args: list[Any], options: dict[str, Any]) -> str:
        """Go through all of `call_command` but the command itself, and say what it objects to."""
        if {"-h", "--help", "--version"} & {str(each) for each in args}:
            return _("With this option the command would not run.")
        command = self._load()
        command.execute = lambda *args, **options: None  # type: ignore[method-assign]
        try:
            _call(command, self.name, args, options)
        except (CommandError, TypeError) as error:
            return str(error).removeprefix("Error: ")
        return ""

    def _load(self) -> BaseCommand:
        return load_command_class(get_commands()[self.name], self.name)


def _call(command: BaseCommand, name: str, args: Any, options: dict[str, Any]) -> None:
    options = dict(options)
    if streams := {"stdin", "stdout", "stderr"} & options.keys():
        raise CommandError(_("%(name)s cannot be set: output is kept with the run.") % {"name": min(streams)})
    for action in command.create_parser("", name)._actions:
        spellings = {action.dest, *(flag.lstrip("-").replace("-", "_") for flag in action.option_strings)}
        given = spellings & options.keys()
        for spelling in given:
            options[spelling] = _parse_option(action, spelling, options[spelling])
        if action.dest == "interactive" and not given:  # nobody is there to answer
            options["interactive"] = False
    if not options.get("force_color") and "--force-color" not in args:
        options.setdefault("no_color", True)
    call_command(command, *args, **options)


def _parse_option(action: Any, name: str, value: Any) -> Any:
    """`call_command` passes keyword options by the parser, so their types and choices are applied here."""
    if isinstance(value, list):
        return [_parse_option(action, name, each) for each in value]
    if action.nargs == 0 and isinstance(action.const, bool) and value not in (True, False):
        raise CommandError(_("%(name)s: Give true or false.") % {"name": name})
    if value is None:
        return None
    try:
        parsed = action.type(str(value)) if callable(action.type) else value
    except (ArgumentTypeError, TypeError, ValueError) as error:
        raise CommandError(f"{name}: {error}") from None
    if action.choices is not None and parsed not in action.choices:
        choices = ", ".join(map(str, action.choices))
        raise CommandError(_("%(name)s: Choose from %(choices)s.") % {"name": name, "choices": choices})
    return parsed
