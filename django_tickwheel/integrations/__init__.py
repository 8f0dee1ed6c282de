"""Middleware for other libraries. No module here is imported until the project uses its library."""

import sys
from functools import cache
from typing import TYPE_CHECKING

from django_tickwheel.engine import middleware

if TYPE_CHECKING:
    from django_tickwheel.integrations.sentry import Sentry


def connect() -> None:
    if _find_sentry not in middleware.automatic:
        middleware.automatic.append(_find_sentry)
    if sentry := _find_sentry():
        sentry.keep_start_up_scope()


def _find_sentry() -> "Sentry | None":
    """It is asked each time, as `init` may come at any moment. Before version 2 there is no such test."""
    sdk = sys.modules.get("sentry_sdk")
    return _sentry() if sdk and hasattr(sdk, "is_initialized") and sdk.is_initialized() else None


@cache
def _sentry() -> "Sentry":
    from django_tickwheel.integrations.sentry import Sentry

    return Sentry()
