"""Fills the registry at start-up."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from django.apps import apps
from django.core.management import get_commands
from django.utils.module_loading import import_string, module_has_submodule

from django_tickwheel.functions.catalogue import clean_path, registry
from django_tickwheel.functions.commands import PREFIX, Command
from django_tickwheel.functions.django_tasks import function_for
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.module_imports import may_use_tickwheel
from django_tickwheel.functions.targets import CELERY, LOCAL, engine_of, why_not_runnable

logger = logging.getLogger("django_tickwheel")


def discover(functions: Sequence[str] = (), commands: Sequence[str] = ()) -> None:
    """Import each app's tasks.py, then register the listed functions and management commands.

    A bad entry goes to `registry.problems`.
    """
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "tasks"):
            _import_tasks(f"{app.name}.tasks")
    for function in registry.all():
        if _is_decorated_afterwards(function):
            registry.report(
                f"{function.path} would run without the decorators above its @register or @periodic. "
                "Put those two outermost."
            )
    for setting, entries, add in (("FUNCTIONS", functions, add_listed), ("COMMANDS", commands, add_command)):
        for entry in entries:
            try:
                add(entry)
            except Exception as error:
                registry.report(f'TICKWHEEL["{setting}"] lists {entry!r}, which cannot be used: {error}')


def add_listed(path: str) -> None:
    engine, colon, name = (part.strip() for part in path.partition(":"))
    if colon and engine.lower() == CELERY:
        from django_tickwheel.functions.celery_names import named_task  # Celery is optional.

        return registry.add(Function(clean_path(f"{CELERY}:{name}"), named_task(name)))
    path = clean_path(path)
    target = import_string(path)
    if fault := why_not_runnable(target):
        raise TypeError(fault)
    registry.add(function_for(path, target))


def add_command(name: str) -> None:
    name = name.strip().removeprefix(PREFIX)
    if name not in get_commands():
        raise LookupError("no installed app has such a management command.")
    registry.add(Command(name))


def _import_tasks(name: str) -> None:
    """An app may ship a tasks.py for a queue that this project does not have, which nothing else imports."""
    known = len(registry.all())
    try:
        import_module(name)
    except Exception as error:
        # A node that went on without a module of ours would retire the tasks declared in it.
        if len(registry.all()) > known or may_use_tickwheel(name):
            raise
        logger.info("%s is left out, as it does not use Tickwheel and cannot be imported: %r", name, error)


def _is_decorated_afterwards(function: Function) -> bool:
    module, _, name = function.path.rpartition(".")
    exported = getattr(sys.modules.get(module), name, function.target)
    return exported is not function.target and (
        engine_of(exported) != LOCAL or hasattr(exported, "__wrapped__")
    )
