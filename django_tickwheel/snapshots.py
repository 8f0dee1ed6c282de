"""Read-only views of tasks and runs, the same in both storages. Times are aware, in UTC."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from django.utils import timezone
from django.utils.translation import gettext as _

from django_tickwheel.conf import QueueRules
from django_tickwheel.engine.holds import in_force, is_on_hold
from django_tickwheel.engine.middleware import is_within_reach, reach_checks
from django_tickwheel.engine.queues import rules_in_force
from django_tickwheel.engine.records import TaskPage
from django_tickwheel.engine.run import JOB, QUEUED, Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import ACTIVE, FINISHED, PAUSED, Task
from django_tickwheel.engine.unserved import find_unserved
from django_tickwheel.instants import to_datetime, to_datetime_or_none
from django_tickwheel.triggers import describe

MOST_COUNTED = 100_000


@dataclass(frozen=True, slots=True)
class RunSnapshot:
    id: int
    task_key: str
    status: str
    scheduled_for: datetime
    started_at: datetime | None
    finished_at: datetime | None
    attempt: int
    reason: str
    function: str
    queue: str
    priority: int

    @classmethod
    def of(cls, run: Run) -> Self:
        times = (
            to_datetime(run.scheduled_for),
            to_datetime_or_none(run.started_at),
            to_datetime_or_none(run.finished_at),
        )
        queue, priority, function, _ = run.group
        return cls(run.id, run.key, run.status, *times, run.attempt, run.reason, function, queue, priority)


class TaskSnapshot:
    """A task as it was read. Its fields are worked out on demand, to keep `add_many` and `state` quick."""

    __slots__ = ("_page", "_place", "_queued", "_running")

    def __init__(self, page: TaskPage, place: int, running: int = 0, queued: int = 0) -> None:
        self._page, self._place, self._running, self._queued = page, place, running, queued

    @property
    def _task(self) -> Task:
        return self._page.read(self._place)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle holds only this task, and not the rest of its page."""
        task, last_run = self._page.read(self._place)
        page = TaskPage.of([task], {self.id: last_run} if last_run else {})
        return type(self), (page, 0, self._running, self._queued)

    def __repr__(self) -> str:
        return f"<Task {self.key!r}: {self.state}>"

    @property
    def id(self) -> int:
        return self._page.ids[self._place]

    @property
    def key(self) -> str:
        return self._page.keys[self._place]

    @property
    def name(self) -> str:
        return self._task.definition.name

    @property
    def function(self) -> str:
        return self._task.definition.function

    @property
    def options(self) -> dict[str, Any]:
        """Its whole definition, as `add` and `reset` take it."""
        return deepcopy(self._task.definition.options())

    @property
    def schedule(self) -> str:
        """Its schedule, in words."""
        return describe(self._task.definition.schedule)

    @property
    def queue(self) -> str:
        return self._task.definition.queue

    @property
    def priority(self) -> int:
        return self._task.definition.priority

    @property
    def state(self) -> str:
        return self._task.cursor.state

    @property
    def next_run_at(self) -> datetime | None:
        return to_datetime_or_none(self._task.cursor.next_at)

    @property
    def last_run(self) -> RunSnapshot | None:
        run = self._page.read(self._place)[1]
        return RunSnapshot.of(run) if run else None

    @property
    def running(self) -> int:
        return self._running

    @property
    def queued(self) -> int:
        return self._queued

    @property
    def consecutive_failures(self) -> int:
        return self._task.cursor.failures

    @property
    def critical(self) -> bool:
        return self._task.definition.critical

    @property
    def alerting(self) -> bool:
        """Whether it has been announced as critical or overdue, and has not recovered."""
        return bool(self._task.cursor.alerts)

    @property
    def pause_note(self) -> str:
        return self._task.pause_note

    @property
    def declared_in(self) -> str:
        return self._task.declared_in

    @property
    def problem(self) -> str:
        """Why no node can run it, or "" if one can."""
        return self._task.problem or self._task.damage


@dataclass(frozen=True, slots=True)
class Stats:
    total: int
    pending: int  # This counts active tasks.
    paused: int
    finished: int
    running: int  # This counts tasks that have a running run.
    instances: int  # This counts running runs.
    queued: int
    skipped: int  # This counts every instant ever skipped, so pruning does not lower it.
    max_concurrency: int | None
    concurrency_policy: str


