"""Time zones as other schedulers store them, and where their clocks change."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_tickwheel.triggers import parse_zone
from django_tickwheel.triggers.wall_clock import DAY_SECONDS, clock_change, wall_at


def named_zone(zone: object) -> ZoneInfo:
    if isinstance(zone, timezone) and str(zone).startswith(("UTC+", "UTC-")):
        hours, rest = divmod(zone.utcoffset(None), timedelta(hours=1))
        if not rest:
            return parse_zone(f"Etc/GMT{-hours:+}")  # In these names, a plus sign means west of Greenwich.
    return parse_zone(zone)


@lru_cache(maxsize=1024)
def changing_hours(zone: ZoneInfo, year: int) -> frozenset[int]:
    """The hours of the day that the clocks skip or repeat in this year or the next."""
    start, hours = int(datetime(year, 1, 1, tzinfo=UTC).timestamp()), set[int]()
    for day in range(start, start + 731 * DAY_SECONDS, DAY_SECONDS):
        if wall_at(day + DAY_SECONDS, zone) - wall_at(day, zone) != DAY_SECONDS:
            change = clock_change(day, day + DAY_SECONDS, zone)
            low, high = sorted((wall_at(change - 1, zone) + 1, wall_at(change, zone)))
            hours.update(wall // 3600 % 24 for wall in range(low, high, 900))
    return frozenset(hours)


def clock_change_differences(hours: Collection[int], zone: ZoneInfo, now: datetime) -> list[str]:
    if changing_hours(zone, now.year).isdisjoint(hours):
        return []
    return [
        f"It is due in an hour that the clocks in {zone} skip or repeat. On those nights it follows "
        "Tickwheel's daylight-saving rule, so a run may be added, moved or dropped."
    ]
