"""Reports that are yet to be written: with the next claim if there is one, and otherwise after a moment."""

import json
from collections.abc import Collection
from enum import IntEnum
from itertools import compress

from django_tickwheel.engine.clock import LONG_AGO, Clock
from django_tickwheel.engine.dispatch import bulk_recorder
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.text import storable

_BATCH = 4000
_MOST_REPORTS = 20_000
# A row that another node holds is soon free again. One that a person's transaction holds may not be.
_FIRST_RETRY: Micros = 5 * MILLISECOND
_LONGEST_RETRY: Micros = 100 * MILLISECOND


class WriteDelay(IntEnum):
    """How long a report may wait for others, unless something is known to wait for it."""

    NOT_AT_ALL = 0
    USUAL = 25 * MILLISECOND
    # The workers are full, so the transaction that refills them will soon write the report too.
    FOR_NEXT_CLAIM = 200 * MILLISECOND
    # Starting runs comes before recording them, so not even a transaction that claims writes the report.
    IN_BURST = 500 * MILLISECOND


class Outbox:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ids: set[int] = set()
        self._collected_at: Micros = clock.now()
        self.recorded_until: Micros = 0  # The outcome of every run that ended before this has been written.
        # A report is in one of three lists. Each has the time before which none of its runs had ended.
        self._waiting: list[Report] = []
        self._postponed: list[Report] = []
        self._in_bulk: list[Report] = []
        self._waiting_since = self._postponed_since = self._in_bulk_since = 0
        self._oldest_at = self._retry_at = LONG_AGO
        self._retry_after = _FIRST_RETRY
        self._urgent = False
        self._taken = self._to_write_singly = 0

    def __bool__(self) -> bool:
        return bool(self._waiting or self._postponed or self._in_bulk)

    def __contains__(self, run_id: object) -> bool:
        return run_id in self._ids

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def has_bulk_batch(self) -> bool:
        return bool(self._in_bulk)

    def add(self, reports: list[Report], *, urgent: bool = True) -> None:
        self._append(reports, self._collected_at, urgent)
        self._ids.update([report.run.id for report in reports])

    def has_all_until(self, now: Micros) -> None:
        """Note that every run which had ended by then has been added."""
        self._collected_at = now
        self._update_recorded_until()

    def take(self, delay: WriteDelay, *, in_passing: bool) -> list[Report]:
        """The reports to write now. They stay here until `written` is called."""
        if self._postponed and self._clock.monotonic() >= self._retry_at:
            self._append(self._postponed, self._postponed_since, True)
            self._postponed = []
        is_due = (
            self._urgent or self._clock.since(self._oldest_at) >= delay or len(self._waiting) >= _MOST_REPORTS
        )
        if is_due or (in_passing and delay is not WriteDelay.IN_BURST):
            self._taken = min(len(self._waiting), 1 if self._to_write_singly else _BATCH)
        else:
            self._taken = 0
        return self._waiting[: self._taken]

    def written(self, postponed: Collection[Report]) -> None:
        self._forget(self._waiting[: self._taken])
        del self._waiting[: self._taken]
        self._to_write_singly = max(0, self._to_write_singly - self._taken)
        self._taken = 0
        self._urgent = self._urgent and bool(self._waiting)
        if postponed:
            if not self._postponed or self._waiting_since < self._postponed_since:
                self._postponed_since = self._waiting_since
            self._postponed += postponed
            self._ids.update(report.run.id for report in postponed)
            self._retry_at = self._clock.after(self._retry_after)
            self._retry_after = min(2 * self._retry_after, _LONGEST_RETRY)
        elif not self._postponed:
            self._retry_after = _FIRST_RETRY
        self._update_recorded_until()

    def take_for_bulk(self) -> list[Report]:
        """A batch for the bulk recorder, if there are enough routine reports to be worth its while."""
        if self._in_bulk or self._to_write_singly or len(self._waiting) < bulk_recorder.LEAST_BATCH:
            return []
        routine, others = list[Report](), list[Report]()
        for report in self._waiting:
            (routine if report.is_routine else others).append(report)
        if len(routine) >= bulk_recorder.LEAST_BATCH:
            self._in_bulk, self._in_bulk_since, self._waiting = routine, self._waiting_since, others
            self._urgent = self._urgent and bool(others)
        return self._in_bulk

    def bulk_written(self, written: list[Report], unwritten: list[Report]) -> None:
        self._in_bulk = []
        self._forget(written)
        for run, _ in unwritten:
            run.routine = False  # The run needs its task's lock, so it must not go to bulk again.
        self._append(unwritten, self._in_bulk_since, True)
        self._update_recorded_until()

    def find_refused_report(self) -> None:
        """The database refused a value. Find its run by writing one at a time, then write that as ASCII."""
        if self._taken != 1:
            self._to_write_singly = self._taken
        elif outcome := self._waiting[0].outcome:
            texts = {name: _ascii(getattr(outcome, name)) for name in ("error", "output", "reason")}
            result = outcome.result and json.dumps(_ascii(outcome.result))
            plain = outcome._replace(**texts, result=result, progress=None)  # type: ignore[arg-type]
            self._waiting[0] = Report(self._waiting[0].run, plain)

    def time_until_next(self, delay: WriteDelay) -> Micros | None:
        times = [self._clock.until(self._retry_at)] if self._postponed else []
        if self._waiting:
            times.append(0 if self._urgent else delay - self._clock.since(self._oldest_at))
        return min(times, default=None)

    def _append(self, reports: list[Report], since: Micros, urgent: bool) -> None:
        if not reports:
            return
        if not self._waiting:
            self._oldest_at, self._waiting_since = self._clock.monotonic(), since
        self._waiting += reports
        self._waiting_since, self._urgent = min(self._waiting_since, since), self._urgent or urgent

    def _forget(self, reports: list[Report]) -> None:
        self._ids.difference_update([report.run.id for report in reports])

    def _update_recorded_until(self) -> None:
        lists = (self._waiting, self._postponed, self._in_bulk)
        times = (self._waiting_since, self._postponed_since, self._in_bulk_since)
        self.recorded_until = min([self._collected_at, *compress(times, lists)])


def _ascii(text: str) -> str:
    return storable(text.encode("ascii", "backslashreplace").decode())
