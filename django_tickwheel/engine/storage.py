"""What the engine needs from a storage. The engine decides; a storage only reads, locks and writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Literal, NamedTuple

from django_tickwheel.conf import Config
from django_tickwheel.engine.clock import Clock, clock_or_substitute
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.holds import Holds
from django_tickwheel.engine.run import Outcome, Payload, Run, RunGroup
from django_tickwheel.engine.task import Task, TaskCursor
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import CalendarRules

# A task's id, revision, function, next_at and due_at.
DueRow = Sequence[Any]

# It is given a group that has new runs, or else `None` to ask for a poll.
Wake = Callable[[RunGroup | None], None]

# What a locking read does about rows that someone else holds.
Locking = Literal["wait", "skip"]


class Limit(NamedTuple):
    """What is set for all nodes."""

    runs: int | None
    policy: str
    queues: Mapping[str, int | None] = {}  # These limits were set while running.
    holds: Holds = {}
    environment: str = ""


class Audit(NamedTuple):
    created_at: Micros
    task_key: str
    action: str
    source: str
    actor: str
    changes: dict[str, Any]
    note: str


class Alert(NamedTuple):
    created_at: Micros
    kind: str  # This is the name of its signal.
    task_key: str
    run_id: int | None
    reason: str
    details: dict[str, Any]
    unsent: bool  # It is yet to be mailed.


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
    queues: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)


class NodeProgress(NamedTuple):
    """What a heartbeat says about its node's dispatch loop."""

    dispatched_at: Micros  # The loop last came round without an error then.
    recorded_until: Micros  # The outcome of every run that ended before this has been written.
    running: int
    stuck: Sequence[int] = ()  # These runs have outlasted `warn_after`.
    all_stuck: bool = False


class TaskPage(NamedTuple):
    ids: list[int]
    keys: list[str]
    read: Callable[[int], tuple[Task, Run | None]]  # By place, it gives a task and its latest run.

    @classmethod
    def of(cls, tasks: Sequence[Task], latest: Mapping[int, Run]) -> "TaskPage":
        pairs = [(task, latest.get(task.cursor.id)) for task in tasks]
        return cls([task.cursor.id for task in tasks], [task.key for task in tasks], pairs.__getitem__)


