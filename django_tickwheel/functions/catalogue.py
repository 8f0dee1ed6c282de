"""The registry of functions that may run. With Tickwheel as a django.tasks backend, it finds tasks too."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.django_tasks import VIA, TaskFunction, own_backends
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.targets import (
    CELERY,
    TASKS,
    engine_of,
    path_of,
    why_not_nameable,
    why_not_runnable,
)
from django_tickwheel.functions.task_lookup import TaskLookup, load_task
from django_tickwheel.text import storable


def clean_path(path: str) -> str:
    return path.strip().replace(":", ".")


class Registry:
    def __init__(self) -> None:
        self.problems: list[str] = []  # A system check reports these.
        self._by_path: dict[str, Function] = {}  # A function's aliases are keys too.
        self._by_target: dict[int, Function] = {}  # The key is the id, as hashing evaluates a Celery proxy.
        self._tasks: dict[str, TaskFunction] = {}  # These unregistered tasks run, but no list offers them.
        self._lookup = TaskLookup()

    def add(self, function: Function) -> None:
        path = function.path
        if (earlier := self._by_path.get(path)) and earlier.path == path:
            function.aliases = tuple(dict.fromkeys(earlier.aliases + function.aliases))
            function.registered_defaults = earlier.registered_defaults | function.registered_defaults
        for name in (path, *function.aliases):
            holder = self._by_path.get(name, function)
            if holder.path != path:
                self.report(f"{name} names both {holder.path} and {path}. Remove it from the aliases.")
            if holder.path == path or name == path:
                self._by_path[name] = function
        self._by_target.setdefault(id(function.target), function)

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def find(self, path: str) -> Function | None:
        return self._by_path.get(path)

    def find_stored(self, path: str) -> Function | None:
        """The function of a stored run. It may import an installed app's module, to look for a task."""
        if known := self._by_path.get(path):
            return known
        task = self._find_task(path, self._lookup.find)
        return self._by_path.get(path) or task  # The import may have registered it.

    def find_imported_task(self, path: str) -> TaskFunction | None:
        """A worker calls this once it has imported the task's module, so it ignores remembered misses."""
        try:
            return self._find_task(path, load_task)
        except LookupError:
            return None

    def resolve_task(self, task: Any, backend: str) -> TaskFunction:
        """The function that a node will find for a task enqueued on that backend. Raises `InvalidTask`."""
        name = path_of(task)
        for path in (name, f"{name}{VIA}{backend}"):
            known = self._by_path.get(path) or self._tasks.get(path)
            if (
                isinstance(known, TaskFunction)
                and known.backend == backend
                and known.target.func is task.func
            ):
                return known
        try:
            declared = self._registered_task(name) or load_task(name)
        except LookupError as error:
            raise InvalidTask({"function": _("No node could find it. %(why)s") % {"why": error}}) from None
        if declared.func is not task.func:
            raise InvalidTask({"function": _("Its import path leads to another task.")})
        # The bare path may stand for sending the task to another backend, or for a plain function.
        is_free = declared.backend == backend and name not in self._by_path
        return self._add_task(name if is_free else f"{name}{VIA}{backend}", declared)

    def resolve_stored(self, path: str) -> Function:
        return self.find_stored(path) or self.resolve(path)

    def all(self) -> list[Function]:
        return [function for path, function in sorted(self._by_path.items()) if path == function.path]

    def paths(self) -> list[str]:
        return sorted(self._by_path)

    def resolve(self, function: Any) -> Function:
        """The registered function for a callable or a path. Raises `InvalidTask`."""
        if known := self._by_target.get(id(function)):
            return self._by_path[known.path]
        if issubclass(type(function), str):
            path = clean_path(function)
            if found := self._by_path.get(path):
                return found
            raise InvalidTask({"function": self._not_registered_message(path)})
        if fault := why_not_runnable(function) or why_not_nameable(function):
            raise InvalidTask({"function": fault})
        path = path_of(function)
        found = self._by_path.get(path)
        if found is None:
            raise InvalidTask({"function": self._not_registered_message(path)})
        if found.runs_on == engine_of(function) == CELERY:  # A Celery task and its proxy are two objects.
            return found
        message = _("This is not the object registered as %(path)s. Put @register above other decorators.")
        raise InvalidTask({"function": message % {"path": path}})

    def _find_task(self, path: str, load: Callable[[str], Any]) -> TaskFunction | None:
        if not own_backends():
            return None
        if path not in self._tasks:
            name = path.partition(VIA)[0]
            if (task := self._registered_task(name) or load(name)) is not None:
                self._add_task(path, task)
        return self._tasks.get(path)

    def _registered_task(self, path: str) -> Any:
        known = self._by_path.get(path)
        return known.target if known and engine_of(known.target) == TASKS else None

    def _add_task(self, path: str, task: Any) -> TaskFunction:
        name, _via, backend = path.partition(VIA)
        function = self._tasks[path] = TaskFunction(path, task, backend=backend)
        if known := self._by_path.get(name):
            function.registered_defaults = dict(known.registered_defaults)
            function.registered_defaults.pop("routing", None)  # The task is not sent anywhere.
        return function

    def _not_registered_message(self, path: str) -> str:
        path = storable(path, 200)
        message = _(
            "“%(path)s” is not a registered function. Decorate it with @register in an app's tasks.py, "
            'or list it in TICKWHEEL["FUNCTIONS"].'
        ) % {"path": path}
        paths = {known.lower(): known for known in self.paths()}
        same_name = [known for known in paths if known.endswith("." + path.lower().rpartition(".")[2])]
        if close := same_name or get_close_matches(path.lower(), paths, n=1, cutoff=0.8):
            message += " " + _("Did you mean %(path)s?") % {"path": paths[close[0]]}
        return message


registry = Registry()
