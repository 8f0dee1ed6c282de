"""What the schedule in a form comes to."""

from collections.abc import Mapping
from typing import Any

from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import in_utc, to_datetime, to_micros
from django_tickwheel.models import PeriodicTask
from django_tickwheel.triggers import (
    SCHEDULE_OPTIONS,
    describe,
    parse_moment,
    parse_zone,
    preview_with_excluded,
    read_schedule,
)


def preview_of(options: Mapping[str, Any], task: PeriodicTask) -> dict[str, Any]:
    """`task` is as stored, or new. Raises `InvalidTask`."""
    schedule = {name: value for name, value in options.items() if name in SCHEDULE_OPTIONS}
    spec = read_schedule(schedule)
    start = task.start_time and to_micros(in_utc(task.start_time))
    same = (spec.trigger, spec.trigger_config, spec.start_time) == (task.trigger, task.trigger_config, start)
    counts_from_anchor = spec.trigger == "interval" or (
        spec.trigger == "rrule" and spec.timezone == task.timezone
    )
    anchor = task.anchor if same and counts_from_anchor else None  # An unchanged trigger keeps its phase.
    past = spec.trigger == "date" and parse_moment(spec.trigger_config, parse_zone("UTC")) <= current_time()
    follows_runs = spec.trigger == "repeat_after"
    return {
        "words": describe(spec),
        "instants": []
        if past or (same and follows_runs)
        else preview_with_excluded(
            1 if follows_runs else 5,
            to_datetime(current_time()),
            find_calendars=lambda names: list(scheduler.storage.calendars.find(names).values()),
            anchor=anchor,
            **schedule,
        ).instants,
        "at_once": past and not (same and task.served_at),
        "follows_runs": follows_runs,
    }
