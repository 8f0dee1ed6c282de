"""Finds the django.tasks task that a stored path names, where nobody has registered it."""

import logging
import sys
from importlib import import_module
from inspect import getattr_static
from time import monotonic
from types import ModuleType
from typing import Any

from django.apps import apps

from django_tickwheel.functions.targets import TASKS, engine_of, path_of

logger = logging.getLogger("django_tickwheel")

_MISS_SECONDS = 60
_MOST_MISSES = 10_000


class TaskLookup:
    """A node asks at every poll, so a miss is remembered for a while and logged only once."""

    def __init__(self) -> None:
        self._missed_at: dict[str, float] = {}

    def find(self, path: str) -> Any:
        missed_at = self._missed_at.get(path)
        if missed_at is not None and monotonic() < missed_at + _MISS_SECONDS:
            return None
        try:
            return load_task(path)
        except LookupError as error:
            if missed_at is None:
                logger.warning("%r cannot run in this process. %s", path, error, exc_info=error.__cause__)
        if len(self._missed_at) >= _MOST_MISSES:
            self._missed_at.clear()
        self._missed_at[path] = monotonic()
        return None


def load_task(path: str) -> Any:
    """Raises `LookupError` unless the path is that of a task's function."""
    names = path.split(".")
    if len(names) < 2 or not all(name.isidentifier() for name in names):
        raise LookupError("That is not an import path.")
    module, rest = _deepest_module(names[:-1])
    named: Any = module
    for name in (*rest, names[-1]):
        named = getattr_static(named, name, None)  # Unlike getattr(), this evaluates no lazy object.
    # After `later = task(send)`, a task goes by the path of a function that is not one.
    for candidate in (named, *list(vars(module).values())):
        if engine_of(candidate) == TASKS and path_of(candidate) == path:
            return candidate
    raise LookupError(f"It is not registered, and {module.__name__} has no such django.tasks task.")


def _deepest_module(names: list[str]) -> tuple[ModuleType, list[str]]:
    """The deepest module along the path, and the remaining names, which are usually those of classes."""
    for length in range(len(names), 0, -1):
        name = ".".join(names[:length])
        module = _import(name) if _may_import(name) else sys.modules.get(name)
        if module and (length == len(names) or getattr_static(module, names[length], None) is not None):
            return module, names[length:]
    name = ".".join(names)
    if _may_import(name):
        raise LookupError(f"There is no module {name}.")
    raise LookupError(
        f'{name} is in no installed app, and has not been imported. List the task in TICKWHEEL["FUNCTIONS"].'
    )


def _may_import(name: str) -> bool:
    # To import a package's __main__ is to run a program.
    return "__main__" not in name.split(".") and apps.get_containing_app_config(name) is not None


def _import(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return None
        raise LookupError(f"Importing {name} failed.") from error
