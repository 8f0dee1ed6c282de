"""A task made ready to run on this node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _

from django_tickwheel.engine.definition import MISFIRE_POLICIES, OVERLAP_POLICIES, Definition
from django_tickwheel.engine.task import Task
from django_tickwheel.functions import Function, registry
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.triggers import BrokenTrigger, CalendarRules, Schedule, UnknownTrigger

if TYPE_CHECKING:
    from django_tickwheel.engine.dispatch.lanes import Lane, Pace
    from django_tickwheel.engine.dispatch.wheel import Timer
    from django_tickwheel.engine.misfire import Plan


class UnknownCalendar(BrokenTrigger):
    pass


def build_schedule(task: Task, calendars: Mapping[str, CalendarRules]) -> Schedule:
    spec = task.definition.schedule
    try:
        excluded = [calendars[name] for name in spec.exclude]
    except KeyError as error:
        raise UnknownCalendar(_("There is no calendar named %(name)s.") % {"name": error}) from None
    return Schedule(spec, task.anchor, excluded, task.definition.key)


def upcoming_instants(task: Task, calendars: Mapping[str, CalendarRules], count: int) -> list[datetime]:
    """As many as can be told: a fixed delay has one, and a broken trigger may have none."""
    instant, found = task.position.next_at, list[datetime]()
    with suppress(BrokenTrigger, UnknownTrigger):
        schedule = build_schedule(task, calendars)
        while instant is not None and len(found) < count:
            found.append(to_datetime(instant, schedule.zone))
            instant = None if schedule.after_outcome else schedule.next_after(instant)
    return found


class LoadedTask:
    function: Function
    call: Callable[[], Any]
    schedule: Schedule
    lane: Lane
    pace: Pace

    # Why it cannot run here. Unless it is `broken`, a node with other code may be able to.
    problem: str = ""
    broken: bool = False

    # Where the task stood when last seen, and what this node means to do about it.
    next_at: Micros | None = None
    due_at: Micros | None = None
    waiting_at: Micros | None = None
    timer: Timer[LoadedTask] | None = None
    fired: bool = False
    plan: Plan | None = None
    patient_until: Micros | None = None  # set while its instant lacks a worker
    loaded_at: Micros = 0  # monotonic

    def __init__(self, task: Task, calendars: Mapping[str, CalendarRules]) -> None:
        self.id = task.position.id
        self.revision = task.position.revision
        self.definition = definition = task.definition
        self.key = definition.key
        self.args, self.kwargs, self.timeout = definition.args, definition.kwargs, definition.timeout
        if damage := task.damage or _find_damage(definition):
            self.give_up(f"The task's row is damaged: {damage}")
            return
        try:
            self.schedule = build_schedule(task, calendars)
        except UnknownTrigger:
            self.problem = f"No live node has the trigger type {definition.schedule.trigger!r}."
            return
        except BrokenTrigger as error:
            self.give_up(str(error))
            return
        # A lone run's success leaves such a task as it is, so recording it needs no lock on the task.
        self.routine = definition.max_instances == 1 and not self.schedule.after_outcome
        if function := registry.find(definition.function):
            self.function = function
            self.call = function.bind(definition.args, definition.kwargs)
        else:
            self.problem = f"No live node has the function {definition.function!r} registered."

    def give_up(self, problem: str) -> None:
        self.problem, self.broken = problem, True


def _find_damage(definition: Definition) -> str:
    if definition.overlap not in OVERLAP_POLICIES:
        return f"overlap is {definition.overlap!r}."
    if definition.misfire not in MISFIRE_POLICIES:
        return f"misfire is {definition.misfire!r}."
    if definition.max_instances is not None and definition.max_instances < 1:
        return "max_instances must be positive or null."
    if min(definition.schedule.jitter, definition.retry_delay, definition.timeout or 0) < 0:
        return "a duration is negative."
    return ""
