"""The ends of a report's period, as people give them."""

import re
from datetime import date, datetime
from typing import Any

from django.utils import timezone

from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import span_to_micros, to_datetime
from django_tickwheel.triggers import parse_duration, parse_moment

_STARTS_WITH_A_YEAR = re.compile(r"\s*\d{4}-")


def past_moment(when: Any) -> datetime:
    """A datetime, a date or ISO text in the current time zone, or else that long ago."""
    if isinstance(when, date) or (isinstance(when, str) and _STARTS_WITH_A_YEAR.match(when)):
        return to_datetime(parse_moment(when, timezone.get_current_timezone()))
    return to_datetime(max(0, current_time() - span_to_micros(parse_duration(when))))
