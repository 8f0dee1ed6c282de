"""APScheduler's pickled jobs, loaded without importing or running anything that they name."""

import pickle
import pickletools
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from io import BytesIO
from typing import Any, ClassVar, NamedTuple
from uuid import UUID

from django_tickwheel.importers.entry import expect
from django_tickwheel.triggers import parse_zone

_MOST_WORK = 2_000_000
_MOST_MEMOS = 1 << 18
_PUTS = ("MEMOIZE", "BINPUT", "LONG_BINPUT")
_GETS = ("BINGET", "LONG_BINGET")
_TUPLES = ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET")
_OTHER_OPCODES = (
    "PROTO FRAME STOP NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT SHORT_BINUNICODE "
    "BINUNICODE SHORT_BINBYTES BINBYTES EMPTY_TUPLE EMPTY_LIST APPEND APPENDS EMPTY_DICT SETITEM SETITEMS "
    "EMPTY_SET ADDITEMS GLOBAL STACK_GLOBAL REDUCE NEWOBJ BUILD"
)
_VALUE_OPCODES = frozenset({*_TUPLES, *_OTHER_OPCODES.split()})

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


class _Sealed(NamedTuple):
    """Wraps a function, so that a pickle can call it but cannot set its attributes."""

    make: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.make(*args)


class _NotAllowed(pickle.UnpicklingError):
    pass


_ZONE = _Sealed(lambda key, from_cache=True: parse_zone(key))


def _attribute(owner: object, name: object) -> _Sealed:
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
    "builtins.getattr": _Sealed(_attribute),
    "__builtin__.getattr": _Sealed(_attribute),
    # Protocol 2 writes bytes as a call of this function.
    "_codecs.encode": _Sealed(lambda text, encoding: str.encode(text, "latin-1")),
    "zoneinfo.ZoneInfo": _ZONE,
    "zoneinfo.ZoneInfo._unpickle": _ZONE,
    "backports.zoneinfo.ZoneInfo": _ZONE,
    # With tzlocal 4, this wraps the zone of a trigger that was given none.
    "pytz_deprecation_shim._impl.wrap_zone": _Sealed(lambda zone, key=None: zone),
    "pytz._p": _Sealed(_pytz_zone),
    "pytz._UTC": _Sealed(lambda: UTC),
    "pytz.FixedOffset": _Sealed(lambda minutes: timezone(timedelta(minutes=minutes))),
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
        _refuse_if_costly(data)
        # Inside one frame, no damaged frame can make the unpickler read other opcodes than were checked.
        framed = pickle.FRAME + len(data).to_bytes(8, "little") + data
        return expect(_Unpickler(BytesIO(framed)).load(), dict)
    except _NotAllowed as error:
        raise ValueError(f"Its pickle refers to {error}, which is neither loaded nor storable.") from error
    except Exception as error:  # The pickle module does not limit what bad data may raise.
        raise ValueError(f"Its pickle cannot be read ({type(error).__name__}: {error}).") from error


def _refuse_if_costly(data: bytes) -> None:
    """Acts out the load, with each value replaced by what it would cost to hash or copy.

    A few damaged bytes can ask for a memo of billions of slots, or for the hash of an immense tuple.
    """
    stacks: list[list[int]] = [[]]
    memo: dict[int, int] = {}
    work = 0
    argument: Any
    for opcode, argument, position in pickletools.genops(data):
        if opcode.name == "MARK":
            stacks.append([])
        elif opcode.name in _PUTS:
            slot = len(memo) if argument is None else argument
            if slot > _MOST_MEMOS:
                raise ValueError("it asks for too much memory")
            memo[slot] = stacks[-1][-1]
        elif opcode.name in _GETS:
            stacks[-1].append(memo[argument])
        elif opcode.name in _VALUE_OPCODES:
            takes, cost = opcode.stack_before, 0
            if pickletools.markobject in takes:
                takes, cost = takes[: takes.index(pickletools.markobject)], sum(stacks.pop())
            taken = [stacks[-1].pop() for _each in takes]
            cost += sum(taken)
            work += cost
            if work > _MOST_WORK:
                raise ValueError("it is nested too deeply")
            if opcode.name in _TUPLES:
                stacks[-1].append(1 + cost)
            elif taken:  # BUILD, APPEND and the like leave their object in place, and it may be a tuple.
                stacks[-1].append(taken[-1])
            elif opcode.stack_after:
                stacks[-1].append(1 + len(argument) // 16 if isinstance(argument, str | bytes) else 1)
        else:
            raise ValueError(f"byte {position} is not an opcode that a job needs in protocols 2 to 5")
