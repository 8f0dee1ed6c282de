"""Checks that query the database."""

from collections.abc import Collection
from contextlib import suppress

from django.conf import settings
from django.core.checks import Error, Tags, Warning
from django.db import DatabaseError, connections
from django.db.models import Count, Min

from django_tickwheel.checks.base import ADMINS_HINT, Messages, check
from django_tickwheel.conf import Config
from django_tickwheel.engine.task import ACTIVE, PAUSED
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database import tenant_schemas
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.storage.database.dialects import DIALECTS
from django_tickwheel.storage.database.runs import DatabaseRuns

_OLDEST = {"SQLite": (3, 33), "MariaDB": (10, 6), "MySQL": (8, 0)}


@check(Tags.database)
def check_database(config: Config, databases: Collection[str]) -> Messages:
    if (alias := write_alias()) not in databases or connections[alias].vendor not in DIALECTS:
        return
    connection = connections[alias]
    name = connection.display_name
    if name in _OLDEST and (version := tuple(connection.get_database_version())) < _OLDEST[name]:
        found, needed = (".".join(map(str, numbers)) for numbers in (version, _OLDEST[name]))
        yield Error(f"Tickwheel needs {name} {needed} or later, not {found}.", id="tickwheel.E008")
    elif not connection.features.supports_json_field:
        yield Error(f"Tickwheel needs JSON functions, which this {name} lacks.", id="tickwheel.E009")
    if not settings.ADMINS:
        critical = PeriodicTask.objects.using(alias).filter(critical=True, declared_in="")
        with suppress(DatabaseError):  # `migrate` runs this before the table exists
            for key in critical.values_list("key", flat=True)[:1]:
                message = f"{key!r} is critical, but ADMINS is empty, so its alerts are mailed to nobody."
                yield Warning(message, ADMINS_HINT, id="tickwheel.W006")


@check(Tags.database, needs_settings=True)
def check_stored_queues(config: Config, databases: Collection[str]) -> Messages:
    """These are warnings, as an error would stop `migrate` in the deploy that drops a queue."""
    if (alias := write_alias()) not in databases or connections[alias].vendor not in DIALECTS:
        return
    tasks = (
        PeriodicTask.objects.using(alias).filter(state__in=[ACTIVE, PAUSED]).exclude(queue__in=config.queues)
    )
    try:
        by_queue = list(tasks.values_list("queue").annotate(Count("pk"), Min("key")).order_by("queue"))
        waiting = {group.queue for group in DatabaseRuns(alias).ready_groups()}
    except DatabaseError:  # `migrate` runs this before the tables and columns exist.
        return
    for queue, count, key in by_queue:
        which = f"The task {key!r} is" if count == 1 else f"{count:,} tasks, such as {key!r}, are"
        message = f"{which} in the queue {queue!r}, which is not declared, so no node serves it."
        hint = "Declare it in TICKWHEEL['QUEUES'], or move its tasks to another queue."
        yield Warning(message, hint, id="tickwheel.W014")
    for queue in sorted(waiting - config.queues.keys()):
        message = f"Runs are waiting in the queue {queue!r}, which is not declared, so no node serves it."
        hint = "Declare it in TICKWHEEL['QUEUES'] until they have run, or cancel them."
        yield Warning(message, hint, id="tickwheel.W015")


@check(Tags.database)
def check_tenant_schemas(config: Config, databases: Collection[str]) -> Messages:
    if (alias := write_alias()) in databases and (fault := tenant_schemas.find_fault(connections[alias])):
        yield Error(fault, tenant_schemas.ADVICE, id="tickwheel.E013")
