"""What an import would do with each old schedule, and doing it."""

import json
from collections import Counter
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any

from django_tickwheel.api import scheduler
from django_tickwheel.engine.definition import Definition, changes_between, define, read_key
from django_tickwheel.engine.editing.actor import acting_as
from django_tickwheel.engine.editing.declarations import read_declarations
from django_tickwheel.engine.middleware import capture_meta, is_within_reach
from django_tickwheel.functions import registry
from django_tickwheel.functions.catalogue import clean_path
from django_tickwheel.functions.commands import PREFIX
from django_tickwheel.functions.targets import CELERY
from django_tickwheel.importers import apscheduler, celery_beat, django_q2
from django_tickwheel.importers.entry import Entry, LeftOut, Source, Status, expect, translating
from django_tickwheel.instants import SECOND, Micros, to_datetime, to_micros
from django_tickwheel.models import AuditEntry, PeriodicTask
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.triggers import BrokenTrigger, Schedule, read_schedule

READERS = {"celery-beat": celery_beat, "apscheduler": apscheduler, "django-q2": django_q2}

_INSTANTS_COMPARED = 1000
_CALL_COMMAND = "django.core.management.call_command"


class Plan:
    def __init__(self, name: str, source: Source, *, prefix: str = "", count: int = 3, again: bool = False):
        """Each entry lists `count` instants. `again` brings back imported tasks that were removed."""
        self.name, self.notes = name, list[str](READERS[name].NOTES)
        self._now, self._count = to_micros(source.now), count
        self._declared = [task.definition for task in read_declarations()[0].values()]
        self.entries: list[Entry] = list(READERS[name].read(source))
        for entry in self.entries:
            entry.key = prefix + entry.key
            if entry.status is Status.NEW:
                with translating(entry):
                    self._define(entry)
        self._compare_with_stored(again)
        if not again:
            self._leave_out_other_prefixes(prefix)

    @property
    def counts(self) -> Counter[Status]:
        return Counter(entry.status for entry in self.entries)

    @property
    def unregistered(self) -> list[str]:
        return sorted({entry.listed_as for entry in self.entries if entry.status is Status.UNREGISTERED})

    def apply(self) -> None:
        """Store every new task, or none."""
        new = [(entry, entry.definition) for entry in self.entries if entry.status is Status.NEW]
        active = (_spec(entry) for entry, _definition in new if not entry.pause_note)
        paused = (
            PeriodicTask(state=PeriodicTask.State.PAUSED, pause_note=entry.pause_note, **definition.options())
            for entry, definition in new
            if entry.pause_note and definition
        )
        with acting_as(self._actor, source="cli"), scheduler.storage.editing():
            scheduler.add_many(active)
            PeriodicTask.objects.bulk_create(paused)
        for entry, _definition in new:
            entry.status = Status.STORED

    @property
    def _actor(self) -> str:
        return f"import {self.name}"

    @cached_property
    def _imported(self) -> set[str]:
        """The keys that earlier imports from this source have added."""
        added = AuditEntry.objects.using(write_alias()).filter(action="added", source="cli")
        return set(added.filter(actor=self._actor).values_list("task_key", flat=True))

    @cached_property
    def _tenant(self) -> object:
        return _tenant_in(capture_meta())

    def _is_own(self, meta: str | None) -> bool:
        """Each tenant, and the public schema, has its own old table, in which the same names recur."""
        return _tenant_in(meta) == self._tenant and is_within_reach(meta)

    def _define(self, entry: Entry) -> None:
        _name_function(entry)
        if registry.find(entry.function):
            definition = define(_spec(entry))
        else:  # Without the function, only the schedule can be checked and shown.
            key = read_key(entry.key)
            definition = Definition(key, key, entry.function, [], {}, read_schedule(entry.options))
            entry.set_aside(Status.UNREGISTERED, f"Register {entry.listed_as} first.")
        entry.key = definition.key
        try:
            self._look_ahead(entry, Schedule(definition.schedule, self._now))
            self._compare_with_declared(entry, definition)
        except BrokenTrigger as error:
            raise ValueError(str(error)) from error
        entry.definition = definition

    def _look_ahead(self, entry: Entry, schedule: Schedule) -> None:
        first = schedule.first(self._now)
        owed = None if entry.pause_note else _first_owed(entry, schedule)
        overdue = owed is not None and owed <= self._now
        if first is None:
            raise LeftOut("It has ended" + (", though its last runs were still owed." if overdue else "."))
        if schedule.one_off and first <= self._now:
            # The old table knows nothing of what Tickwheel ran after an earlier import.
            entry.pause_note = "Overdue when imported. Resume it to run it, unless it has run."
        elif owed is not None and overdue:
            entry.differences.append(f"The run due at {_shown(owed, schedule)} is overdue and not made up.")
        elif owed is not None and not -SECOND < owed - first < schedule.jitter + SECOND:
            entry.differences.append(f"Its next run was set for {_shown(owed, schedule)}.")
        entry.instants = [to_datetime(at, schedule.zone) for at in islice(schedule.walk(first), self._count)]

    def _compare_with_declared(self, entry: Entry, new: Definition) -> None:
        """A schedule that has been rewritten as `@periodic` would otherwise run twice."""
        for other in self._declared:
            if _call(other) != _call(new):
                continue
            if self._timing(other) == self._timing(new):
                raise LeftOut(f"@periodic declares it already, as {other.key}.")
            entry.differences.append(
                f"@periodic makes the same call at other times, as {other.key}. Both run."
            )

    def _timing(self, definition: Definition) -> object:
        """The next instants or, for an interval, whose phase is a matter of chance, the step."""
        if definition.schedule.trigger == "interval":
            return definition.schedule.trigger_config
        schedule = Schedule(definition.schedule, self._now)
        return list(islice(schedule.walk(schedule.first(self._now)), _INSTANTS_COMPARED))

    def _compare_with_stored(self, again: bool) -> None:
        wanted = [entry for entry in self.entries if entry.definition]
        stored = {task.key: task for task in scheduler.storage.tasks.find([entry.key for entry in wanted])}
        imported, uses = self._imported, Counter(entry.key for entry in wanted)
        for entry in wanted:
            if uses[entry.key] > 1:
                entry.set_aside(Status.UNTRANSLATABLE, "Another schedule has this name, but for white space.")
            elif (task := stored.get(entry.key)) and not self._is_own(task.meta):
                entry.set_aside(Status.UNTRANSLATABLE, "Another tenant's task has this key. Use --prefix.")
            elif task:
                _compare(entry, task.definition, task.paused_at is not None, entry.key in imported)
            elif entry.key in imported and not again:
                entry.set_aside(Status.LEFT_OUT, "It was imported, then removed or renamed. --again adds it.")

    def _leave_out_other_prefixes(self, prefix: str) -> None:
        """A schedule that was imported with another prefix, or with none, would otherwise run twice."""
        new = {entry.key.removeprefix(prefix): entry for entry in self.entries if entry.status is Status.NEW}
        others = self._imported - {entry.key for entry in self.entries}
        for task in scheduler.storage.tasks.find(sorted(others)):
            names = (task.key[start:] for start in range(len(task.key)))
            entry = next((new[name] for name in names if name in new), None)
            if entry and _call(entry.definition) == _call(task.definition) and self._is_own(task.meta):
                entry.set_aside(Status.LEFT_OUT, f"It was imported as {task.key}. --again adds it once more.")


