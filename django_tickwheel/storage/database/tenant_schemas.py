"""With django-tenants, tables in a tenant's schema hide the shared ones, which alone a node serves."""

from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from django_tickwheel.models import PeriodicTask

ADVICE = (
    "List django_tickwheel only among the shared apps, drop any tickwheel_* tables from the tenants' schemas "
    "and add their tasks again. Each run gets the tenant that its task was added under."
)


def public_schema() -> str:
    return getattr(settings, "PUBLIC_SCHEMA_NAME", "public")


def current_schema() -> str | None:
    """The connection's schema, or `None` if the database does not use django-tenants' backend."""
    return getattr(connections[getattr(settings, "TENANT_DB_ALIAS", DEFAULT_DB_ALIAS)], "schema_name", None)


def is_in_tenant() -> bool:
    return current_schema() not in (None, public_schema())


def find_fault(connection: Any) -> str | None:
    if not hasattr(connection, "set_tenant"):
        return None
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT min(schemaname) FROM pg_tables WHERE tablename = %s AND schemaname <> %s",
            [PeriodicTask._meta.db_table, public_schema()],
        )
        (schema,) = cursor.fetchone()
    return f"The schema {schema!r} has Tickwheel's tables, so what it adds is never run." if schema else None
