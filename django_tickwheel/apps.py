from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_save
from django.utils.translation import gettext_lazy as _

from django_tickwheel.conf import read_settings
from django_tickwheel.functions import discover


class TickwheelConfig(AppConfig):
    name = "django_tickwheel"
    label = "tickwheel"
    verbose_name = _("Tickwheel")
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        from django_tickwheel.integrations import orm_caches

        orm_caches.opt_out(self.label)
        super().import_models()

    def ready(self) -> None:
        from django_tickwheel import checks, integrations  # noqa: F401 - importing registers the checks
        from django_tickwheel.storage.database import connections, fixtures

        connection_created.connect(connections.set_up)
        pre_save.connect(fixtures.load)
        config, _problems = read_settings()  # a system check reports those
        discover(config.functions, config.commands)
        integrations.connect()