class TaskStore(ABC):
    @abstractmethod
    def insert(self, tasks: Sequence[Task]) -> None:
        """Store new tasks, and give each its id. Raises `TaskExists`."""

    @abstractmethod
    def find(self, keys: Collection[str] | None = None, *, lock: Locking | None = None) -> list[Task]:
        """The tasks with these keys, or every task if none are given."""

    @abstractmethod
    def load(self, ids: Collection[int]) -> list[Task]:
        """Tasks to be read, not written back: large arguments may be left out."""

    @abstractmethod
    def arguments(self, ids: Collection[int]) -> dict[int, str]:
        """Each task's `[args, kwargs]` as JSON text, whatever its size."""

    def lock_ids(self, ids: Collection[int]) -> list[Task]:
        """By way of their keys, so that everyone locks in the same order."""
        locked, wanted = self.find([task.key for task in self.load(ids)], lock="wait"), set(ids)
        return [task for task in locked if task.cursor.id in wanted]

    @abstractmethod
    def update(self, tasks: Sequence[Task]) -> None: ...

    @abstractmethod
    def delete(self, tasks: Sequence[Task]) -> None:
        """Their runs stay, without a task."""

    @abstractmethod
    def due(
        self,
        since: Micros | None,
        until: Micros,
        limit: int,
        queues: Collection[str],
        but: Collection[str] = (),
    ) -> Sequence[DueRow]:
        """The queues' tasks due then, earliest first, but for those functions'. See `Storage.shared`."""

    @abstractmethod
    def cursors(self, ids: Collection[int]) -> dict[int, TaskCursor]:
        """Read them without a lock."""

    @abstractmethod
    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, TaskCursor]:
        """Lock those that nobody else holds."""

    @abstractmethod
    def move(self, cursors: Collection[TaskCursor]) -> None:
        """Write locked cursors."""

    @abstractmethod
    def set_problem(self, task_id: int, problem: str) -> None: ...

    @abstractmethod
    def parked(self, functions: Collection[str]) -> list[int]:
        """Ids of parked tasks that have one of these functions or were never validated."""

    @abstractmethod
    def stranded(self) -> list[int]:
        """Ids of tasks that wait for a run to end, though they have none that is ready or running."""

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
        """Store new runs, and give each its id."""

    @abstractmethod
    def update(self, runs: Sequence[Run]) -> None:
        """Write runs whose state has changed. They, or their tasks, are locked."""

    @abstractmethod
    def update_flags(self, runs: Sequence[Run]) -> None:
        """Write `routine` and `cancel_requested` of running runs, and leave their live output alone."""

    @abstractmethod
    def finish_routine(self, ids: Sequence[int], outcomes: Sequence[Outcome], node: str) -> int:
        """Write the successes of those that are still routine and running on the node. Says how many."""

    @abstractmethod
    def report_live(self, calls: Sequence[Call], node: str) -> None:
        """Write the start, output, progress and remote id of locked runs, and the node that has them."""

    @abstractmethod
    def find(self, ids: Collection[int], *, lock: Locking | None = None) -> dict[int, Run]: ...

    @abstractmethod
    def payloads(self, ids: Collection[int]) -> dict[int, Payload]: ...

    @abstractmethod
    def attempts(self, first_id: int) -> list[Run]:
        """That first attempt and those that followed it, in order, as far as they are kept.

        Each has its payload, and an outcome with its result and error.
        """

    @abstractmethod
    def save_checkpoint(self, run_id: int, checkpoint: str) -> bool:
        """Its function calls this, in its own transaction. False if the run is no longer running."""

    def abort_checkpoints(self, ids: Collection[int]) -> None:  # noqa: B027
        """Roll back these runs' open transactions that hold a checkpoint, if the storage can."""

    @abstractmethod
    def unfinished(self, task_ids: Collection[int], depth: int | None) -> list[Run]:
        """Each task's running runs, and at least the first `depth` of its queued ones, or all of those.

        A run that is being claimed at that moment appears in one state or the other.
        """

    def lock_orphans(self) -> list[Run]:
        """Some blocked runs whose task is gone. Only a database can have any."""
        return []

    @abstractmethod
    def queued_after(self, since: Mapping[int, Micros], depth: int) -> list[Run]:
        """Each of these tasks' first queued runs that are ready later than that, but for backfills."""

    @abstractmethod
    def ready_groups(self) -> dict[RunGroup, Micros]:
        """Each group that has a ready run, and when its first may be claimed."""

    @abstractmethod
    def lock_ready(self, group: RunGroup, until: Micros, limit: int, due_by: Micros = 0) -> list[Run]:
        """Lock the group's first runs that may be claimed by then, and that nobody else holds.

        Those that may be claimed by `due_by` come with their payloads.
        """

    @abstractmethod
    def running(self, task_ids: Collection[int] | None = None) -> list[Run]: ...

    @abstractmethod
    def running_on(self, node: str, *, to_cancel: bool) -> list[Run]:
        """The node's running runs, or with `to_cancel` only those that someone has asked to stop."""

    @abstractmethod
    def latest(self, task_ids: Collection[int]) -> dict[int, Run]: ...

    @abstractmethod
    def instants(
        self, task_id: int, start: Micros, end: Micros, statuses: Collection[str]
    ) -> set[Micros]: ...

    @abstractmethod
    def count(self, status: str) -> int:
        """How many runs are queued, or how many are running."""

    @abstractmethod
    def count_running(self, queue: str) -> int: ...

    @abstractmethod
    def count_ready(self, queue: str, until: Micros, most: int) -> int:
        """How many of the queue's runs may be claimed by then. It stops counting at `most`."""

    @abstractmethod
    def count_queued(self, task_ids: Collection[int]) -> dict[int, int]:
        """How many queued runs each task has. Those with none are left out."""


class NodeStore(ABC):
    @abstractmethod
    def beat(self, node: NodeInfo, now: Micros, progress: NodeProgress) -> None:
        """Record that the node lives, whether or not it is known."""

    @abstractmethod
    def mark_stopped(self, name: str, now: Micros, last_beat: Micros | None = None) -> None:
        """With `last_beat` it is lost, but only if it has not beaten since."""

    @abstractmethod
    def heartbeats(self) -> dict[str, Micros]:
        """The latest heartbeat of each node that is not marked stopped."""

    @abstractmethod
    def recorded_until(self) -> dict[str, Micros]: ...

    @abstractmethod
    def live(self, now: Micros) -> list[NodeInfo]: ...

    @abstractmethod
    def add_skipped(self, name: str, count: int) -> None: ...

    @abstractmethod
    def total_skipped(self) -> int: ...

    @abstractmethod
    def read_limit(self, *, lock: bool = False) -> Limit: ...

    @abstractmethod
    def write_limit(self, limit: Limit) -> None: ...

    @abstractmethod
    def write_queue_limits(self, limits: Mapping[str, int | None]) -> None: ...

    @abstractmethod
    def write_holds(self, holds: Holds) -> None: ...

    @abstractmethod
    def write_environment(self, name: str) -> None: ...

    @abstractmethod
    def lock(self, name: str, lock: Locking) -> str | None:
        """Take a lock that only nodes use, so that no open transaction of the project can hold them up.

        Returns the state that it guards, or `None` if another node holds it.
        """

    @abstractmethod
    def write_state(self, lock_name: str, state: str) -> None: ...


