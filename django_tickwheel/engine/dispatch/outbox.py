"""Reports that are yet to be written: with the next claim if there is one, and otherwise after a moment."""

import json
from collections.abc import Collection

from django_tickwheel.engine.clock import LONG_AGO, Clock
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.text import storable

_LINGER: Micros = 25 * MILLISECOND
# In a burst, starting runs comes before recording them, up to a point.
_BURST_LINGER: Micros = 500 * MILLISECOND
_BURST_REPORTS = 20_000
_BATCH = 4000
# A row that another node holds is soon free again. One that a person's transaction holds may not be.
_FIRST_RETRY: Micros = 5 * MILLISECOND
_LONGEST_RETRY: Micros = 100 * MILLISECOND


class Outbox:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._reports: list[Report] = []
        self._ids: set[int] = set()
        self._oldest_at = LONG_AGO
        self._urgent = False
        self._taken = 0
        self._postponed: list[Report] = []
        self._retry_at, self._retry_after = LONG_AGO, _FIRST_RETRY
        self._suspects = 0
        self._collected_at: Micros = clock.now()
        self.recorded_until: Micros = 0  # The outcome of every run that ended before this has been written.

    def __bool__(self) -> bool:
        return bool(self._reports or self._postponed)

    def __contains__(self, run_id: object) -> bool:
        return run_id in self._ids

    def add(self, reports: list[Report], *, urgent: bool = True) -> None:
        if reports:
            self._append(reports, urgent)
            self._ids.update([report.run.id for report in reports])

    def has_all_until(self, now: Micros) -> None:
        """Note that every run which had ended by then has been added."""
        self._collected_at = now
        if not self:
            self.recorded_until = now

    def take(self, *, in_passing: bool, in_burst: bool) -> list[Report]:
        """The reports to write now. They stay here until `written` is called."""
        if self._postponed and self._clock.monotonic() >= self._retry_at:
            self._append(self._postponed, True)
            self._postponed = []
        age = self._clock.since(self._oldest_at)
        if in_burst:
            ripe = age >= _BURST_LINGER or len(self._reports) >= _BURST_REPORTS
        else:
            ripe = in_passing or age >= _LINGER
        taken = self._reports[: 1 if self._suspects else _BATCH] if ripe or self._urgent else []
        self._taken = len(taken)
        return taken

    def written(self, postponed: Collection[Report]) -> None:
        if not self._taken:
            return
        self._ids.difference_update([report.run.id for report in self._reports[: self._taken]])
        del self._reports[: self._taken]
        self._suspects = max(0, self._suspects - self._taken)
        self._urgent = self._urgent and bool(self._reports)
        if postponed:
            self._postponed += postponed
            self._ids.update(report.run.id for report in postponed)
            self._retry_at = self._clock.after(self._retry_after)
            self._retry_after = min(2 * self._retry_after, _LONGEST_RETRY)
        elif not self:
            self._retry_after, self.recorded_until = _FIRST_RETRY, self._collected_at

    def suspect_batch(self) -> None:
        """The database refused a value. Find its run by writing one at a time, then write that as ASCII."""
        if self._taken != 1:
            self._suspects = self._taken
        elif outcome := self._reports[0].outcome:
            texts = {name: _ascii(getattr(outcome, name)) for name in ("error", "output", "reason")}
            result = outcome.result and json.dumps(_ascii(outcome.result))
            plain = outcome._replace(**texts, result=result, progress=None)  # type: ignore[arg-type]
            self._reports[0] = Report(self._reports[0].run, plain)

    @property
    def is_lingering(self) -> bool:
        return bool(self._reports)

    def time_until_next(self) -> Micros | None:
        if self._reports:
            return 0 if self._urgent else _LINGER - self._clock.since(self._oldest_at)
        return self._clock.until(self._retry_at) if self._postponed else None

    def _append(self, reports: list[Report], urgent: bool) -> None:
        if not self._reports:
            self._oldest_at = self._clock.monotonic()
        self._reports += reports
        self._urgent = self._urgent or urgent


def _ascii(text: str) -> str:
    return storable(text.encode("ascii", "backslashreplace").decode())
