"""Checks of how the project reaches Tickwheel's tables. They make no query."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import Error, Warning
from django.db import connections, router

from django_tickwheel.api.operations import write_alias
from django_tickwheel.checks.base import STORAGE_TAG, Messages, check, is_supported
from django_tickwheel.conf import Config
from django_tickwheel.executors.choice import process_count
from django_tickwheel.executors.connections import pool_limit
from django_tickwheel.storage.database import tenant_schemas

_MOUNTS = Path("/proc/self/mountinfo")


@check(STORAGE_TAG)
def check_routers(config: Config) -> Messages:
    models = list(apps.get_app_config("tickwheel").get_models())
    aliases = sorted({router.db_for_write(model) for model in models})
    hint = "Route everything with the app label 'tickwheel' to one database."
    if len(aliases) > 1:
        message = f"A router splits Tickwheel's models over the databases {', '.join(aliases)}."
        yield Error(message, hint, id="tickwheel.E006")
    elif aliases[0] not in connections:
        message = f"A router sends Tickwheel's models to {aliases[0]!r}, which is not in DATABASES."
        yield Error(message, hint, id="tickwheel.E006")
    elif tenant_schemas.is_in_tenant():
        return  # Under `tenant_command` the router answers for that tenant's schema.
    elif not all(router.allow_migrate_model(aliases[0], model) for model in models):
        message = f"Tickwheel writes to the database {aliases[0]!r}, but a router keeps its tables out of it."
        yield Warning(message, "Let allow_migrate() accept the app label 'tickwheel'.", id="tickwheel.W007")


@check(STORAGE_TAG)
def check_connection(config: Config) -> Messages:
    if (alias := write_alias()) not in connections:
        return
    connection: Any = connections[alias]
    database, which = connection.settings_dict, f"DATABASES[{alias!r}]"
    options = database["OPTIONS"]
    if database["ENGINE"] == "django.db.backends.dummy":
        hint = "Configure it, or set TICKWHEEL['STORAGE'] to 'memory'."
        yield Warning(f"{which} is empty, so Tickwheel has nowhere to keep tasks.", hint, id="tickwheel.W008")
    elif not is_supported(connection):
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
        if _is_mounted_alone(database["NAME"]):
            message = (
                f"{which} is a file that is mounted without its folder. A node makes SQLite keep recent "
                "commits in a second file beside it, which other containers would not see."
            )
            yield Error(message, "Mount the folder that holds the file.", id="tickwheel.E012")
    if connection.vendor == "mysql" and options.get("charset", "utf8mb4").lower() != "utf8mb4":
        message = f"{which} has the charset {options['charset']}, in which not all text can be stored."
        yield Warning(message, "Use utf8mb4.", id="tickwheel.W012")
    if connection.vendor == "postgresql" and (size := pool_limit(options)):
        threads = ceil(config.workers / (process_count(config) or 1))
        if size < threads:
            message = (
                f"{which} pools {size} connections for the {threads} workers of a process, "
                "so runs may wait for one."
            )
            hint = f"Set the pool's max_size to {threads} or more, or lower TICKWHEEL['WORKERS']."
            yield Warning(message, hint, id="tickwheel.W013")


@check(STORAGE_TAG)
def check_tenant_apps(config: Config) -> Messages:
    if not apps.is_installed("django_tenants"):
        return
    has_types = getattr(settings, "HAS_MULTI_TYPE_TENANTS", False)
    types = getattr(settings, "TENANT_TYPES", {}) if has_types else {}
    public = tenant_schemas.public_schema()
    lists = {f"TENANT_TYPES[{name!r}]": each["APPS"] for name, each in types.items() if name != public}
    for where, names in (lists or {"TENANT_APPS": getattr(settings, "TENANT_APPS", ())}).items():
        if any(name.partition(".")[0] == "django_tickwheel" for name in names):
            message = f"{where} lists django_tickwheel, but no node serves the tables in a tenant's schema."
            yield Warning(message, tenant_schemas.ADVICE, id="tickwheel.W017")


@check(STORAGE_TAG, needs_settings=True, deploy=True)
def check_environment(config: Config) -> Messages:
    if not config.environment:
        message = (
            "TICKWHEEL['ENVIRONMENT'] is not set, so a node on a copy of this database would run its tasks."
        )
        hint = "Give each deployment a name of its own, such as 'production' or 'staging'."
        yield Warning(message, hint, id="tickwheel.W016")


def _is_mounted_alone(name: str | Path) -> bool:
    """`os.path.ismount` compares devices, which misleads for a file in a container's own file system."""
    path = os.path.realpath(name).replace(" ", r"\040")
    with suppress(OSError):  # Only Linux has this list.
        return any(line.split(" ")[4] == path for line in _MOUNTS.read_text(errors="replace").splitlines())
    return False
