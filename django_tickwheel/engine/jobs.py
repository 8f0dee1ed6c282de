"""A job is a run with no task. Its own row holds its arguments and options."""

import json
from collections.abc import Iterable, Mapping, Sized
from functools import lru_cache, partial
from typing import Any, NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _

from django_tickwheel import values
from django_tickwheel.engine.definition import (
    NO_SCHEDULE,
    Definition,
    changed_options,
    check_placement,
    is_task_option,
    read_item,
    read_options,
    suggest_option,
    with_defaults,
)
from django_tickwheel.engine.run import DEFAULT_QUEUE, JOB, Payload, Run, RunGroup
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import Function, registry
from django_tickwheel.functions.function import JOB_OPTIONS
from django_tickwheel.functions.limits import compact_json
from django_tickwheel.instants import Micros
from django_tickwheel.language import in_english
from django_tickwheel.triggers import parse_moment

MOST_JOBS = 100_000
_MOST_MEGABYTES = 100

_OWN_NAMES = frozenset({"function", "args", "kwargs", "at", "delay"})
# Other libraries have these names for a job's options.
_OTHER_NAMES = {"eta": "at", "run_after": "at", "countdown": "delay", "queue_name": "queue"}
_read_delay = values.span(0)
_KnownOptions = dict[tuple[Function | None, str], tuple[RunGroup, str]]


class Job(NamedTuple):
    """What `enqueue` was given, validated."""

    group: RunGroup
    args: str  # These three are JSON text.
    kwargs: str
    options: str
    at: Micros | None
    delay: Micros

    def as_run(self, now: Micros, meta: str | None) -> Run:
        """The job's ready run. A job that is dated back still waits behind those that were there first."""
        instant = now + self.delay if self.at is None else self.at
        run = Run(None, key_of(self.group), self.group, instant, max(instant, now))
        run.origin, run.payload = JOB, Payload(self.args, self.kwargs, self.options, meta)
        run.make_ready(now)
        return run


def key_of(group: RunGroup) -> str:
    """Wherever a task's key is shown, a job shows its function's path."""
    return group.function[-200:]


def define_job(
    given: Mapping[str, Any], function: Function | None = None, known: _KnownOptions | None = None
) -> Job:
    """Validate `enqueue`'s arguments. Raises `InvalidTask` with every fault found.

    The jobs of one batch mostly have the same options, which `known` spares it from reading again.
    """
    errors: dict[str, Any] = {}
    at, delay = _read_time(given, errors)
    try:
        function = function or registry.resolve(given.get("function"))
        args, kwargs = function.check(given.get("args"), given.get("kwargs"))
    except InvalidTask as error:
        errors.update(error.error_dict)
    options = {name: value for name, value in given.items() if name not in _OWN_NAMES}
    known = {} if known is None else known
    if (key := (function, repr(options))) not in known:
        known[key] = _read_job_options(function, options, errors)
    if errors:
        raise InvalidTask(errors)
    group, text = known[key]
    args_text, kwargs_text = compact_json(args) if args else "[]", compact_json(kwargs) if kwargs else "{}"
    return Job(group, args_text, kwargs_text, text, at, delay)


def _read_job_options(
    function: Function | None, options: Mapping[str, Any], errors: dict[str, Any]
) -> tuple[RunGroup, str]:
    """Returns the job's group, and its other options as JSON text. Faults are added to `errors`."""
    for name in options.keys() - JOB_OPTIONS:
        errors[str(name)] = _not_an_option(str(name))
    if function:
        options = with_defaults(function, options)
    clean = read_options({name: options[name] for name in JOB_OPTIONS if name in options}, errors)
    if function:
        check_placement(function, clean, errors)
    queue, priority = clean.pop("queue", DEFAULT_QUEUE), clean.pop("priority", 0)
    group = RunGroup(queue, priority, function.path if function else "", clean.get("isolated", False))
    return group, compact_json(changed_options(clean))


def define_jobs(specs: Iterable[Mapping[str, Any]]) -> list[Job]:
    """Validate a batch. Raises `InvalidTask` for the first bad job, or as soon as there are too many."""
    if isinstance(specs, Mapping | str) or not isinstance(specs, Iterable):
        raise InvalidTask({"specs": _("Give a list of dicts of enqueue()'s arguments.")})
    too_large = _("One batch is limited to %(jobs)s jobs and %(size)d MB of arguments. Split it.")
    refusal = InvalidTask({"specs": too_large % {"jobs": f"{MOST_JOBS:,}", "size": _MOST_MEGABYTES}})
    if isinstance(specs, Sized) and len(specs) > MOST_JOBS:
        raise refusal
    jobs, size, define = [], 0, partial(define_job, known={})
    for index, spec in enumerate(specs):  # A generator may reuse its objects, so each is read as it comes.
        jobs.append(job := read_item(index, spec, define, "enqueue"))
        size += len(job.args.encode()) + len(job.kwargs.encode())
        if index >= MOST_JOBS or size > _MOST_MEGABYTES * 1024**2:
            raise refusal
    return jobs


@lru_cache(maxsize=1024)
def job_definition(group: RunGroup, options: str | None) -> Definition:
    """A stored job's options, in the form that a task has them. Raises `InvalidTask` if they are damaged."""
    errors: dict[str, Any] = {}
    with in_english():  # The damage is stored as the job's reason.
        try:
            clean = read_options(dict(json.loads(options or "{}")), errors)
        except (TypeError, ValueError):
            raise InvalidTask({"options": _("They are not a JSON object.")}) from None
    if errors:
        raise InvalidTask(errors)
    key = key_of(group)
    return Definition(key, key, args=[], kwargs={}, schedule=NO_SCHEDULE, **(clean | group._asdict()))


def _read_time(given: Mapping[str, Any], errors: dict[str, Any]) -> tuple[Micros | None, Micros]:
    at, delay = given.get("at"), given.get("delay")
    try:
        if at is not None and delay is not None:
            raise ValueError(_("Give either at or delay, not both."))
        if at is not None:
            return parse_moment(at, timezone.get_default_timezone()), 0
        return None, 0 if delay is None else _read_delay(delay)
    except ValueError as error:
        errors["delay" if at is None else "at"] = str(error)
        return None, 0


def _not_an_option(name: str) -> str:
    if name in _OTHER_NAMES:
        return suggest_option(_OTHER_NAMES[name])
    if is_task_option(name):
        return _("A job runs once and has no key. For this option, use scheduler.add().")
    return _("A job's options are %(names)s. Arguments for the function go in args or kwargs.") % {
        "names": ", ".join(JOB_OPTIONS)
    }
