"""What the engine needs from a storage. The engine decides; a storage only reads, locks and writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from threading import Event
from typing import Any

from django_tickwheel.conf import Config
from django_tickwheel.engine.clock import Clock, clock_or_substitute
from django_tickwheel.engine.records import Audit, TaskPage
from django_tickwheel.engine.run import Run, RunGroup
from django_tickwheel.engine.stores import AlertStore, CalendarStore, NodeStore, RunStore, TaskStore
from django_tickwheel.instants import Micros

# A `Wake` is given a group that has new runs, or else `None` to ask for a poll.
Wake = Callable[[RunGroup | None], None]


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
        """Make the storage ready for a node that is starting."""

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
        """Make this thread's connection usable again after an error."""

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
