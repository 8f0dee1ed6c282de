"""What the project's Celery configuration adds to the tables: its zone, `beat_schedule` and task names."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.conf import settings

from django_tickwheel.functions import registry
from django_tickwheel.functions.catalogue import clean_path
from django_tickwheel.functions.targets import CELERY, path_of
from django_tickwheel.importers.entry import ImportFailed
from django_tickwheel.importers.zones import named_zone

CLEANUP = "celery.backend_cleanup"


class CeleryProject:
    def __init__(self, app_path: str | None) -> None:
        loaded = _loaded_app()
        self._app = app = _load_as_beat_does(app_path, loaded)
        self.is_hidden = app is not loaded  # A node would not load this app.
        if app is None:
            zone = getattr(settings, "CELERY_TIMEZONE", None) or settings.TIME_ZONE
            self.beat_schedule: dict[str, Any] = getattr(settings, "CELERY_BEAT_SCHEDULE", {})
        else:
            zone, self.beat_schedule = app.timezone, _default_entries(app) | app.conf.beat_schedule
        try:
            self.zone = named_zone(zone)
        except ValueError as error:
            raise ImportFailed(f"Set Celery's timezone: {error}") from error
        self._registered = {each.target.name: each.path for each in registry.all() if each.runs_on == CELERY}

    def path_of(self, name: str) -> str:
        """What to register for the task with this name: an import path, or `celery:` and the name."""
        if name in self._registered:
            return self._registered[name]
        known = self._app is not None and name in self._app.tasks
        path = path_of(self._app.tasks[name]) if known else name
        function = registry.find(path)
        if function and function.runs_on == CELERY and function.path == name:
            raise ValueError(f"No Celery task has this name: the one at that path is {function.target.name}.")
        return path if function or self._app is None or _is_loaded_function(path) else f"{CELERY}:{name}"


def _is_loaded_function(path: str) -> bool:
    """A path from a row is never imported. Beat imported nothing for it either."""
    module, _, name = clean_path(path).rpartition(".")
    found = getattr(sys.modules.get(module), name, None)
    return callable(found) and not isinstance(found, type)


def _loaded_app() -> Any:
    if "celery" not in sys.modules:
        return None
    from django_tickwheel.functions.celery_names import is_stand_in  # Celery is optional.

    app = import_module("celery.app").app_or_default()
    return None if is_stand_in(app) else app


def _load_as_beat_does(path: str | None, app: Any) -> Any:
    """The Celery app, with the modules that it lists imported and the schedules that its signals add."""
    if app is None:
        path = path or os.environ.get("CELERY_APP") or _usual_path()
    try:
        if path:
            app = import_module("celery.app.utils").find_app(path)
            app.set_current()
        if app is not None:
            app.loader.import_default_modules()
            if app.finalized:  # A system check finalised it before those modules could connect.
                app.on_after_finalize.send(sender=app)
            app.finalize()
    except Exception as error:
        raise ImportFailed(f"Cannot load the Celery app {path or app.main!r}: {error}") from error
    return app


def _usual_path() -> str | None:
    """Celery's manual puts the app in celery.py, beside the settings."""
    package = (settings.SETTINGS_MODULE or "").rpartition(".")[0]
    while package and find_spec("celery"):
        if find_spec(f"{package}.celery"):
            return f"{package}.celery"
        package = package.rpartition(".")[0]
    return None


def _default_entries(app: Any) -> dict[str, Any]:
    """Beat itself schedules the deletion of old results, where the backend does not let them expire."""
    try:
        needed = app.conf.result_backend and app.conf.result_expires and not app.backend.supports_autoexpire
    except Exception as error:
        raise ImportFailed(f"Cannot load Celery's result backend: {error}") from error
    if not needed:
        return {}
    daily = import_module("celery.schedules").crontab(minute=0, hour=4)
    return {CLEANUP: {"task": CLEANUP, "schedule": daily, "options": {"expires": 12 * 3600}}}
