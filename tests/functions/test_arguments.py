import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from django.contrib.auth.models import User
from pydantic import BaseModel, BeforeValidator, Field, SecretStr

from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import Function
from django_tickwheel.functions.function import ArgumentMismatch


class Colour(Enum):
    RED = "red"


@dataclass
class Box:
    packed: date


class Order(BaseModel):
    total: Decimal = Field(alias="sum")


def taking(annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation}
    return Function("echo", echo)


def report(team: int, /, day: str = "", *, dry_run: bool): ...


def refusal(function, args, kwargs=None):
    with pytest.raises(InvalidTask) as caught:
        function.check(args, kwargs)
    [(option, [message])] = caught.value.message_dict.items()
    return f"{option} {message}"


def nested(lists):
    return json.loads("[" * lists + "1" + "]" * lists)


SAME = object()


@pytest.mark.parametrize(
    ("annotation", "given", "received"),
    [
        (int, " 7 ", 7),
        (str, 7, "7"),
        (float, 7, 7.0),
        (bool, "False", False),
        (int | None, None, None),
        (date, "2030-01-02", date(2030, 1, 2)),
        (datetime, datetime(2030, 1, 2, 3, 4, 5, 678901, UTC), SAME),
        (timedelta, timedelta(days=400, microseconds=1), SAME),
        (timedelta, "0:05:00", timedelta(minutes=5)),
        (timedelta, "00:05:00", timedelta(minutes=5)),
        (timedelta, "1 day, 0:05:00", timedelta(days=1, minutes=5)),
        (timedelta, "P1Y35DT5M", timedelta(days=400, minutes=5)),
        (datetime, 1_800_000_000, datetime(2027, 1, 15, 8, tzinfo=UTC)),
        (
            Annotated[date, BeforeValidator(lambda day: date.fromisoformat(day))],
            "20270314",
            date(2027, 3, 14),
        ),
        (tuple[str, date], ["0", "1970-01-01"], ("0", date(1970, 1, 1))),
        (Decimal, Decimal("1.10"), SAME),
        (UUID, UUID(int=5), SAME),
        (Colour, "red", Colour.RED),
        (Box, Box(date(2030, 1, 2)), SAME),
        (Order, {"sum": "3"}, Order(sum=3)),
        (dict[int, set[date]], {1: {date(2030, 1, 2)}}, SAME),
        (tuple[int, str], ["1", 2], (1, "2")),
        (Iterable[int], ["1"], [1]),
        ("Decimal", "2.5", Decimal("2.5")),
        ("OnlyForTypeCheckers", "7", "7"),
        (list["OnlyForTypeCheckers"], ["7"], SAME),  # noqa: F821
        (Any, {"a": [1, None, "é"]}, SAME),
        (Any, nested(30), SAME),
    ],
)
def test_values_survive_storage(annotation, given, received):
    received = given if received is SAME else received
    function = taking(annotation)
    for args, kwargs in (([given], {}), ([], {"value": given})):
        stored = json.loads(json.dumps(function.check(args, kwargs)))
        value = function.bind(json.dumps(stored))()
        assert (value, type(value)) == (received, type(received))


cycle = []
cycle.append(cycle)


