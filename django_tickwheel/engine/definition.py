"""What a task is to do and when, validated."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from difflib import get_close_matches
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from django.utils.translation import gettext as _

from django_tickwheel import values
from django_tickwheel.conf import Config
from django_tickwheel.engine.queues import read_queue
from django_tickwheel.engine.run import DEFAULT_QUEUE, RunGroup
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import Function, registry
from django_tickwheel.functions.masking import MAY_HOLD_SECRETS, masked_changes
from django_tickwheel.functions.routing import check_routing
from django_tickwheel.instants import (
    MILLISECOND,
    SECOND,
    Micros,
    in_utc,
    span_to_micros,
    to_datetime,
    to_micros,
    to_timedelta,
)
from django_tickwheel.text import storable
from django_tickwheel.triggers import SCHEDULE_OPTIONS, ScheduleSpec, format_duration, read_schedule

T = TypeVar("T")

OVERLAP_POLICIES = ("skip", "queue", "queue_one", "replace")
MISFIRE_POLICIES = ("once", "skip", "all")
_DEFAULT_GRACE = 60 * SECOND
_LONGEST_ROUTING = 4096


class Definition(NamedTuple):
    key: str
    name: str
    function: str
    args: list[Any]
    kwargs: dict[str, Any]
    schedule: ScheduleSpec
    max_instances: int | None = 1
    overlap: str = "skip"
    misfire: str = "once"
    misfire_grace: Micros | None = None
    retries: int = 0
    retry_delay: Micros = 10 * SECOND
    timeout: Micros | None = None
    isolated: bool = False
    fresh_process: bool = False
    critical: bool = False
    alert_after: int | None = None
    warn_after: Micros | None = None
    routing: dict[str, Any] = {}
    queue: str = DEFAULT_QUEUE
    priority: int = 0

    @property
    def grace(self) -> Micros:
        return _DEFAULT_GRACE if self.misfire_grace is None else self.misfire_grace

    @property
    def group(self) -> RunGroup:
        return RunGroup(self.queue, self.priority, self.function, self.isolated)

    def stuck_after(self, config: Config) -> Micros | None:
        """How long a run may go on before it counts as stuck: its own `warn_after`, or else the setting."""
        return self.warn_after or config.warn_after

    def stored(self) -> dict[str, Any]:
        """The values of `STORED_OPTIONS`, with times in microseconds."""
        schedule = self.schedule._asdict() | {"exclude": list(self.schedule.exclude)}
        return dict(zip(STORED_OPTIONS, _stored_values(self._asdict() | schedule), strict=True))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Definition":
        """The reverse of `stored`. It validates nothing."""
        given = {**stored, "exclude": tuple(map(str, stored["exclude"])), "injected": None}
        given["schedule"] = ScheduleSpec._make(_schedule_values(given))
        return cls._make(_definition_values(given))

    def options(self) -> dict[str, Any]:
        """The options as `define` takes them and the model holds them."""
        return {name: _native(name, value) for name, value in self.stored().items()}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Definition":
        """The reverse of `options`. It validates nothing."""
        return cls.from_stored({name: _in_micros(options[name]) for name in STORED_OPTIONS})


# Each stored option is a column of the task table. The schedule's parts are stored one by one.
STORED_OPTIONS = tuple(
    name
    for field in Definition._fields
    for name in (ScheduleSpec._fields if field == "schedule" else [field])
    if name != "injected"
)
_stored_values = itemgetter(*STORED_OPTIONS)
_schedule_values = itemgetter(*ScheduleSpec._fields)
_definition_values = itemgetter(*Definition._fields)
_SPANS = frozenset({"jitter", "misfire_grace", "retry_delay", "timeout", "warn_after"})
_MOMENTS = frozenset({"start_time", "end_time"})
NO_SCHEDULE = ScheduleSpec("", "", None, None, "", 0, ())
_DEFAULTS = Definition("", "", "", [], {}, NO_SCHEDULE).stored()


def _native(name: str, value: Any) -> Any:
    if value is not None and name in _SPANS:
        return to_timedelta(value)
    return to_datetime(value) if value is not None and name in _MOMENTS else value


def _in_micros(value: Any) -> Any:
    if isinstance(value, timedelta):
        return span_to_micros(value)
    return to_micros(in_utc(value)) if isinstance(value, datetime) else value


def _readable(name: str, value: Any) -> Any:
    if value is not None and name in _SPANS:
        return format_duration(to_timedelta(value))
    return to_datetime(value).isoformat() if value is not None and name in _MOMENTS else value


def differs(value: Any, other: Any) -> bool:
    """To `==`, 1 is `True` and the order of a dict's keys does not count. In JSON, both matter."""
    return bool(value != other or (isinstance(value, list | dict) and repr(value) != repr(other)))


def changes_between(old: Definition | None, new: Definition | None) -> dict[str, list[Any]]:
    """`[old, new]` for each option that differs, fit for JSON and with secrets masked.

    No definition counts as all defaults.
    """
    before, after = old.stored() if old else _DEFAULTS, new.stored() if new else _DEFAULTS
    changes = {
        name: [old and _readable(name, was), new and _readable(name, now)]
        for name, was, now in zip(STORED_OPTIONS, before.values(), after.values(), strict=True)
        if differs(was, now)
    }
    if MAY_HOLD_SECRETS.isdisjoint(changes):
        return changes
    return masked_changes(changes, before["function"], after["function"])


