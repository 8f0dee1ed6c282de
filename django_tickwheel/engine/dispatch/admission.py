"""Says which runs one transaction may start. Every claim is made here."""

from collections import Counter
from collections.abc import Container
from functools import cached_property, partial
from typing import NamedTuple

from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.dispatch.limits import Limits
from django_tickwheel.engine.dispatch.selection import Selection
from django_tickwheel.engine.holds import held_until
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import Run, RunGroup
from django_tickwheel.engine.task import TaskCursor
from django_tickwheel.engine.task_runs import Start
from django_tickwheel.instants import Micros


class Admitted(NamedTuple):
    run: Run
    task: LoadedTask | None  # A job has none.
    awaited: bool  # Another run may be waiting for this one to end.


class Admission:
    def __init__(
        self,
        changes: Changes,
        selection: Selection,
        limits: Limits,
        own: Container[int],
        queues: Container[str],
    ) -> None:
        self._changes = changes
        self._starts = selection.starts
        self._room = selection.room
        self._known_limits = limits
        self._read_cluster = changes.storage.nodes.read_cluster_soon()
        self._own = own
        self._queues = queues
        self._free_in_queues: dict[str, int] = {}
        self.admitted: list[Admitted] = []
        self.by_queue: Counter[str] = Counter()  # Only queues with a limit or a rate are counted.

    @property
    def skips_instants(self) -> bool:
        """Whether the global limit is reached, and its policy is to skip."""
        free = self._free_under_limit
        return free is not None and free <= len(self.admitted) and self._limits.cluster.policy == "skip"

    @property
    def limit(self) -> int | None:
        return self._limits.cluster.runs

    def is_on_hold(self, group: RunGroup) -> bool:
        return group.queue in self._limits.held

    def held_until(self, group: RunGroup) -> Micros:
        return held_until(self._limits.cluster.holds, group.queue)

    def is_limited(self, group: RunGroup) -> bool:
        return self._limits.restricts(group.queue)

    def was_limited(self, group: RunGroup) -> bool:
        """The same as far as this node knows, which costs no round trip."""
        return self._known_limits.restricts(group.queue)

    def most(self, group: RunGroup) -> int:
        """How many runs of the group may still start."""
        return min(self._starts[group], self._free(group.queue))

    def start(self, task: LoadedTask, cursor: TaskCursor, run: Run, alone: bool) -> bool:
        """Claim a run of a locked task, with room that was given to its group or is left over."""
        if self._free(run.group.queue) <= 0 or run.id in self._own:
            return False
        if self._starts[run.group] > 0:
            self._starts[run.group] -= 1
        elif not self._room.take(run.group, 1):
            return False
        self._claim(task, cursor, run, alone)
        return True

    def starter_with_spare_room(self, task: LoadedTask, cursor: TaskCursor) -> Start | None:
        """How to start a run that its predecessor's end has unblocked, if it would overtake no other."""
        if self._limits.restricts(task.group.queue) or task.problem or task.group.queue not in self._queues:
            return None
        return partial(self._start_with_spare_room, task, cursor)

    def start_ready(self, task: LoadedTask | None, run: Run) -> bool:
        """Claim a ready run, within `most`. Its task is not locked."""
        if run.id in self._own:  # The run's last claim is still being handed back.
            return False
        self._starts[run.group] -= 1
        run.claim(self._changes.node, self._changes.now, routine=task is None)
        self._admit(run, task, task is not None and task.definition.schedule.trigger == "repeat_after")
        return True

    def _start_with_spare_room(self, task: LoadedTask, cursor: TaskCursor, run: Run, alone: bool) -> bool:
        if run.id in self._own or not self._room.take(run.group, 1):
            return False
        self._claim(task, cursor, run, alone)
        return True

    def _claim(self, task: LoadedTask, cursor: TaskCursor, run: Run, alone: bool) -> None:
        awaited = not alone or task.schedule.after_outcome
        run.claim(
            self._changes.node, self._changes.now, routine=not (awaited or cursor.failures or cursor.alerts)
        )
        self._admit(run, task, awaited)

    def _admit(self, run: Run, task: LoadedTask | None, awaited: bool) -> None:
        if run.group.queue in self._free_in_queues:
            self.by_queue[run.group.queue] += 1
            awaited = True
        self.admitted.append(Admitted(run, task, awaited or self._limits.is_global))

    def _free(self, queue: str) -> int:
        """How many more runs of the queue may start, under the strictest limit that applies."""
        free = (self._free_under_limit or 0) - len(self.admitted)
        if queue in self._limits.held:
            return 0
        if free <= 0 or queue not in self._limits.queues:
            return free
        if queue not in self._free_in_queues:
            self._free_in_queues[queue] = self._limits.lock_and_count_free_in(queue)
        return min(free, self._free_in_queues[queue] - self.by_queue[queue])

    @cached_property
    def _limits(self) -> Limits:
        """The limits, read once before the first claim, so that a hold or a limit binds from its commit."""
        self._known_limits.update(self._read_cluster())
        return self._known_limits

    @cached_property
    def _free_under_limit(self) -> int | None:
        return self._limits.lock_and_count_free()
