from functools import cached_property
from typing import TYPE_CHECKING

from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_save
from django.utils.translation import gettext_lazy as _

from django_tickwheel.conf import read_settings
from django_tickwheel.functions import discover
from django_tickwheel.management import early_stop

if TYPE_CHECKING:
    from django_tickwheel.models.writes import Writer

# Django imports this module before any app's models or tasks, which take most of its start-up.
early_stop.listen()


class TickwheelConfig(AppConfig):
    name = "django_tickwheel"
    label = "tickwheel"
    verbose_name = _("Tickwheel")
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        from django_tickwheel.integrations import orm_caches

        orm_caches.opt_out(self.label)
        super().import_models()

    @cached_property
    def writers(self) -> "dict[type, Writer]":
        """They are made on first use and not in `ready`, since an earlier app's `ready` may save a task."""
        from django_tickwheel.orm import calendars, tasks

        return {
            self.get_model("PeriodicTask"): tasks.TaskWriter(),
            self.get_model("Calendar"): calendars.CalendarWriter(),
        }

    def ready(self) -> None:
        from django_tickwheel import checks, integrations  # noqa: F401 - importing registers the checks
        from django_tickwheel.orm import fixtures
        from django_tickwheel.storage.database import connections

        connection_created.connect(connections.set_up)
        pre_save.connect(fixtures.keep_started_run, self.get_model("TaskRun"))
        config, _problems = read_settings()  # A system check reports the problems.
        discover(config.functions, config.commands)
        integrations.connect()