def changed_options(clean: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not at their defaults, fit for JSON and for `read_options`."""
    return {name: _readable(name, value) for name, value in clean.items() if value != _DEFAULTS[name]}


def _routing(value: Any) -> dict[str, Any]:
    try:
        text = json.dumps({**value}, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise ValueError(_("Give a dict of JSON values.")) from None
    if "\\u0000" in text or "\\ud" in text:
        raise ValueError(_("Routing options may hold only ordinary text."))
    return dict(json.loads(values.line(_LONGEST_ROUTING)(text)))


read_key = values.line(200)
_READERS: dict[str, Callable[[Any], Any]] = {
    "name": values.line(200),
    "max_instances": values.limit,
    "overlap": values.one_of(*OVERLAP_POLICIES),
    "misfire": values.one_of(*MISFIRE_POLICIES),
    "misfire_grace": values.span(MILLISECOND),
    "retries": values.whole_number(0, 10_000),
    "retry_delay": values.span(0),
    "timeout": values.span(MILLISECOND),
    "isolated": values.flag,
    "fresh_process": values.flag,
    "critical": values.flag,
    "alert_after": values.whole_number(1),
    "warn_after": values.span(MILLISECOND),
    "routing": _routing,
    "queue": read_queue,
    "priority": values.whole_number(-100, 100),
}
_MAY_BE_NONE = {"max_instances", *(name for name in _READERS if _DEFAULTS[name] is None)}
_READ_ELSEWHERE = SCHEDULE_OPTIONS | {"key", "function", "args", "kwargs"}

_OTHER_SCHEDULERS = {"tz": "timezone", "run_date": "at", "eta": "at", "every": "interval", "crontab": "cron"}


def define(options: Mapping[str, Any]) -> Definition:
    """Validate `add`'s arguments. Raises `InvalidTask` with every fault found."""
    errors: dict[str, Any] = {}
    clean: dict[str, Any] = {}
    function = None
    try:
        function = registry.resolve(options.get("function"))
        clean["function"], options = function.path, with_defaults(function, options)
        clean["args"], clean["kwargs"] = function.check(options.get("args"), options.get("kwargs"))
    except InvalidTask as error:
        errors.update(error.error_dict)
    try:
        if not (key := read_key(options.get("key") or "")):
            raise ValueError(_("A task needs a key."))
    except ValueError as error:
        errors["key"] = str(error)
    clean |= read_options({n: value for n, value in options.items() if n not in _READ_ELSEWHERE}, errors)
    blank_zone = options.get("timezone") == ""  # A model has no other way to leave it out.
    try:
        clean["schedule"] = read_schedule({**options, "timezone": None} if blank_zone else options)
    except InvalidTask as error:
        errors.update(error.error_dict)
    if function:
        check_placement(function, clean, errors)
    if "misfire_grace" in clean and clean.get("misfire") != "skip":
        errors["misfire_grace"] = _('A grace applies only to misfire="skip".')
    if errors:
        raise InvalidTask(errors)
    clean["key"], clean["name"] = key, clean.get("name") or key
    return Definition(**clean)


def read_item(index: int, spec: Mapping[str, Any], read: Callable[[Mapping[str, Any]], T], call: str) -> T:
    """Read one of a batch of `call`'s arguments. An error says which it was."""
    if not isinstance(spec, Mapping):
        message = _("Item %(index)d is not a dict of %(call)s()'s arguments.")
        raise InvalidTask({"specs": message % {"index": index, "call": call}})
    try:
        return read(spec)
    except InvalidTask as error:
        key = storable(str(spec.get("key", "")).strip(), 1000)[:200]
        which = _("Item %(index)d (%(key)s):") if key else _("Item %(index)d:")
        raise error.prefixed(which % {"index": index, "key": key}) from None


def with_defaults(function: Function, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add the function's defaults. `None` counts as not given, except where it is a value of the option."""
    if not (defaults := function.defaults):
        return options
    given = {name: value for name, value in options.items() if value is not None or name in _MAY_BE_NONE}
    # The function's grace belongs to its own policy.
    left_out = ("misfire_grace",) if "misfire" in given else ()
    return {name: value for name, value in defaults.items() if name not in left_out} | given


def read_options(options: Mapping[str, Any], errors: dict[str, Any]) -> dict[str, Any]:
    """Validate the options that `_READERS` lists, and return them. Faults are added to `errors`."""
    clean: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _READERS:
            errors[str(name)] = _unknown_option(str(name))
        elif value is not None or name == "max_instances":
            try:
                clean[name] = _READERS[name](value)
            except ValueError as error:
                errors[name] = str(error)
    return clean


def is_task_option(name: str) -> bool:
    return name in _READERS or name in _READ_ELSEWHERE


def suggest_option(guess: str) -> str:
    return _("There is no such option. Did you mean %(guess)s?") % {"guess": guess}


def _unknown_option(name: str) -> str:
    known = [*_READERS, *_READ_ELSEWHERE]
    if guess := get_close_matches(_OTHER_SCHEDULERS.get(name, name.lower()), known, n=1):
        return suggest_option(guess[0])
    return _("There is no such option. Arguments for the function go in args or kwargs.")


def check_placement(function: Function, clean: dict[str, Any], errors: dict[str, Any]) -> None:
    """Refuse options that do not apply where the function runs, and add what the others imply."""
    runs_on = function.runs_on
    if routing := clean.get("routing"):
        try:
            if not runs_on:
                raise ValueError(_("Routing applies only to Celery and django.tasks tasks sent elsewhere."))
            check_routing(runs_on, function.target, routing)
        except ValueError as error:
            errors["routing"] = str(error)
    for name in ("timeout", "isolated", "fresh_process"):
        if runs_on and clean.get(name):
            errors[name] = _("This function runs on another engine's workers; set its limits there.")
    if "timeout" in clean or clean.get("fresh_process"):
        clean["isolated"] = True