def _tenant_in(meta: str | None) -> object:
    return json.loads(meta or "{}").get("tenant")


def _call(definition: Definition | None) -> object:
    return definition and (definition.function, definition.args, definition.kwargs)


def _spec(entry: Entry) -> dict[str, Any]:
    return {**entry.options, "key": entry.key, "function": entry.function}


def _name_function(entry: Entry) -> None:
    by_name = entry.function if entry.function.startswith(f"{CELERY}:") else ""
    entry.function = clean_path(entry.function)
    if not 0 < len(entry.function) <= 255:
        raise ValueError("The path of a function must have from 1 to 255 characters.")
    if entry.function == _CALL_COMMAND and not registry.find(_CALL_COMMAND) and entry.options["args"]:
        command, *entry.options["args"] = entry.options["args"]
        entry.function = PREFIX + expect(command, str)[:200]
    entry.listed_as = by_name or entry.function


def _first_owed(entry: Entry, schedule: Schedule) -> Micros | None:
    """When the old scheduler would have run it next, if that is known."""
    if entry.due:
        return to_micros(entry.due)
    return schedule.next_after(to_micros(entry.last_run)) if entry.last_run else None


def _compare(entry: Entry, stored: Definition, paused: bool, was_imported: bool) -> None:
    new = entry.definition
    changed = [] if new == stored else list(changes_between(new, stored))
    if not was_imported and changed:
        entry.set_aside(Status.UNTRANSLATABLE, "A different task has this key. Remove that, or use --prefix.")
    elif entry.status is Status.NEW:
        if paused != bool(entry.pause_note) and stored.schedule.trigger != "date":
            changed.append("pause")
        differs = f"The stored task is kept, though it differs in {', '.join(changed)}." if changed else ""
        entry.set_aside(Status.PRESENT, differs)


def _shown(instant: Micros, schedule: Schedule) -> datetime:
    return to_datetime(instant, schedule.zone).replace(microsecond=0)
