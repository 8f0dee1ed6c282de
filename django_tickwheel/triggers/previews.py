"""A schedule's coming instants, and what its calendars did to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import Micros, to_datetime

from .calendars import CalendarRules
from .moments import LAST_INSTANT, parse_moment, parse_zone
from .refusals import blame
from .schedule import Schedule
from .series import BrokenTrigger
from .spec import SCHEDULE_OPTIONS, ScheduleSpec, read_schedule

MOST_PREVIEWED = 10_000
MOST_EXCLUDED_DAYS = 366

FindCalendars: TypeAlias = Callable[[tuple[str, ...]], Sequence[CalendarRules]]


class Excluded(NamedTuple):
    """The first instant of a day that calendars left out or moved. Times are in the schedule's zone."""

    instant: datetime
    moved_to: datetime | None
    calendars: tuple[str, ...]


class Preview(NamedTuple):
    instants: list[datetime]
    excluded: list[Excluded]


def preview(
    count: int = 5,
    after: date | str | None = None,
    *,
    find_calendars: FindCalendars | None = None,
    **schedule: Any,
) -> list[datetime]:
    """The next instants of a task added at `after` (now by default), in the schedule's zone."""
    spec, start, calendars = _read(count, after, find_calendars, schedule)
    with _refusing_broken():
        subject = Schedule(spec, start, calendars)
        return [to_datetime(instant, subject.zone) for instant in _next_instants(subject, start, count)]


def preview_with_excluded(
    count: int = 5,
    after: date | str | None = None,
    *,
    find_calendars: FindCalendars | None = None,
    anchor: Micros | None = None,
    **schedule: Any,
) -> Preview:
    """Like `preview`, with the days up to its last instant on which calendars left out or moved one.

    A stored task whose trigger is unchanged keeps its phase by giving its `anchor`.
    """
    spec, start, calendars = _read(count, after, find_calendars, schedule)
    anchor = start if anchor is None else anchor
    with _refusing_broken():
        subject = Schedule(spec, anchor, calendars)
        instants = _next_instants(subject, start, count)
        # A moved instant may come from either side of the period that is shown.
        span = [start + 1, *instants[-1:], *([LAST_INSTANT] if len(instants) < count else [])]
        span += [source for at in instants[:1] + instants[-1:] for source in subject.placement.sources_of(at)]
        excluded = excluded_days(spec, anchor, calendars, min(span), max(span))
    return Preview([to_datetime(instant, subject.zone) for instant in instants], excluded)


def excluded_days(
    spec: ScheduleSpec, anchor: Micros, calendars: Sequence[CalendarRules], start: Micros, end: Micros
) -> list[Excluded]:
    """One entry for each day of [start, end] on which calendars leave out or move an instant; 366 at most.

    The cost follows the number of days, not of instants. Raises `BrokenTrigger` and `UnknownTrigger`.
    """
    subject = Schedule(spec, anchor, calendars)
    alone = {calendar.name: Schedule(spec, anchor, [calendar]) for calendar in calendars}
    return [
        Excluded(
            to_datetime(source, subject.zone),
            None if target is None else to_datetime(target, subject.zone),
            tuple(name for name in sorted(alone) if alone[name].displaces(source)),
        )
        for source, target in islice(subject.displaced(start, end), MOST_EXCLUDED_DAYS)
    ]


def _read(
    count: int, after: date | str | None, find_calendars: FindCalendars | None, schedule: Mapping[str, Any]
) -> tuple[ScheduleSpec, Micros, Sequence[CalendarRules]]:
    if unknown := sorted(schedule.keys() - SCHEDULE_OPTIONS):
        raise InvalidTask(dict.fromkeys(unknown, _("This is not an option of a schedule.")))
    if type(count) is not int or not 0 <= count <= MOST_PREVIEWED:
        raise InvalidTask({"count": _("Give a whole number from 0 to 10,000.")})
    spec = read_schedule(schedule)
    with blame("after"):
        start = parse_moment(datetime.now(UTC) if after is None else after, parse_zone(spec.timezone))
    calendars = find_calendars(spec.exclude) if find_calendars and spec.exclude else ()
    if missing := sorted(set(spec.exclude) - {calendar.name for calendar in calendars}):
        raise InvalidTask({"exclude": _("No such calendar: %(names)s.") % {"names": ", ".join(missing)}})
    return spec, start, calendars


def _next_instants(schedule: Schedule, after: Micros, count: int) -> list[Micros]:
    return list(islice(schedule.walk(schedule.next_after(after)), count))


@contextmanager
def _refusing_broken() -> Iterator[None]:
    try:
        yield
    except BrokenTrigger as error:
        raise InvalidTask({"trigger": str(error)}) from error
