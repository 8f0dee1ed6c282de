"""Extends the project's `loaddata`, so that Tickwheel's rows are matched by more than their ids.

It takes a command, because no signal shows a whole fixture, and a row may come before its task.
"""

from pathlib import Path
from typing import Any

from django.apps import apps
from django.core.management import find_commands, load_command_class
from django.db import router

from django_tickwheel.orm.loading import Load


def _overridden_command() -> Any:
    """The `loaddata` that Django would use without Tickwheel: a later app's, or else its own."""
    configs = list(apps.get_app_configs())
    later = configs[configs.index(apps.get_app_config("tickwheel")) + 1 :]
    owners = [app.name for app in later if "loaddata" in find_commands(str(Path(app.path, "management")))]
    return type(load_command_class([*owners, "django.core"][0], "loaddata"))


class Command(_overridden_command()):  # type: ignore[misc]
    def loaddata(self, fixture_labels: Any) -> None:
        self._load = Load(self.using, super().save_obj)
        self._labels_left = len(fixture_labels)
        super().loaddata(fixture_labels)

    def load_label(self, fixture_label: str) -> None:
        super().load_label(fixture_label)
        self._labels_left -= 1
        if not self._labels_left:  # Django checks the constraints next.
            self._load.finish()

    def save_obj(self, obj: Any) -> bool:
        model = type(obj.object)
        is_excluded = model._meta.app_config in self.excluded_apps or model in self.excluded_models
        if is_excluded or not router.allow_migrate_model(self.using, model):
            return bool(super().save_obj(obj))
        self._load.add(obj)
        return True
