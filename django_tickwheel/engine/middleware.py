"""The classes that `MIDDLEWARE` lists: they carry something from the caller to the run, or wrap each call."""

import json
from collections.abc import Callable
from functools import cache
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_tickwheel.conf import get_config
from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.run import Payload, Run
from django_tickwheel.engine.task import Task
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.limits import json_text

# Each of these functions gives middleware that needs no listing, or `None` if its library is not in use.
automatic: list[Callable[[], Any]] = []


class Failure(NamedTuple):
    """What a node passes to `after_failure`. With that, an integration learns of timeouts and crashes."""

    run: Run
    definition: Definition | None = None  # The definition is given only if no retry follows.

    @property
    def reported(self) -> bool:
        return bool(self.run.outcome and self.run.outcome.reported)


def mark_reported(error: BaseException) -> None:
    vars(error)["_tickwheel_reported"] = True


def is_reported(error: BaseException) -> bool:
    return "_tickwheel_reported" in vars(error)


@cache
def load_middleware() -> tuple[Any, ...]:
    """This process's one instance of each listed class. Raises `ImproperlyConfigured`."""
    return tuple(map(_load, get_config().middleware))


def in_force() -> tuple[Any, ...]:
    """All middleware, outermost first. Automatic middleware is outside, to see what the rest lets out."""
    chain = load_middleware()
    for find in automatic:
        if (found := find()) and not any(isinstance(each, type(found)) for each in chain):
            chain = (found, *chain)
    return chain


def needs_schedules() -> bool:
    """Whether some middleware wants each call's schedule, which is otherwise not sent to a worker."""
    return any(getattr(each, "needs_schedule", False) for each in load_middleware())


def capture_meta() -> str | None:
    """What the middleware wants the run to know about this caller, as JSON text."""
    meta: dict[str, Any] = {}
    for each in in_force():
        if hasattr(each, "capture") and (captured := each.capture()) is not None:
            if not isinstance(captured, dict):
                raise InvalidTask({"meta": f"{type(each).__name__}.capture() must return a dict."})
            meta |= captured
    try:
        return json_text(meta) if meta else None
    except ValueError as error:
        raise InvalidTask({"meta": f"What the middleware captured cannot be stored. {error}"}) from None


def is_within_reach(meta: str | None) -> bool:
    """Whether this caller may touch the work for which `meta` was captured."""
    if meta is None:
        return True
    return all(may_reach(json.loads(meta)) for may_reach in reach_checks())


def is_run_within_reach(owner: Task | Payload | None) -> bool:
    """The same for a run of that task or job. A removed task's run could be any tenant's, so none gets it."""
    if owner is not None:
        return is_within_reach(owner.meta)
    return not any(
        each.capture() for each in in_force() if hasattr(each, "may_reach") and hasattr(each, "capture")
    )


def reach_checks() -> list[Callable[[Any], bool]]:
    return [each.may_reach for each in in_force() if hasattr(each, "may_reach")]


def _load(path: str) -> Any:
    listed = f'TICKWHEEL["MIDDLEWARE"] lists {path!r}'
    try:
        middleware = import_string(path)()
    except Exception as error:
        raise ImproperlyConfigured(f"{listed}, which cannot be used: {error}") from error
    if not any(hasattr(middleware, name) for name in ("capture", "around", "aaround")):
        raise ImproperlyConfigured(f"{listed}, which has no capture or around.")
    for name, decorator in (("around", "contextmanager"), ("aaround", "asynccontextmanager")):
        method = getattr(middleware, name, None)
        if isgeneratorfunction(method) or isasyncgenfunction(method) or iscoroutinefunction(method):
            raise ImproperlyConfigured(f"{listed}, whose {name} needs @contextlib.{decorator}.")
    return middleware


@receiver(setting_changed)
def _forget_middleware(*, setting: str, **_: Any) -> None:
    if setting == "TICKWHEEL":
        load_middleware.cache_clear()
