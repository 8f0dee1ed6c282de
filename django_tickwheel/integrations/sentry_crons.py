"""Check-ins for Sentry's cron monitors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from hashlib import blake2s
from itertools import groupby
from math import ceil
from typing import Any

import sentry_sdk
from django.utils.text import slugify
from sentry_sdk.crons import capture_checkin

from django_tickwheel.engine.middleware import Failure
from django_tickwheel.executors.context import CurrentRun, active_call
from django_tickwheel.instants import SECOND, to_datetime
from django_tickwheel.triggers import ScheduleSpec, cron_syntax, parse_duration

_LONGEST_SLUG = 50


class CronMonitors:
    """An instant has one check-in, however many attempts it takes. Its last attempt decides how it ends."""

    needs_schedule = True

    def slug(self, key: str) -> str | None:
        """The name of this task's monitor, or `None` for it to have none."""
        if re.fullmatch(rf"(?!\d+$)[a-z0-9]([a-z0-9_-]{{0,{_LONGEST_SLUG - 2}}}[a-z0-9])?", key):
            return key
        # The digest keeps apart keys that differ only in what a slug cannot hold.
        words = slugify(re.sub(r"\W+", "-", key))[: _LONGEST_SLUG - 9].rstrip("-_")
        return f"{words or 'task'}-{blake2s(key.encode(), digest_size=4).hexdigest()}"

    def options(self, key: str) -> dict[str, Any]:
        """Further settings of this task's monitor, such as `max_runtime`."""
        return {}

    @contextmanager
    def around(self, run: CurrentRun) -> Iterator[None]:
        call = active_call.get()
        instant = run.key, call.details.schedule if call else None, run.first_attempt_id, run.scheduled_for
        if run.attempt == 1:
            self._check_in("in_progress", *instant)
        try:
            yield
        except SystemExit as error:  # This is how a management command may succeed.
            if not run.is_failure(error):
                self._check_in("ok", *instant)
            raise
        self._check_in("ok", *instant)

    def after_failure(self, failure: Failure) -> None:
        """Only the node knows that no retry follows, and it also knows of runs that were killed."""
        run, definition = failure
        if definition and run.task_id:
            first_id, instant = run.first_attempt_id or run.id, to_datetime(run.scheduled_for)
            self._check_in("error", run.key, definition.schedule, first_id, instant)

    def _check_in(
        self, status: str, key: str, spec: ScheduleSpec | None, first_id: int, instant: datetime
    ) -> None:
        if spec and (config := monitor_config(spec)) and (slug := self.slug(key)):
            # Whichever process ends the check-in comes to the same id.
            identity = repr((sentry_sdk.get_client().options.get("environment"), slug, first_id, instant))
            check_in_id = blake2s(identity.encode(), digest_size=16).hexdigest()
            settings: Any = config | self.options(key)
            capture_checkin(slug, check_in_id, status, monitor_config=settings)


def monitor_config(spec: ScheduleSpec) -> dict[str, Any] | None:
    """Returns `None` if Sentry cannot express the schedule, and so would expect runs at the wrong times."""
    if spec.exclude or spec.end_time is not None:
        return None
    if spec.trigger == "cron" and (crontab := _crontab(spec.trigger_config)):
        schedule: dict[str, Any] = {"type": "crontab", "value": crontab}
    elif spec.trigger == "interval":
        minutes, rest = divmod(parse_duration(spec.trigger_config), timedelta(minutes=1))
        if rest:
            return None
        schedule = {"type": "interval", "value": minutes, "unit": "minute"}
    else:
        return None
    margin = 1 + ceil(spec.jitter / (60 * SECOND))
    return {"schedule": schedule, "timezone": spec.timezone, "checkin_margin": margin}


def _crontab(text: str) -> str | None:
    second, minute, hour, day, month, weekday, year = cron_syntax.split_fields(text.lower())
    if year != "*" or not second.isdigit():
        return None
    try:
        fields = [
            _in_numbers(cron_syntax.MINUTE, minute),
            _in_numbers(cron_syntax.HOUR, hour),
            "L" if day == "l" else _in_numbers(cron_syntax.DAY, day),
            _in_numbers(cron_syntax.MONTH, month),
            _in_numbers(cron_syntax.WEEKDAY, weekday),
        ]
    except ValueError:  # It has a term such as "15W" or "fri#2".
        return None
    return " ".join(fields)


def _in_numbers(field: cron_syntax.Field, text: str) -> str:
    """Spell a field in numbers, as not every cron reads long names or ranges that wrap around."""
    if re.fullmatch(r"\*(/\d+)?", text):
        return text
    # Consecutive values all differ from their positions by the same amount.
    stretches = groupby(enumerate(field.values(text)), lambda pair: pair[1] - pair[0])
    spans = [[value for _, value in stretch] for _, stretch in stretches]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
