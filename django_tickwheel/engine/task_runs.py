"""The unfinished runs of a locked task, and the one rule for which of them are blocked.

The rule: of a task's queued runs, in order, as many are ready as `max_instances` leaves room for beside
the running ones. The rest are blocked, so that nodes never have to look at them. The order is by time, but
a backfill yields to whatever else is due. Whoever adds or ends a run, or edits the task, holds the task's
lock and applies the rule with `TaskRuns.line_up`.

Only two things happen without that lock, and neither breaks the rule: a node claims a ready run, or it
records the success of a routine one. So those two kinds of row are locked here before they are touched.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from sys import maxsize

from django_tickwheel.engine.changes import Changes, RunChanges
from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.run import BACKFILL, BLOCKED, MANUAL, QUEUED, READY, RUNNING, Run
from django_tickwheel.engine.stores import Locking, RunStore
from django_tickwheel.engine.task import PAUSED, TaskCursor
from django_tickwheel.instants import Micros

# `overlap="replace"` looks this much further down the queue, for the run whose place it takes.
_REPLACE_DEPTH = 8

# A `Start` claims the run for this node if there is room. The flag says whether it is the task's only run.
Start = Callable[[Run, bool], bool]


class TaskRuns:
    def __init__(
        self,
        cursor: TaskCursor,
        definition: Definition,
        runs: Iterable[Run] = (),
        unlocked: Container[int] = (),
    ) -> None:
        self._unlocked = unlocked  # These are the ids of ready runs that must be left as they are.
        self.cursor = cursor
        self.definition = definition
        self.running: list[Run] = []
        self.queued: list[Run] = []  # This is the head of the queue. More runs may follow.
        for run in sorted(runs, key=_in_order):
            (self.running if run.state == RUNNING else self.queued).append(run)

    @property
    def at_limit(self) -> bool:
        return len(self.running) >= (self.definition.max_instances or maxsize)

    @property
    def may_have_more_queued(self) -> bool:
        return len(self.queued) >= (_depth(self.cursor, self.definition) or maxsize)

    def add(self, run: Run) -> None:
        """Take in a new run, or one that was handed back. `line_up` decides what becomes of it."""
        self.queued.append(run)

    def remove(self, run: Run) -> None:
        (self.running if run in self.running else self.queued).remove(run)

    def line_up(self, changes: RunChanges, now: Micros, start: Start | None = None) -> None:
        """Apply the rule. With `start`, runs that are due are offered to this node first."""
        cursor, group = self.cursor, self.definition.group
        alone = len(self.running) + len(self.queued) == 1
        if self.queued or cursor.failures or cursor.alerts:
            for run in self.running:
                if run.routine:
                    run.routine = False
                    changes.save_flags(run)
        free = (self.definition.max_instances or maxsize) - len(self.running)
        queued, self.queued = sorted(self.queued, key=_in_order), []
        queued.sort(key=lambda run: run.origin == BACKFILL or run.ready_at > now)
        for run in queued:
            if run.id in self._unlocked:
                start = None
                self.queued.append(run)
                continue
            before, run.group = (run.state, run.group), group
            if free <= 0 or is_blocked_by_task(run, cursor):
                if run.state != BLOCKED:
                    run.block()
                self.queued.append(run)
            elif start and run.ready_at <= now and start(run, alone):
                free -= 1
                self.running.append(run)
            else:
                if run.state != READY:
                    run.make_ready(now)
                free, start = free - 1, None  # No run may overtake this one.
                self.queued.append(run)
            if run.state != before[0] or (run.state == READY and group != before[1]):
                changes.save(run)


def read_task_runs(
    store: RunStore,
    tasks: Collection[tuple[TaskCursor, Definition]],
    lock: Locking,
    *,
    whole: bool = False,
    lock_running: bool = True,
) -> dict[int, TaskRuns | None]:
    """The unfinished runs of locked tasks, by task id. A task that has none is left out.

    Only the head of each queue is read, unless `whole`: that is for when the task itself has changed.
    A task has `None` if someone else holds one of its runs, and must be tried again later.
    """
    by_depth: dict[int | None, list[int]] = defaultdict(list)
    for cursor, definition in tasks:
        by_depth[None if whole else _depth(cursor, definition)].append(cursor.id)
    runs: dict[int | None, list[Run]] = defaultdict(list)
    for depth, ids in by_depth.items():
        for run in store.next_in_line(ids, depth) if depth else store.unfinished(ids, None):
            runs[run.task_id].append(run)
    if not runs:
        return {}
    busy = [(cursor, definition) for cursor, definition in tasks if cursor.id in runs]
    wanted, unlocked = set[int](), set[int]()
    for cursor, definition in busy:
        # A task with no limit never blocks a ready run, so those are left to the nodes that claim them.
        may_block = whole or definition.max_instances is not None or _is_paused_or_parked(cursor)
        for run in runs[cursor.id]:
            if run.state == READY:
                (wanted if may_block else unlocked).add(run.id)
            # A running row is written to clear `routine` or to replace it. A checkpoint may be holding it.
            elif lock_running and (run.routine or definition.overlap == "replace"):
                wanted.add(run.id)
    locked = store.find(wanted, lock=lock)
    found: dict[int, TaskRuns | None] = {}
    for cursor, definition in busy:
        own = runs[cursor.id]
        if lock == "skip" and any(run.id in wanted and run.id not in locked for run in own):
            found[cursor.id] = None
            continue
        fresh = (locked.get(run.id) if run.id in wanted else run for run in own)
        unfinished = (run for run in fresh if run and run.status in (QUEUED, RUNNING))
        found[cursor.id] = TaskRuns(cursor, definition, unfinished, unlocked)
    return found


def line_up_whole(changes: Changes, tasks: Collection[tuple[TaskCursor, Definition]]) -> set[int]:
    """Apply the rule to all runs of locked tasks. Returns the ids of those that must be tried again."""
    found = read_task_runs(changes.storage.runs, tasks, "skip", whole=True)
    for runs in filter(None, found.values()):
        runs.line_up(changes.runs, changes.now)
    return {task_id for task_id, runs in found.items() if runs is None}


def is_blocked_by_task(run: Run, cursor: TaskCursor) -> bool:
    """Whether the task's state keeps the run from starting. A pause lets those of `run_now` through."""
    return cursor.parked or (cursor.state == PAUSED and run.origin != MANUAL)


def _is_paused_or_parked(cursor: TaskCursor) -> bool:
    return cursor.parked or cursor.state == PAUSED


def _depth(cursor: TaskCursor, definition: Definition) -> int | None:
    """How much of a queue is read: every run that is or may become ready, and one more."""
    if _is_paused_or_parked(cursor):
        return None  # Its manual runs may be anywhere in the queue.
    return max(definition.max_instances or 1, 1) + (_REPLACE_DEPTH if definition.overlap == "replace" else 1)


def _in_order(run: Run) -> tuple[Micros, int]:
    return run.ready_at, run.id or maxsize
