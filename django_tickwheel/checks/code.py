"""Checks of the settings, functions and declarations."""

import os

from django.conf import settings
from django.core.checks import Error, Warning
from django.core.exceptions import ImproperlyConfigured

from django_tickwheel.checks.base import CODE_TAG, Messages, check, nobody_is_mailed
from django_tickwheel.conf import READERS, Config, read_settings
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.definition import define
from django_tickwheel.engine.editing.declarations import read_declarations
from django_tickwheel.engine.middleware import load_middleware
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import registry
from django_tickwheel.functions.django_tasks import backend_options, own_backends
from django_tickwheel.triggers import parse_zone

_SHORTEST_TOKEN = 20
_ENDLESS_COMMANDS = {"runscheduler", "runserver", "testserver", "db_worker"}


@check(CODE_TAG)
def check_settings(config: Config) -> Messages:
    for problem in read_settings()[1]:
        yield Error(problem, id="tickwheel.E001")
    for key in map(str.upper, READERS):
        if hasattr(settings, f"TICKWHEEL_{key}") and not hasattr(settings, "TICKWHEEL"):
            hint = f"Write TICKWHEEL = {{{key!r}: ...}}."
            yield Warning(f"The setting TICKWHEEL_{key} has no effect.", hint, id="tickwheel.W001")
    if 0 < len(config.monitoring_token) < _SHORTEST_TOKEN:
        message = f"TICKWHEEL['MONITORING_TOKEN'] is shorter than {_SHORTEST_TOKEN} characters."
        yield Warning(message, "Make one with secrets.token_urlsafe().", id="tickwheel.W002")
    for name in sorted(_ENDLESS_COMMANDS.intersection(config.commands)):
        message = f"TICKWHEEL['COMMANDS'] lists {name!r}, which never ends."
        yield Warning(message, "Run it as a service of its own.", id="tickwheel.W003")
    try:
        parse_zone(settings.TIME_ZONE)
    except ValueError as error:
        yield Warning(f"TIME_ZONE cannot be the default zone of tasks. {error}", id="tickwheel.W004")


@check(CODE_TAG)
def check_registry(config: Config) -> Messages:
    for problem in registry.problems:
        yield Error(problem, id="tickwheel.E002")


@check(CODE_TAG, needs_settings=True)
def check_middleware(config: Config) -> Messages:
    try:
        load_middleware()
    except ImproperlyConfigured as error:
        yield Error(str(error), id="tickwheel.E010")


@check(CODE_TAG, needs_settings=True)
def check_defaults(config: Config) -> Messages:
    """The defaults of `@register` are validated by defining a made-up task that uses them."""
    for function in registry.all():
        if not function.defaults:
            continue
        try:
            define({"key": "check", "function": function.path, "interval": "1h"})
        except InvalidTask as error:
            # Other faults, such as missing arguments, belong to the made-up task.
            for name in sorted(error.message_dict.keys() & function.defaults.keys()):
                fault = " ".join(error.message_dict[name])
                yield Error(f"@register of {function.path} has a bad {name}. {fault}", id="tickwheel.E011")


@check(CODE_TAG, needs_settings=True)
def check_declarations(config: Config) -> Messages:
    declared, problems = read_declarations()
    for problem in problems:
        yield Error(problem, id="tickwheel.E003")
    for key, (definition, source, *_) in declared.items():
        which = f"@periodic at {source} ({key})"
        for name in sorted(set(definition.schedule.exclude) - declared_calendars.keys()):
            message = f"{which} excludes the calendar {name!r}, which no code declares."
            if config.storage == "memory":
                yield Error(message, "Declare it with register_calendar().", id="tickwheel.E004")
            else:
                hint = "No node starts on a database that lacks it. Declare it with register_calendar()."
                yield Warning(message, hint, id="tickwheel.W005")
        if definition.isolated and os.name != "posix":
            yield Error(f"{which} needs a child process, which takes Linux or macOS.", id="tickwheel.E005")
    critical = [key for key, declaration in declared.items() if declaration.definition.critical]
    critical += [each.path for each in registry.all() if each.defaults.get("critical") is True]
    critical += [f"TASKS[{a!r}]" for a in own_backends() if backend_options(a).get("critical") is True]
    if critical and not settings.ADMINS:
        yield nobody_is_mailed(critical[0])
