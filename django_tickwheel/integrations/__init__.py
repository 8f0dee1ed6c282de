"""Middleware for other libraries. No module here is imported until the project uses its library."""

import sys
from functools import cache
from typing import TYPE_CHECKING

from django.apps import apps

from django_tickwheel.engine import middleware

if TYPE_CHECKING:
    from django_tickwheel.integrations.sentry import Sentry
    from django_tickwheel.integrations.tenants import Tenants


def connect() -> None:
    middleware.automatic[:] = [_find_sentry]
    if apps.is_installed("django_tenants"):
        # The last middleware is the outermost, so Sentry also sees the failure when a tenant is gone.
        middleware.automatic.insert(0, _tenants)
    if sentry := _find_sentry():
        sentry.keep_start_up_scope()


def _find_sentry() -> "Sentry | None":
    """This looks each time, as the SDK may be initialised late. Its version 1 lacks `is_initialized`."""
    sdk = sys.modules.get("sentry_sdk")
    return _sentry() if sdk and hasattr(sdk, "is_initialized") and sdk.is_initialized() else None


@cache
def _sentry() -> "Sentry":
    from django_tickwheel.integrations.sentry import Sentry

    return Sentry()


@cache
def _tenants() -> "Tenants | None":
    from django_tickwheel.storage.database.tenant_schemas import current_schema

    if current_schema() is None:
        return None
    from django_tickwheel.integrations.tenants import Tenants

    return Tenants()
