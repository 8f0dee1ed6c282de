"""Time as whole microseconds since 1970 UTC: exact, cheap to compare and free of daylight-saving folds."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypeAlias

from django.conf import settings
from django.utils import timezone

Micros: TypeAlias = int

MILLISECOND: Micros = 1_000
SECOND: Micros = 1_000_000
MINUTE: Micros = 60 * SECOND

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_micros(moment: datetime) -> Micros:
    """`moment` must be aware."""
    return (moment - EPOCH) // _MICROSECOND


def to_datetime(instant: Micros, zone: tzinfo = UTC) -> datetime:
    return (EPOCH + timedelta(0, 0, instant)).astimezone(zone)


def to_datetime_or_none(instant: Micros | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)


def in_utc(moment: datetime) -> datetime:
    """A naive time is in `TIME_ZONE`, as it is everywhere in Django."""
    if timezone.is_naive(moment):
        moment = timezone.make_aware(moment, timezone.get_default_timezone())
    return moment.astimezone(UTC)


def as_project_time(moment: datetime) -> datetime:
    """As models give it: naive in `TIME_ZONE` where the project has `USE_TZ = False`."""
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def span_to_micros(span: timedelta) -> Micros:
    return span // _MICROSECOND


def to_timedelta(span: Micros) -> timedelta:
    return timedelta(0, 0, span)
