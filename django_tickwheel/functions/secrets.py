"""Which arguments are secret, and how they are kept out of what people see.

A value is secret by its parameter's type, or by a name that Django's error reports would hide: that of a
parameter, a dict's key, a command-line option, or a `name=value` in a text. So is a password in a URL.
"""

import json
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus, unquote

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

from django_tickwheel.functions.limits import MAX_DEPTH
from django_tickwheel.functions.parameters import Parameter
from django_tickwheel.functions.secret_types import is_secret_type, with_bytes

if TYPE_CHECKING:
    from django_tickwheel.functions.function import Function

MASK = "********"

_SHORTEST = 4  # Shorter values turn up in any text by chance.
_DISTINCT = 8  # From this length a value is also masked inside a longer word.
_LONGEST_CACHED = 1000  # A name or a call's arguments is cached if it has fewer characters.
_URL_PASSWORD = re.compile(r"(://[^\s:/]*+:)(?!\d++(?:[/?#]|$))((?:(?!://)\S){1,1000})(?=@)")
_NAME = re.compile(r"""(?<![\w-])([\w-]++)(?:=|["']\s*+:\s*+|(?<=\w):\ ++)|(?<!\S)(--[\w-]++)\ ++(?!-)""")
_VALUE = re.compile(
    r""""((?:[^"\\]|\\.)++)"|'((?:[^'\\]|\\.)++)'|((?:(?:Bearer|Basic|Token) )?[^\s&;"']++)"""
)
_OPTION = re.compile(r"(--[\w-]++)(?:=(.+))?", re.DOTALL)
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) ", re.IGNORECASE)


def is_secret_name(name: object) -> bool:
    if not isinstance(name, str):
        return False
    hides = _cached_hides if len(name) < _LONGEST_CACHED else _hides
    return hides(get_default_exception_reporter_filter(), name)


def _hides(reporter: object, name: str) -> bool:
    hidden = getattr(reporter, "hidden_settings", SafeExceptionReporterFilter.hidden_settings)
    return bool(hidden.search(name))


_cached_hides = lru_cache(maxsize=4096)(_hides)


def is_secret(parameter: Parameter) -> bool:
    """Whether the parameter's whole value is secret. `masked_argument` also finds secret parts."""
    parts = parameter.secret_parts
    by_name = parameter.annotation is not bool and is_secret_name(parameter.name)
    return by_name or parts.whole or any(map(is_secret_name, parts.unnamed))


def masked(value: Any) -> Any:
    """A copy with `MASK` for each secret in it. It equals `value` if there is none."""
    return Masker().value(value)


def masked_argument(parameter: Parameter, value: Any) -> Any:
    """Like `masked`, but the parameter's name and annotation count too."""
    return Masker().argument(parameter, value)


