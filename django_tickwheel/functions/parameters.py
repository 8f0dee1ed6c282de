"""One parameter of a function, and how its values go to JSON and come back."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from types import GenericAlias, NoneType, SimpleNamespace
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from django.utils.translation import gettext as _

from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.pydantic_faults import fault_in_words
from django_tickwheel.functions.secret_types import SecretParts, revealed, secret_parts, with_bytes
from django_tickwheel.functions.slips import refuse_booleans_as_numbers, refuse_dropped_names

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_SCALARS = frozenset({str, int, float, bool, NoneType})


@dataclass(frozen=True)
class Parameter:
    """Where there is none, `annotation` is `Any` and `default` is `inspect.Parameter.empty`."""

    name: str
    kind: inspect._ParameterKind
    annotation: Any = Any
    default: Any = inspect.Parameter.empty

    @property
    def variadic(self) -> bool:
        return self.kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty and not self.variadic

    @cached_property
    def secret_parts(self) -> SecretParts:
        return secret_parts(self.annotation)

    def takes_as_is(self, value: object) -> bool:
        """Most arguments are such, and a process that sees no others never loads pydantic."""
        return type(value) in _SCALARS and (self.annotation is type(value) or self.annotation is Any)

    def store(self, value: object) -> Any:
        value = with_bytes(value) if self.secret_parts.typed else value
        converted = self._validate(self._adapter.validate_python, value)
        try:
            stored = self._dump(converted)
            survives = bool(self.load(stored) == converted)
        except (ValueError, TypeError):
            survives = False
        if survives:
            if self.annotation is not Any:
                self._refuse_slips(value, stored)
            return stored
        if hasattr(value, "_meta") or hasattr(value, "query"):
            raise Refused(
                _("Database rows cannot be stored. Pass primary keys and look them up in the function.")
            )
        raise Refused(
            _(
                "This %(type)s would not come back the same from JSON. Annotate the parameter with its exact "
                "type, or pass only text, numbers, booleans, None, lists and dicts with text keys."
            )
            % {"type": type(value).__name__}
        )

    def load(self, stored: object) -> Any:
        """The value for the function. It shares nothing mutable with `stored`."""
        if self.takes_as_is(stored):
            return stored
        if self.secret_parts.typed and (binary := with_bytes(stored)) != stored:
            return self._validate(self._adapter.validate_python, binary)
        return self._validate(self._adapter.validate_json, json.dumps(stored))

    def _dump(self, value: object) -> Any:
        dump = partial(self._adapter.dump_python, value, by_alias=True, round_trip=True, warnings=False)
        return revealed(dump(mode="json"), dump()) if self.secret_parts.typed else dump(mode="json")

    def _refuse_slips(self, given: object, stored: Any) -> None:
        if isinstance(given, dict | list | tuple):
            refuse_dropped_names(self._adapter.validate_python, given, stored)
        refuse_booleans_as_numbers(given, stored)

    def _validate(self, validate: Callable[[Any], Any], value: object) -> Any:
        from pydantic import ValidationError

        try:
            return validate(value)
        except ValidationError as error:
            faults = (
                "".join(f"[{step}] " for step in fault["loc"]) + fault_in_words(fault["msg"])
                for fault in error.errors(include_url=False, include_input=False)[:3]
            )
            raise Refused(" ".join(faults)) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        annotation = self.annotation
        if (get_origin(annotation) or annotation) is Iterable:  # pydantic would check it only when consumed
            annotation = GenericAlias(list, get_args(annotation) or Any)
        config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)
        # Models and dataclasses bring their own config; a type that pydantic cannot read counts as none.
        for candidate, options in ((annotation, config), (annotation, None)):
            try:
                adapter: TypeAdapter[Any] = TypeAdapter(candidate, config=options)
            except (PydanticUserError, TypeError):
                continue
            if adapter.pydantic_complete:
                return adapter
        return TypeAdapter(Any)


ANY_ARGUMENTS = (
    Parameter("args", inspect.Parameter.VAR_POSITIONAL),
    Parameter("kwargs", inspect.Parameter.VAR_KEYWORD),
)


def parameters_of(call: Callable[..., Any]) -> tuple[Parameter, ...]:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            signature = inspect.signature(call, annotation_format=Format.FORWARDREF)
        else:
            signature = inspect.signature(call)
    except ValueError:  # some built-ins have none
        return ANY_ARGUMENTS
    namespace = getattr(inspect.unwrap(call), "__globals__", {})
    return tuple(
        Parameter(each.name, each.kind, _resolve(each.annotation, namespace), each.default)
        for each in signature.parameters.values()
    )


def _resolve(annotation: object, namespace: dict[str, Any]) -> Any:
    """One at a time, so that a name imported only for type checkers spoils no other annotation."""
    if annotation is inspect.Parameter.empty:
        return Any
    try:
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception:
        return Any
