"""Recognises what kind of object was registered, without importing Celery or evaluating its proxies."""

import inspect
from typing import Any, Final

from django.utils.translation import gettext as _

LOCAL: Final = ""
CELERY: Final = "celery"
TASKS: Final = "tasks"

BUILT_IN: Final = "django.tasks"
BACKPORT: Final = "django_tasks"

_ENGINES = {
    "celery.local.Proxy": CELERY,
    "celery.app.task.Task": CELERY,
    "django.tasks.base.Task": TASKS,
    "django_tasks.base.Task": TASKS,
}


def engine_of(target: object) -> str:
    # isinstance() reads __class__, which evaluates a proxy; type() does not.
    names = (f"{base.__module__}.{base.__name__}" for base in type(target).__mro__)
    return next((_ENGINES[name] for name in names if name in _ENGINES), LOCAL)


def tasks_package_of(task: object) -> str:
    """Which of the two packages a django.tasks task belongs to."""
    built_in = any(base.__module__ == f"{BUILT_IN}.base" for base in type(task).__mro__)
    return BUILT_IN if built_in else BACKPORT


def definition_of(target: Any) -> Any:
    """The `def` (or class) behind a target, which carries its name."""
    engine = engine_of(target)
    if engine == TASKS:
        return target.func
    if engine == CELERY:
        return _celery_definition(target)
    return target


def _celery_definition(task: Any) -> Any:
    # Evaluating a proxy finalises whichever Celery app is current, perhaps before the project's exists.
    try:
        factory = object.__getattribute__(task, "_Proxy__local")
        promised = object.__getattribute__(task, "_Proxy__args")
        return promised[0] if promised else inspect.getclosurevars(factory).nonlocals["fun"]
    except (AttributeError, KeyError):  # The proxy has been evaluated already.
        run = getattr(task, "__wrapped__", None)
        return getattr(run, "__func__", run) or task.__class__


def path_of(target: object) -> str:
    definition = definition_of(target)
    return f"{definition.__module__}.{definition.__qualname__}"


def why_not_runnable(target: object) -> str:
    definition = definition_of(target)
    if not callable(definition):
        return _("Give a function or its import path, not %(type)s.") % {"type": type(target).__name__}
    if inspect.isgeneratorfunction(definition) or inspect.isasyncgenfunction(definition):
        return _("Calling a generator function runs none of its code. Use a function that loops over it.")
    return ""


def why_not_nameable(target: object) -> str:
    """Why another process could not find this target by its import path, if it could not."""
    definition = definition_of(target)
    name = getattr(definition, "__qualname__", "")
    if inspect.ismethod(definition):
        return _("%(name)s is a bound method. Use a module-level function that calls it.") % {"name": name}
    if not name:
        return _("This object has no import path. Use a module-level function, with args and kwargs.")
    if name.endswith("<lambda>"):
        return _("A lambda has no import path. Use a module-level function.")
    if "<locals>" in name:
        return _(
            "%(name)s is defined inside another function, so it has no import path. "
            "Move it to module level or, if a decorator made it, use functools.wraps there."
        ) % {"name": name}
    return ""
