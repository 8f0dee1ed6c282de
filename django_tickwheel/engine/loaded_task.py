"""A task made ready to run on this node."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from django.utils.translation import gettext as _

from django_tickwheel.engine.definition import MISFIRE_POLICIES, OVERLAP_POLICIES, Definition
from django_tickwheel.engine.executor import Details
from django_tickwheel.engine.middleware import needs_schedules
from django_tickwheel.engine.run import SCHEDULE, Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import ACTIVE, Task, TaskCursor
from django_tickwheel.functions import Function, registry
from django_tickwheel.instants import MILLISECOND, Micros, to_datetime
from django_tickwheel.language import gettext_noop, in_english
from django_tickwheel.triggers import BrokenTrigger, CalendarRules, Schedule, ScheduleSpec, UnknownTrigger

# A claim precedes its instant by less than this, even with some error in the clocks.
CLAIM_LEAD: Micros = 100 * MILLISECOND
SUPERSEDED = gettext_noop("The task was given another time.")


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
    """Up to `count` coming instants. A fixed delay has only one, and a broken trigger may have none."""
    instant, found = task.cursor.next_at, list[datetime]()
    with suppress(BrokenTrigger, UnknownTrigger):
        schedule = build_schedule(task, calendars)
        while instant is not None and len(found) < count:
            found.append(to_datetime(instant, schedule.zone))
            instant = None if schedule.after_outcome else schedule.next_after(instant)
    return found


class LoadedTask:
    """One revision of a task, with its schedule built and its function looked up. It never changes."""

    function: Function
    schedule: Schedule
    period: Micros | None = None  # This is the time between its next two instants, if it has two.

    # A task with a problem cannot run here. Unless it is `broken`, a node with other code may run it.
    problem: str = ""
    broken: bool = False

    def __init__(
        self, task: Task, calendars: Mapping[str, CalendarRules], unreadable: Mapping[str, str]
    ) -> None:
        self.id = task.cursor.id
        self.revision = task.cursor.revision
        self.anchor = task.anchor
        self.definition = definition = task.definition
        self.key = definition.key
        self.group, spec = definition.group, definition.schedule
        shown = spec._replace(injected=None) if needs_schedules() else None
        self.details = _details(definition.queue, task.meta, spec.trigger != "date", shown)
        # Large arguments are read for each run, and not kept.
        self.arguments = None if task.arguments_left_out else json.dumps([definition.args, definition.kwargs])
        if damage := task.damage or _find_damage(definition):
            self.problem = gettext_noop("The task's row is damaged: %(damage)s") % {"damage": damage}
            self.broken = True
            return
        unread = [name for name in spec.exclude if name in unreadable and name not in calendars]
        try:
            # Without its calendars the task cannot run here, but `restart_delay` still needs its delay.
            self.schedule = (
                Schedule(spec, task.anchor, (), self.key) if unread else build_schedule(task, calendars)
            )
        except UnknownTrigger:
            self.problem = gettext_noop("No live node has the trigger type %(trigger)r.") % {
                "trigger": definition.schedule.trigger
            }
            return
        except BrokenTrigger as error:
            self.problem, self.broken = str(error), True
            return
        if unread:
            self.problem = unreadable[unread[0]]
        elif function := registry.find(definition.function):
            self.function, self.period = function, _period(self.schedule, task.cursor.next_at)
        else:
            self.problem = gettext_noop("No live node has the function %(function)r registered.") % {
                "function": definition.function
            }


def load_tasks(storage: Storage, ids: Collection[int]) -> list[tuple[Task, LoadedTask]]:
    stored = storage.tasks.load(ids)
    calendars = storage.calendars.find({name for task in stored for name in task.definition.schedule.exclude})
    with in_english():  # A task's problem is stored.
        return [(task, LoadedTask(task, calendars, storage.calendars.unreadable)) for task in stored]


def is_superseded(run: Run, task: LoadedTask, cursor: TaskCursor) -> bool:
    """Whether its task is a one-off that was given another time after this run was claimed."""
    if run.origin != SCHEDULE or task.problem or not task.schedule.one_off:
        return False
    claimed_before = (run.started_at or 0) < task.anchor + CLAIM_LEAD
    return cursor.next_at is not None or (claimed_before and run.scheduled_for != task.schedule.first(0))


def restart_delay(task: LoadedTask, cursor: TaskCursor, outcome_at: Micros) -> None:
    """Set the next instant of a `repeat_after` task, which counts from each final outcome."""
    if task.definition.schedule.trigger != "repeat_after" or cursor.state != ACTIVE:
        return
    # If the schedule is broken, the task falls due at once, and whichever node finds it parks it.
    cursor.next_at = cursor.due_at = outcome_at
    if not task.broken:
        with suppress(BrokenTrigger):
            cursor.set_next(task.schedule.next_after(max(outcome_at, cursor.served_at or 0)), task.schedule)
    if cursor.parked:
        cursor.park()


@lru_cache(maxsize=256)
def _details(queue: str, meta: str | None, repeats: bool, schedule: ScheduleSpec | None) -> Details:
    return Details(queue, meta=meta, repeats=repeats, schedule=schedule)


def _period(schedule: Schedule, first: Micros | None) -> Micros | None:
    if first is None or schedule.after_outcome or schedule.one_off:
        return None
    try:
        following = schedule.next_after(first)
    except (BrokenTrigger, OverflowError, ValueError):  # Scheduling the instant will report this.
        return None
    return None if following is None else following - first


def _find_damage(definition: Definition) -> str:
    if definition.overlap not in OVERLAP_POLICIES:
        return f"overlap is {definition.overlap!r}."
    if definition.misfire not in MISFIRE_POLICIES:
        return f"misfire is {definition.misfire!r}."
    if definition.max_instances is not None and definition.max_instances < 1:
        return gettext_noop("max_instances must be positive or null.")
    if min(definition.schedule.jitter, definition.retry_delay, definition.timeout or 0) < 0:
        return gettext_noop("a duration is negative.")
    return ""
