"""Asks the storage what other processes have changed: due tasks, the global limit, cancellations."""

from django_tickwheel.engine.dispatch.agenda import Agenda
from django_tickwheel.engine.dispatch.window import Window
from django_tickwheel.engine.dispatch.workload import Workload
from django_tickwheel.engine.run import QUEUED, RUNNING
from django_tickwheel.engine.storage import Limit, Storage
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros

# However large the window, reading it takes at most this share of the loop's time.
_REST_PER_READ = 8
_LONGEST_INTERVAL: Micros = 700 * MILLISECOND
_OWN_RUNS_INTERVAL: Micros = 300 * MILLISECOND


class Poller:
    def __init__(
        self, storage: Storage, node: str, window: Window, agenda: Agenda, workload: Workload
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._node = node
        self._window = window
        self._agenda = agenda
        self._workload = workload
        self.limit = Limit(None, "block")
        self.requested = True  # set from any thread
        self._polled_at: Micros = 0
        self._limit_read_at: Micros = 0
        self._busy_until: Micros = 0
        self._rest: Micros = 0
        self._own_runs_at: Micros = 0
        self._doubt_until: Micros = 0

    @property
    def next_poll(self) -> Micros:
        """Monotonic."""
        if self.requested or (
            self._window.truncated and not self._window.to_load and not self._agenda.overdue
        ):
            return self._polled_at + (self._rest if self._storage.shared else 0)
        return self._polled_at + self._interval

    @property
    def _interval(self) -> Micros:
        idle = self._polled_at > self._busy_until and not self._workload.claimed
        return max(self._storage.idle_poll_interval if idle else self._storage.poll_interval, self._rest)

    def poll_if_due(self, *, busy: bool, taking_work: bool) -> bool:
        started = self._clock.monotonic()
        self._storage.sync_clock()
        if started < (self._polled_at + _LONGEST_INTERVAL if busy else self.next_poll):
            return False
        requested, self.requested = self.requested, False
        if taking_work and self._window.read(self._interval):
            self._busy_until = started + 2 * SECOND
            self._read_limit()
        if (self._workload.claimed or started < self._doubt_until) and (
            started >= self._own_runs_at or requested
        ):
            self._check_own_runs()
        self._polled_at = self._clock.monotonic()
        self._rest = min((self._polled_at - started) * _REST_PER_READ, _LONGEST_INTERVAL)
        return True

    def fresh_limit(self) -> Limit:
        """As last polled, unless the node has stalled since."""
        if self._clock.monotonic() > self._limit_read_at + SECOND:
            self._read_limit()
        return self.limit

    def after_failure(self) -> None:
        """A commit that raised may yet have gone through, even some time later."""
        self._doubt_until = self._clock.monotonic() + 5 * MINUTE
        self._own_runs_at, self.requested = 0, True

    def _read_limit(self) -> None:
        self._limit_read_at, self.limit = self._clock.monotonic(), self._storage.nodes.read_limit()
        # A run claimed ahead would hold a global slot that it does not use yet.
        self._agenda.claims_ahead = self._storage.shared and self.limit.runs is None

    def _check_own_runs(self) -> None:
        workload = self._workload
        self._own_runs_at = self._clock.monotonic() + _OWN_RUNS_INTERVAL
        rows = self._storage.runs.running_on(
            self._node, to_cancel=self._clock.monotonic() >= self._doubt_until
        )
        workload.cancel(row.id for row in rows if row.cancel_requested)
        for row in rows:
            if row.id not in workload.claimed:  # claimed by such a commit, and never started
                row.status = RUNNING if row.remote_id else QUEUED
                workload.claimed[row.id] = row
                workload.end(row)
