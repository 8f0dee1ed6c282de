from datetime import datetime, timedelta

import pytest

from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import to_micros
from django_tickwheel.triggers import Schedule, Trigger, parse_duration, preview, read_schedule

BERLIN = "Europe/Berlin"


def micros(text):
    """ISO text, in UTC unless it has an offset."""
    moment = datetime.fromisoformat(text)
    return to_micros(moment if moment.tzinfo else datetime.fromisoformat(f"{moment}+00:00"))


NOW = micros("2027-03-01 12:00")


def schedule(anchor=NOW, calendars=(), seed="", **options):
    return Schedule(read_schedule({"timezone": "UTC", **options}), anchor, calendars, seed)


def shown(count, after, form="%Y-%m-%d %H:%M", **options):
    return [instant.strftime(form) for instant in preview(count, after, **{"timezone": "UTC", **options})]


def refusal(option, read=read_schedule, **options):
    """The message with which `options` are refused, which must blame `option` alone."""
    with pytest.raises(InvalidTask) as refused:
        read(options)
    assert list(refused.value.message_dict) == [option]
    return refused.value.messages[0]


class Step(Trigger):
    type_name = "test-step"

    def __init__(self, config):
        self.config = config
        self.step = parse_duration(config)

    @classmethod
    def from_config(cls, text):
        return cls(text)

    def next_after(self, instant):
        return instant + self.step


class Calling(Trigger):
    def __init__(self, function):
        self.function = function

    def next_after(self, instant):
        return self.function(instant)


def at_nine(instant):
    nine = instant.replace(hour=9, minute=0, second=0, microsecond=0)
    return nine if nine > instant else nine + timedelta(days=1)
