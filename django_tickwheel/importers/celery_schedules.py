"""Celery's kinds of schedule as triggers."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from django_tickwheel.importers.celery_crontab import read_crontab
from django_tickwheel.importers.entry import Entry
from django_tickwheel.importers.patterns import trigger_for
from django_tickwheel.importers.zones import changing_hours, clock_change_differences

CRONTAB_FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
SOLAR = "Tickwheel has no solar trigger. Write a Trigger subclass for it."

_DAY = timedelta(days=1)


def use_crontab(entry: Entry, fields: list[str], zone: ZoneInfo, now: datetime) -> None:
    pattern = read_crontab(*fields)
    option, text = trigger_for(pattern)
    entry.options |= {option: text, "timezone": zone.key}
    entry.differences += clock_change_differences(pattern.hours, zone, now)


def first_after(last_run: datetime, step: timedelta, zone: ZoneInfo) -> datetime:
    """Celery adds an interval to the wall time in its own zone."""
    return (last_run.astimezone(zone) + step).astimezone(UTC)


def use_interval(
    entry: Entry, step: timedelta, first: datetime | None, zone: ZoneInfo, now: datetime
) -> None:
    entry.options |= {"start_time": first, "timezone": zone.key}
    clocks_change = changing_hours(zone, now.year)
    if clocks_change and first and step >= _DAY and not step % _DAY:
        entry.options["rrule"] = f"FREQ=DAILY;INTERVAL={step.days}"
        hour = first.astimezone(zone).hour
        # The hour after a gap is where Celery has put a first run that fell into it.
        entry.differences += clock_change_differences({hour, (hour - 1) % 24}, zone, now)
        return
    entry.options["interval"] = step
    if clocks_change:
        entry.differences.append(
            f"It counts elapsed time. Celery counted on the wall clock, so slipped when the clocks in {zone} "
            "changed."
        )
