import sys
from dataclasses import dataclass
from datetime import timedelta

import pytest

from django_tickwheel.instants import MINUTE
from django_tickwheel.triggers import (
    BrokenTrigger,
    Trigger,
    custom,
    read_calendar,
    read_schedule,
    register_trigger,
    trigger_types,
)

from .helpers import BERLIN, NOW, Calling, Step, at_nine, micros, refusal, schedule, shown


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(custom, "registered", {})


def test_a_registered_type_is_stored_by_name_and_rebuilt():
    register_trigger(Step)
    spec = read_schedule({"trigger": Step("1m")})
    assert spec == read_schedule({"trigger": "Test-Step", "trigger_config": "1m"})
    assert (spec.trigger, spec.trigger_config, spec.injected) == ("test-step", "1m", None)
    assert schedule(trigger="test-step", trigger_config="1m").first(NOW) == NOW + MINUTE
    assert trigger_types() == ["date", "interval", "repeat_after", "cron", "rrule", "test-step"]
    assert "not a duration" in refusal("trigger_config", trigger="test-step", trigger_config="soon")


def test_an_unregistered_instance_is_carried_along_even_if_unhashable():
    @dataclass
    class Hourly(Trigger):
        config: str

        def next_after(self, instant):
            return instant + timedelta(hours=1)

    assert read_schedule({"trigger": Hourly("x")}).injected == Hourly("x")
    assert schedule(trigger=Hourly("x")).elapsed(NOW, NOW + 60 * MINUTE, 1).count == 2


@pytest.mark.parametrize("name", ["test-step", "cron", "at", "CRON", "", "a b", "x" * 51])
def test_a_taken_or_unfit_name_is_an_error(name):
    register_trigger(Step)
    with pytest.raises(ValueError, match=r"taken|type_name"):
        register_trigger(type("Other", (Step,), {"type_name": name}))


def test_an_instance_must_survive_storage():
    @register_trigger
    class Forgetful(Step):
        @classmethod
        def from_config(cls, text):
            return cls("1h")

    assert "cannot be stored" in refusal("trigger", trigger=Forgetful("1m"))
    assert "another class" in refusal("trigger", trigger=Step("1m"))


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda instant: 1 / 0, "raised ZeroDivisionError"),
        (lambda instant: sys.exit(), "raised SystemExit"),
        (lambda instant: instant.replace(tzinfo=None), "naive"),
        (lambda instant: 5, "not int"),
        (lambda instant: instant, "not later"),
    ],
)
def test_a_broken_trigger_says_how(function, says):
    with pytest.raises(BrokenTrigger, match=says):
        schedule(trigger=Calling(function)).first(NOW)


@pytest.mark.parametrize("start", ["2027-03-27 23:00", "2027-10-30 23:00"])
@pytest.mark.parametrize("minutes", [20, 60, 1440])
def test_adding_a_timedelta_is_elapsed_time_over_a_clock_change(start, minutes):
    stepping, instant = schedule(trigger=Step(f"{minutes}m"), timezone=BERLIN), micros(start)
    for _ in range(12):
        assert stepping.next_after(instant) == instant + minutes * MINUTE
        instant += minutes * MINUTE


def test_a_wall_time_stays_put_over_a_clock_change():
    hours = shown(3, "2027-10-29 12:00", "%d %H%z", trigger=Calling(at_nine), timezone=BERLIN)
    assert hours == ["30 09+0200", "31 09+0100", "01 09+0100"]


def test_a_start_time_is_met_exactly():
    assert schedule(trigger=Calling(at_nine), start_time="2028-01-01 09:00").first(NOW) == micros(
        "2028-01-01 09:00"
    )
    assert schedule(trigger=Step("1h"), start_time="2028-01-01").first(NOW) == micros("2028-01-01 01:00")


def test_a_step_keeps_its_phase_over_a_blackout():
    freeze = read_calendar("freeze", windows="2027-03-02..2027-04-01")
    assert schedule(trigger=Step("1d"), calendars=[freeze]).first(NOW) == micros("2027-04-02 12:00")
