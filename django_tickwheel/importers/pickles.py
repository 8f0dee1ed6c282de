"""APScheduler's pickled jobs, loaded without importing or running anything that they name."""

import pickle
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from io import BytesIO
from typing import Any, ClassVar, NamedTuple
from uuid import UUID

from django_tickwheel.importers.entry import expect
from django_tickwheel.importers.pickle_bounds import check_bounds
from django_tickwheel.triggers import parse_zone

_APSCHEDULER_CLASSES = {
    "cron": "CronTrigger",
    "cron.fields": "BaseField WeekField DayOfMonthField DayOfWeekField MonthField",
    "cron.expressions": "AllExpression RangeExpression MonthRangeExpression WeekdayRangeExpression "
    "WeekdayPositionExpression LastDayOfMonthExpression",
    "interval": "IntervalTrigger",
    "calendarinterval": "CalendarIntervalTrigger",
    "date": "DateTrigger",
    "combining": "AndTrigger OrTrigger",
}


class StandIn:
    """Holds the state of one of APScheduler's objects."""

    kind: ClassVar[str]
    state: dict[str, Any] = {}

    def __setstate__(self, state: object) -> None:
        self.state = expect(state, dict)


class _Maker(NamedTuple):
    """A function whose attributes a pickle cannot set."""

    make: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.make(*args)


class _NotAllowed(pickle.UnpicklingError):
    pass


_ZONE = _Maker(lambda key, from_cache=True: parse_zone(key))


def _attribute(owner: object, name: object) -> _Maker:
    """A ZoneInfo is pickled as `getattr(ZoneInfo, "_unpickle")(key, from_cache)`."""
    if owner is not _ZONE or name != "_unpickle":
        raise _NotAllowed("getattr")
    return _ZONE


def _pytz_zone(key: str, offset: int | None = None, *rest: object) -> tzinfo:
    """pytz keeps the offset of a time in its zone object."""
    return parse_zone(key) if offset is None else timezone(timedelta(seconds=offset), key)


_ALLOWED: dict[str, Any] = {
    **{f"datetime.{each.__name__}": each for each in (date, datetime, time, timedelta, timezone)},
    "decimal.Decimal": Decimal,
    "uuid.UUID": UUID,
    "builtins.getattr": _Maker(_attribute),
    "__builtin__.getattr": _Maker(_attribute),
    "_codecs.encode": _Maker(lambda text, encoding: str.encode(text, "latin-1")),  # bytes in protocol 2
    "zoneinfo.ZoneInfo": _ZONE,
    "zoneinfo.ZoneInfo._unpickle": _ZONE,
    "backports.zoneinfo.ZoneInfo": _ZONE,
    "pytz._p": _Maker(_pytz_zone),
    "pytz._UTC": _Maker(lambda: UTC),
    "pytz.FixedOffset": _Maker(lambda minutes: timezone(timedelta(minutes=minutes))),
    **{
        f"apscheduler.triggers.{module}.{name}": type(name, (StandIn,), {"kind": name})
        for module, names in _APSCHEDULER_CLASSES.items()
        for name in names.split()
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _ALLOWED[f"{module}.{name}"]
        except KeyError:
            raise _NotAllowed(f"{module}.{name}") from None


def load_job(data: bytes) -> dict[str, Any]:
    try:
        check_bounds(data)
        # Inside one frame, no damaged frame can make the unpickler read other opcodes than were checked.
        framed = pickle.FRAME + len(data).to_bytes(8, "little") + data
        return expect(_Unpickler(BytesIO(framed)).load(), dict)
    except _NotAllowed as error:
        raise ValueError(f"Its pickle refers to {error}, which is neither loaded nor storable.") from error
    except Exception as error:  # The pickle module does not limit what bad data may raise.
        raise ValueError(f"Its pickle cannot be read ({type(error).__name__}: {error}).") from error
