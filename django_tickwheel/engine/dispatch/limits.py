"""The limit on runs at once over all nodes."""

from sys import maxsize

from django_tickwheel.engine.clock import LONG_AGO
from django_tickwheel.engine.run import RUNNING
from django_tickwheel.engine.storage import Limit, Storage
from django_tickwheel.instants import MILLISECOND, SECOND, Micros

_LOCK = "limit"
_LOCK_RETRY: Micros = 2 * MILLISECOND
# Slots that other nodes free are noticed only by asking again.
_FULL_RETRY: Micros = 100 * MILLISECOND


class Limits:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._clock = storage.clock
        self.limit = Limit(None, "block")
        self._read_at = self._ask_again_at = LONG_AGO

    @property
    def any(self) -> bool:
        return self.limit.runs is not None

    def read(self) -> None:
        before, self.limit = self.limit, self._storage.nodes.read_limit()
        self._read_at = self._clock.monotonic()
        if self.limit != before:
            self.note_freed_slots()

    def guess_free(self, own_runs: int) -> int:
        """At most this many runs could start. The guess saves asking the storage about more."""
        if self.limit.runs is None:
            return maxsize
        return 0 if self.time_until_retry() else max(0, self.limit.runs - own_runs)

    def time_until_retry(self) -> Micros:
        return max(0, self._clock.until(self._ask_again_at))

    def note_freed_slots(self) -> None:
        self._ask_again_at = LONG_AGO

    def lock_and_count_free(self) -> int | None:
        """How many runs may start in this transaction; `None` if another node is counting just now."""
        if self._clock.since(self._read_at) > SECOND:  # The node has stalled since its last poll.
            self.read()
        if self.limit.runs is None:
            return maxsize
        if not self._storage.nodes.lock(_LOCK, "skip"):
            self._ask_again_at = self._clock.after(_LOCK_RETRY)
            return None
        free = self.limit.runs - self._storage.runs.count(RUNNING)
        if free <= 0:
            self._ask_again_at = self._clock.after(_FULL_RETRY)
        return max(0, free)
