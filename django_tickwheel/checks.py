"""System checks. Only those tagged `database` make queries."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from math import ceil
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connections, router
from django.db.models import Count, Min

from django_tickwheel.conf import READERS, Config, read_settings
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.definition import define
from django_tickwheel.engine.editing.declarations import read_declarations
from django_tickwheel.engine.middleware import load_middleware
from django_tickwheel.engine.task import ACTIVE, PAUSED
from django_tickwheel.errors import InvalidTask
from django_tickwheel.executors.choice import process_count
from django_tickwheel.functions import registry
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.storage.database.dialects import DIALECTS
from django_tickwheel.storage.database.runs import DatabaseRuns
from django_tickwheel.triggers import parse_zone

CODE_TAG = "tickwheel"
STORAGE_TAG = "tickwheel_storage"  # these do not concern a node on memory storage

Messages = Iterator[CheckMessage]

_SHORTEST_TOKEN = 20
_ENDLESS_COMMANDS = {"runscheduler", "runserver", "testserver", "db_worker"}
_OLDEST = {"SQLite": (3, 33), "MariaDB": (10, 6), "MySQL": (8, 0)}
_ADMINS_HINT = "Set ADMINS, or silence this if the task_critical signal or the log is watched instead."


def _check(tag: str, *, needs_settings: bool = False) -> Callable[[Callable[..., Messages]], Any]:
    """One that `needs_settings` waits until E001 is mended, as it could only fail or mislead."""

    def add(find: Callable[[Config, Collection[str]], Messages]) -> Any:
        def run(app_configs: Any = None, databases: Any = None, **kwargs: Any) -> list[CheckMessage]:
            config, problems = read_settings()
            if (tag != CODE_TAG and config.storage == "memory") or (needs_settings and problems):
                return []
            return list(find(config, databases or ()))

        return register(tag)(run)

    return add


@_check(CODE_TAG)
def check_settings(config: Config, databases: Collection[str]) -> Messages:
    for problem in read_settings()[1]:
        yield Error(problem, id="tickwheel.E001")
    for key in map(str.upper, READERS):
        if hasattr(settings, f"TICKWHEEL_{key}") and not hasattr(settings, "TICKWHEEL"):
            hint = f"Write TICKWHEEL = {{{key!r}: ...}}."
            yield Warning(f"The setting TICKWHEEL_{key} has no effect.", hint, id="tickwheel.W001")
    if 0 < len(config.monitoring_token) < _SHORTEST_TOKEN:
        message = f"TICKWHEEL['MONITORING_TOKEN'] is shorter than {_SHORTEST_TOKEN} characters."
        yield Warning(message, "Make one with secrets.token_urlsafe().", id="tickwheel.W002")
    for name in sorted(_ENDLESS_COMMANDS.intersection(config.commands)):
        message = f"TICKWHEEL['COMMANDS'] lists {name!r}, which never ends."
        yield Warning(message, "Run it as a service of its own.", id="tickwheel.W003")
    try:
        parse_zone(settings.TIME_ZONE)
    except ValueError as error:
        yield Warning(f"TIME_ZONE cannot be the default zone of tasks. {error}", id="tickwheel.W004")


@_check(CODE_TAG)
def check_registry(config: Config, databases: Collection[str]) -> Messages:
    for problem in registry.problems:
        yield Error(problem, id="tickwheel.E002")


@_check(CODE_TAG, needs_settings=True)
def check_middleware(config: Config, databases: Collection[str]) -> Messages:
    try:
        load_middleware()
    except ImproperlyConfigured as error:
        yield Error(str(error), id="tickwheel.E010")


@_check(CODE_TAG, needs_settings=True)
def check_defaults(config: Config, databases: Collection[str]) -> Messages:
    for function in filter(lambda function: function.defaults, registry.all()):
        try:
            define({"key": "check", "function": function.path, "interval": "1h"})
        except InvalidTask as error:
            # Its other faults, such as missing arguments, are those of this made-up task.
            for name in sorted(error.message_dict.keys() & function.defaults.keys()):
                fault = " ".join(error.message_dict[name])
                yield Error(f"@register of {function.path} has a bad {name}. {fault}", id="tickwheel.E011")


@_check(CODE_TAG, needs_settings=True)
def check_declarations(config: Config, databases: Collection[str]) -> Messages:
    declared, problems = read_declarations()
    for problem in problems:
        yield Error(problem, id="tickwheel.E003")
    for key, (definition, source, *_) in declared.items():
        which = f"@periodic at {source} ({key})"
        for name in sorted(set(definition.schedule.exclude) - declared_calendars.keys()):
            message = f"{which} excludes the calendar {name!r}, which no code declares."
            if config.storage == "memory":
                yield Error(message, "Declare it with register_calendar().", id="tickwheel.E004")
            else:
                hint = "No node starts on a database that lacks it. Declare it with register_calendar()."
                yield Warning(message, hint, id="tickwheel.W005")
        if definition.isolated and os.name != "posix":
            yield Error(f"{which} needs a child process, which takes Linux or macOS.", id="tickwheel.E005")
    if not settings.ADMINS and (critical := [k for k, each in declared.items() if each.definition.critical]):
        message = f"{critical[0]} is critical, but ADMINS is empty, so its alerts are mailed to nobody."
        yield Warning(message, _ADMINS_HINT, id="tickwheel.W006")


@_check(STORAGE_TAG)
def check_routers(config: Config, databases: Collection[str]) -> Messages:
    models = list(apps.get_app_config("tickwheel").get_models())
    aliases = sorted({router.db_for_write(model) for model in models})
    hint = "Route everything with the app label 'tickwheel' to one database."
    if len(aliases) > 1:
        message = f"A router splits Tickwheel's models over the databases {', '.join(aliases)}."
        yield Error(message, hint, id="tickwheel.E006")
    elif aliases[0] not in connections:
        message = f"A router sends Tickwheel's models to {aliases[0]!r}, which is not in DATABASES."
        yield Error(message, hint, id="tickwheel.E006")
    elif not all(router.allow_migrate_model(aliases[0], model) for model in models):
        message = f"Tickwheel writes to the database {aliases[0]!r}, but a router keeps its tables out of it."
        yield Warning(message, "Let allow_migrate() accept the app label 'tickwheel'.", id="tickwheel.W007")


@_check(STORAGE_TAG)
def check_connection(config: Config, databases: Collection[str]) -> Messages:
    if (alias := write_alias()) not in connections:
        return
    connection: Any = connections[alias]
    database, which = connection.settings_dict, f"DATABASES[{alias!r}]"
    options = database["OPTIONS"]
    if database["ENGINE"] == "django.db.backends.dummy":
        hint = "Configure it, or set TICKWHEEL['STORAGE'] to 'memory'."
        yield Warning(f"{which} is empty, so Tickwheel has nowhere to keep tasks.", hint, id="tickwheel.W008")
    elif connection.vendor not in DIALECTS:
        message = (
            f"{which} is {connection.display_name}. Tickwheel needs SQLite, PostgreSQL, MariaDB or MySQL."
        )
        yield Error(message, id="tickwheel.E007")
    if not database["AUTOCOMMIT"]:
        message = f"{which} has AUTOCOMMIT off, so changes to tasks are lost unless your code commits them."
        yield Warning(message, "Give Tickwheel an alias of its own, with a router.", id="tickwheel.W009")
    if connection.vendor == "sqlite":
        in_tests = str(database["NAME"]).startswith("file:memorydb_")
        if connection.is_in_memory_db() and not in_tests:
            message = f"{which} is SQLite in memory, which no other process can see."
            yield Warning(message, "Give NAME a file's path.", id="tickwheel.W010")
        if str(options.get("transaction_mode")).upper() == "DEFERRED":
            message = (
                f"{which} has DEFERRED transactions, which fail with 'database is locked' beside a node."
            )
            yield Warning(message, "Remove transaction_mode, or make it IMMEDIATE.", id="tickwheel.W011")
    if connection.vendor == "mysql" and options.get("charset", "utf8mb4").lower() != "utf8mb4":
        message = f"{which} has the charset {options['charset']}, in which not all text can be stored."
        yield Warning(message, "Use utf8mb4.", id="tickwheel.W012")
    if connection.vendor == "postgresql" and (pool := options.get("pool")):
        sizes = pool if isinstance(pool, dict) else {}
        threads = ceil(config.workers / (process_count(config) or 1))
        if (size := sizes.get("max_size") or sizes.get("min_size", 4)) < threads:
            message = (
                f"{which} pools {size} connections for the {threads} workers of a process, "
                "so runs may wait for one."
            )
            hint = f"Set the pool's max_size to {threads} or more, or lower TICKWHEEL['WORKERS']."
            yield Warning(message, hint, id="tickwheel.W013")


@_check(Tags.database)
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
                yield Warning(message, _ADMINS_HINT, id="tickwheel.W006")


@_check(Tags.database, needs_settings=True)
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
