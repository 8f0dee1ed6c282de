"""Opens the edits and transactions of a write through the models."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cache

from django.utils.translation import gettext as _

from django_tickwheel.conf import Config, get_config
from django_tickwheel.engine.editing.edit import Edit, editing
from django_tickwheel.engine.events import Events
from django_tickwheel.errors import InvalidTask
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database.storage import DatabaseStorage

_events = Events(PeriodicTask)


@cache
def _storage(alias: str, config: Config) -> DatabaseStorage:
    return DatabaseStorage(config, alias=alias)


def editing_on(alias: str) -> AbstractContextManager[Edit]:
    return editing(_storage(alias, get_config()), _events)


def transaction_on(alias: str) -> AbstractContextManager[None]:
    """A transaction around several edits, so that all are made or none."""
    return _storage(alias, get_config()).editing()


def refuse_unwritable(names: Collection[str], writable: Collection[str]) -> None:
    for name in names:
        if name not in writable:
            raise InvalidTask({name: _("The scheduler keeps this field; it cannot be set.")})
