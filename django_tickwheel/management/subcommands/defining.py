"""`add`, `enqueue` and `preview`. Values go to the scheduler as typed, and it says what is wrong."""

import json
from argparse import ArgumentParser, BooleanOptionalAction
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from django_tickwheel import scheduler, triggers, values
from django_tickwheel.api import operations
from django_tickwheel.errors import InvalidTask
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.subcommands.records import task_record
from django_tickwheel.management.subcommands.waiting import QueuesOneRun, add_wait_options
from django_tickwheel.management.terminal import cell, printable

_SCHEDULE = {
    "at": "once, at a time such as '2030-03-01 09:00'",
    "interval": "on a fixed grid, such as 15m",
    "repeat_after": "this long after each run ends",
    "cron": "such as '0 9 * * mon-fri'",
    "rrule": "an RFC 5545 rule, counted from --start-time",
    "trigger": "a registered trigger's type name",
    "trigger_config": "that trigger's configuration",
    "start_time": "no instant before this",
    "end_time": "no instant after this",
    "timezone": "such as Europe/Berlin (default: TIME_ZONE)",
    "jitter": "put each start off by up to this long",
    "exclude": "calendar names, with commas between",
    "on_excluded": "skip (default), next or previous working day, or recount a rule's BYSETPOS",
}
_POLICIES = {
    "name": "shown in the admin (default: the key)",
    "max_instances": "runs at once; 0 is unlimited (default: 1)",
    "overlap": "skip (default), queue, queue_one or replace",
    "misfire": "once (default), skip or all",
    "misfire_grace": "with --misfire skip (default: 60s)",
    "alert_after": "failures in a row that raise an alert",
}
_EACH_RUN = {
    "queue": "a declared queue (default: default)",
    "priority": "from -100 to 100; higher starts first (default: 0)",
    "retries": "further attempts after a failure",
    "retry_delay": "before the first retry (default: 10s)",
    "timeout": "kill a run after this long",
    "warn_after": "raise an alert if a run goes on this long (default: 1h)",
}
_SWITCHES = {
    "isolated": "run in a process of its own",
    "fresh_process": "run in a new process each time",
    "critical": "alert when it keeps failing",
}
_JOB_TIME = {"at": "not before this time", "delay": "not before this long from now"}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add_options(parser: ArgumentParser, title: str, helps: Mapping[str, str]) -> None:
    group = parser.add_argument_group(title)
    for name, text in helps.items():
        group.add_argument(_flag(name), metavar="VALUE", help=text)


def _given(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options[name] is not None}


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"This is not JSON: {error}.") from error


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError("Write NAME=VALUE.")
    return name.strip(), value


def _add_call_options(parser: ArgumentParser) -> None:
    """Add the options that tasks and jobs have in common."""
    option, as_json = parser.add_argument, checked(_json)
    option("function", help="a registered function's path; its @register defaults apply to flags left out")
    # Django takes the name `args` for itself.
    args = parser.add_mutually_exclusive_group().add_argument
    args("--arg", dest="positional", action="append", metavar="VALUE", help="an argument; repeatable")
    args("--args", dest="positional", type=as_json, metavar="JSON", help="all of them, as a list")
    kwargs = parser.add_mutually_exclusive_group().add_argument
    kwargs("--kwarg", type=checked(_pair), action="append", metavar="NAME=VALUE", help="repeatable")
    kwargs("--kwargs", type=as_json, metavar="JSON", help="all keyword arguments, as an object")
    option("--routing", type=as_json, metavar="JSON", help="for Celery and django.tasks")
    for name, text in _SWITCHES.items():
        option(_flag(name), action=BooleanOptionalAction, help=text)
    _add_options(parser, "each run", _EACH_RUN)


def _given_call(options: Mapping[str, Any]) -> dict[str, Any]:
    """A flag that was left out is not passed on, so that the function's own default applies."""
    for name, count in Counter(name for name, _value in options["kwarg"] or ()).items():
        if count > 1:
            raise InvalidTask({"kwargs": f"{name} is given twice. For a list, use --kwargs."})
    return {
        "args": options["positional"],
        "kwargs": dict(options["kwarg"]) if options["kwarg"] else options["kwargs"],
        **_given(options, ["function", "routing", *_SWITCHES, *_EACH_RUN]),
    }


class Add(Subcommand):
    """Add a task."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("key")
        parser.add_argument("--replace", action="store_true", help="redefine the task if the key is taken")
        parser.add_argument("--paused", action="store_true", help="store it paused")
        _add_call_options(parser)
        _add_options(parser, "schedule", _SCHEDULE)
        _add_options(parser, "policies", _POLICIES)

    def handle(self) -> None:
        options = self.options
        spec = _given_call(options) | _given(options, [*_SCHEDULE, *_POLICIES])
        save = scheduler.reset if options["replace"] else scheduler.add
        task = save(options["key"], paused=options["paused"], **spec)
        next_run = f"Next run: {cell(task.next_run_at)}." if task.next_run_at else f"It is {task.state}."
        self.console.answer(task_record(task), printable(f"Saved {task.key}: {task.schedule}. {next_run}"))


class Enqueue(QueuesOneRun):
    """Queue a job: one run of a function, with no task."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        _add_call_options(parser)
        _add_options(parser, "when", _JOB_TIME)
        add_wait_options(parser)

    def handle(self) -> None:
        job = scheduler.enqueue(**_given_call(self.options), **_given(self.options, _JOB_TIME))
        due = f" It is due at {cell(job.scheduled_for)}." if _given(self.options, _JOB_TIME) else ""
        self.report(job, f"Queued run {job.id} of {job.function} in the queue {job.queue}.{due}")


class Preview(Subcommand):
    """Show a schedule in words, with its next instants. Nothing is stored."""

    needs_database = False

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--count", type=checked(values.whole_number(0)), default=5, help="(default: 5)")
        parser.add_argument("--after", metavar="TIME", help="(default: now)")
        _add_options(parser, "schedule", _SCHEDULE)

    def handle(self) -> None:
        schedule = _given(self.options, _SCHEDULE)
        count = self.options["count"]
        instants, excluded = operations.preview_with_excluded(count, self.options["after"], schedule)
        words = triggers.describe(triggers.read_schedule(schedule))
        lines = [_moment(instant) for instant in instants]
        if len(instants) < count:
            lines.append("No further instant.")
        if excluded:
            lines += ["", "Excluded (the first instant of each day):", *map(_excluded_line, excluded)]
        record: dict[str, Any] = {"schedule": words, "instants": instants}
        if "exclude" in schedule:
            record["excluded"] = [each._asdict() for each in excluded]
        self.console.answer(record, printable(words), "\n".join(lines))


def _moment(instant: datetime) -> str:
    return f"{instant:%a} {instant.isoformat(' ')}"


def _excluded_line(excluded: triggers.Excluded) -> str:
    fate = f"moved to {_moment(excluded.moved_to)}" if excluded.moved_to else "left out"
    return printable(f"{_moment(excluded.instant)} {fate} ({', '.join(excluded.calendars)})")
