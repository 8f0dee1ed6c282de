"""Fills the registry at start-up."""

import ast
import logging
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from django.apps import apps
from django.core.management import get_commands
from django.utils.module_loading import import_string, module_has_submodule

from django_tickwheel.functions.catalogue import clean_path, registry
from django_tickwheel.functions.commands import PREFIX, Command
from django_tickwheel.functions.django_tasks import function_for
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.targets import CELERY, LOCAL, engine_of, why_not_runnable

logger = logging.getLogger("django_tickwheel")
_PACKAGE = __name__.partition(".")[0]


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
        # A node that went on without a module that uses Tickwheel would retire the tasks declared there.
        if len(registry.all()) > known or _may_use_tickwheel(name):
            raise
        logger.info("%s is left out, as it does not use Tickwheel and cannot be imported: %r", name, error)


def _is_decorated_afterwards(function: Function) -> bool:
    module, _, name = function.path.rpartition(".")
    exported = getattr(sys.modules.get(module), name, function.target)
    return exported is not function.target and (
        engine_of(exported) != LOCAL or hasattr(exported, "__wrapped__")
    )


def _may_use_tickwheel(name: str) -> bool:
    """Reads the source of a module that cannot be imported, and says yes when in doubt.

    It follows imports through the module's own package and the project's code.
    """
    package, waiting, seen = name.partition(".")[0], [name], set[str]()
    while waiting:
        if (name := waiting.pop()) in seen or (top := name.partition(".")[0]) in sys.stdlib_module_names:
            continue
        seen.add(name)
        if top == _PACKAGE:
            return True
        spec = _locate(name)
        if spec is None or not spec.has_location or not spec.origin:
            continue
        is_library = _is_library(path := Path(spec.origin))
        if is_library and top != package:
            continue
        try:
            source = path.read_bytes()
            if _PACKAGE.encode() in source:
                return True
            waiting += _imported_names(ast.parse(source), spec.parent)
        except (OSError, SyntaxError, ValueError):
            if not is_library:
                return True
    return False


def _locate(name: str) -> ModuleSpec | None:
    """Unlike `find_spec`, it does not import the packages above the module."""
    parent = name.rpartition(".")[0]
    with suppress(ImportError, KeyError, ValueError):
        if not parent:
            return find_spec(name)
        if (above := _locate(parent)) and above.submodule_search_locations:
            return PathFinder.find_spec(name, list(above.submodule_search_locations))
    return None


def _is_library(path: Path) -> bool:
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


def _imported_names(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
