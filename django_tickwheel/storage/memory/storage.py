from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from threading import Event, RLock
from typing import Any

from django_tickwheel.conf import Config
from django_tickwheel.engine.clock import Clock, system_time
from django_tickwheel.engine.holds import Holds
from django_tickwheel.engine.queues import held_queues, paced_queues
from django_tickwheel.engine.records import (
    Alert,
    Audit,
    ClusterSettings,
    NodeInfo,
    NodeProgress,
    StoredCalendar,
)
from django_tickwheel.engine.retention import prunable
from django_tickwheel.engine.run import Run, RunGroup
from django_tickwheel.engine.storage import Storage, Wake
from django_tickwheel.engine.stores import AlertStore, CalendarStore, Locking, NodeStore
from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.storage.memory.runs import MemoryRuns
from django_tickwheel.storage.memory.tasks import MemoryTasks


class MemoryNodes(NodeStore):
    def __init__(self, cluster: ClusterSettings) -> None:
        self._cluster = cluster
        self._heartbeats: dict[str, Micros] = {}
        self._nodes: dict[str, NodeInfo] = {}  # Memory storage serves one node at a time.
        self._skipped = 0
        self._states: dict[str, str] = {}

    def beat(self, node: NodeInfo, now: Micros, progress: NodeProgress) -> None:
        self._heartbeats[node.name], self._nodes = now, {node.name: node}

    def mark_stopped(self, name: str, now: Micros, last_beat: Micros | None = None) -> None:
        self._heartbeats.pop(name, None)

    def heartbeats(self) -> dict[str, Micros]:
        return dict(self._heartbeats)

    def recorded_until(self) -> dict[str, Micros]:
        return {}

    def live(self, now: Micros) -> list[NodeInfo]:
        return [node for name, node in list(self._nodes.items()) if name in self._heartbeats]

    def add_skipped(self, name: str, count: int) -> None:
        self._skipped += count

    def total_skipped(self) -> int:
        return self._skipped

    def read_cluster(self, *, lock: bool = False) -> ClusterSettings:
        return self._cluster

    def write_global_limit(self, cluster: ClusterSettings) -> None:
        self._cluster = cluster

    def write_queue_limits(self, limits: Mapping[str, int | None]) -> None:
        self._cluster = self._cluster._replace(queues=limits)

    def write_holds(self, holds: Holds) -> None:
        self._cluster = self._cluster._replace(holds=holds)

    def write_environment(self, name: str) -> None:
        self._cluster = self._cluster._replace(environment=name)

    def lock(self, name: str, lock: Locking) -> str | None:
        return self._states.get(name, "")

    def write_state(self, lock_name: str, state: str) -> None:
        self._states[lock_name] = state


class MemoryAlerts(AlertStore):
    """Keeps only the alerts that are yet to be mailed."""

    def __init__(self) -> None:
        self._ids = count(1)
        self._unsent: dict[int, Alert] = {}

    def add(self, alerts: Sequence[Alert]) -> None:
        self._unsent |= {next(self._ids): alert for alert in alerts if alert.unsent}

    def unsent(self, limit: int) -> dict[int, Alert]:
        return dict(list(self._unsent.items())[:limit])

    def mark_sent(self, ids: Collection[int]) -> None:
        for number in ids:
            self._unsent.pop(number, None)


class MemoryCalendars(CalendarStore):
    def __init__(self) -> None:
        super().__init__()
        self._by_name: dict[str, StoredCalendar] = {}

    def stored(self, names: Collection[str] | None = None) -> list[StoredCalendar]:
        return [calendar for name, calendar in list(self._by_name.items()) if names is None or name in names]

    def insert(self, calendar: StoredCalendar) -> None:
        self._by_name[calendar.rules.name] = calendar

    update = insert


class MemoryStorage(Storage):
    """One lock stands in for transactions."""

    tasks: MemoryTasks
    shared = False
    poll_interval = idle_poll_interval = SECOND

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        super().__init__(config, clock)
        self.runs = runs = MemoryRuns()
        self.tasks = MemoryTasks(runs, config.overdue_after, self._excused_queues)
        self.nodes = MemoryNodes(ClusterSettings(config.max_concurrency, config.concurrency_policy))
        self.calendars = MemoryCalendars()
        self.alerts = MemoryAlerts()
        self._lock = RLock()
        self._callbacks: list[Callable[[], None]] = []
        self._wake: Wake = lambda group: None

    def prepare(self) -> None:
        with self._lock:
            self.tasks.mark_all_changed()

    def sync_clock(self) -> None:
        self.clock.follow(system_time)

    @contextmanager
    def editing(self) -> Iterator[None]:
        with self._lock:
            callbacks = self._callbacks = []
            yield
        self._wake(None)  # Nothing else would tell the node of an edit.
        for callback in callbacks:
            callback()

    def dispatching(self) -> AbstractContextManager[Any]:
        return self._lock

    def after_commit(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def audit(self, entries: Sequence[Audit]) -> None:
        """The audit logger is the only trail."""

    def add_jobs(self, jobs: Sequence[Run]) -> None:
        with self.editing():
            self.runs.insert(jobs)

    def wake_nodes(self, group: RunGroup | None = None) -> None:
        """Every edit wakes the node anyway."""

    def listen(self, wake: Wake, stopping: Event) -> None:
        self._wake = wake
        wake(None)

    def node_thread(self, *, quick: bool) -> AbstractContextManager[Any]:
        return nullcontext()

    def recover(self) -> None:
        """There is no connection to replace."""

    def is_lock_timeout(self, error: BaseException) -> bool:
        return False

    def _excused_queues(self) -> tuple[list[str], list[str]]:
        """The queues under a limit or a rate, and the queues that have lately been on hold."""
        now, cluster = self.clock.now(), self.nodes.read_cluster()
        paced = paced_queues(self.config, cluster.queues, [node.queues for node in self.nodes.live(now)])
        return paced, held_queues(self.config, cluster.holds, now - self.config.overdue_after)

    def prune(self, *, trust_clock: bool = False) -> Iterator[tuple[str, int]]:
        if self.config.keep_finished is None:
            return
        with self.editing():
            cutoff = self.now() - self.config.keep_finished
            old = prunable(self.tasks.find(), self.runs, cutoff)
            self.tasks.delete(old)
        yield "finished tasks", len(old)
