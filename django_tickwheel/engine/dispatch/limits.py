"""The limits that hold over all nodes: the global one, each queue's limit and rate, and holds.

A node guesses at them to choose its work. It counts for certain in the transaction, under a lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from sys import maxsize

from django_tickwheel.conf import QueueRules
from django_tickwheel.engine.clock import LONG_AGO, Monotonic
from django_tickwheel.engine.environment import why_foreign
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.holds import is_on_hold
from django_tickwheel.engine.queues import RecentStarts, rules_in_force
from django_tickwheel.engine.records import ClusterSettings
from django_tickwheel.engine.run import RUNNING, Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MILLISECOND, Micros

_GLOBAL = ""  # No queue has this name.
_LOCK_RETRY: Micros = 2 * MILLISECOND
# Slots that other nodes free are noticed only by asking again.
_FULL_RETRY: Micros = 100 * MILLISECOND


class Limits:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._clock = storage.clock
        self.cluster = ClusterSettings(None, "block")
        self.queues: dict[str, QueueRules] = {}  # These are the queues that have a limit or a rate.
        self.held: frozenset[str] = frozenset()  # Nothing may start in these queues.
        self._has_read = False
        self._foreign = FaultLog(
            self._clock, "This node starts nothing", "This node serves the database again.", tolerated=0
        )
        self._full_until: dict[str, Monotonic] = {}
        self._spent_until: dict[str, Monotonic] = {}  # A queue's rate allows no start before this.
        self._own_runs: dict[str, set[int]] = defaultdict(set)
        self._recent: dict[str, RecentStarts] = {}  # The current transaction has read these starts.

    @property
    def is_global(self) -> bool:
        """Whether there is a global limit."""
        return self.cluster.runs is not None

    def restricts(self, queue: str) -> bool:
        return self.cluster.runs is not None or queue in self.queues or queue in self.held

    def update(self, cluster: ClusterSettings) -> None:
        config = self._storage.config
        # The database may have been replaced by another environment's under a running node.
        if foreign := why_foreign(cluster.environment, config.environment):
            self._foreign.failed(foreign)
        if cluster == self.cluster and self._has_read:
            return
        self._has_read = True
        if not foreign:
            self._foreign.succeeded()
        self._full_until.clear()
        rules = rules_in_force(config, cluster.queues)
        self.cluster, self.queues = cluster, {name: each for name, each in rules.items() if any(each)}
        self.held = frozenset(name for name in rules if foreign or is_on_hold(cluster.holds, name))

    def read_if_they_may_bind(self) -> None:
        """Read the limits if any is set. A transaction finds a new one, but only a poll finds one lifted."""
        if self.is_global or self.queues or self.held:
            self.update(self._storage.nodes.read_cluster())

    # The guesses are upper bounds. They keep a transaction from asking for runs that could not start.

    def guess_free(self, own_runs: int) -> int:
        if self.cluster.runs is None:
            return maxsize
        return 0 if self._is_waiting(_GLOBAL) else max(0, self.cluster.runs - own_runs)

    def guess_free_in_queues(self) -> dict[str, int]:
        return {
            name: 0
            if self._is_waiting(name)
            else min((limit or maxsize) - len(self._own_runs[name]), rate.starts if rate else maxsize)
            for name, (limit, rate) in self.queues.items()
        }

    def time_until_retry(self) -> Micros | None:
        waits = map(self._clock.until, (*self._full_until.values(), *self._spent_until.values()))
        return min((wait for wait in waits if wait > 0), default=None)

    def note_claims(self, runs: Iterable[Run]) -> None:
        for run in runs if self.queues else ():
            if run.group.queue in self.queues:
                self._own_runs[run.group.queue].add(run.id)

    def note_ended(self, runs: Iterable[Run]) -> bool:
        """Note ended runs. Returns whether one has freed a slot of a queue with a limit or a rate."""
        self._full_until.pop(_GLOBAL, None)
        freed = False
        for run in runs if self._own_runs else ():
            if run.id in self._own_runs.get(queue := run.group.queue, ()):
                self._own_runs[queue].remove(run.id)
                self._full_until.pop(queue, None)
                freed = True
        return freed

    # The methods below must be called inside the transaction.

    def lock_and_count_free(self) -> int | None:
        """How many runs the global limit lets start; `None` if another node is counting just now."""
        if self.cluster.runs is None:
            return maxsize
        if self._lock(_GLOBAL) is None:
            return None
        return self._note_free(_GLOBAL, self.cluster.runs - self._storage.runs.count(RUNNING))

    def lock_and_count_free_in(self, queue: str) -> int:
        limit, rate = self.queues[queue]
        if (state := self._lock(queue)) is None:
            return 0
        free = self._note_free(queue, limit - self._storage.runs.count_running(queue)) if limit else maxsize
        if rate:
            recent = self._recent[queue] = RecentStarts(rate, state, self._clock.now())
            self._note_if_spent(queue, recent)
            free = max(0, min(free, recent.free))
        return free

    def write_starts(self, counts: Mapping[str, int], latest_start: Mapping[str, Micros]) -> None:
        """Store the claims that count against rates. `latest_start` has each queue that has a rate."""
        for queue in counts.keys() & latest_start.keys():
            self._recent[queue].add(counts[queue], latest_start[queue])
            self._storage.nodes.write_state(_lock_name(queue), str(self._recent[queue]))

    def _lock(self, queue: str) -> str | None:
        if (state := self._storage.nodes.lock(_lock_name(queue), "skip")) is None:
            self._full_until[queue] = self._clock.after(_LOCK_RETRY)
        return state

    def _note_free(self, queue: str, free: int) -> int:
        if free <= 0:
            self._full_until[queue] = self._clock.after(_FULL_RETRY)
        return max(0, free)

    def _note_if_spent(self, queue: str, recent: RecentStarts) -> None:
        if recent.free <= 0:
            self._spent_until[queue] = self._clock.after(recent.next_free_at - self._clock.now())

    def _is_waiting(self, queue: str) -> bool:
        until = max(self._full_until.get(queue, LONG_AGO), self._spent_until.get(queue, LONG_AGO))
        return self._clock.monotonic() < until


def _lock_name(queue: str) -> str:
    return f"limit {queue}".strip()
