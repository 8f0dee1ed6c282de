"""Where an annotation has pydantic's secret types, and how their values go to JSON and come back."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

# The types are recognised by name, so that a project that uses none never loads pydantic.
_TYPES = frozenset({"pydantic.types.SecretStr", "pydantic.types.SecretBytes", "pydantic.types.Secret"})
_ALIASES = ("alias", "validation_alias", "serialization_alias")
_BINARY = "$base64"


class SecretParts(NamedTuple):
    """Which parts of a parameter's value have a secret type."""

    whole: bool = False
    fields: frozenset[str] = frozenset()  # Fields with these names are secret at any depth.
    unnamed: frozenset[str] = frozenset()  # JSON does not keep these names, such as a named tuple's fields.

    @property
    def typed(self) -> bool:
        return self.whole or bool(self.fields)


def is_secret_type(kind: object) -> bool:
    return isinstance(kind, type) and any(
        f"{base.__module__}.{base.__name__}" in _TYPES for base in kind.__mro__
    )


def secret_parts(annotation: Any) -> SecretParts:
    fields: set[str] = set()
    unnamed: set[str] = set()
    seen: dict[int, Any] = {}

    def is_whole(annotation: Any) -> bool:
        kind = get_origin(annotation) or annotation
        if is_secret_type(kind):
            return True
        inner = list(get_args(annotation))
        if id(kind) not in seen:  # A type may contain itself.
            seen[id(kind)] = kind
            # A type alias has `__value__`, and a `NewType` has `__supertype__`.
            inner += [getattr(kind, name) for name in ("__value__", "__supertype__") if hasattr(kind, name)]
            has_no_names = isinstance(kind, type) and (
                issubclass(kind, tuple) or getattr(kind, "__pydantic_root_model__", False)
            )
            for names, field in _fields_of(kind):
                if has_no_names:
                    inner.append(field)
                    unnamed.update(names)
                elif is_whole(field):
                    fields.update(names)
            if found := any(list(map(is_whole, inner))):
                del seen[id(kind)]  # Another field may have the same type.
            return found
        return any(list(map(is_whole, inner)))

    return SecretParts(is_whole(annotation), frozenset(fields), frozenset(unnamed))


def _fields_of(kind: Any) -> list[tuple[set[str], Any]]:
    """Each field's names and annotation."""

    def names(name: str, *details: object) -> set[str]:
        aliases = (getattr(each, alias, None) for each in details for alias in _ALIASES)
        return {name, *(alias for alias in aliases if isinstance(alias, str))}

    if not isinstance(kind, type):
        return []
    if found := getattr(kind, "__pydantic_fields__", None):
        return [(names(name, field), field.annotation) for name, field in found.items()]
    if is_dataclass(kind) or issubclass(kind, tuple | dict):
        with suppress(NameError, TypeError, AttributeError):  # Then pydantic cannot read it either.
            hints = get_type_hints(kind, include_extras=True)
            return [(names(name, *get_args(hint)), hint) for name, hint in hints.items()]
    return []


def revealed(as_json: Any, as_python: Any) -> Any:
    """pydantic's JSON dump of a value, with its stars replaced by the secrets in the Python dump."""
    from pydantic_core import to_jsonable_python

    if is_secret_type(type(as_python)):
        value = as_python.get_secret_value()
        if isinstance(value, bytes) and (b"\0" in value or value.decode(errors="ignore").encode() != value):
            return {_BINARY: b64encode(value).decode()}
        return to_jsonable_python(value)
    if isinstance(as_json, dict) and isinstance(as_python, dict):
        return dict(zip(as_json, map(revealed, as_json.values(), as_python.values()), strict=True))
    if isinstance(as_json, list) and isinstance(as_python, list | tuple | set | frozenset):
        return list(map(revealed, as_json, as_python))
    return as_json


def with_bytes(stored: Any) -> Any:
    """A copy in which the base64 that `revealed` wrote is bytes again."""
    if type(stored) is dict:
        if stored.keys() == {_BINARY}:
            with suppress(TypeError, ValueError):
                return b64decode(stored[_BINARY], validate=True)
        return {name: with_bytes(value) for name, value in stored.items()}
    return list(map(with_bytes, stored)) if type(stored) is list else stored
