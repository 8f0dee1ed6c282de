"""django.tasks and its backport each have their own classes and signals, and a project may use both."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured
from django.utils.version import get_version_tuple

from django_tickwheel.functions.targets import BACKPORT, BUILT_IN, tasks_package_of

_INSTALL = "Install django-tickwheel[tasks]."


class Package:
    """The parts of one of the two packages that the backend uses."""

    def __init__(self, name: str) -> None:
        try:
            top = import_module(name)
        except ImportError as error:
            raise ImproperlyConfigured(
                f"Before Django 6 the backend needs django-tasks. {_INSTALL}"
            ) from error
        if name == BACKPORT and get_version_tuple(top.__version__) < (0, 12):
            raise ImproperlyConfigured(f"The backend needs django-tasks 0.12 or later. {_INSTALL}")
        self.backends = top.task_backends
        self.base = import_module(f"{name}.base")
        self.signals = import_module(f"{name}.signals")
        self.base_backend = import_module(f"{name}.backends.base").BaseTaskBackend
        exceptions = import_module(f"{name}.exceptions")
        self.does_not_exist: type[Exception] = exceptions.TaskResultDoesNotExist
        self.invalid_task: type[Exception] = getattr(
            exceptions, "InvalidTask" if name == BUILT_IN else "InvalidTaskError"
        )
        utilities = import_module("django.utils.json" if name == BUILT_IN else f"{name}.utils")
        self.normalize_json: Callable[[Any], Any] = utilities.normalize_json


_package = cache(Package)


def usual_package() -> Package:
    return _package(BUILT_IN if django.VERSION >= (6, 0) else BACKPORT)


def package_of_task(task: Any) -> Package:
    return _package(tasks_package_of(task))


def package_of_backend(backend: object) -> Package:
    """Both packages make backends from the one `TASKS` setting, and a backend is not told which made it."""
    if backport := sys.modules.get(BACKPORT):
        made = backport.task_backends.all(initialized_only=True)
        if any(each is backend for each in made):
            return _package(BACKPORT)
    return usual_package()
