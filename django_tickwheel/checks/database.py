"""Checks that query the database. They run only when Django is asked to check it, as by `migrate`."""

from contextlib import suppress

from django.conf import settings
from django.core.checks import Error, Tags, Warning
from django.db import DatabaseError, connections
from django.db.models import Count, Min

from django_tickwheel.api import scheduler
from django_tickwheel.api.operations import write_alias
from django_tickwheel.checks.base import Messages, check, nobody_is_mailed
from django_tickwheel.conf import Config
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database import tenant_schemas

_OLDEST = {"SQLite": (3, 33), "MariaDB": (10, 6), "MySQL": (8, 0)}


@check(Tags.database)
def check_database(config: Config) -> Messages:
    connection = connections[write_alias()]
    name = connection.display_name
    if name in _OLDEST and (version := tuple(connection.get_database_version())) < _OLDEST[name]:
        found, needed = (".".join(map(str, numbers)) for numbers in (version, _OLDEST[name]))
        yield Error(f"Tickwheel needs {name} {needed} or later, not {found}.", id="tickwheel.E008")
    elif not connection.features.supports_json_field:
        yield Error(f"Tickwheel needs JSON functions, which this {name} lacks.", id="tickwheel.E009")
    if not settings.ADMINS:
        critical = PeriodicTask.objects.using(write_alias()).filter(critical=True, declared_in="")
        with suppress(DatabaseError):  # `migrate` runs this before the table exists.
            for key in critical.values_list("key", flat=True)[:1]:
                yield nobody_is_mailed(repr(key))


@check(Tags.database, needs_settings=True)
def check_stored_queues(config: Config) -> Messages:
    """These are warnings, as an error would stop `migrate` in the deploy that drops a queue."""
    states = [PeriodicTask.State.ACTIVE, PeriodicTask.State.PAUSED]
    tasks = (
        PeriodicTask.objects.using(write_alias()).filter(state__in=states).exclude(queue__in=config.queues)
    )
    try:
        by_queue = list(tasks.values_list("queue").annotate(Count("pk"), Min("key")).order_by("queue"))
        queues = scheduler.queues()
    except DatabaseError:  # `migrate` runs this before the tables and columns exist.
        return
    for queue, count, key in by_queue:
        which = f"The task {key!r} is" if count == 1 else f"{count:,} tasks, such as {key!r}, are"
        message = f"{which} in the queue {queue!r}, which is not declared, so no node serves it."
        hint = "Declare it in TICKWHEEL['QUEUES'], or move its tasks to another queue."
        yield Warning(message, hint, id="tickwheel.W014")
    for queue in sorted(queues.keys() - config.queues.keys()):
        message = f"Runs are waiting in the queue {queue!r}, which is not declared, so no node serves it."
        hint = "Declare it in TICKWHEEL['QUEUES'] until they have run, or cancel them."
        yield Warning(message, hint, id="tickwheel.W015")


@check(Tags.database)
def check_tenant_schemas(config: Config) -> Messages:
    if fault := tenant_schemas.find_fault(connections[write_alias()]):
        yield Error(fault, tenant_schemas.ADVICE, id="tickwheel.E013")
