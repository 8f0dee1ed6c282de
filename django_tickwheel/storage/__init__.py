"""Where tasks and runs are kept. `engine.storage` says what a storage must do."""

from django_tickwheel.conf import Config
from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.storage import Storage
from django_tickwheel.storage.memory.storage import MemoryStorage


def open_storage(config: Config, clock: Clock | None = None) -> Storage:
    if config.storage == "memory":
        return MemoryStorage(config, clock)
    # It needs the models, which cannot be imported until Django has loaded the apps.
    from django_tickwheel.storage.database.storage import DatabaseStorage

    return DatabaseStorage(config, clock)
