"""A management command as a function."""

from argparse import PARSER, Action, ArgumentParser, ArgumentTypeError
from contextlib import suppress
from contextvars import Context
from functools import cached_property
from typing import Any

from django.core.management import BaseCommand, CommandError, call_command, get_commands, load_command_class
from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.arguments import Arguments
from django_tickwheel.functions.command_parsers import (
    actions_of,
    changed,
    harmless,
    has_pure_type,
    spellings_of,
)
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.secrets import is_secret_name, secrets_in
from django_tickwheel.text import storable

PREFIX = "manage."


class Command(Function):
    def __init__(self, name: str) -> None:
        def run(*args: Any, **options: Any) -> None:
            command = self._load()
            _call(command, command.create_parser("", name), args, options)

        super().__init__(PREFIX + name, run)
        self.name = name

    @cached_property
    def doc(self) -> str:
        return str(self._load().help)

    def secret_options(self, args: Any, kwargs: Any) -> list[str]:
        """Only the parser knows that `-p` or a positional argument is the password."""
        # In a run, whatever the command prints as it loads would have its output ask this again.
        return Context().run(self._secret_options, args, kwargs) if args or kwargs else []

    def _secret_options(self, args: Any, kwargs: Any) -> list[str]:
        found: list[Any] = []

        def note(action: Action, value: Any) -> None:
            if action.nargs != 0 and any(map(is_secret_name, spellings_of(action))):
                found.extend(value if isinstance(value, list) else [value])

        with suppress(Exception):  # Arguments that do not fit are reported elsewhere.
            parser = harmless(self._load().create_parser("", self.name), note)
            for action in actions_of(parser):
                if action.nargs != PARSER:  # The values are wanted as they were typed.
                    action.type = action.choices = None
                for name in spellings_of(action) & kwargs.keys():
                    note(action, kwargs[name])
            parser.parse_known_args([str(each) for each in args])
        return [str(value) for value in found if value not in (None, "")]

    def check(self, args: Any, kwargs: Any) -> Arguments:
        args, kwargs = super().check(args, kwargs)
        if fault := self._rehearse(args, kwargs):
            args_at_fault = not kwargs or fault == self._rehearse(args, {})
            fault = secrets_in(self, args, kwargs).scrub(fault)
            raise InvalidTask({"args" if args_at_fault else "kwargs": storable(fault, 1000)})
        return args, kwargs

    def _rehearse(self, args: list[Any], options: dict[str, Any]) -> str:
        """Go through `call_command` with none of the command's own code, and say what it objects to."""
        command = self._load()
        command.execute = lambda *args, **options: None  # type: ignore[method-assign]
        try:
            _call(command, harmless(command.create_parser("", self.name), lambda *_: None), args, options)
        except (CommandError, TypeError) as error:
            return str(error).removeprefix("Error: ")
        except ArithmeticError:  # This is how `Decimal` refuses a text, and argparse does not expect it.
            return _("An option that takes a number was given something else.")
        return ""

    def _load(self) -> BaseCommand:
        return load_command_class(get_commands()[self.name], self.name)


def _call(command: BaseCommand, parser: ArgumentParser, args: Any, options: dict[str, Any]) -> None:
    options = dict(options)
    if streams := {"stdin", "stdout", "stderr"} & options.keys():
        raise CommandError(_("%(name)s cannot be set: output is kept with the run.") % {"name": min(streams)})
    converted = set()
    for action in parser._actions:
        given = spellings_of(action) & options.keys()
        for spelling in given:
            options[spelling] = _parse_option(action, spelling, options[spelling])
        if given and not has_pure_type(action):
            converted.add(action.dest)
        if action.dest == "interactive" and not given:  # nobody is there to answer
            options["interactive"] = False
    if not options.get("force_color") and "--force-color" not in args:
        options.setdefault("no_color", True)

    def convert_once(action: Action) -> None:
        # The parser would also open a file option's default, or take the open file's text for a name.
        if action.dest in converted:
            action.type = action.choices = None

    used = changed(parser, convert_once) if converted else parser
    command.create_parser = lambda *args, **kwargs: used  # type: ignore[method-assign, assignment]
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