@dataclass(frozen=True, slots=True)
class QueueSnapshot:
    name: str
    limit: int | None
    rate: str | None
    running: int
    waiting: int  # This counts runs that are due and free to start, up to `MOST_COUNTED`.
    waiting_since: datetime | None
    nodes: list[str]  # These live nodes serve it.
    declared: bool
    problem: str  # This says why some of its work is overdue, if no live node would take it.
    held: bool


@dataclass(frozen=True, slots=True)
class HoldSnapshot:
    queue: str | None  # `None` stands for all queues.
    since: datetime
    note: str
    actor: str

    def __str__(self) -> str:
        since = f"{self.since.astimezone(timezone.get_current_timezone()):%Y-%m-%d %H:%M %Z}"
        if self.queue is None:
            text = _("Everything has been on hold since %(time)s.") % {"time": since}
        else:
            text = _("The queue %(queue)s has been on hold since %(time)s.") % {
                "queue": self.queue,
                "time": since,
            }
        return f"{text} {self.note}".rstrip()


@dataclass(frozen=True, slots=True)
class Backfill:
    instants: list[datetime]  # These were queued, or would be without `dry_run`.
    left_out: int  # This counts instants that have succeeded or are under way.


def snapshots_of(storage: Storage, tasks: list[Task]) -> list[TaskSnapshot]:
    ids = [task.cursor.id for task in tasks]
    page = TaskPage.of(tasks, storage.runs.latest(ids))
    running = Counter(run.task_id for run in storage.runs.running(ids if len(ids) == 1 else None))
    queued = Counter(storage.runs.count_queued(ids))
    return [TaskSnapshot(page, place, running[i], queued[i]) for place, i in enumerate(ids)]


def snapshots_of_new(tasks: list[Task]) -> list[TaskSnapshot]:
    """A task that has just been added has no runs to look up."""
    page = TaskPage.of(tasks, {})
    return [TaskSnapshot(page, place) for place in range(len(tasks))]


def state_of(storage: Storage) -> dict[str, TaskSnapshot]:
    pages = list(storage.task_pages())
    running = Counter(run.task_id for run in storage.runs.running())
    queued = storage.runs.count_queued([i for page in pages for i in page.ids])
    reaches_all = not reach_checks()  # Then no task has to be unpacked.
    return {
        page.keys[place]: TaskSnapshot(page, place, running.get(i, 0), queued.get(i, 0))
        for page in pages
        for place, i in enumerate(page.ids)
        if reaches_all or is_within_reach(page.read(place)[0].meta)
    }


def queues_of(storage: Storage) -> dict[str, QueueSnapshot]:
    """The declared queues, and any other that still has ready runs."""
    now = storage.now()
    overall = storage.nodes.read_cluster()
    rules = rules_in_force(storage.config, overall.queues)
    nodes, groups = storage.nodes.live(now), storage.runs.ready_groups()
    running = Counter(run.group.queue for run in storage.runs.running())
    problems = {each.group.queue: each.reason for each in find_unserved(storage, now, nodes)}
    queues = {}
    for name in [*rules, *sorted({group.queue for group in groups} - rules.keys())]:
        limit, rate = rules.get(name, QueueRules())
        since = min((at for group, at in groups.items() if group.queue == name and at <= now), default=None)
        queues[name] = QueueSnapshot(
            name=name,
            limit=limit,
            rate=rate and str(rate),
            running=running[name],
            waiting=0 if since is None else storage.runs.count_ready(name, now, MOST_COUNTED),
            waiting_since=to_datetime_or_none(since),
            nodes=[node.name for node in nodes if name in node.queues],
            declared=name in rules,
            problem=problems.get(name, ""),
            held=is_on_hold(overall.holds, name),
        )
    return queues


def holds_of(storage: Storage) -> list[HoldSnapshot]:
    holds = sorted(in_force(storage.nodes.read_cluster().holds).items())
    return [
        HoldSnapshot(queue or None, to_datetime(hold.since), hold.note, hold.actor) for queue, hold in holds
    ]


def stats_of(storage: Storage) -> Stats:
    states, running = Counter(storage.tasks.count_by_state()), storage.runs.running()
    limit = storage.nodes.read_cluster()
    return Stats(
        total=states.total(),
        pending=states[ACTIVE],
        paused=states[PAUSED],
        finished=states[FINISHED],
        running=len({run.key for run in running if run.origin != JOB}),
        instances=len(running),
        queued=storage.runs.count(QUEUED),
        skipped=storage.nodes.total_skipped(),
        max_concurrency=limit.runs,
        concurrency_policy=limit.policy,
    )
