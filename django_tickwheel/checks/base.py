"""What the checks share."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from django.core.checks import CheckMessage, register

from django_tickwheel.conf import Config, read_settings

CODE_TAG = "tickwheel"
STORAGE_TAG = "tickwheel_storage"  # these do not concern a node on memory storage

Messages = Iterator[CheckMessage]

ADMINS_HINT = "Set ADMINS, or silence this if the task_critical signal or the log is watched instead."


def check(
    tag: str, *, needs_settings: bool = False, deploy: bool = False
) -> Callable[[Callable[..., Messages]], Any]:
    """One that `needs_settings` waits until E001 is mended, as it could only fail or mislead."""

    def add(find: Callable[[Config, Collection[str]], Messages]) -> Any:
        def run(app_configs: Any = None, databases: Any = None, **kwargs: Any) -> list[CheckMessage]:
            config, problems = read_settings()
            if (tag != CODE_TAG and config.storage == "memory") or (needs_settings and problems):
                return []
            return list(find(config, databases or ()))

        return register(tag, deploy=deploy)(run)

    return add
