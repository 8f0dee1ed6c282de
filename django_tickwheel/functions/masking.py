"""Stored tasks, jobs and changes with their secrets masked. `secrets.py` says what is secret."""

from collections.abc import Mapping
from typing import Any

from django_tickwheel.functions.catalogue import registry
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
    """`changes` has `[old, new]` for each option. A pair is kept even if masking makes its sides equal."""
    shown = dict(changes)
    for name in MAY_HOLD_SECRETS.intersection(changes):
        old, new = changes[name]
        shown[name] = [_masked_option(old_path, name, old), _masked_option(new_path, name, new)]
    return shown


def masked_run(run: Mapping[str, Any], task_args: Any = None, task_kwargs: Any = None) -> dict[str, Any]:
    """`run` has a row's columns. Its result and checkpoint are stored unmasked, as programs read them."""
    args, kwargs = run["args"] or task_args or [], run["kwargs"] or task_kwargs or {}
    secrets = secrets_in(_find(run["function"]), args, kwargs) if args or kwargs else Secrets()
    shown = masked_options(run["function"], run)
    shown |= {name: secrets.scrub_within(run[name]) for name in _MAY_QUOTE_ARGUMENTS if name in run}
    if isinstance(run["options"], dict):
        shown["options"] = masked_options("", run["options"])
    return shown | {"meta": masked(run["meta"])}


def _find(path: str) -> Function | None:
    return registry.find_stored(path) if path else None
