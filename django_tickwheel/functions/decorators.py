"""`@register` and `@periodic`."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Any, Never, TypeVar, Unpack, overload

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.catalogue import clean_path, registry
from django_tickwheel.functions.django_tasks import function_for
from django_tickwheel.functions.function import DEFAULT_OPTIONS
from django_tickwheel.functions.targets import definition_of, path_of, why_not_nameable, why_not_runnable
from django_tickwheel.options import DefaultOptions, TaskOptions

Target = TypeVar("Target")


@dataclass(frozen=True, slots=True)
class Declaration:
    key: str
    function: str  # This is its path.
    options: dict[str, Any]
    source: str  # This is a place in the code, such as "shop/tasks.py:12".


# The key is the place in the code, which is the same however often its module is imported.
_declarations: dict[tuple[object, ...], Declaration] = {}


def declarations() -> list[Declaration]:
    return list(_declarations.values())


@overload
def register(
    target: Target, /, *, aliases: Iterable[str] = (), **defaults: Unpack[DefaultOptions]
) -> Target: ...
@overload
def register(
    *, aliases: Iterable[str] = (), **defaults: Unpack[DefaultOptions]
) -> Callable[[Target], Target]: ...
def register(target: Any = ..., /, *, aliases: Iterable[str] = (), **defaults: Unpack[DefaultOptions]) -> Any:
    """Let a function be scheduled under its import path.

    `aliases` are paths that it had before. `defaults` are options for its tasks and jobs.
    """
    if unknown := sorted(defaults.keys() - DEFAULT_OPTIONS):
        raise TypeError(f"@register takes no {unknown[0]!r}. It takes aliases, {', '.join(DEFAULT_OPTIONS)}.")
    if target is ...:
        return lambda target: register(target, aliases=aliases, **defaults)
    if type(target) is str:  # isinstance() would evaluate a Celery proxy.
        raise TypeError('@register takes no name. To register by path, list it in TICKWHEEL["FUNCTIONS"].')
    if fault := why_not_runnable(target) or why_not_nameable(target):
        raise InvalidTask({"function": fault})
    old_paths = [aliases] if isinstance(aliases, str) else aliases
    function = function_for(path_of(target), target, tuple(map(clean_path, old_paths)))
    function.registered_defaults |= defaults
    registry.add(function)
    return target


def periodic(
    *misplaced: Never, key: str | None = None, aliases: Iterable[str] = (), **options: Unpack[TaskOptions]
) -> Callable[[Target], Target]:
    """Register a function and declare a task for it, with the options of `scheduler.add`."""
    if misplaced:
        raise TypeError('@periodic takes its schedule by keyword, as in @periodic(interval="5m").')
    caller = sys._getframe(1)
    place, source = (caller.f_code.co_filename, caller.f_lineno, caller.f_lasti), source_of(caller)

    def declare(target: Target) -> Target:
        register(target, aliases=aliases)
        path = path_of(target)
        declaration = Declaration(path if key is None else key, path, dict(options), source)
        _declarations.setdefault((*place, definition_of(target).__qualname__, repr(key)), declaration)
        return target

    return declare


def source_of(frame: FrameType) -> str:
    module = frame.f_globals.get("__name__", "").replace(".", "/")
    return f"{module}{'/__init__' if '__path__' in frame.f_globals else ''}.py:{frame.f_lineno}"
