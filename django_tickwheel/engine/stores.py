"""The parts of a storage: one for each kind of thing that it keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.holds import Holds
from django_tickwheel.engine.records import (
    Alert,
    ClusterSettings,
    DueRow,
    NodeInfo,
    NodeProgress,
    StoredCalendar,
)
from django_tickwheel.engine.run import BACKFILL, RUNNING, Outcome, Payload, Run, RunGroup
from django_tickwheel.engine.task import Task, TaskCursor
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import CalendarRules

# What a locking read does about rows that someone else holds.
Locking = Literal["wait", "skip"]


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
        """Lock and return these tasks. It goes by their keys, so that everyone locks in the same order."""
        locked, wanted = self.find([task.key for task in self.load(ids)], lock="wait"), set(ids)
        return [task for task in locked if task.cursor.id in wanted]

    @abstractmethod
    def update(self, tasks: Sequence[Task]) -> None: ...

    @abstractmethod
    def delete(self, tasks: Sequence[Task]) -> None:
        """Delete the tasks. Their runs stay, without a task."""

    @abstractmethod
    def due(
        self,
        since: Micros | None,
        until: Micros,
        limit: int,
        queues: Collection[str],
        but: Collection[str] = (),
    ) -> Sequence[DueRow]:
        """The queues' due tasks, earliest first, except for the functions in `but`. See `Storage.shared`."""

    @abstractmethod
    def cursors(self, ids: Collection[int]) -> dict[int, TaskCursor]:
        """Read the tasks' cursors without a lock."""

    @abstractmethod
    def try_lock(self, ids: Collection[int], due_by: Micros | None = None) -> dict[int, TaskCursor]:
        """Lock the tasks that nobody else holds, and return their cursors."""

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
        """Write the successes of the runs that are still routine and on this node. Returns how many."""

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
        """Store a checkpoint in the function's own transaction. False if the run is no longer running."""

    def abort_checkpoints(self, ids: Collection[int]) -> None:  # noqa: B027
        """Roll back these runs' open transactions that hold a checkpoint, if the storage can."""

    @abstractmethod
    def unfinished(self, task_ids: Collection[int], depth: int | None) -> list[Run]:
        """Each task's running runs, and at least the first `depth` of its queued ones, or all of those.

        A run that is being claimed at that moment appears in one state or the other.
        """

    def next_in_line(self, task_ids: Collection[int], depth: int) -> list[Run]:
        """The same, and the runs that go ahead of a backfill, though they lie behind it in their queues."""
        heads, since = self.unfinished(task_ids, depth), dict[int, Micros]()
        for run in heads:
            if run.origin == BACKFILL and run.task_id and run.state != RUNNING:
                since[run.task_id] = min(run.ready_at, since.get(run.task_id, run.ready_at))
        known = {run.id for run in heads} if since else set()
        return heads + [run for run in self.queued_after(since, depth) if run.id not in known]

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
    def lock_ready(
        self, group: RunGroup, until: Micros, limit: int, *, since: Micros = 0, due_by: Micros = 0
    ) -> list[Run]:
        """Lock the group's first runs that become claimable in that period, and that nobody else holds.

        Those that may be claimed by `due_by` come with their payloads.
        """

    @abstractmethod
    def job_options(self, group: RunGroup, until: Micros, limit: int) -> set[str | None]:
        """The distinct options, as JSON text, of the group's first jobs that are claimable by then."""

    @abstractmethod
    def running(self, task_ids: Collection[int] | None = None) -> list[Run]: ...

    @abstractmethod
    def running_on(self, node: str) -> list[Run]: ...

    @abstractmethod
    def asked_to_stop(self, ids: Collection[int]) -> list[int]:
        """Which of these runs have `cancel_requested` set."""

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
        """Mark the node as stopped. With `last_beat` it is marked as lost, unless it has beaten since."""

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
    def read_cluster(self, *, lock: bool = False) -> ClusterSettings: ...

    def read_cluster_soon(self) -> Callable[[], ClusterSettings]:
        """A call that gives the settings as they were at some time in this transaction, from now on."""
        return self.read_cluster

    @abstractmethod
    def write_global_limit(self, cluster: ClusterSettings) -> None: ...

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
        """The oldest alerts that are yet to be mailed, by id."""

    @abstractmethod
    def mark_sent(self, ids: Collection[int]) -> None: ...


class CalendarStore(ABC):
    def __init__(self) -> None:
        # This says why a calendar could not be read, as when the process lacks the `holidays` package.
        self.unreadable: dict[str, str] = {}

    def find(self, names: Collection[str]) -> dict[str, CalendarRules]:
        """The rules of these calendars. One that code declares is found before a node has stored it."""
        if not names:
            return {}
        stored = {calendar.rules.name: calendar.rules for calendar in self.stored(names)}
        return {name: declared_calendars[name][0] for name in names if name in declared_calendars} | stored

    @abstractmethod
    def stored(self, names: Collection[str] | None = None) -> list[StoredCalendar]: ...

    def lock(self, name: str) -> bool:
        """Lock the calendar, and say if there is one. Everyone takes it before the tasks that exclude it."""
        return bool(self.stored([name]))

    @abstractmethod
    def insert(self, calendar: StoredCalendar) -> None:
        """A database raises `IntegrityError` if another process has added that name meanwhile."""

    @abstractmethod
    def update(self, calendar: StoredCalendar) -> None: ...
