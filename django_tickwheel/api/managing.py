"""The scheduler's calls that look at work and change it. None of them needs a node in this process."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from threading import Lock
from typing import Any, Unpack

from django.db import IntegrityError
from django.utils.translation import gettext as _

from django_tickwheel import triggers, values
from django_tickwheel.conf import READERS, get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.definition import define, read_item
from django_tickwheel.engine.editing import calendar_edits, limit_edits, run_edits, task_edits
from django_tickwheel.engine.editing.edit import Edit, clean_key, editing, not_found
from django_tickwheel.engine.editing.task_edits import Wanted
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.jobs import Job, define_job, define_jobs
from django_tickwheel.engine.loaded_task import upcoming_instants
from django_tickwheel.engine.middleware import capture_meta, is_within_reach
from django_tickwheel.engine.records import StoredCalendar
from django_tickwheel.engine.run import JOB
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import Task
from django_tickwheel.errors import InvalidTask, TaskExists, TaskNotFound
from django_tickwheel.instants import to_datetime
from django_tickwheel.options import Duration, JobOptions, Moment, ScheduleOptions, TaskOptions
from django_tickwheel.snapshots import (
    Backfill,
    HoldSnapshot,
    QueueSnapshot,
    RunSnapshot,
    Stats,
    TaskSnapshot,
    holds_of,
    queues_of,
    snapshots_of,
    snapshots_of_new,
    state_of,
    stats_of,
)
from django_tickwheel.storage import open_storage

_MOST_ATTEMPTS_TO_REPLACE = 3


class Managing:
    def __init__(self) -> None:
        self._opening = Lock()
        self._events = Events(self)

    def configure(self, **overrides: Any) -> None:
        """Replace the constructor's arguments. `None` leaves a value to the settings."""
        self._overrides = _read_settings(
            {name: value for name, value in overrides.items() if value is not None}
        )
        self._storage: Storage | None = None

    @property
    def storage(self) -> Storage:
        with self._opening:
            if self._storage is None:
                self._storage = open_storage(replace(get_config(), **self._overrides))
            return self._storage

    @property
    def mode(self) -> str:
        """`"database"` or `"memory"`."""
        return self.storage.config.storage

    def editing(self) -> AbstractContextManager[Edit]:
        """Open the transaction in which a call makes its changes. It joins the caller's transaction."""
        return editing(self._storage_for_writing(), self._events)

    # Tasks

    def add(
        self, key: str, function: Any, *, paused: bool = False, **options: Unpack[TaskOptions]
    ) -> TaskSnapshot:
        return self._add([_wanted({**options, "key": key, "function": function, "paused": paused})])[0]

    def add_many(self, specs: Iterable[Mapping[str, Any]], *, replace: bool = False) -> list[TaskSnapshot]:
        """Store all the tasks or none of them. With `replace`, each is stored as by `reset`."""
        wanted = [read_item(index, spec, _wanted, "add") for index, spec in enumerate(specs)]
        return self._replace(wanted) if replace else self._add(wanted)

    def reset(
        self, key: str, function: Any, *, paused: bool = False, **options: Unpack[TaskOptions]
    ) -> TaskSnapshot:
        """Replace the task's whole definition, or add the task. A task that is paused stays so."""
        return self._replace([_wanted({**options, "key": key, "function": function, "paused": paused})])[0]

    def remove(self, key: str) -> None:
        with self.editing() as edit:
            task_edits.remove(edit, [edit.lock(key)])

    def pause(self, key: str, note: str = "") -> None:
        with self.editing() as edit:
            task_edits.pause(edit, edit.lock(key), note)

    def resume(self, key: str) -> None:
        with self.editing() as edit:
            task_edits.resume(edit, edit.lock(key))

    # Jobs

    def enqueue(
        self,
        function: Any,
        args: Iterable[Any] | None = (),
        kwargs: Mapping[str, Any] | None = None,
        at: Moment | None = None,
        delay: Duration | None = None,
        **options: Unpack[JobOptions],
    ) -> RunSnapshot:
        """Run it once, with no task. It is stored in the caller's transaction."""
        given = {**options, "function": function, "args": args, "kwargs": kwargs, "at": at, "delay": delay}
        return self.add_jobs([define_job(given)])[0]

    def enqueue_many(self, specs: Iterable[Mapping[str, Any]]) -> list[RunSnapshot]:
        return self.add_jobs(define_jobs(specs))

    def add_jobs(self, jobs: Sequence[Job]) -> list[RunSnapshot]:
        storage = self._storage_for_writing()
        now, meta = storage.now(), capture_meta()
        if runs := [job.as_run(now, meta) for job in jobs]:
            storage.add_jobs(runs)
        return [RunSnapshot.of(run) for run in runs]

    # Runs

    def run_now(self, key: str) -> RunSnapshot:
        with self.editing() as edit:
            return RunSnapshot.of(run_edits.run_now(edit, edit.lock(key)))

    def run_again(self, run_id: int | str) -> RunSnapshot:
        """Like `run_now`, but for the instant of an earlier run."""
        with self.editing() as edit:
            run, task = run_edits.find_run(edit, run_id)
            if run.origin == JOB:
                return RunSnapshot.of(run_edits.repeat_job(edit, run))
            if task is None:
                raise TaskNotFound(_("The task of this run has been removed."))
            return RunSnapshot.of(run_edits.run_now(edit, task, run.scheduled_for))

    def cancel(self, run_id: int | str) -> RunSnapshot:
        """A queued run is cancelled at once; a running one is asked to stop; an ended one stays as it is."""
        with self.editing() as edit:
            run, task = run_edits.find_run(edit, run_id)
            return RunSnapshot.of(run_edits.cancel(edit, run, task))

    def backfill(
        self,
        key: str,
        start: Moment,
        end: Moment,
        *,
        rerun: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> Backfill:
        with self.editing() as edit:
            task = edit.lock(key)
            instants, left_out = run_edits.backfill_instants(edit, task, start, end, rerun=rerun, force=force)
            if not dry_run:
                run_edits.backfill(edit, task, instants)
        zone = triggers.parse_zone(task.definition.schedule.timezone)
        return Backfill([to_datetime(instant, zone) for instant in instants], left_out)

    def cancel_backfill(self, key: str) -> int:
        """Cancel all of the task's backfilled runs that are still queued, and say how many there were."""
        with self.editing() as edit:
            return run_edits.cancel_backfill(edit, edit.lock(key))

    # Reading

    def get(self, key: str) -> TaskSnapshot:
        return snapshots_of(self.storage, [self._find(key)])[0]

    def state(self) -> dict[str, TaskSnapshot]:
        return state_of(self.storage)

    def stats(self) -> Stats:
        return stats_of(self.storage)

    def queues(self) -> dict[str, QueueSnapshot]:
        return queues_of(self.storage)

    def upcoming(self, key: str, count: int = 5) -> list[datetime]:
        """A stored task's next instants, in its zone."""
        task = self._find(key)
        return upcoming_instants(task, self.storage.calendars.find(task.definition.schedule.exclude), count)

    def preview(
        self, count: int = 5, after: Moment | None = None, **schedule: Unpack[ScheduleOptions]
    ) -> list[datetime]:
        """The next instants of a task that was added at `after`, which is now by default."""
        after = to_datetime(current_time()) if after is None else after
        return triggers.preview(count, after, find_calendars=self.find_calendars, **schedule)

    def find_calendars(self, names: Collection[str]) -> list[triggers.CalendarRules]:
        return list(self.storage.calendars.find(names).values())

    # The cluster

    def set_max_concurrency(self, n: int | None, policy: str | None = None) -> None:
        given = _read_settings(
            {"max_concurrency": n} | ({} if policy is None else {"concurrency_policy": policy})
        )
        with self.editing() as edit:
            limit_edits.set_global_limit(edit, given["max_concurrency"], given.get("concurrency_policy"))

    def set_queue_limit(self, name: str, n: int | None) -> None:
        with self.editing() as edit:
            limit_edits.set_queue_limit(edit, name, n)

    def hold(self, note: str = "", queue: str | None = None) -> None:
        """Start nothing new on any node, in all queues or in one. Instants stay owed."""
        with self.editing() as edit:
            limit_edits.hold(edit, note, queue)

    def release(self, queue: str | None = None) -> None:
        """End a hold. Ending the hold on all queues leaves the holds on single queues in force."""
        with self.editing() as edit:
            limit_edits.release(edit, queue)

    def holds(self) -> list[HoldSnapshot]:
        return holds_of(self.storage)

    def set_calendar(self, name: str, *, holidays: Any = (), dates: Any = (), windows: Any = ()) -> None:
        rules = triggers.read_calendar(name, holidays=holidays, dates=dates, windows=windows)
        try:
            self._put_calendar(StoredCalendar(rules))
        except IntegrityError:  # Another process has added it meanwhile.
            self._put_calendar(StoredCalendar(rules))

    def _put_calendar(self, calendar: StoredCalendar) -> None:
        with self.editing() as edit:
            calendar_edits.put(edit, calendar)

    def _find(self, key: str) -> Task:
        for task in self.storage.tasks.find([clean_key(key)]):
            if is_within_reach(task.meta):
                return task
        raise not_found(key)

    def _add(self, wanted: list[Wanted]) -> list[TaskSnapshot]:
        with self.editing() as edit:
            tasks = [task_edits.new_task(edit, definition, paused=paused) for definition, paused in wanted]
            task_edits.add(edit, tasks)
        return snapshots_of_new(tasks)

    def _replace(self, wanted: list[Wanted]) -> list[TaskSnapshot]:
        TaskExists.check([each.definition.key for each in wanted], ())
        attempts_left = _MOST_ATTEMPTS_TO_REPLACE
        while True:
            try:
                with self.editing() as edit:
                    tasks = task_edits.add_or_redefine(edit, wanted)
                return snapshots_of(self.storage, tasks)
            except TaskExists:  # Another process has added one of the keys meanwhile.
                attempts_left -= 1
                if not attempts_left:
                    raise

    def _storage_for_writing(self) -> Storage:
        return self.storage


def _read_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Validate arguments that stand in for entries of the `TICKWHEEL` setting."""
    clean = {}
    for name, value in given.items():
        try:
            clean[name] = READERS[name](value)
        except ValueError as error:
            raise InvalidTask({name: str(error)}) from error
    return clean


def _wanted(spec: Mapping[str, Any]) -> Wanted:
    options = dict(spec)
    try:
        paused = values.flag(options.pop("paused", None) or False)
    except ValueError as error:
        raise InvalidTask({"paused": str(error)}) from None
    return Wanted(define(options), paused)
