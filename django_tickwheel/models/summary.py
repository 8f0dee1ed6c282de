"""What a set of runs adds up to."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self

from django.db.models import Aggregate, Count, Max, Q, Sum
from django.db.models.functions import Coalesce

from django_tickwheel.engine.run import DEFERRED, FAILED, FAILURES, MISSED, SKIPPED, SUCCEEDED, TIMED_OUT
from django_tickwheel.models.time_sql import Elapsed

# The others did not run to an end that is known: a lost run "finishes" when it is found lost.
TIMED = Q(status__in=[SUCCEEDED, FAILED, TIMED_OUT, DEFERRED])
DURATION = Elapsed("started_at", "finished_at")
LATENESS = Elapsed(Coalesce("ready_at", "scheduled_for"), "started_at")


class Summary(NamedTuple):
    runs: int = 0  # rows of any status
    succeeded: int = 0
    failed: int = 0  # or timed out, or lost
    skipped: int = 0  # instants
    missed: int = 0  # instants
    started: int = 0
    timed: int = 0  # runs that have a duration
    total_duration: timedelta = timedelta()
    total_lateness: timedelta = timedelta()
    max_duration: timedelta | None = None
    max_lateness: timedelta | None = None
    deferred: int = 0  # These are neither successes nor failures.

    @property
    def success_rate(self) -> float | None:
        """From 0 to 1, among the attempts that succeeded or failed."""
        return self.succeeded / (self.succeeded + self.failed) if self.succeeded or self.failed else None

    @property
    def mean_duration(self) -> timedelta | None:
        return self.total_duration / self.timed if self.timed else None

    @property
    def mean_lateness(self) -> timedelta | None:
        return self.total_lateness / self.started if self.started else None

    @classmethod
    def of(cls, totals: Sequence[Any]) -> Self:
        """From the values of `aggregates`, in which a sum over no rows is null."""
        return cls._make(
            [empty if total is None else total for total, empty in zip(totals, _EMPTY, strict=True)]
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        totals = []
        for name, column in zip(cls._fields, zip(*parts, strict=True), strict=True):
            if name.startswith("max_"):
                totals.append(max((each for each in column if each is not None), default=None))
            else:
                totals.append(sum(column[1:], column[0]))
        return cls._make(totals)


_EMPTY = Summary()


def aggregates() -> dict[str, Aggregate]:
    """In the order of `Summary`'s fields. Means are left to Python, as each database rounds its own way."""
    columns = [
        Count("*"),
        Count("status", filter=Q(status=SUCCEEDED)),
        Count("status", filter=Q(status__in=sorted(FAILURES))),
        Sum("instants", filter=Q(status=SKIPPED)),
        Sum("instants", filter=Q(status=MISSED)),
        Count("started_at"),
        Count("started_at", filter=TIMED & Q(finished_at__isnull=False)),
        Sum(DURATION, filter=TIMED),
        Sum(LATENESS),
        Max(DURATION, filter=TIMED),
        Max(LATENESS),
        Count("status", filter=Q(status=DEFERRED)),
    ]
    return {f"summary_{name}": column for name, column in zip(Summary._fields, columns, strict=True)}
