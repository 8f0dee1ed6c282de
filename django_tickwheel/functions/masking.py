"""Stored tasks, jobs and changes with their secrets masked. `secrets.py` says what is secret."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from django.db.models import QuerySet

from django_tickwheel.functions.catalogue import registry
from django_tickwheel.functions.function import Function
from django_tickwheel.functions.secrets import MASK, Masker, Secrets, is_secret, masked, secrets_in

MAY_HOLD_SECRETS = frozenset({"args", "kwargs", "routing"})
_STORED_WHOLE = ("result", "checkpoint")
_MAY_QUOTE_ARGUMENTS = (*_STORED_WHOLE, "output", "error", "reason")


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


def secrets_of_task(path: str, args: Any, kwargs: Any) -> Secrets:
    return secrets_in(_find(path), args or [], kwargs or {}) if args or kwargs else Secrets()


def secrets_by_task(tasks: QuerySet[Any], ids: Iterable[int | None]) -> defaultdict[int | None, Secrets]:
    """The secrets of the tasks with these ids, for a list of runs. Any other id has none."""
    found = tasks.only("function", "args", "kwargs").in_bulk({pk for pk in ids if pk})
    secrets = {pk: secrets_of_task(task.function, task.args, task.kwargs) for pk, task in found.items()}
    return defaultdict[int | None, Secrets](Secrets, secrets.items())


def masked_run(run: Mapping[str, Any], task: Any) -> dict[str, Any]:
    """`run` has a row's columns, and `task` is its task's row or None.

    A result and a checkpoint are stored unmasked, as programs read them. If the run's arguments are no
    longer known and its function takes a secret, nothing says which part is that, so all is masked.
    """
    function = _find(run["function"])
    if task is None:
        secrets = secrets_of_task(run["function"], run["args"], run["kwargs"])
        has_arguments = run["origin"] == "job"
    else:
        secrets = secrets_of_task(task.function, task.args, task.kwargs)
        # A run that version 1.0 stored does not name its function.
        is_same = run["function"] in ("", task.function)
        has_arguments = is_same or (function is not None and function is _find(task.function))
    shown = masked_options(run["function"], run)
    shown |= {name: secrets.scrub_within(run[name]) for name in _MAY_QUOTE_ARGUMENTS}
    if not has_arguments:
        takes_secret = function is not None and any(map(is_secret, function.parameters))
        shown |= {name: MASK if takes_secret and run[name] else masked(run[name]) for name in _STORED_WHOLE}
    if isinstance(run["options"], dict):
        shown["options"] = masked_options("", run["options"])
    return shown | {"meta": masked(run["meta"])}


def _find(path: str) -> Function | None:
    return registry.find_stored(path) if path else None
