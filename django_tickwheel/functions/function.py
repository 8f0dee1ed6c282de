"""Registered code, and calls of it with stored arguments."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache, partial
from types import NoneType
from typing import Any
from uuid import UUID

from asgiref.sync import iscoroutinefunction

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions.arguments import Arguments, Signature
from django_tickwheel.functions.parameters import Parameter, parameters_of
from django_tickwheel.functions.targets import CELERY, LOCAL, TASKS, definition_of, engine_of
from django_tickwheel.language import gettext_noop, in_english
from django_tickwheel.options import DefaultOptions, JobOptions

_IMMUTABLE = (str, int, float, NoneType, bytes, date, datetime, time, timedelta, Decimal, UUID, Enum)
_NO_ARGUMENTS = json.dumps([[], {}])
_LONGEST_CACHED = 300  # Calls are cached if their arguments have fewer characters than this.
_NOTHING: tuple[object, ...] = (None, (), [], {})

JOB_OPTIONS = tuple(JobOptions.__annotations__)
DEFAULT_OPTIONS = tuple(DefaultOptions.__annotations__)


class ArgumentMismatch(TypeError):
    """The stored arguments no longer fit the function."""


class Function:
    def __init__(self, path: str, target: Any, aliases: tuple[str, ...] = ()) -> None:
        self.path = path
        self.target = target
        self.aliases = aliases
        self.registered_defaults: dict[str, Any] = {}  # `@register` stores these unvalidated.
        self.runs_on = engine_of(target)
        self.module: str = getattr(definition_of(target), "__module__", None) or ""
        self.is_async: bool = self.runs_on == LOCAL and iscoroutinefunction(target)

    def __repr__(self) -> str:
        return f"<Function {self.path}>"

    @property
    def defaults(self) -> dict[str, Any]:
        """Options for its tasks and jobs."""
        return self.registered_defaults

    @cached_property
    def call(self) -> Callable[..., Any]:
        """The plain callable. A bound Celery task's is a method, so it has its `self` already."""
        call: Callable[..., Any] = self.target.run if self.runs_on == CELERY else definition_of(self.target)
        return call

    @cached_property
    def doc(self) -> str:
        return inspect.cleandoc(definition_of(self.target).__doc__ or "")

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        takes_context = engine_of(self.target) == TASKS and self.target.takes_context
        return parameters_of(self.call)[1 if takes_context else 0 :]

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.parameters)

    def secret_options(self, args: Any, kwargs: Any) -> list[str]:
        """The arguments that are secret for a reason that the signature does not show."""
        return []

    def check(self, args: Any, kwargs: Any) -> Arguments:
        """The arguments as they are to be stored. Raises `InvalidTask`."""
        if args in _NOTHING and kwargs in _NOTHING and not self.signature.required:
            return [], {}
        return self.signature.store(args, kwargs)

    def convert(self, args: Any, kwargs: Any) -> Arguments:
        """Stored arguments as the function takes them. Raises `ArgumentMismatch`."""
        with suppress(InvalidTask):
            return self.signature.load(args, kwargs)
        try:
            with in_english():  # The fault is stored. Switching the language at once would slow every call.
                return self.signature.load(args, kwargs)
        except InvalidTask as error:
            faults = " ".join(error.messages)
            raise ArgumentMismatch(
                gettext_noop("The stored arguments do not fit %(path)s.") % {"path": self.path} + " " + faults
            ) from None

    def bind(self, arguments: str) -> Callable[[], Any]:
        """A call with stored arguments, given as the JSON text of `[args, kwargs]`.

        If the arguments no longer fit, the call raises `ArgumentMismatch`, and this method does not.
        """
        if arguments == _NO_ARGUMENTS:
            return self.call
        return (_cached_bind if len(arguments) < _LONGEST_CACHED else _bind)(self, arguments)


class _BoundCall:
    """A function with its stored arguments, which are converted only once if they are immutable."""

    __slots__ = ("arguments", "converted", "function")

    def __init__(self, function: Function, arguments: str) -> None:
        self.function, self.arguments = function, arguments
        self.converted: Callable[[], Any] | None = None

    def call(self) -> Any:
        converted = self.converted
        if converted is None:
            args, kwargs = self.function.convert(*json.loads(self.arguments))
            converted = partial(self.function.call, *args, **kwargs)
            # Each run gets its own copy of anything that it could change.
            if all(isinstance(value, _IMMUTABLE) for value in (*args, *kwargs.values())):
                self.converted = converted
        return converted()


def _bind(function: Function, arguments: str) -> Callable[[], Any]:
    return _BoundCall(function, arguments).call


_cached_bind = lru_cache(maxsize=30_000)(_bind)
