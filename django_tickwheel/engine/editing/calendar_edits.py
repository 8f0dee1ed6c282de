"""Changing a calendar reschedules the tasks that exclude it."""

from django.utils.translation import gettext as _

from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.editing.rescheduling import reschedule, schedule_before_edit
from django_tickwheel.engine.records import StoredCalendar
from django_tickwheel.errors import InvalidTask
from django_tickwheel.language import in_english
from django_tickwheel.stored_sentences import translated
from django_tickwheel.text import storable
from django_tickwheel.triggers import CalendarRules

_PARTS = ("holidays", "dates", "windows")


def put(edit: Edit, calendar: StoredCalendar, *, deploying: bool = False, is_new: bool = False) -> None:
    storage, rules = edit.storage, calendar.rules
    # Only a row that was locked is overwritten. One that appears later makes the insert fail.
    is_new = is_new or not storage.calendars.lock(rules.name)
    write = storage.calendars.insert if is_new else storage.calendars.update
    stored = None if is_new else next(iter(storage.calendars.stored([rules.name])), None)
    if stored and not deploying:
        _refuse_if_declared(stored.declared_in)
    old = stored.rules if stored else None
    if old == rules:
        write(calendar)
        return
    tasks = storage.tasks.find(storage.tasks.keys_excluding(rules.name), lock="wait")
    schedules = [schedule_before_edit(edit, task) for task in tasks]
    edit.calendars[rules.name] = rules
    for task, before in zip(tasks, schedules, strict=True):
        try:
            with in_english():
                reschedule(edit, task, keep_place=True, before=before)
        except InvalidTask as error:
            problem = " ".join(error.messages)
            if not deploying:
                raise InvalidTask({"name": f"{task.key}: {translated(problem)}"}) from error
            # One task must not keep the node from starting.
            task.cursor.park()
            task.problem = storable(problem)
        edit.save(task)
    edit.flush()  # A deploy reads these tasks again, and would write back where they stood before.
    write(calendar)
    edit.audit("calendar", "", _changes(old, rules), rules.name)


def prepare_to_delete(edit: Edit, name: str, declared_in: str) -> None:
    refuse_if_needed(edit, name, declared_in)
    edit.audit("calendar", "", _changes(edit.storage.calendars.find([name]).get(name), None), name)


def refuse_if_needed(edit: Edit, name: str, declared_in: str) -> None:
    _refuse_if_declared(declared_in)
    if keys := edit.storage.tasks.keys_excluding(name):
        message = _("The calendar %(name)s is still excluded by tasks: %(keys)s.")
        raise InvalidTask({"name": message % {"name": name, "keys": ", ".join(keys[:10])}})


def _refuse_if_declared(declared_in: str) -> None:
    if declared_in:
        message = _("This calendar is declared in code, at %(source)s. Change it there.")
        raise InvalidTask({"name": message % {"source": declared_in}})


def _changes(old: CalendarRules | None, new: CalendarRules | None) -> dict[str, list[object]]:
    pairs = {part: [getattr(old, part, None), getattr(new, part, None)] for part in _PARTS}
    return {part: pair for part, pair in pairs.items() if (pair[0] or None) != (pair[1] or None)}
