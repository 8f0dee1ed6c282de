"""The exceptions by which a function says what is to become of its run."""

from typing import Any

from django_tickwheel import values
from django_tickwheel.instants import Micros

_read_delay = values.span(0)


class RetryLater(Exception):
    """Run it again after this long, or as soon as a node can. It is no failure and spends no retry."""

    def __init__(self, after: Any = None) -> None:
        super().__init__(after)
        try:
            self.delay: Micros = 0 if after is None else _read_delay(after)
        except ValueError as error:
            raise ValueError(f"RetryLater(after={after!r}): {error}") from None


class GiveUp(Exception):
    """Fail the run, with no retry."""


class RunLost(Exception):
    """`checkpoint` raises this when the run has been declared lost, as another attempt may be under way."""