@pytest.mark.parametrize(
    ("annotation", "given", "cause"),
    [
        (int, "seven", "valid integer"),
        (int, 1.5, "fractional"),
        (datetime, "20270314", "since 1970"),
        (datetime | None, "2027", "since 1970"),
        (datetime, 20270314, "since 1970"),
        (date, "20270314", "since 1970"),
        (date, "0", "since 1970"),
        (Box, {"packed": "86400"}, "[packed] This number"),
        (dict[int, list[datetime]], {"1": ["2027-03-14", "2027"]}, "[1] [1] This number"),
        (set[datetime], ["2027-03-14", "2027"], "since 1970"),
        (dict[datetime, int], {"2027": 1}, "since 1970"),
        (timedelta, "05:00", "write '05:00:00' or '00:05:00'"),
        (list[timedelta], ["05:00"], "[0] '05:00' is ambiguous"),
        (timedelta, "P1M", "vary in length"),
        (int, None, "valid integer"),
        (list[int], [1, "x"], "[1]"),
        (Literal["a"], "b", "'a'"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (Any, date(2030, 1, 2), "Annotate the parameter"),
        (Any, {1: 2}, "text keys"),
        (Any, object(), "would not come back"),
        (dict[str, Any], {"a": Decimal(1)}, "would not come back"),
        (Any, SecretStr("hidden"), "would not come back"),
        (Any, User(pk=1), "primary keys"),
        (User, User(pk=1), "primary keys"),
        (str, "a\0", "NUL"),
        (bytes, b"a\0", "NUL"),
        (Any, {"\ud800": 1}, "surrogates"),
        (float, float("nan"), "NaN"),
        (float, "inf", "finite"),
        (Decimal, Decimal("NaN"), "finite"),
        (list[int], itertools.count(), "iterator"),
        (Any, nested(31), "32 levels"),
        (Any, cycle, "32 levels"),
        pytest.param(int, 10**5000, "digits", id="huge number"),
        pytest.param(str, "x" * 256 * 1024, "256 KiB", id="long text"),
        pytest.param(list[int], range(10**12), "256 KiB", id="long range"),
    ],
)
def test_bad_values_are_refused_by_name(annotation, given, cause):
    message = refusal(taking(annotation), [given])
    assert message.startswith("args value: ") and cause in message
    assert refusal(taking(annotation), [], {"value": given}).startswith("kwargs value: ")


def test_stored_times_load_whatever_their_spelling():
    assert taking(timedelta).convert(["05:00"], {}) == ([timedelta(hours=5)], {})
    assert taking(datetime).convert(["0"], {}) == ([datetime(1970, 1, 1, tzinfo=UTC)], {})


def test_the_size_limit_counts_bytes():
    assert taking(str).check(["x" * 255 * 1024], {})
    assert "256 KiB" in refusal(taking(str), ["é" * 130 * 1024])


@pytest.mark.parametrize(
    ("args", "kwargs", "start"),
    [
        ([], {}, "args team: This argument is required"),
        ([1], None, "kwargs dry_run: This argument is required"),
        ([1, "a", 3], {}, "args Too many"),
        ([1, "a"], {"day": "b"}, "kwargs day: This argument is given in args"),
        ([1], {"dryrun": True}, "kwargs dryrun: The function has no such parameter"),
        ([1], {2: True}, "kwargs 2: The name"),
        ("12", {}, "args Give a list"),
        (0, {}, "args Give a list"),
        ([1], [2], "kwargs Give a dict"),
    ],
)
def test_arguments_must_fit_the_signature(args, kwargs, start):
    assert refusal(Function("report", report), args, kwargs).startswith(start)


def test_variadic_parameters_convert_each_value():
    def spread(*numbers: int, **days: date): ...

    function = Function("spread", spread)
    assert function.check(("1", 2), {"a": date(2030, 1, 2)}) == ([1, 2], {"a": "2030-01-02"})
    assert function.check(None, None) == ([], {})
    assert "NUL" in refusal(function, [], {"\0": date(2030, 1, 2)})


@pytest.mark.parametrize("stored", [["seven"], [1, 2], "damaged"])
def test_a_mismatch_fails_the_call_and_not_the_binding(stored):
    call = taking(int).bind(json.dumps([stored, {}]))
    with pytest.raises(ArgumentMismatch, match="do not fit echo"):
        call()


def test_mutable_arguments_are_fresh_and_others_are_converted_once():
    call = taking(Any).bind('[[{"seen": []}], {}]')
    call()["seen"].append(1)
    assert call() == {"seen": []}
    call = taking(date).bind('[["2030-01-02"], {}]')
    assert call() is call()
    assert Function("report", report).bind("[[], {}]") is report


def test_a_union_of_scalars_keeps_its_own_types_and_converts_others():
    function = taking(int | None)
    assert [function.check([given], None)[0] for given in (7, None, "7")] == [[7], [None], [7]]
    assert "True and false do not fit" in refusal(function, [True])
    assert "NaN" in refusal(taking(float | None), [float("nan")])
