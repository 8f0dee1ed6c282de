"""The classes that `MIDDLEWARE` lists: they carry something from the caller to the run, or wrap each call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_tickwheel.conf import get_config
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.limits import json_text


@cache
def load_middleware() -> tuple[Any, ...]:
    """A process has one instance of each. Raises `ImproperlyConfigured`."""
    return tuple(map(_load, get_config().middleware))


@cache
def wrappers() -> tuple[Callable[[Any], AbstractContextManager[Any]], ...]:
    """Their `around` methods, the outermost first."""
    return tuple(each.around for each in load_middleware() if hasattr(each, "around"))


def capture_meta() -> str | None:
    """What they want the run to know about this caller, as JSON text."""
    meta: dict[str, Any] = {}
    for each in load_middleware():
        if hasattr(each, "capture") and (captured := each.capture()) is not None:
            if not isinstance(captured, dict):
                raise InvalidTask({"meta": f"{type(each).__name__}.capture() must return a dict."})
            meta |= captured
    try:
        return json_text(meta) if meta else None
    except ValueError as error:
        raise InvalidTask({"meta": f"What the middleware captured cannot be stored. {error}"}) from None


def _load(path: str) -> Any:
    try:
        middleware = import_string(path)()
    except Exception as error:
        message = f'TICKWHEEL["MIDDLEWARE"] lists {path!r}, which cannot be used: {error}'
        raise ImproperlyConfigured(message) from error
    if not (hasattr(middleware, "capture") or hasattr(middleware, "around")):
        raise ImproperlyConfigured(f'TICKWHEEL["MIDDLEWARE"] lists {path!r}, which has no capture or around.')
    return middleware


@receiver(setting_changed)
def _forget_middleware(*, setting: str, **_: Any) -> None:
    if setting == "TICKWHEEL":
        load_middleware.cache_clear()
        wrappers.cache_clear()
