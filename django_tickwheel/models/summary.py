"""What a set of runs adds up to."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple, Self

from django_tickwheel.engine.run import DEFERRED, FAILURES, MISSED, SKIPPED, SUCCEEDED
from django_tickwheel.instants import to_timedelta
from django_tickwheel.models.histogram import Histogram
from django_tickwheel.models.tally import NOTHING, Tally, merged


class Summary(NamedTuple):
    runs: int = 0  # These are rows of any status.
    succeeded: int = 0
    failed: int = 0  # These include the timed out and the lost.
    skipped: int = 0  # These two count instants, of which one row can stand for many.
    missed: int = 0
    started: int = 0
    timed: int = 0  # These runs have a duration.
    total_duration: timedelta = timedelta()
    total_lateness: timedelta = timedelta()
    max_duration: timedelta | None = None
    max_lateness: timedelta | None = None
    deferred: int = 0  # These are neither successes nor failures.
    succeeded_instants: int = 0  # These two go by the last attempt of each instant or job.
    failed_instants: int = 0
    durations: Histogram = Histogram()
    latenesses: Histogram = Histogram()

    @property
    def success_rate(self) -> float | None:
        """From 0 to 1, among the attempts that succeeded or failed."""
        return _share(self.succeeded, self.failed)

    @property
    def instant_success_rate(self) -> float | None:
        """From 0 to 1, among the instants and jobs whose last attempt succeeded or failed."""
        return _share(self.succeeded_instants, self.failed_instants)

    @property
    def mean_duration(self) -> timedelta | None:
        return self.total_duration / self.timed if self.timed else None

    @property
    def mean_lateness(self) -> timedelta | None:
        return self.total_lateness / self.started if self.started else None

    @property
    def p50_duration(self) -> timedelta | None:
        return _percentile(self.durations, 50, self.max_duration)

    @property
    def p95_duration(self) -> timedelta | None:
        return _percentile(self.durations, 95, self.max_duration)

    @property
    def p50_lateness(self) -> timedelta | None:
        return _percentile(self.latenesses, 50, self.max_lateness)

    @property
    def p95_lateness(self) -> timedelta | None:
        return _percentile(self.latenesses, 95, self.max_lateness)

    @classmethod
    def of(cls, by_status: Mapping[str, Tally]) -> Self:
        every, succeeded = merged(list(by_status.values())), by_status.get(SUCCEEDED, NOTHING)
        failures = [by_status[status] for status in FAILURES if status in by_status]
        return cls(
            runs=every.runs,
            succeeded=succeeded.runs,
            failed=sum(each.runs for each in failures),
            skipped=by_status.get(SKIPPED, NOTHING).instants,
            missed=by_status.get(MISSED, NOTHING).instants,
            started=every.started,
            timed=every.timed,
            total_duration=to_timedelta(every.total_duration),
            total_lateness=to_timedelta(every.total_lateness),
            max_duration=to_timedelta(every.max_duration) if every.timed else None,
            max_lateness=to_timedelta(every.max_lateness) if every.started else None,
            deferred=by_status.get(DEFERRED, NOTHING).runs,
            succeeded_instants=succeeded.runs - succeeded.retried,
            failed_instants=sum(each.runs - each.retried for each in failures),
            durations=Histogram(every.durations),
            latenesses=Histogram(every.latenesses),
        )


def _share(succeeded: int, failed: int) -> float | None:
    return succeeded / (succeeded + failed) if succeeded or failed else None


def _percentile(histogram: Histogram, percent: int, longest: timedelta | None) -> timedelta | None:
    return None if longest is None else min(longest, to_timedelta(histogram.percentile(percent)))
