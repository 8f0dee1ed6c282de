"""What the project's Celery configuration adds to the tables: its zone, `beat_schedule` and task names."""

import sys
from importlib import import_module
from typing import Any

from django.conf import settings

from django_tickwheel.functions import registry
from django_tickwheel.functions.targets import CELERY, path_of
from django_tickwheel.importers.entry import ImportFailed
from django_tickwheel.importers.zones import named_zone


class CeleryProject:
    def __init__(self, app_path: str | None) -> None:
        app = _find_app(app_path)
        self._tasks = {} if app is None else app.tasks  # This finalises it, which may add periodic tasks.
        conf = app.conf if app is not None and app.main != "default" else None
        if conf is None:
            zone = getattr(settings, "CELERY_TIMEZONE", None) or settings.TIME_ZONE
            self.beat_schedule: dict[str, Any] = getattr(settings, "CELERY_BEAT_SCHEDULE", {})
        else:
            zone, self.beat_schedule = app.timezone, conf.beat_schedule
        try:
            self.zone = named_zone(zone)
        except ValueError as error:
            raise ImportFailed(f"Set Celery's timezone: {error}") from error
        self._registered = {each.target.name: each.path for each in registry.all() if each.runs_on == CELERY}

    def path_of(self, name: str) -> str:
        """The import path of the task with this name. If none is known, the name may be one."""
        if name in self._registered:
            return self._registered[name]
        if name in self._tasks:
            return path_of(self._tasks[name])
        function = registry.find(name)
        if function and function.runs_on == CELERY and function.path == name:
            raise ValueError(f"No Celery task has this name: the one at that path is {function.target.name}.")
        return name


def _find_app(path: str | None) -> Any:
    if path is None:
        return import_module("celery").current_app if "celery" in sys.modules else None
    try:
        app = import_module("celery.app.utils").find_app(path)
        app.set_current()
        app.loader.import_default_modules()
    except (ImportError, AttributeError) as error:
        raise ImportFailed(f"Cannot load the Celery app {path!r}: {error}") from error
    return app
