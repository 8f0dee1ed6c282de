from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import to_datetime

from .calendars import CalendarRules
from .moments import parse_moment, parse_zone
from .refusals import blame
from .schedule import Schedule
from .series import BrokenTrigger
from .spec import SCHEDULE_OPTIONS, read_schedule

MOST_PREVIEWED = 10_000


def preview(
    count: int = 5,
    after: date | str | None = None,
    *,
    find_calendars: Callable[[tuple[str, ...]], Sequence[CalendarRules]] | None = None,
    **schedule: Any,
) -> list[datetime]:
    """The next instants of a task added at `after` (now by default), in the schedule's zone."""
    if unknown := sorted(schedule.keys() - SCHEDULE_OPTIONS):
        raise InvalidTask(dict.fromkeys(unknown, _("This is not an option of a schedule.")))
    if type(count) is not int or not 0 <= count <= MOST_PREVIEWED:
        raise InvalidTask({"count": _("Give a whole number from 0 to 10,000.")})
    spec = read_schedule(schedule)
    zone = parse_zone(spec.timezone)
    with blame("after"):
        start = parse_moment(datetime.now(UTC) if after is None else after, zone)
    calendars = find_calendars(spec.exclude) if find_calendars and spec.exclude else ()
    if missing := sorted(set(spec.exclude) - {calendar.name for calendar in calendars}):
        raise InvalidTask({"exclude": _("No such calendar: %(names)s.") % {"names": ", ".join(missing)}})

    instants: list[datetime] = []
    try:
        next_after = Schedule(spec, start, calendars).next_after
        instant: int | None = start
        while len(instants) < count and instant is not None:
            if (instant := next_after(instant)) is not None:
                instants.append(to_datetime(instant, zone))
    except BrokenTrigger as error:
        raise InvalidTask({"trigger": str(error)}) from error
    return instants
