"""Fills the registry at start-up."""

import sys
from collections.abc import Sequence

from django.core.management import get_commands
from django.utils.module_loading import autodiscover_modules, import_string

from django_tickwheel.functions.catalogue import clean_path, registry
from django_tickwheel.functions.commands import PREFIX, Command
from django_tickwheel.functions.django_tasks import function_for
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.targets import CELERY, LOCAL, engine_of, why_not_runnable


def discover(functions: Sequence[str] = (), commands: Sequence[str] = ()) -> None:
    """Import each app's tasks.py, then register the listed functions and management commands.

    A bad entry goes to `registry.problems`. An error in a tasks.py is raised, as one in a models.py is:
    a node that went on without that module would retire the tasks declared in it.
    """
    autodiscover_modules("tasks")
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


def _is_decorated_afterwards(function: Function) -> bool:
    module, _, name = function.path.rpartition(".")
    exported = getattr(sys.modules.get(module), name, function.target)
    return exported is not function.target and (
        engine_of(exported) != LOCAL or hasattr(exported, "__wrapped__")
    )
