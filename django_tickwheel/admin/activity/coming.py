"""When tasks fall due, counted by cell of time, at a cost that neither a dense nor a slow trigger can raise.

Cells are given by their edges: cell `n` runs from `edges[n]` up to, but not including, `edges[n + 1]`.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from django.db.models import Case, Count, F, Max, Min, QuerySet, Value, When

from django_tickwheel.admin.queries import State, all_tasks, owed_before
from django_tickwheel.api import scheduler
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.loaded_task import build_schedule
from django_tickwheel.engine.task import Task
from django_tickwheel.instants import Micros
from django_tickwheel.triggers import BrokenTrigger, UnknownTrigger
from django_tickwheel.triggers.custom import BUILT_IN

_MOST_STEPS = 12_000
_CUSTOM_SECONDS = 0.1  # A project's own triggers may take any time, so a page gives them this much in all.
_MOST_GROUPS = 2000
_MOST_FOLLOWED = 200
_MOST_OWED_PER_CELL = 60
MOST_OWING = 10_000  # Only so many overdue tasks are asked what they owe.


def cell_of(edges: Sequence[Micros], instant: Micros) -> int:
    """It is -1 before the first cell."""
    return bisect_right(edges, instant) - 1


class Tally(Counter[int]):
    """Instants by cell."""

    def __init__(self) -> None:
        super().__init__()
        self.at_least: set[int] = set()  # These cells may hold more.
        self.cut_short = False  # Later instants could not be worked out.


class Schedules:
    """The schedules of some tasks, which share one budget of work. A damaged task has no schedule."""

    def __init__(self, ids: Collection[int]) -> None:
        storage = scheduler.storage
        self.tasks = {task.cursor.id: task for task in storage.tasks.load(ids)}
        names = {name for task in self.tasks.values() for name in task.definition.schedule.exclude}
        self.calendars = storage.calendars.find(names)
        self._steps, self._seconds = _MOST_STEPS, _CUSTOM_SECONDS
        self._built = {}
        for pk, task in self.tasks.items():
            with suppress(BrokenTrigger, UnknownTrigger):
                if not task.damage:
                    self._built[pk] = build_schedule(task, self.calendars)

    def is_known(self, pk: int) -> bool:
        """Whether there is a schedule, and time left to ask it."""
        if pk not in self._built:
            return False
        return self._seconds > 0 if _is_custom(self.tasks[pk]) else self._steps > 0

    def due(self, pk: int, edges: Sequence[Micros], most: int) -> Tally:
        """The instants that the task still owes. Most schedules are counted up to `most` in each cell."""
        tally, task = Tally(), self.tasks.get(pk)
        if task is None or task.cursor.state != State.ACTIVE:
            return tally
        spec, instant = task.definition.schedule, task.cursor.next_at
        try:
            while instant is not None and instant < edges[-1]:
                cell = cell_of(edges, instant)
                if cell >= 0 and spec.trigger == "interval" and not spec.exclude and pk in self._built:
                    tally[cell] = self._built[pk].elapsed(instant, edges[cell + 1] - 1, 1).count
                elif cell >= 0 and tally[cell] < most:
                    tally[cell] += 1
                    instant = self._next_after(pk, instant)
                    continue
                elif cell >= 0:
                    tally.at_least.add(cell)
                elif _is_custom(task):
                    # A custom trigger may count from the instant that it is given, so none is passed over.
                    instant = self._next_after(pk, instant)
                    continue
                instant = self._next_after(pk, edges[cell + 1] - 1)
        except BrokenTrigger:
            tally.cut_short = True
        return tally

    def following(self, pk: int, first: Micros, count: int) -> list[Micros] | None:
        """`count` past instants from `first` on, or None if the task's schedule has changed since."""
        if pk not in self.tasks or self.tasks[pk].anchor > first:
            return None
        instants = [first]
        with suppress(BrokenTrigger):
            while len(instants) < count and (instant := self._next_after(pk, instants[-1])) is not None:
                instants.append(instant)
        return instants if len(instants) == count else None

    def _next_after(self, pk: int, instant: Micros) -> Micros | None:
        if not self.is_known(pk):
            raise BrokenTrigger
        schedule = self._built[pk]
        if schedule.after_outcome:
            return None
        if not _is_custom(self.tasks[pk]):
            self._steps -= 1
            return schedule.next_after(instant)
        began = monotonic()
        try:
            return schedule.next_after(instant)
        finally:
            self._seconds -= monotonic() - began


def tasks_due(tasks: QuerySet[Any], edges: Sequence[Micros]) -> Tally:
    """How many tasks fall due in each cell. All cells but the first are equally long."""
    total = Tally()
    for size, first, due in _in_groups(tasks.filter(next_at__lt=edges[-1]), edges, most=1):
        total.cut_short |= due.cut_short
        total.update(dict.fromkeys({*due, first} - {-1}, size))
    return total


def instants_owed(edges: Sequence[Micros]) -> Tally:
    """The instants that overdue tasks owe, up to now. They have no rows until a node comes to the task."""
    now, total = current_time(), Tally()
    overdue = all_tasks().filter(due_at__lt=owed_before(now))
    if overdue[MOST_OWING:].exists():
        last = overdue.order_by("pk").values_list("pk", flat=True)[MOST_OWING - 1 : MOST_OWING]
        overdue, total.cut_short = overdue.filter(pk__lte=next(iter(last), 0)), True
    for size, first, due in _in_groups(overdue, edges, _MOST_OWED_PER_CELL, until=now):
        total.cut_short |= due.cut_short or bool(due.at_least)
        total.update({cell: size * max(due[cell], 1) for cell in {*due, first} - {-1}})
    return total


def _in_groups(
    tasks: QuerySet[Any], edges: Sequence[Micros], most: int, until: Micros | None = None
) -> Iterator[tuple[int, int, Tally]]:
    """Tasks that have one schedule, and are next due in one cell, are worked out once.

    For each group this yields its size, the cell of its next instant, and the instants of one member.
    """
    step = edges[-1] - edges[-2]
    shifted = F("next_at") + (step - edges[-1] % step)
    groups = list(
        tasks.filter(state=State.ACTIVE, parked=False)
        .values(
            *("trigger", "timezone", "exclude", "on_excluded", "end_time"),
            config=Case(When(trigger="date", then=Value("")), default="trigger_config"),
            cell=shifted - shifted % step,
        )
        .annotate(size=Count("*"), example=Min("pk"), latest=Max("next_at"))
        .order_by("-size")
        .values_list("trigger", "size", "example", "latest")[:_MOST_GROUPS]
    )
    if not groups:
        return
    repeating = [example for trigger, _size, example, _latest in groups if trigger != "date"]
    schedules = Schedules(repeating[:_MOST_FOLLOWED])
    for _trigger, size, example, latest in groups:
        due = schedules.due(example, [*edges[:-1], until or edges[-1]], most)
        due.cut_short |= len(groups) == _MOST_GROUPS or len(repeating) > _MOST_FOLLOWED
        yield size, cell_of(edges, latest), due


def _is_custom(task: Task) -> bool:
    return task.definition.schedule.trigger not in BUILT_IN
