"""Chooses what the next transaction starts or queues, before anything is locked."""

from collections import Counter
from dataclasses import dataclass, field

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.dispatch.capacity import Capacity, Room
from django_tickwheel.engine.dispatch.due_tasks import BacklogKey, Due, DueTasks
from django_tickwheel.engine.dispatch.limits import Limits
from django_tickwheel.engine.dispatch.ready_groups import ReadyGroups
from django_tickwheel.engine.misfire import DueInstants, find_due_instants
from django_tickwheel.engine.parking import ParkRequest
from django_tickwheel.engine.run import Run, RunGroup
from django_tickwheel.engine.task import MAX_CATCH_UP
from django_tickwheel.instants import MILLISECOND, SECOND, Micros
from django_tickwheel.triggers import BrokenTrigger

MOST_STARTS = 1000
# The next two bound a transaction's other work, so that tasks which are on time get their turn in between.
_MOST_QUEUED = 300
_CATCH_UP_TIME: Micros = 50 * MILLISECOND

# A node that is offered more frequent instants than it can run could spend all its time queueing them.
# So it queues only this many, less the late runs that it starts. The rest follow their misfire policy.
_QUEUED_PER_SECOND = 300
_QUEUED_AT_ONCE = 1000
_LATE_START: Micros = 20 * MILLISECOND


@dataclass(slots=True)
class Selection:
    room: Room  # This is the room that is left over.
    starts: Counter[RunGroup] = field(default_factory=Counter)  # This counts the runs that were given room.
    to_claim: dict[RunGroup, int] = field(default_factory=dict)
    to_schedule: list[tuple[Due, DueInstants]] = field(default_factory=list)  # Tasks with room come first.
    broken: list[ParkRequest] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.to_claim or self.to_schedule)


class Selector:
    def __init__(
        self, clock: Clock, due_tasks: DueTasks, ready: ReadyGroups, capacity: Capacity, limits: Limits
    ) -> None:
        self._clock = clock
        self._due_tasks = due_tasks
        self._ready = ready
        self._capacity = capacity
        self._limits = limits
        self._budget, self._budget_at = float(_QUEUED_AT_ONCE), clock.monotonic()

    def select(self, now: Micros, own_runs: int) -> Selection:
        selection = Selection(self._room(own_runs))
        backlogs, groups = self._waiting(now)
        if not (backlogs or groups):
            return selection
        self._refill_budget()
        demands = [(group, MOST_STARTS) for group in groups]
        demands += [(key.group, count) for key, (count, _) in backlogs.items()]
        granted = iter(selection.room.share(demands))
        selection.to_claim = {group: count for group in groups if (count := next(granted))}
        selection.starts.update(selection.to_claim)
        chosen: list[Due] = []
        for key, count in zip(backlogs, granted, strict=True):
            chosen += (taken := self._due_tasks.take(key, count))
            selection.starts[key.group] += len(taken)
        if selection.starts.total() < MOST_STARTS:  # Otherwise the next transaction may have room for them.
            keys = [
                key
                for key, (_, at) in backlogs.items()
                if selection.starts.total() or self._time_until_queueing(key, at - now) <= 0
            ]
            chosen += self._take_tasks_to_queue(keys)
        self._find_instants(chosen, now, selection)
        return selection

    def note_starts(self, runs: list[Run], now: Micros) -> None:
        late = sum([run.ready_at < now - _LATE_START for run in runs])
        self._budget = max(-_QUEUED_PER_SECOND, self._budget - late)

    def time_until_next(self, now: Micros, own_runs: int) -> Micros | None:
        """How long until there is something to select, unless an outcome comes first."""
        backlogs, groups = self._waiting(now)
        times = [
            at - now for at in (self._due_tasks.next_timer(), self._ready.next_after(now)) if at is not None
        ]
        if backlogs or groups:
            room = self._room(own_runs)
            if any(map(room.fits, [*groups, *(key.group for key in backlogs)])):
                return 0
            if retry_in := self._limits.time_until_retry():
                times.append(retry_in)
            times += [self._time_until_queueing(key, at - now) for key, (_, at) in backlogs.items()]
        return min(times, default=None)

    def time_to_free_first(self) -> Micros | None:
        """How much room has to be freed before anything that waits can start; `None` if nothing waits."""
        backlogs, groups = self._waiting(self._clock.now())
        groups += [key.group for key in backlogs]
        return min((self._capacity.load_of(group).time_to_free_first for group in groups), default=None)

    @property
    def has_backlog(self) -> bool:
        return any(self._waiting(self._clock.now()))

    def _waiting(self, now: Micros) -> tuple[dict[BacklogKey, tuple[int, Micros]], list[RunGroup]]:
        """The backlogs of due tasks and the groups with due runs, but for those that are on hold."""
        backlogs, groups = self._due_tasks.backlogs(), self._ready.due(now)
        if held := self._limits.held:
            backlogs = {key: backlog for key, backlog in backlogs.items() if key.group.queue not in held}
            groups = [group for group in groups if group.queue not in held]
        return backlogs, groups

    @property
    def _skips_at_limit(self) -> bool:
        return self._limits.is_global and self._limits.cluster.policy == "skip"

    def _room(self, own_runs: int) -> Room:
        return Room(
            self._capacity,
            min(MOST_STARTS, self._limits.guess_free(own_runs)),
            self._limits.guess_free_in_queues(),
        )

    def _take_tasks_to_queue(self, keys: list[BacklogKey]) -> list[Due]:
        chosen: list[Due] = []
        for key in keys:
            most = max(1, _MOST_QUEUED // len(keys))
            if self._skips_at_limit:  # Only the storage can say whether the limit is reached at the instant.
                chosen += self._due_tasks.take(key, most)
            elif not key.frequent:
                chosen += self._due_tasks.take(key, most, waited_out=True)
            else:
                taken = self._due_tasks.take(key, min(most, max(0, int(self._budget))), waited_out=True)
                self._budget -= len(taken)
                chosen += taken
        return chosen

    def _time_until_queueing(self, key: BacklogKey, wait_left: Micros) -> Micros:
        """How long until a backlog is queued with no claim beside it. The extra wait gathers a batch."""
        if self._skips_at_limit:
            return 0
        return max(wait_left + key.max_wait // 4, SECOND // 10 if key.frequent and self._budget < 1 else 0)

    def _refill_budget(self) -> None:
        earned = _QUEUED_PER_SECOND * self._clock.since(self._budget_at) / SECOND
        self._budget, self._budget_at = min(_QUEUED_AT_ONCE, self._budget + earned), self._clock.monotonic()

    def _find_instants(self, chosen: list[Due], now: Micros, selection: Selection) -> None:
        deadline, late_runs = self._clock.after(_CATCH_UP_TIME), 0
        for index, due in enumerate(chosen):
            task, next_at, due_at = due
            try:
                instants = find_due_instants(task.definition, task.schedule, next_at, due_at, now)
            except BrokenTrigger as error:
                selection.broken.append(ParkRequest(task, str(error), broken=True))
                continue
            selection.to_schedule.append((due, instants))
            if instants.misfire is not None:
                late_runs += len(instants.misfire.to_run)
                if late_runs >= MAX_CATCH_UP or self._clock.monotonic() > deadline:
                    for left in chosen[index + 1 :]:
                        self._due_tasks.look_again(left, now)
                    return
