"""System checks. Importing a module registers its checks."""

from django_tickwheel.checks import code, connection, database
from django_tickwheel.checks.base import CODE_TAG, STORAGE_TAG

__all__ = ["CODE_TAG", "STORAGE_TAG", "code", "connection", "database"]
