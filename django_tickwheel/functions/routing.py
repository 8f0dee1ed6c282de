"""A task's `routing`: how its runs are sent to Celery or django.tasks, and how they are followed there."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel import values
from django_tickwheel.functions.targets import CELERY, TASKS
from django_tickwheel.instants import SECOND

_name = values.line(255)
_span = values.span(0)


def _seconds(value: Any) -> float:
    return _span(value) / SECOND


def _headers(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(_("Give a dict."))
    # Celery's own headers share this namespace.
    if taken := sorted(value.keys() & {"id", "task", "ignore_result"}):
        raise ValueError(_("The header %(name)s is Celery's own.") % {"name": taken[0]})
    return value


_READERS: dict[str, dict[str, Callable[[Any], Any]]] = {
    CELERY: {
        **dict.fromkeys(("queue", "exchange", "routing_key", "MessageGroupId"), _name),
        **dict.fromkeys(("serializer", "compression", "shadow"), _name),
        **dict.fromkeys(("countdown", "expires", "time_limit", "soft_time_limit"), _seconds),
        "priority": values.whole_number(0, 255),
        "delivery_mode": values.whole_number(1, 2),
        "headers": _headers,
        "ignore_result": values.flag,
        "terminate_on_cancel": values.flag,
        "give_up_after": values.span(SECOND),
    },
    TASKS: {
        **dict.fromkeys(("queue_name", "backend"), _name),
        "priority": values.whole_number(-100, 100),
        "give_up_after": values.span(SECOND),
    },
}
# Each engine's word for a queue is understood for the other too.
_SYNONYMS = {CELERY: {"queue_name": "queue"}, TASKS: {"queue": "queue_name"}}


def read_routing(runs_on: str, routing: Mapping[str, Any]) -> dict[str, Any]:
    """The options as their engine takes them, with `give_up_after` in microseconds. Raises `ValueError`."""
    readers, clean = _READERS[runs_on], {}
    for given, value in routing.items():
        name = _SYNONYMS[runs_on].get(given, given)
        if name not in readers:
            raise ValueError(_unknown(given, list(readers)))
        if value is None or value == "":
            continue
        try:
            if name in clean:
                raise ValueError(_("The queue is given twice."))
            clean[name] = readers[name](value)
        except ValueError as error:
            raise ValueError(f"{given}: {error}") from None
    return clean


def routed(task: Any, options: Mapping[str, Any]) -> Any:
    """A django.tasks task with those options applied, which its backend validates."""
    changes = {name: value for name, value in options.items() if name != "give_up_after"}
    return task.using(**changes) if changes else task


def check_routing(runs_on: str, target: Any, routing: Mapping[str, Any]) -> None:
    """Raises `ValueError` if the engine would not take these options."""
    options = read_routing(runs_on, routing)
    if runs_on == TASKS:
        try:
            routed(target, options)
        except Exception as error:  # django.tasks and its backport share no exception class.
            raise ValueError(str(error)) from error


def _unknown(name: str, known: list[str]) -> str:
    message = _("There is no routing option %(name)r.") % {"name": name[:100]}
    if guess := get_close_matches(name.lower(), known, n=1):
        return message + " " + _("Did you mean %(guess)s?") % {"guess": guess[0]}
    return message + " " + _("Choose from: %(names)s.") % {"names": ", ".join(known)}
