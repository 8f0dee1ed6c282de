from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_save
from django.utils.translation import gettext_lazy as _

from django_tickwheel.conf import read_settings
from django_tickwheel.functions import discover
from django_tickwheel.management import early_stop

# Django imports this module before any app's models or tasks, which take most of its start-up.
early_stop.listen()


class TickwheelConfig(AppConfig):
    name = "django_tickwheel"
    label = "tickwheel"
    verbose_name = _("Tickwheel")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_tickwheel import checks, integrations  # noqa: F401 - importing registers the checks
        from django_tickwheel.monitoring import mail
        from django_tickwheel.storage.database import connections, fixtures

        connection_created.connect(connections.set_up)
        pre_save.connect(fixtures.load)
        mail.connect()
        config, _problems = read_settings()  # a system check reports those
        discover(config.functions, config.commands)
        integrations.connect()
