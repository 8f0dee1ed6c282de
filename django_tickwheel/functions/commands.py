"""A management command as a function. Its arguments are checked without running any of its code."""

from argparse import (
    PARSER,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    _HelpAction,
    _SubParsersAction,
    _VersionAction,
)
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from copy import copy
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from django.core.management import (
    BaseCommand,
    CommandError,
    CommandParser,
    call_command,
    get_commands,
    load_command_class,
)
from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.arguments import Arguments
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.secrets import is_secret_name, secrets_in
from django_tickwheel.text import storable

PREFIX = "manage."
# Any other `type=` of an option may open a file or change a row, so only a run calls it.
_PURE_TYPES = (
    *(None, str, int, float, bool, complex, Decimal, UUID, Path, PurePath, str.lower, str.upper, str.strip),
    *(date.fromisoformat, datetime.fromisoformat, time.fromisoformat),
)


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
        # A run masks its output by calling this. An empty context keeps what the command prints as it
        # loads out of that output, which would otherwise call this again.
        return Context().run(self._secret_options, args, kwargs) if args or kwargs else []

    def _secret_options(self, args: Any, kwargs: Any) -> list[str]:
        found: list[Any] = []

        def note(action: Action, value: Any) -> None:
            if action.nargs != 0 and any(map(is_secret_name, _keywords_of(action))):
                found.extend(value if isinstance(value, list) else [value])

        with suppress(Exception):  # Arguments that do not fit are reported elsewhere.
            parser = _dry_parser(self._load().create_parser("", self.name), note)
            for action in _actions_of(parser):
                if action.nargs != PARSER:  # The values are wanted as they were typed.
                    action.type = action.choices = None
                for name in _keywords_of(action) & kwargs.keys():
                    note(action, kwargs[name])
            parser.parse_known_args([str(each) for each in args])
        return [str(value) for value in found if value not in (None, "")]

    def check(self, args: Any, kwargs: Any) -> Arguments:
        args, kwargs = super().check(args, kwargs)
        if fault := self._dry_run(args, kwargs):
            args_at_fault = not kwargs or fault == self._dry_run(args, {})
            fault = secrets_in(self, args, kwargs).scrub(fault)
            raise InvalidTask({"args" if args_at_fault else "kwargs": storable(fault, 1000)})
        return args, kwargs

    def _dry_run(self, args: list[Any], options: dict[str, Any]) -> str:
        """Go through `call_command` with none of the command's own code, and say what it objects to."""
        command = self._load()
        command.execute = lambda *args, **options: None  # type: ignore[method-assign]
        try:
            _call(command, _dry_parser(command.create_parser("", self.name), lambda *_: None), args, options)
        except (CommandError, TypeError) as error:
            return str(error).removeprefix("Error: ")
        except ArithmeticError:  # This is how `Decimal` refuses a text, and argparse does not expect it.
            return _("An option that takes a number was given something else.")
        return ""

    def _load(self) -> BaseCommand:
        return load_command_class(get_commands()[self.name], self.name)


def _call(command: BaseCommand, parser: ArgumentParser, args: Any, options: dict[str, Any]) -> None:
    flags, options = _split_off_flags(parser, options)
    args = [*flags, *args]
    if streams := {"stdin", "stdout", "stderr"} & options.keys():
        raise CommandError(_("%(name)s cannot be set: output is kept with the run.") % {"name": min(streams)})
    converted = set()
    for action in parser._actions:
        given = _keywords_of(action) & options.keys()
        for keyword in given:
            options[keyword] = _parse_option(action, keyword, options[keyword])
        if given and not _has_pure_type(action):
            converted.add(action.dest)
        if action.dest == "interactive" and not given:  # Nobody is there to answer.
            options["interactive"] = False
        elif action.const is True and not given and {"--noinput", "--no-input"} & {*action.option_strings}:
            options[action.dest] = True
    if not options.get("force_color") and "--force-color" not in args:
        options.setdefault("no_color", True)

    def convert_once(action: Action) -> None:
        # The parser would also open a file option's default, or take the open file's text for a name.
        if action.dest in converted:
            action.type = action.choices = None

    used = _copy_parser(parser, convert_once) if converted else parser
    command.create_parser = lambda *args, **kwargs: used  # type: ignore[method-assign, assignment]
    call_command(command, *args, **options)


def _split_off_flags(parser: ArgumentParser, options: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Turns `no_input=True` into `--no-input`, which `call_command` would read as `interactive=True`."""
    flags, rest = [], dict(options)
    destinations = {action.dest for action in parser._actions}
    for flag in (flag for action in parser._actions if action.nargs == 0 for flag in action.option_strings):
        keyword = _keyword_of(flag)
        if keyword not in destinations and rest.get(keyword) in (True, False) and rest.pop(keyword):
            flags.append(flag)
    return flags, rest


def _parse_option(action: Any, name: str, value: Any) -> Any:
    """`call_command` lets keyword options bypass the parser, so their types and choices are applied here."""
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


def _has_pure_type(action: Action) -> bool:
    return action.type in _PURE_TYPES


def _dry_parser(parser: ArgumentParser, note: Callable[[Action, Any], object]) -> ArgumentParser:
    """A copy that takes the same command lines, but only tells `note` what each option was given."""

    def act(action: Action, parser: ArgumentParser, found: Namespace, values: Any, flag: Any = None) -> None:
        if isinstance(action, _HelpAction | _VersionAction):
            raise CommandError(_("With this option the command would not run."))
        note(action, values)
        setattr(found, action.dest, values)

    def change(action: Action) -> None:
        # It must be a subclass, as `call_command` recognises flags by their class.
        action.__class__ = type("DryAction", (type(action),), {"__call__": act})
        action.deprecated = False  # type: ignore[attr-defined, unused-ignore]
        if not _has_pure_type(action):
            action.type = action.choices = None

    return _copy_parser(parser, change)


def _copy_parser(parser: ArgumentParser, change: Callable[[Action], None]) -> ArgumentParser:
    """A copy with `change` applied to a copy of each action, as parsers with one parent share actions."""
    twin = CommandParser(
        missing_args_message=getattr(parser, "missing_args_message", None),
        prog=parser.prog,
        prefix_chars=parser.prefix_chars,
        fromfile_prefix_chars=parser.fromfile_prefix_chars,
        allow_abbrev=parser.allow_abbrev,
        add_help=False,
    )
    twin.set_defaults(**parser._defaults)
    holders: dict[int, Any] = {}
    for group in parser._mutually_exclusive_groups:
        holder = twin.add_mutually_exclusive_group(required=group.required)
        holders |= dict.fromkeys(map(id, group._group_actions), holder)
    for original in parser._actions:
        action = copy(original)
        if isinstance(action, _SubParsersAction):
            parsers = {name: _copy_parser(each, change) for name, each in action.choices.items()}
            action.choices = action._name_parser_map = parsers
        else:
            change(action)
        holders.get(id(original), twin)._add_action(action)
    return twin


def _actions_of(parser: ArgumentParser) -> list[Action]:
    """The actions of the parser and of all its subcommands."""
    actions = list(parser._actions)
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            actions += [each for subparser in action.choices.values() for each in _actions_of(subparser)]
    return actions


def _keywords_of(action: Action) -> set[str]:
    """The keywords by which `call_command` may be given this option."""
    return {action.dest, *map(_keyword_of, action.option_strings)}


def _keyword_of(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
