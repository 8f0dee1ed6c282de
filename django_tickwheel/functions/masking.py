"""Stored tasks, jobs and changes as they may be shown. `secrets.py` has the rule."""

import ast
import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django_tickwheel.functions.catalogue import clean_path, registry
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.secrets import Masker, Secrets, masked, secrets_in

MAY_HOLD_SECRETS = frozenset({"args", "kwargs", "routing"})
_MAY_QUOTE_ARGUMENTS = ("result", "checkpoint", "output", "error", "reason")


def masked_call(path: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments of the function at that path, with their secrets masked."""
    return Masker().call(_find(path), args or [], kwargs or {}) if args or kwargs else (args, kwargs)


def masked_options(path: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A task's or a job's options, with the secrets of its arguments and its routing masked."""
    return {name: _masked_option(path, name, value) for name, value in options.items()}


def _masked_option(path: str, name: str, value: Any) -> Any:
    if name not in MAY_HOLD_SECRETS or not value:
        return value
    if name == "routing":
        return Masker().routing(value)
    if name == "args":
        return Masker().call(_find(path), value, {})[0]
    return Masker().call(_find(path), [], value)[1]


def masked_changes(changes: Mapping[str, Any], old_path: str, new_path: str) -> dict[str, Any]:
    """`changes` has `[old, new]` for each option. A pair is kept though both sides now look the same."""
    shown = dict(changes)
    for name in MAY_HOLD_SECRETS.intersection(changes):
        old, new = changes[name]
        shown[name] = [_masked_option(old_path, name, old), _masked_option(new_path, name, new)]
    return shown


def masked_run(run: Mapping[str, Any], task_args: Any = None, task_kwargs: Any = None) -> dict[str, Any]:
    """`run` has a row's columns. Code reads a result or a checkpoint, so those are stored whole."""
    args, kwargs = run["args"] or task_args or [], run["kwargs"] or task_kwargs or {}
    secrets = secrets_in(_find(run["function"]), args, kwargs) if args or kwargs else Secrets()
    shown = masked_options(run["function"], run)
    shown |= {name: secrets.scrub_within(run[name]) for name in _MAY_QUOTE_ARGUMENTS if name in run}
    if isinstance(run["options"], dict):
        shown["options"] = masked_options("", run["options"])
    return shown | {"meta": masked(run["meta"])}


def masked_source(path: str, name: str, given: Any) -> Any:
    """A setting of another scheduler, which may be the JSON or Python text of its value.

    It stays as it was written unless it holds a secret.
    """
    masker, value = Masker(), _parsed(given, name) if name in ("args", "kwargs", "headers") else given
    function = registry.find(clean_path(path))
    if name == "args":
        shown = masker.call(function, value if isinstance(value, list | tuple) else [value], {})[0]
    elif name == "kwargs":
        shown = masker.call(function, [], value)[1]
    else:
        shown = masker.routing(value) if name == "options" else masker.value(value)
    return shown if masker.found else given


def _parsed(text: Any, name: str) -> Any:
    if not isinstance(text, str):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    unreadable = suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError)
    with unreadable, warnings.catch_warnings(action="ignore"):
        if name != "kwargs" or text.lstrip().startswith("{"):
            return ast.literal_eval(text.strip())
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call):
            return {each.arg: ast.literal_eval(each.value) for each in call.keywords} or text
    return text


def _find(path: str) -> Function | None:
    return registry.find_stored(path) if path else None
