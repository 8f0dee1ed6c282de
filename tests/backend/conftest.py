import sys
from importlib import import_module
from textwrap import dedent

import django
import pytest

from django_tickwheel import scheduler
from django_tickwheel.functions import decorators, registry
from django_tickwheel.functions.task_lookup import TaskLookup
from django_tickwheel.testing import Simulation
from tests.support.rig import NOON

BACKEND = "django_tickwheel.backend.Backend"
PACKAGES = ["django_tasks", *(["django.tasks"] if django.VERSION >= (6, 0) else [])]

JOBS = """
    from django_tickwheel import RetryLater, current_run

    calls, errors = [], []

    @task
    def echo(value: int = 0):
        calls.append(value)
        return value

    @task(queue_name="mail", priority=7)
    def mail(to):
        calls.append(to)

    @task
    async def double(number):
        return 2 * number

    @task(takes_context=True)
    def flaky(context, *, note=""):
        calls.append((context.attempt, context.task_result.id, len(context.task_result.errors)))
        if errors:
            raise errors.pop(0)
        return note

    @task
    def give():
        return calls.pop()
"""


class Depot:
    """An installed app whose modules use one of the two packages."""

    def __init__(self, root, package, settings):
        self.root, self.package, self.settings = root, package, settings
        self.signals, self.exceptions = (import_module(f"{package}.{n}") for n in ("signals", "exceptions"))
        self.invalid = getattr(self.exceptions, "InvalidTask", None) or self.exceptions.InvalidTaskError

    @property
    def backend(self):
        return import_module(self.package).task_backends["default"]

    def configure(self, **params):
        self.settings.TASKS = {
            "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"], **params},
            "second": {"BACKEND": BACKEND, "OPTIONS": {"retries": 1, "retry_delay": 0}},
            "immediate": {"BACKEND": f"{self.package}.backends.immediate.ImmediateBackend"},
        }

    def write(self, name, source):
        path = self.root / f"{name.replace('.', '/')}.py"
        path.write_text(f"from {self.package} import task\n{dedent(source)}")

    def load(self, name, source):
        self.write(name, source)
        return import_module(name)

    def forget(self):
        """Be as a process that has just started."""
        registry._tasks.clear()
        for name in [name for name in sys.modules if name.startswith(("depot.", "outside"))]:
            del sys.modules[name]


@pytest.fixture(params=PACKAGES)
def depot(request, tmp_path, monkeypatch, settings):
    (tmp_path / "depot").mkdir()
    (tmp_path / "depot/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    depot = Depot(tmp_path, request.param, settings)
    depot.configure()
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "depot"]
    for name, empty in {"_by_path": {}, "_by_target": {}, "_tasks": {}, "_lookup": TaskLookup()}.items():
        monkeypatch.setattr(registry, name, empty)
    monkeypatch.setattr(decorators, "_declarations", {})
    yield depot
    depot.forget()
    del sys.modules["depot"]


@pytest.fixture
def jobs(depot):
    return depot.load("depot.jobs", JOBS)


@pytest.fixture(params=[pytest.param("database", marks=pytest.mark.django_db), "memory"])
def storage(request, settings):
    settings.TICKWHEEL = {"STORAGE": request.param}
    yield request.param
    scheduler.configure()


@pytest.fixture
def simulate(depot, storage):
    """Settings cannot change under a simulation, so each test enters its own."""
    return lambda: Simulation(NOON, raise_exceptions=False)
