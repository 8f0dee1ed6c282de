"""The next runs of the schedule in a form, and what about them might surprise."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import in_utc, to_datetime, to_micros
from django_tickwheel.models import PeriodicTask
from django_tickwheel.templatetags.tickwheel_admin import dates_in_order
from django_tickwheel.triggers import (
    Excluded,
    describe,
    parse_moment,
    parse_zone,
    preview_with_excluded,
    read_schedule,
)

_SHOWN = 5


class Preview:
    def __init__(self, options: Mapping[str, Any], task: PeriodicTask) -> None:
        """`task` is as stored, or new. Raises `InvalidTask`."""
        self.spec = spec = read_schedule(options)
        start = task.start_time and to_micros(in_utc(task.start_time))
        same_trigger = (spec.trigger, spec.trigger_config) == (task.trigger, task.trigger_config)
        same = same_trigger and spec.start_time == start
        counts_from_anchor = spec.trigger == "interval" or (
            spec.trigger == "rrule" and spec.timezone == task.timezone
        )
        anchor = task.anchor if same and counts_from_anchor else None  # An unchanged trigger keeps its phase.

        now = current_time()
        at = parse_moment(spec.trigger_config, parse_zone("UTC")) if spec.trigger == "date" else None
        self.words = dates_in_order(describe(spec))
        self.follows_runs = spec.trigger == "repeat_after"
        after = to_datetime(now if at is None else max(0, min(now, at - 1)))
        instants, excluded = preview_with_excluded(
            1 if self.follows_runs else _SHOWN,
            after,
            find_calendars=lambda names: list(scheduler.storage.calendars.find(names).values()),
            anchor=anchor,
            **options,
        )
        self.never = not instants
        past = bool(instants) and to_micros(instants[0]) <= now
        self.more_excluded = len(excluded) > _SHOWN
        rows = [*excluded[:_SHOWN], *(Excluded(instant, None, ()) for instant in instants)]
        rows.sort(key=lambda row: to_micros(row.instant))
        self.rows = [] if past or (same and self.follows_runs) else rows
        self.done = past and same_trigger and bool(task.served_at)

        self.surprise = ""
        if past and not same_trigger:
            self.surprise = _("That time has passed, so the task would run as soon as it is saved.")
        elif at is not None and not same_trigger and task.trigger == "date" and task.state == "finished":
            self.surprise = _("This task has finished. With this change it would run again.")


def why_never(options: Mapping[str, Any], task: PeriodicTask) -> dict[str, list[str]]:
    """Blames the option without which the schedule would run, or else the trigger."""
    reasons = {
        "exclude": _("This task would never run: all of its times fall on days off."),
        "end_time": _("This task would never run: none of its times is between now and this end."),
    }
    for name, reason in reasons.items():
        with suppress(InvalidTask):
            if options[name] and not Preview({**options, name: None}, task).never:
                return {name: [reason]}
    return {"trigger_config": [_("This task would never run: none of its times is still to come.")]}
