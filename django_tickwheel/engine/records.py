"""What a storage keeps and gives, besides tasks and runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django_tickwheel.engine.holds import Holds
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.task import Task
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import CalendarRules

# A task's id, revision, function, next_at and due_at.
DueRow = Sequence[Any]


class ClusterSettings(NamedTuple):
    """What is set for all nodes. `runs` is the global limit, and `policy` says what happens at it."""

    runs: int | None
    policy: str
    queues: Mapping[str, int | None] = {}  # These queues' limits were set while running.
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
    unsent: bool  # The alert is yet to be mailed.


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
    read: Callable[[int], tuple[Task, Run | None]]  # Given an index, it returns a task and its latest run.

    @classmethod
    def of(cls, tasks: Sequence[Task], latest: Mapping[int, Run]) -> "TaskPage":
        pairs = [(task, latest.get(task.cursor.id)) for task in tasks]
        return cls([task.cursor.id for task in tasks], [task.key for task in tasks], pairs.__getitem__)
