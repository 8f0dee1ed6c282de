"""Stored tasks, jobs and changes as they may be shown. `secrets.py` has the rule."""

from collections.abc import Mapping
from typing import Any

from django_tickwheel.functions.catalogue import registry
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.secrets import Masker, Secrets, secrets_in

MAY_HOLD_SECRETS = frozenset({"args", "kwargs", "routing"})


def masked_call(path: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments of the function at that path, with their secrets masked."""
    return Masker().call(_find(path), args or [], kwargs or {}) if args or kwargs else (args, kwargs)


def masked_options(path: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A task's or a job's options, with the secrets of its arguments and its routing masked."""
    shown = dict(options)
    args, kwargs = masked_call(path, options.get("args"), options.get("kwargs"))
    for name, value in (("args", args), ("kwargs", kwargs)):
        if shown.get(name):
            shown[name] = value
    if shown.get("routing"):
        shown["routing"] = Masker().routing(shown["routing"])
    return shown


def masked_changes(changes: Mapping[str, Any], old_path: str, new_path: str) -> dict[str, Any]:
    """`changes` has `[old, new]` for each option. A pair is kept though both sides now look the same."""
    shown = dict(changes)
    for name in MAY_HOLD_SECRETS.intersection(changes):
        shown[name] = [
            value and masked_options(path, {name: value})[name]
            for path, value in zip((old_path, new_path), changes[name], strict=False)
        ]
    return shown


def stored_secrets(path: str, args: Any, kwargs: Any) -> Secrets:
    return secrets_in(_find(path), args or [], kwargs or {}) if args or kwargs else Secrets()


def _find(path: str) -> Function | None:
    return registry.find_stored(path) if path else None
