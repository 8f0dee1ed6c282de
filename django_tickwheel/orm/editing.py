from contextlib import AbstractContextManager
from functools import cache

from django_tickwheel.conf import Config, get_config
from django_tickwheel.engine.editing.edit import Edit, editing
from django_tickwheel.engine.events import Events
from django_tickwheel.models import PeriodicTask
from django_tickwheel.storage.database.storage import DatabaseStorage

_events = Events(PeriodicTask)


@cache
def _storage(alias: str, config: Config) -> DatabaseStorage:
    return DatabaseStorage(config, alias=alias)


def editing_on(alias: str) -> AbstractContextManager[Edit]:
    return editing(_storage(alias, get_config()), _events)


def transaction_on(alias: str) -> AbstractContextManager[None]:
    """For several edits that stand or fall together."""
    return _storage(alias, get_config()).editing()
