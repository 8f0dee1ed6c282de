"""The ends of a report's period, as people give them."""

import re
from datetime import date, datetime, timedelta
from typing import Any

from django.utils import timezone

from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import Micros, span_to_micros, to_datetime, to_micros
from django_tickwheel.triggers import parse_duration, parse_moment

_STARTS_WITH_A_YEAR = re.compile(r"\s*\d{4}-")


def past_moment(when: Any) -> datetime:
    """Reads a datetime, a date or ISO text in the current time zone. A duration means that long ago."""
    if _is_moment(when):
        return to_datetime(parse_moment(when, timezone.get_current_timezone()))
    return to_datetime(max(0, current_time() - span_to_micros(parse_duration(when))))


def is_whole_days(when: Any) -> bool:
    return not _is_moment(when) and not parse_duration(when) % timedelta(days=1)


def days_around(instant: Micros, days: int = 1) -> tuple[Micros, Micros]:
    """The start and end of the instant's day in `TIME_ZONE`, or of its fixed stretch of so many days."""
    zone = timezone.get_default_timezone()
    number = to_datetime(instant, zone).toordinal()
    first = datetime.fromordinal(number - number % days).replace(tzinfo=zone)
    start, end, beyond = (to_micros(first + timedelta(n * days)) for n in range(3))
    # Where clocks go back over midnight, a date returns after its day has ended.
    return (start, end) if instant < end else (end, beyond)


def _is_moment(when: Any) -> bool:
    return isinstance(when, date) or bool(isinstance(when, str) and _STARTS_WITH_A_YEAR.match(when))
