"""A django.tasks task that Tickwheel runs itself, because Tickwheel is its backend."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_tickwheel.functions.function import JOB_OPTIONS, Function
from django_tickwheel.functions.parameters import Parameter
from django_tickwheel.functions.targets import LOCAL, TASKS, engine_of

BACKEND_OPTIONS = tuple(name for name in JOB_OPTIONS if name != "routing")
# A job's path ends in this and a backend's alias if its task was sent there by `using(backend=...)`.
VIA = "@"


class TaskFunction(Function):
    def __init__(self, path: str, target: Any, aliases: tuple[str, ...] = (), backend: str = "") -> None:
        super().__init__(path, target, aliases)
        self.backend: str = backend or target.backend
        self.runs_on, self.is_async = LOCAL, iscoroutinefunction(target.func)

    @property
    def defaults(self) -> dict[str, Any]:
        """`@register` overrides what `@task` sets, and that overrides the backend's `OPTIONS`."""
        defaults = {n: v for n, v in backend_options(self.backend).items() if n in BACKEND_OPTIONS}
        if self.target.queue_name != "default":
            defaults["queue"] = self.target.queue_name
        if self.target.priority:
            defaults["priority"] = int(self.target.priority)
        return defaults | self.registered_defaults

    @cached_property
    def untyped(self) -> "TaskFunction":
        """A copy for `Task.enqueue` that ignores annotations, as django.tasks does."""
        twin = TaskFunction(self.path, self.target, backend=self.backend)
        twin.registered_defaults = self.registered_defaults
        # A decorator may supply some arguments itself, so only the outermost signature counts.
        found = inspect.signature(self.target.func, follow_wrapped=False).parameters.values()
        parameters = tuple(_JsonParameter(each.name, each.kind, default=each.default) for each in found)
        twin.parameters = parameters[1 if self.target.takes_context else 0 :]
        return twin

    def bind(self, arguments: str) -> Callable[[], Any]:
        # Calling a task needs its run and its stored result, which belong to a higher layer.
        running = import_module("django_tickwheel.backend.running")
        return partial(running.await_task if self.is_async else running.call_task, self, arguments)


class _JsonParameter(Parameter):
    def takes_as_is(self, value: object) -> bool:
        return True


def function_for(path: str, target: Any, aliases: tuple[str, ...] = ()) -> Function:
    runs_here = engine_of(target) == TASKS and target.backend in own_backends()
    return (TaskFunction if runs_here else Function)(path, target, aliases)


@cache
def own_backends() -> dict[str, type]:
    """The classes in `TASKS` that are Tickwheel's, by alias."""
    found = {}
    for alias, params in getattr(settings, "TASKS", {}).items():
        with suppress(ImportError, KeyError):  # django.tasks reports a bad entry itself.
            if getattr(backend := import_string(params["BACKEND"]), "runs_in_tickwheel", False):
                found[alias] = backend
    return found


def backend_options(alias: str) -> dict[str, Any]:
    """The backend's `OPTIONS` with their names in lower case. They are not validated."""
    given = settings.TASKS[alias].get("OPTIONS") if alias in own_backends() else None
    return {str(n).strip().lower(): v for n, v in given.items()} if isinstance(given, Mapping) else {}


@receiver(setting_changed)
def _forget_backends(*, setting: str, **_: Any) -> None:
    if setting == "TASKS":
        own_backends.cache_clear()
