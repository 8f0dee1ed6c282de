"""One transaction of edits, with its audit entries and events."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.engine.changes import RunChanges
from django_tickwheel.engine.editing.actor import current_actor
from django_tickwheel.engine.events import Event, Events
from django_tickwheel.engine.loaded_task import SUPERSEDED, build_schedule
from django_tickwheel.engine.middleware import capture_meta, is_within_reach
from django_tickwheel.engine.records import Audit
from django_tickwheel.engine.run import CANCELLED, SCHEDULE
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import Task
from django_tickwheel.engine.task_runs import TaskRuns, read_task_runs
from django_tickwheel.errors import InvalidTask, TaskNotFound
from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.text import storable
from django_tickwheel.triggers import CalendarRules, Schedule

_SIGNALS = {
    "added": "task_scheduled",
    "changed": "task_changed",
    "paused": "task_changed",
    "resumed": "task_changed",
    "removed": "task_unscheduled",
    "retired": "task_unscheduled",
}


class Edit:
    def __init__(self, storage: Storage, events: Events) -> None:
        self.storage = storage
        self.now = storage.now()
        self.urgent = False  # If this is set, nodes are woken rather than left to their next poll.
        self._events = events
        self._entries: list[Audit] = []
        self._changed: dict[int, Task] = {}
        self._superseded: set[int] = set()
        self.runs = RunChanges(storage.runs)
        self.calendars: dict[str, CalendarRules] = {}

    @cached_property
    def meta(self) -> str | None:
        return capture_meta()

    def lock(self, key: str) -> Task:
        for task in self.storage.tasks.find([clean_key(key)], lock="wait"):
            if is_within_reach(task.meta):
                return task
        raise not_found(key)

    def lock_ids(self, ids: Collection[int]) -> list[Task]:
        tasks = self.storage.tasks.lock_ids(ids)
        for task in tasks:
            refuse_if_out_of_reach(task)
        return tasks

    def schedule_of(self, task: Task) -> Schedule:
        if missing := [name for name in task.definition.schedule.exclude if name not in self.calendars]:
            self.calendars |= self.storage.calendars.find(missing)
        return build_schedule(task, self.calendars)

    def history_since(self, served_at: Micros | None) -> Micros:
        """An earlier instant may have run and left no row. `served_at` is ahead if the clock stepped back."""
        kept = self.storage.config.keep_runs if self.storage.shared else 0
        return 0 if kept is None else max(self.now, served_at or 0) - kept

    def save(self, task: Task) -> None:
        """Write the task when the edit is flushed, and then line up its runs as its new state has it."""
        self._changed[task.cursor.id] = task
        self.wake_if_due_soon(task)

    def supersede(self, task: Task) -> None:
        """Have `flush` cancel a one-off's waiting run, as the task has been given another time."""
        self._superseded.add(task.cursor.id)

    def wake_if_due_soon(self, task: Task) -> None:
        if task.cursor.due_at is not None and task.cursor.due_at < self.now + SECOND:
            self.urgent = True

    def runs_of(self, task: Task) -> TaskRuns:
        """The head of a locked task's queue, to add a run to or take one from."""
        self.flush()
        found = read_task_runs(self.storage.runs, [(task.cursor, task.definition)], "wait")
        return found.get(task.cursor.id) or TaskRuns(task.cursor, task.definition)

    def all_runs_of(self, tasks: Collection[Task]) -> list[TaskRuns]:
        """These tasks' unfinished runs. Running ones stay unlocked, so that their outcomes can be written."""
        self.runs.flush()
        pairs = [(task.cursor, task.definition) for task in tasks]
        found = read_task_runs(self.storage.runs, pairs, "wait", whole=True, lock_running=False)
        return [runs for runs in found.values() if runs]

    def audit(self, action: str, key: str, changes: Mapping[str, Any] | None = None, note: str = "") -> None:
        self._entries.append(Audit(self.now, key, action, *current_actor.get(), dict(changes or {}), note))

    def flush(self) -> None:
        tasks, self._changed = list(self._changed.values()), {}
        for runs in self.all_runs_of(tasks):
            if runs.cursor.id in self._superseded:
                for run in [run for run in runs.queued if run.origin == SCHEDULE]:
                    runs.remove(run)
                    self.runs.save(run.close(CANCELLED, SUPERSEDED, self.now))
            if runs.queued:
                runs.line_up(self.runs, self.now)
        self.runs.flush()
        self.storage.tasks.update(tasks)

    def complete(self) -> None:
        self.flush()
        self.storage.audit(self._entries)
        if self.urgent or self.runs.made_ready:
            self.storage.wake_nodes()
        self.storage.after_commit(self._announce)

    def _announce(self) -> None:
        wanted = {action for action, name in _SIGNALS.items() if self._events.wanted(name)}
        for entry in self._entries:
            if entry.action in wanted:
                details = {"key": entry.task_key, "action": entry.action, "changes": entry.changes}
                details |= {"source": entry.source, "actor": entry.actor}
                self._events.send(
                    Event(_SIGNALS[entry.action], f"Task {entry.task_key} {entry.action}", details)
                )


@contextmanager
def editing(storage: Storage, events: Events) -> Iterator[Edit]:
    with storage.editing():
        edit = Edit(storage, events)
        yield edit
        edit.complete()


def refuse_if_out_of_reach(task: Task) -> None:
    if not is_within_reach(task.meta):
        message = _("The key %(key)r belongs to another tenant's task. Put the tenant in the key.")
        raise InvalidTask({"key": message % {"key": task.key}})


def clean_key(key: object) -> str:
    return storable(str(key).strip(), 1000)


def not_found(key: object) -> TaskNotFound:
    return TaskNotFound(_("No task has the key %(key)r.") % {"key": clean_key(key)})
