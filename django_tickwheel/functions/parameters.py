"""One parameter of a function, and how its values go to JSON and come back."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from types import GenericAlias, NoneType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin, get_type_hints

from django.utils.translation import gettext as _

from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.misread_times import refuse_misread_times
from django_tickwheel.functions.secret_types import SecretParts, revealed, secret_parts, with_bytes
from django_tickwheel.functions.validation import refuse_booleans_as_numbers, refuse_dropped_names, validated

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_SCALARS: frozenset[type] = frozenset({str, int, float, bool, NoneType})
_AS_STORED: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": False}


@dataclass(frozen=True)
class Parameter:
    """A missing annotation is `Any`, and a missing default is `inspect.Parameter.empty`."""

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

    @cached_property
    def plain_types(self) -> frozenset[type]:
        """Values of exactly these types need no conversion, and so do not load pydantic."""
        if self.annotation is Any:
            return _SCALARS
        is_union = get_origin(self.annotation) in (Union, UnionType)
        members = get_args(self.annotation) if is_union else (self.annotation,)
        all_scalar = all(type(member) is type and member in _SCALARS for member in members)
        return frozenset(members) if all_scalar else frozenset()

    def takes_as_is(self, value: object) -> bool:
        return type(value) in self.plain_types

    def store(self, value: object) -> Any:
        """The value as JSON data. Raises `Refused` unless it fits, and `load` would give it back."""
        value = with_bytes(value) if self.secret_parts.typed else value
        converted = validated(self._adapter.validate_python, value)
        try:
            stored = self._dump(converted)
            survives = bool(self.load(stored) == converted)
        except (ValueError, TypeError):
            survives = False
        if survives:
            if self.annotation is not Any:
                refuse_dropped_names(self._adapter.validate_python, value, stored)
                refuse_booleans_as_numbers(value, stored)
                if not isinstance(converted, str | int | float):
                    refuse_misread_times(value, self._as_python(converted))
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
            return validated(self._adapter.validate_python, binary)
        return validated(self._adapter.validate_json, json.dumps(stored))

    def _as_python(self, value: object) -> Any:
        """The value with its models as dicts. A set of models cannot be put so, and is left as it is."""
        try:
            return self._adapter.dump_python(value, **_AS_STORED)
        except (ValueError, TypeError):
            return value

    def _dump(self, value: object) -> Any:
        dump = partial(self._adapter.dump_python, value, **_AS_STORED)
        return revealed(dump(mode="json"), dump()) if self.secret_parts.typed else dump(mode="json")

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        annotation = self.annotation
        if (get_origin(annotation) or annotation) is Iterable:  # pydantic would check it only on use.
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


_ANY_ARGUMENTS = (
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
    except ValueError:  # Some built-in functions have no signature.
        return _ANY_ARGUMENTS
    namespace = getattr(inspect.unwrap(call), "__globals__", {})
    return tuple(
        Parameter(each.name, each.kind, _resolve(each.annotation, namespace), each.default)
        for each in signature.parameters.values()
    )


def _resolve(annotation: object, namespace: dict[str, Any]) -> Any:
    """Each annotation is resolved alone, so that a name imported only for type checkers spoils no other."""
    if annotation is inspect.Parameter.empty:
        return Any
    try:
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception:
        return Any
