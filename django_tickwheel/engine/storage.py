"""What the engine needs from a storage. The engine decides; a storage only reads, locks and writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

from django_tickwheel.conf import Config
from django_tickwheel.engine.clock import Clock, clock_or_substitute
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.task import Position, Task
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import CalendarRules

# id, revision, next_at, due_at, waiting_at
WindowRow = Sequence[Any]


class Limit(NamedTuple):
    runs: int | None
    policy: str


class Audit(NamedTuple):
    created_at: Micros
    task_key: str
    action: str
    source: str
    actor: str
    changes: dict[str, Any]
    note: str


class StoredCalendar(NamedTuple):
    rules: CalendarRules
    declared_in: str = ""
    fingerprints: Sequence[str] = ()


@dataclass(slots=True)
class NodeInfo:
    name: str
    host: str
    pid: int
    workers: int
    started_at: Micros
    functions: list[str] = field(default_factory=list)
    triggers: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)


class TaskStore(ABC):
    @abstractmethod
    def insert(self, tasks: Sequence[Task]) -> None:
        """Give each its id. Raises `TaskExists`."""

    @abstractmethod
    def find(self, keys: Collection[str] | None = None, *, lock: bool = False) -> list[Task]:
        """These, or all. With `lock`, waits for whoever holds them."""

    @abstractmethod
    def load(self, ids: Collection[int]) -> list[Task]: ...

    @abstractmethod
    def update(self, tasks: Sequence[Task]) -> None: ...

    @abstractmethod
    def delete(self, tasks: Sequence[Task]) -> None:
        """Their runs stay, without a task."""

    @abstractmethod
    def window(self, until: Micros, limit: int) -> Sequence[WindowRow]:
        """Tasks that are due or have a run ready by then, earliest first; see `Storage.shared`."""

    @abstractmethod
    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, Position]:
        """Lock those that nobody else holds."""

    @abstractmethod
    def move(self, positions: Collection[Position]) -> None:
        """Write locked positions."""

    @abstractmethod
    def flag(self, task_id: int, problem: str) -> None: ...

    @abstractmethod
    def parked(self, functions: Collection[str]) -> list[int]:
        """Ids of parked tasks that have one of these functions or were never validated."""

    @abstractmethod
    def newly_overdue(self, now: Micros, limit: int) -> list[int]: ...

    @abstractmethod
    def declared_keys(self) -> list[str]: ...

    @abstractmethod
    def keys_excluding(self, calendar: str) -> list[str]: ...

    @abstractmethod
    def count_by_state(self) -> Mapping[str, int]: ...


class RunStore(ABC):
    @abstractmethod
    def insert(self, runs: Sequence[Run]) -> None:
        """Give each its id."""

    @abstractmethod
    def update(self, runs: Sequence[Run]) -> None:
        """Write runs that are locked, or queued under a locked task."""

    @abstractmethod
    def finish(self, runs: Sequence[Run], node: str) -> None:
        """Write the outcomes of those that are still this node's, even if marked lost."""

    @abstractmethod
    def report_live(self, runs: Sequence[Run]) -> None:
        """Write the output, progress and remote id of locked runs."""

    @abstractmethod
    def find(self, ids: Collection[int], *, try_lock: bool = False) -> dict[int, Run]:
        """Copies without their texts; with `try_lock`, of those that nobody else holds."""

    @abstractmethod
    def running(self, task_ids: Collection[int] | None = None) -> list[Run]: ...

    @abstractmethod
    def running_on(self, node: str, *, to_cancel: bool) -> list[Run]:
        """All of them, or only those that someone has asked to stop."""

    @abstractmethod
    def waiting(self, position: Position, limit: int, *, manual_only: bool = False) -> list[Run]:
        """The first queued runs of one task, in order."""

    @abstractmethod
    def first_waiting(self, task_ids: Collection[int], depth: int) -> list[Run]:
        """The first few queued runs of each of these tasks, in order."""

    @abstractmethod
    def all_waiting(self, task_ids: Collection[int]) -> list[Run]:
        """Every queued run of these tasks, in order."""

    @abstractmethod
    def request_cancel(self, ids: Collection[int]) -> None: ...

    @abstractmethod
    def latest(self, task_ids: Collection[int]) -> dict[int, Run]: ...

    @abstractmethod
    def instants(
        self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]
    ) -> set[Micros]: ...

    @abstractmethod
    def count(self, status: str) -> int:
        """Of queued or of running runs."""


