"""Functions and a trigger for the form to offer."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

from celery import Celery
from pydantic import Field

from django_tickwheel import Trigger, register, register_trigger


class Size(Enum):
    SMALL = 1
    EXTRA_LARGE = 2


@dataclass
class Address:
    city: str
    floor: int = 0


@register
def typed(
    count: Annotated[int, Field(gt=0)] = 1,
    ratio: float = 0.5,
    price: Decimal = Decimal(0),
    loud: bool = True,
    text: str = "",
    day: date | None = None,
    moment: datetime | None = None,
    clock: time | None = None,
    span: timedelta = timedelta(minutes=5),
    token: UUID | None = None,
    size: Size = Size.SMALL,
    mode: Literal["fast", "slow"] = "fast",
    codes: list[str] | None = None,
    weights: dict[str, int] | None = None,
    address: Address | None = None,
    limit: int | None = 10,
    anything=None,
):
    """Takes <b>one</b> of everything."""


@register
def variadic(first: int, second: int = 2, /, *more: str, **options):
    pass


@register
@Celery(set_as_current=False).task(shared=False)
def remote():
    pass


@register_trigger
class EveryNthHour(Trigger):
    type_name = "nth-hour"

    def __init__(self, config):
        self.config, self.hours = config, int(config)

    @classmethod
    def from_config(cls, text):
        return cls(text)

    def next_after(self, instant):
        return instant + timedelta(hours=self.hours)
