"""Copies of a command's parser that call none of the command's own code."""

import argparse
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable
from copy import copy
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _

# Any other type may open a file or change a row, so only a run calls it.
_PURE_TYPES = (
    *(None, str, int, float, bool, complex, Decimal, UUID, Path, PurePath, str.lower, str.upper, str.strip),
    *(date.fromisoformat, datetime.fromisoformat, time.fromisoformat),
)


def has_pure_type(action: Action) -> bool:
    return action.type in _PURE_TYPES


def harmless(parser: ArgumentParser, note: Callable[[Action, Any], object]) -> ArgumentParser:
    """It accepts the same command lines, and only tells `note` what each option was given."""

    def act(action: Action, parser: ArgumentParser, found: Namespace, values: Any, flag: Any = None) -> None:
        if isinstance(action, argparse._HelpAction | argparse._VersionAction):
            raise CommandError(_("With this option the command would not run."))
        note(action, values)
        setattr(found, action.dest, values)

    def change(action: Action) -> None:
        # `call_command` tells flags by their class.
        action.__class__ = type("Harmless", (type(action),), {"__call__": act})
        action.deprecated = False  # type: ignore[attr-defined, unused-ignore]
        if not has_pure_type(action):
            action.type = action.choices = None

    return changed(parser, change)


def changed(parser: ArgumentParser, change: Callable[[Action], None]) -> ArgumentParser:
    """The actions are copied too, as parsers that have the same parent share them."""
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
        if isinstance(action, argparse._SubParsersAction):
            parsers = {name: changed(each, change) for name, each in action.choices.items()}
            action.choices = action._name_parser_map = parsers
        else:
            change(action)
        holders.get(id(original), twin)._add_action(action)
    return twin


def actions_of(parser: ArgumentParser) -> list[Action]:
    """With those of its subcommands."""
    actions = list(parser._actions)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            actions += [each for subparser in action.choices.values() for each in actions_of(subparser)]
    return actions


def spellings_of(action: Action) -> set[str]:
    """The keywords that may stand for it."""
    return {action.dest, *(flag.lstrip("-").replace("-", "_") for flag in action.option_strings)}