class NodeStore(ABC):
    @abstractmethod
    def beat(self, node: NodeInfo, now: Micros, dispatched_at: Micros, running: int) -> None:
        """Record that the node lives, whether or not it is known."""

    @abstractmethod
    def mark_stopped(self, name: str, now: Micros) -> None: ...

    @abstractmethod
    def heartbeats(self) -> dict[str, Micros]:
        """Of the nodes not marked stopped."""

    @abstractmethod
    def dispatched_at(self) -> dict[str, Micros]: ...

    @abstractmethod
    def live(self, now: Micros) -> list[NodeInfo]: ...

    @abstractmethod
    def add_skipped(self, name: str, count: int) -> None: ...

    @abstractmethod
    def total_skipped(self) -> int: ...

    @abstractmethod
    def read_limit(self) -> Limit: ...

    @abstractmethod
    def write_limit(self, limit: Limit) -> None: ...

    @abstractmethod
    def lock_cluster(self, *, wait: bool) -> bool: ...


class CalendarStore(ABC):
    def find(self, names: Collection[str]) -> dict[str, CalendarRules]:
        """One that code declares can be used before a node has stored it."""
        if not names:
            return {}
        stored = {calendar.rules.name: calendar.rules for calendar in self.stored(names)}
        return {name: declared_calendars[name][0] for name in names if name in declared_calendars} | stored

    @abstractmethod
    def stored(self, names: Collection[str] | None = None) -> list[StoredCalendar]: ...

    @abstractmethod
    def put(self, calendar: StoredCalendar) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...


class Storage(ABC):
    tasks: TaskStore
    runs: RunStore
    nodes: NodeStore
    calendars: CalendarStore

    # Other processes may write to a shared storage, so its window is polled and claims are made ahead.
    # An unshared one answers `TaskStore.window` with whatever changed since the last call.
    shared: bool
    poll_interval: Micros
    idle_poll_interval: Micros  # while nothing is due soon

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        self.config = config
        self._clock = clock or Clock()

    @property
    def clock(self) -> Clock:
        return clock_or_substitute(self._clock)

    @abstractmethod
    def prepare(self) -> None:
        """Called as an engine starts."""

    @abstractmethod
    def sync_clock(self) -> None:
        """Bring `clock` into line with the storage's own time. Cheap to call often."""

    @abstractmethod
    def editing(self) -> AbstractContextManager[Any]:
        """A transaction that joins the caller's."""

    @abstractmethod
    def dispatching(self) -> AbstractContextManager[Any]:
        """A short transaction of the engine's own."""

    @abstractmethod
    def after_commit(self, callback: Callable[[], None]) -> None: ...

    @abstractmethod
    def audit(self, entries: Sequence[Audit]) -> None: ...

    @abstractmethod
    def wake_nodes(self) -> None:
        """Have nodes read their windows once the edit commits, as far as that is possible."""

    @abstractmethod
    def listen(self, wake: Callable[[], None], stopping: Event) -> None:
        """Call `wake` for each `wake_nodes`, until stopping. Runs on a thread of its own."""

    @abstractmethod
    def engine_thread(self) -> AbstractContextManager[Any]:
        """Gives the calling thread a connection that tasks cannot starve."""

    @abstractmethod
    def recover(self) -> None:
        """Called on an engine thread after an error."""

    @abstractmethod
    def prune(self) -> Iterator[tuple[str, int]]:
        """Delete what is past its retention, a small batch per item: what kind, and how many."""

    def now(self) -> Micros:
        self.sync_clock()
        return self.clock.now()