class Masker:
    """Makes masked copies, and remembers what it took out of them."""

    def __init__(self) -> None:
        self.found: list[Any] = []

    def call(self, function: "Function | None", args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Masked `args` and `kwargs`. If the function is unknown, every positional text is masked."""
        if function is None or not isinstance(args, list | tuple) or not isinstance(kwargs, dict):
            args = self.value(args)
            if isinstance(args, list):
                args = [self._hide(each) if isinstance(each, str) else each for each in args]
            return args, self.value(kwargs)
        options = function.secret_options(args, kwargs)
        self.found += options
        signature, shown = function.signature, self.value(args) if args else []
        for index, value in enumerate(args):
            parameter = signature.at(index)
            if parameter and (is_secret(parameter) or parameter.secret_parts.fields):
                shown[index] = self.argument(parameter, value)
            for option in options:
                text = str(value)
                if text == option or (text.startswith("-") and text.endswith(option)):
                    shown[index] = text.removesuffix(option) + MASK
        return shown, {
            name: self._hide(value)
            if (options and str(value) in options) or is_secret_name(name)
            else self.argument(signature.named(name), value)
            for name, value in kwargs.items()
        }

    def argument(self, parameter: Parameter | None, value: Any) -> Any:
        if parameter is None:
            return self.value(value)
        return self._hide(value) if is_secret(parameter) else self.value(value, parameter.secret_parts.fields)

    def routing(self, routing: Any) -> Any:
        """Only the values are searched, as a name such as `routing_key` would look secret."""
        if not isinstance(routing, dict):
            return self.value(routing)
        return {name: self.value(value) for name, value in routing.items()}

    def value(self, value: Any, fields: frozenset[str] = frozenset(), depth: int = 0) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if value is None or isinstance(value, int | float):
            return value
        if depth > MAX_DEPTH:
            return MASK
        if isinstance(value, dict):
            return {
                name: self._hide(item)
                if name in fields or is_secret_name(name)
                else self.value(item, fields, depth + 1)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [
                self._hide(item) if _is_value_of_option(before, item) else self.value(item, fields, depth + 1)
                for before, item in zip([None, *value], value, strict=False)
            ]
        return self._hide(value) if is_secret_type(type(value)) else value

    def _hide(self, value: Any) -> Any:
        if value is None or value == "" or isinstance(value, bool):
            return value
        self.found.append(value)
        return MASK

    def _text(self, text: str) -> str:
        if "=" not in text and ":" not in text and "--" not in text:
            return text
        if (option := _OPTION.fullmatch(text)) and option[2] and is_secret_name(option[1]):
            return f"{option[1]}={self._hide(option[2])}"
        text = _URL_PASSWORD.sub(lambda url: f"{url[1]}{self._hide(url[2])}", text)
        pieces, done = [], 0
        for name in _NAME.finditer(text):
            is_new = name.start() >= done and is_secret_name(name[1] or name[2])
            if is_new and (value := _VALUE.match(text, name.end())):
                start, end = value.span(value.lastindex or 0)
                pieces += [text[done:start], self._hide(text[start:end])]
                done = end
        return "".join(pieces) + text[done:]


def _is_value_of_option(before: object, item: object) -> bool:
    if not isinstance(before, str) or not before.startswith("--") or "=" in before:
        return False
    return is_secret_name(before) and not (isinstance(item, str) and item.startswith("--"))


class Secrets:
    """Secret values, to be taken out of texts that may quote them. It is false if there are none."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._texts = {text for value in values for text in _texts_in(value) if len(text) >= _SHORTEST}

    def __bool__(self) -> bool:
        return bool(self._texts)

    def scrub(self, text: str) -> str:
        for spelling in self._spellings:
            if spelling not in text:
                continue
            if len(spelling) >= _DISTINCT:
                text = text.replace(spelling, MASK)
            else:
                text = re.sub(rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(spelling)}(?![^\W_])", MASK, text)
        return text

    @cached_property
    def longest(self) -> int:
        return max(map(len, self._spellings), default=0)

    def scrub_within(self, value: Any) -> Any:
        """A copy of JSON data, with each text scrubbed."""
        if not self:
            return value
        if isinstance(value, dict):
            return {self.scrub_within(name): self.scrub_within(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.scrub_within, value))
        return self.scrub(value) if isinstance(value, str) else value

    @cached_property
    def _spellings(self) -> list[str]:
        """Each secret as it is and as programs quote it. The longest come first, as they may hold others."""
        found = set()
        for text in self._texts:
            data = text.encode(errors="replace")
            found |= {text, text.strip(), unquote(text), _SCHEME.sub("", text), *text.splitlines()}
            found |= {repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1]}
            found |= {quote(data), quote(data, safe=""), quote_plus(data)}
        return sorted((each for each in found if len(each.strip("* ")) >= _SHORTEST), key=len, reverse=True)


def _texts_in(value: Any, depth: int = 0) -> list[str]:
    if is_secret_type(type(value)):
        value = value.get_secret_value()
    if isinstance(value, dict):
        value = with_bytes(value)
    if isinstance(value, bytes):
        return [value.decode(errors="replace"), repr(value)[2:-1], value.hex()]
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item, depth + 1)] if depth < MAX_DEPTH else []
    return [str(value)] if isinstance(value, str | int | float) and not isinstance(value, bool) else []


def mark_sensitive(error: BaseException) -> None:
    """Keeps an error from log handlers, as its message or its frames' variables may hold a secret."""
    vars(error)["_tickwheel_sensitive"] = True


def is_sensitive(error: BaseException) -> bool:
    return "_tickwheel_sensitive" in vars(error)


def secrets_in(function: "Function | None", args: Any, kwargs: Any, routing: Any = None) -> Secrets:
    masker = Masker()
    masker.call(function, args, kwargs)
    masker.routing(routing)
    return Secrets(masker.found)


def secrets_of_call(function: "Function", arguments: str) -> Secrets:
    """`arguments` is the JSON text of `[args, kwargs]`."""
    return (_cached_read if len(arguments) < _LONGEST_CACHED else _read)(function, arguments)


def _read(function: "Function", arguments: str) -> Secrets:
    try:
        args, kwargs = json.loads(arguments)
    except (ValueError, TypeError, RecursionError):  # They are damaged, and so reach no function.
        return Secrets()
    is_known = function.target is not None  # A worker may have yet to import it.
    return secrets_in(function if is_known else None, args, kwargs) if args or kwargs else Secrets()


_cached_read = lru_cache(maxsize=4096)(_read)
