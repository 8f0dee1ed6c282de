"""Asks the storage what other processes have changed: due tasks, ready runs and the limits."""

from collections import Counter

from django_tickwheel.engine.clock import LONG_AGO
from django_tickwheel.engine.dispatch.due_tasks import DueTasks
from django_tickwheel.engine.dispatch.limits import Limits
from django_tickwheel.engine.dispatch.ready_groups import ReadyGroups
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MILLISECOND, SECOND, Micros

_MOST_ROWS = 20_000
# A function with this many late tasks is left out of the frequent polls, which it would make slow.
_FLOOD = 1000
# The usual poll looks only as far as the next one, and this much further.
_MARGIN: Micros = 60 * MILLISECOND
# A wide poll finds such functions, and lets a burst's definitions be loaded before it is due.
_WIDE_INTERVAL: Micros = SECOND
_WIDE_SPAN: Micros = 2 * SECOND
# After a poll the node does other work for this many times as long as the poll took.
_REST = 20
_REST_IF_REQUESTED = 6
_LONGEST_INTERVAL: Micros = 700 * MILLISECOND
# If a wide poll takes this long, the usual ones leave late tasks to it. It may be passing dead rows.
_SLOW: Micros = 2 * MILLISECOND


class Poller:
    def __init__(
        self,
        storage: Storage,
        due_tasks: DueTasks,
        ready: ReadyGroups,
        limits: Limits,
        queues: frozenset[str],
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._due_tasks = due_tasks
        self._ready = ready
        self._limits = limits
        self._queues = queues
        self.requested = True  # Any thread may set this.
        self._polled_at = self._busy_until = self._wide_at = self._wide_soonest = LONG_AGO
        self._took: Micros = 0
        self._flooding: set[str] = set()
        self._missed_late_tasks = self._is_behind = self._wide_was_slow = False

    def time_until_next(self, *, in_burst: bool = False) -> Micros:
        if in_burst:
            interval = _LONGEST_INTERVAL
        elif self.requested:
            interval = min(self._took * _REST_IF_REQUESTED, self._interval) if self._storage.shared else 0
        else:
            interval = self._interval
        return interval - self._clock.since(self._polled_at)

    def poll(self, *, has_backlog: bool, is_behind: bool) -> None:
        clock, storage = self._clock, self._storage
        was_requested, self.requested, self._is_behind = self.requested, False, is_behind
        if self._missed_late_tasks and not has_backlog:
            self._wide_at = self._wide_soonest
        self._limits.read_if_they_may_bind()
        self._due_tasks.claims_early = storage.shared and not self._limits.is_global
        found = False
        if wide := storage.shared and clock.monotonic() >= self._wide_at:
            found = self._read_wide()
        began, now = clock.monotonic(), clock.now()
        if not wide:
            only_recent = self._flooding or (self._wide_was_slow and not was_requested)
            since = now - _WIDE_INTERVAL if only_recent else None
            rows = storage.tasks.due(
                since, now + self._interval + _MARGIN, _MOST_ROWS, self._open_queues, self._flooding
            )
            self._due_tasks.note_rows(rows)
            found = bool(rows or self._flooding)
        self._ready.replace(groups := storage.runs.ready_groups())
        if found or not storage.shared or min(groups.values(), default=now + _WIDE_SPAN) < now + _WIDE_SPAN:
            self._busy_until = clock.after(_WIDE_SPAN)
        self._polled_at = clock.monotonic()
        if not wide:
            self._took = clock.since(began)

    def skip(self) -> None:
        """Let the time for a poll pass, while the node takes no work."""
        self.requested, self._polled_at = False, self._clock.monotonic()

    @property
    def _open_queues(self) -> frozenset[str]:
        return self._queues - self._limits.held

    @property
    def _interval(self) -> Micros:
        idle = self._polled_at > self._busy_until
        # A node that is behind has no use for more work, and its functions could use the time.
        usual = self._storage.idle_poll_interval if idle or self._is_behind else self._storage.poll_interval
        return max(usual, min(self._took * _REST, _LONGEST_INTERVAL))

    def _read_wide(self) -> bool:
        """Poll far ahead, and say whether a task was found. A full page is reread without its functions."""
        clock = self._clock
        began, now = clock.monotonic(), clock.now()
        self._due_tasks.refresh_oldest()
        crowded, late, found, missed = set[str](), Counter[str](), False, False
        while True:
            rows = self._storage.tasks.due(None, now + _WIDE_SPAN, _MOST_ROWS, self._open_queues, crowded)
            self._due_tasks.note_rows(rows)
            found = found or bool(rows)
            if len(rows) >= _FLOOD:
                late.update(function for _, _, function, _, due_at in rows if due_at < now - _WIDE_INTERVAL)
            if len(rows) < _MOST_ROWS:
                break
            crowded.update(function for _, _, function, _, _ in rows)
            missed = missed or rows[-1][4] <= now + _WIDE_INTERVAL // 2
        self._flooding = crowded | {function for function, count in late.items() if count >= _FLOOD}
        took = clock.since(began)
        self._missed_late_tasks, self._wide_was_slow = missed, took > _SLOW
        self._wide_at = clock.after(max(_WIDE_INTERVAL, took * _REST if self._flooding else 0))
        self._wide_soonest = clock.after(took * 2)
        return found
