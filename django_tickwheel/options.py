"""The options of tasks and jobs, for type checkers. `engine.definition` validates them."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta, tzinfo
from typing import Any, TypedDict

from django_tickwheel.triggers import Trigger

Duration = timedelta | str | float
Moment = date | str


class JobOptions(TypedDict, total=False):
    """The options that apply to a single run, and so to a job as well as a task."""

    queue: str | None
    priority: int | None
    retries: int | None
    retry_delay: Duration | None
    timeout: Duration | None
    isolated: bool | None
    fresh_process: bool | None
    critical: bool | None
    warn_after: Duration | None
    routing: Mapping[str, Any] | None


class DefaultOptions(JobOptions, total=False):
    """The options for which `@register` can give a function defaults."""

    max_instances: int | None
    overlap: str | None
    misfire: str | None
    misfire_grace: Duration | None
    alert_after: int | None


class ScheduleOptions(TypedDict, total=False):
    at: Moment | None
    interval: Duration | None
    repeat_after: Duration | None
    cron: str | None
    rrule: str | None
    trigger: Trigger | str | None
    trigger_config: str | None
    start_time: Moment | None
    end_time: Moment | None
    timezone: tzinfo | str | None
    jitter: Duration | None
    exclude: Iterable[str] | None
    on_excluded: str | None


class TaskOptions(ScheduleOptions, DefaultOptions, total=False):
    name: Any  # It may be a lazy translation.
    args: Iterable[Any] | None
    kwargs: Mapping[str, Any] | None