class AlertStore(ABC):
    @abstractmethod
    def add(self, alerts: Sequence[Alert]) -> None: ...

    @abstractmethod
    def unsent(self, limit: int) -> dict[int, Alert]:
        """The oldest, by id."""

    @abstractmethod
    def mark_sent(self, ids: Collection[int]) -> None: ...


class CalendarStore(ABC):
    def __init__(self) -> None:
        # By name, this says why the process could not read one, as when it lacks the `holidays` package.
        self.unreadable: dict[str, str] = {}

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


class Storage(ABC):
    tasks: TaskStore
    runs: RunStore
    nodes: NodeStore
    calendars: CalendarStore
    alerts: AlertStore

    # Other processes may write to a shared storage, so it is polled, and claims are made ahead of time.
    # An unshared one answers `TaskStore.due` with whatever has changed since the last call.
    shared: bool
    alias: str = ""  # This names its database, if it has one.
    has_many_writers: bool = False  # Two connections can write at the same time.
    poll_interval: Micros
    idle_poll_interval: Micros  # This applies while nothing is due soon.

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        self.config = config
        self._clock = clock or Clock()

    @property
    def clock(self) -> Clock:
        return clock_or_substitute(self._clock)

    @abstractmethod
    def prepare(self) -> None:
        """Called as a node starts."""

    @abstractmethod
    def sync_clock(self) -> None:
        """Bring `clock` into line with the storage's own time. It is cheap to call often."""

    @abstractmethod
    def editing(self) -> AbstractContextManager[Any]:
        """A transaction that joins the caller's."""

    @abstractmethod
    def dispatching(self) -> AbstractContextManager[Any]:
        """A short transaction of the node's own."""

    @abstractmethod
    def after_commit(self, callback: Callable[[], None]) -> None: ...

    @abstractmethod
    def audit(self, entries: Sequence[Audit]) -> None: ...

    @abstractmethod
    def add_jobs(self, jobs: Sequence[Run]) -> None:
        """Store all of them or none, in the caller's transaction, give each its id, and wake the nodes."""

    @abstractmethod
    def wake_nodes(self, group: RunGroup | None = None) -> None:
        """Have the nodes poll as soon as the edit commits, as far as that is possible.

        They may claim runs of the `group` even before that.
        """

    @abstractmethod
    def listen(self, wake: Wake, stopping: Event) -> None:
        """Call `wake` for each `wake_nodes`, until stopping. It runs on a thread of its own."""

    @abstractmethod
    def node_thread(self, *, quick: bool) -> AbstractContextManager[Any]:
        """Gives the calling thread a connection that tasks cannot starve.

        A `quick` thread runs only short statements, and so gives up on a lock or an answer much sooner.
        """

    @abstractmethod
    def recover(self) -> None:
        """Called on a node's thread after an error."""

    @abstractmethod
    def is_lock_timeout(self, error: BaseException) -> bool:
        """Whether the error says only that someone else held a lock for too long."""

    @abstractmethod
    def prune(self, *, trust_clock: bool = False) -> Iterator[tuple[str, int]]:
        """Delete what is past its retention. Each item is one small batch: what kind, and how many."""

    def task_pages(self) -> Iterator[TaskPage]:
        """Every task, as it is now. Reading a page later asks nothing of the storage."""
        tasks = self.tasks.find()
        yield TaskPage.of(tasks, self.runs.latest([task.cursor.id for task in tasks]))

    def summarize(self) -> Iterator[int]:
        """Bring the summaries of the history up to date, if it keeps any. Each item is one small batch."""
        return iter(())

    def now(self) -> Micros:
        self.sync_clock()
        return self.clock.now()
