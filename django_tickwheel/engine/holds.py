"""A hold keeps anything new from starting, in one queue or in all. Instants stay owed meanwhile."""

from collections.abc import Mapping, Sequence
from sys import maxsize
from typing import Any, Final, NamedTuple

from django_tickwheel.instants import Micros

ALL_QUEUES: Final = ""  # No queue has this name.


class Hold(NamedTuple):
    since: Micros
    note: str
    actor: str
    until: Micros | None = None  # A released hold is kept, as the wait that it caused is no fault.


Holds = Mapping[str, Hold]  # Each queue has its latest hold.


def read_holds(stored: Mapping[str, Sequence[Any]] | None) -> Holds:
    return {queue: Hold(*hold) for queue, hold in (stored or {}).items()}


def in_force(holds: Holds) -> dict[str, Hold]:
    return {queue: hold for queue, hold in holds.items() if hold.until is None}


def held_until(holds: Holds, queue: str) -> Micros:
    """When the queue's work was last kept from starting: 0 if never, and no real time if it still is."""
    found = [holds[name] for name in (ALL_QUEUES, queue) if name in holds]
    return max((maxsize if hold.until is None else hold.until for hold in found), default=0)


def is_on_hold(holds: Holds, queue: str) -> bool:
    return held_until(holds, queue) == maxsize
