"""`list`, `runs` and `show`."""

from argparse import ArgumentParser
from typing import Any, TypeVar

from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Lower

from django_tickwheel import scheduler, values
from django_tickwheel.api import operations
from django_tickwheel.errors import InvalidTask, TaskNotFound
from django_tickwheel.functions.catalogue import clean_path
from django_tickwheel.functions.masking import masked_options
from django_tickwheel.instants import to_datetime
from django_tickwheel.management.subcommands import records
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.terminal import facts, table
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.text import storable

Rows = TypeVar("Rows", bound=QuerySet[Any])

_SCREENFUL = 100
_PAGE = 2000


class List(Subcommand):
    """List tasks by key."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        option, states = parser.add_argument, PeriodicTask.State.values
        option("search", nargs="?", type=_search_text, help="part of a key, name or function")
        option("--state", type=checked(values.one_of(*states)), help=", ".join(states))
        option("--queue", metavar="NAME", help="only those of this queue")
        option("--failing", action="store_true", help="only those whose latest instant failed")
        option("--overdue", action="store_true", help="only those that nobody is serving")
        option("--limit", type=checked(values.whole_number(0)), help="0 for all (default: 100; all in JSON)")

    def handle(self) -> None:
        limit = self.options["limit"]
        if limit is None and not self.console.json:
            limit = _SCREENFUL
        matching = self._matching().order_by("key").values_list("pk", flat=True)
        ids = list(matching[: limit + 1] if limit else matching)
        tasks = self._load(ids[: limit or None])
        if self.console.json or not tasks:
            return self.console.answer(tasks, "No tasks.")
        rows = [("KEY", "STATE", "NEXT RUN", "LAST RUN", "SCHEDULE", "QUEUE"), *map(_task_row, tasks)]
        if all(task["queue"] == "default" for task in tasks):
            rows = [row[:-1] for row in rows]
        more = f"These are the first {limit:,}. Search, or add --limit 0." if len(ids) > len(tasks) else ""
        self.console.answer(tasks, table(rows), more)

    def _matching(self) -> QuerySet[Any]:
        options, tasks = self.options, PeriodicTask.objects.using(operations.write_alias())
        if options["queue"] is not None:
            tasks = _in_queue(tasks, options["queue"])
        if options["failing"]:
            tasks = tasks.failing()
        if options["state"]:
            tasks = tasks.filter(state=options["state"])
        if options["overdue"]:
            tasks = tasks.overdue(to_datetime(operations.now()))
        if text := options["search"]:
            tasks = tasks.filter(
                Q(key__icontains=text) | Q(name__icontains=text) | Q(function__icontains=text)
            )
        return tasks

    def _load(self, ids: list[int]) -> list[records.Record]:
        found = []
        with self.console.progress("Reading", "tasks", len(ids)) as bar:
            for start in range(0, len(ids), _PAGE):
                page = ids[start : start + _PAGE]
                tasks = operations.snapshots_by_id(page)
                found += [records.task_record(tasks[task_id]) for task_id in page if task_id in tasks]
                bar.update(len(page))
        return found


def _task_row(task: records.Record) -> tuple[Any, ...]:
    state = task["state"]
    if task["problem"] and state != PeriodicTask.State.FINISHED:
        state += ", cannot run"
    elif task["consecutive_failures"]:
        state += f", {task['consecutive_failures']:,} failed"
    last_run = "running" if task["running"] else task["last_run"] and task["last_run"]["status"]
    return task["key"], state, task["next_run_at"], last_run, task["schedule"], task["queue"]


class Runs(Subcommand):
    """List runs of tasks and jobs, the newest first."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        option, statuses = parser.add_argument, TaskRun.Status.values
        which = parser.add_mutually_exclusive_group().add_argument
        which("key", nargs="?", help="only this task's")
        which("--jobs", action="store_true", help="only jobs")
        option("--queue", metavar="NAME", help="only those of this queue")
        option("--function", type=_search_text, metavar="TEXT", help="a function's path, or part of it")
        option("--status", type=checked(values.one_of(*statuses)), help=", ".join(statuses))
        count = checked(values.whole_number(1, 100_000))
        option("--last", type=count, default=20, metavar="N", help="how many (default: 20)")

    def handle(self) -> None:
        last = self.options["last"]
        found = records.run_records(self._matching()[: last + 1])
        if self.console.json or not found:
            return self.console.answer(found[:last], "No runs.")
        header = ("RUN", "OF", "QUEUE", "STATUS", "ATTEMPT", "DUE", "TOOK", "REASON")
        more = f"These are the last {last:,}. Filter them, or raise --last." if len(found) > last else ""
        self.console.answer(found, table([header, *map(_run_row, found[:last])]), more)

    def _matching(self) -> QuerySet[Any]:
        options, stored = self.options, records.stored_runs().order_by("-pk")
        runs: QuerySet[Any] = stored.jobs() if options["jobs"] else stored
        if options["queue"] is not None:
            runs = _in_queue(runs, options["queue"])
        if options["key"] is not None:
            runs = _of_key(runs, options["key"])
        if options["function"]:
            runs = runs.filter(function__icontains=clean_path(options["function"]))
        return runs.filter(status=options["status"]) if options["status"] else runs


def _run_row(run: records.Record) -> tuple[Any, ...]:
    which = str(run["id"]), records.name_of(run), run["queue"]
    due = run["ready_at"] or run["scheduled_for"]
    return *which, run["status"], run["attempt"], due, records.duration_of(run), run["reason"]


class Show(Subcommand):
    """Show a task with its latest runs, or one run with its output."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument("key", nargs="?")
        which.add_argument("--run", type=records.run_id, metavar="ID", help="show this run instead")
        count = checked(values.whole_number(0, 10_000))
        parser.add_argument("--last", type=count, default=10, metavar="N", help="how many runs (default: 10)")

    def handle(self) -> None:
        if self.options["run"]:
            run = records.full_run_record(self.options["run"])
            return self.console.answer(run, *records.run_paragraphs(run))
        task = scheduler.get(self.options["key"])
        record, options = records.task_record(task), masked_options(task.function, task.options)
        upcoming = [] if task.problem else scheduler.upcoming(task.key)
        history = _history(records.stored_runs(), task.id)
        runs = records.run_records(history[: self.options["last"]])
        shown = {name: value for name, value in (record | options).items() if value and name != "last_run"}
        shown["max_instances"] = options["max_instances"] or "unlimited"
        rows = [
            (str(run["id"]), run["status"], run["scheduled_for"], records.duration_of(run), run["reason"])
            for run in runs
        ]
        self.console.answer(
            record | {"options": options, "upcoming": upcoming, "runs": runs},
            facts(shown),
            table([("UPCOMING",), *zip(upcoming)]) if upcoming else "",
            table([("RUN", "STATUS", "SCHEDULED FOR", "TOOK", "REASON"), *rows]) if rows else "",
        )


def _history(runs: QuerySet[Any], task_id: int) -> QuerySet[Any]:
    """A task's runs, the newest first. Ordering by the task too keeps the query on the index of histories."""
    return runs.filter(task=task_id).order_by("-task_id", "-pk")


def _of_key(runs: QuerySet[Any], key: str) -> QuerySet[Any]:
    """With no such task, these are the runs that a removed one has left, or the jobs that go by this name."""
    try:
        return _history(runs, scheduler.get(key).id)
    except TaskNotFound:
        named = Q(task=None, task_key=_search_text(key))
        if records.stored_runs().filter(named).exists():
            return runs.filter(named)
        raise


def _search_text(typed: str) -> str:
    return storable(typed.strip(), 1000)


def _in_queue(rows: Rows, typed: str) -> Rows:
    """A queue that is no longer declared is still found. A name that no row has is taken for a mistake."""
    try:
        return rows.filter(queue=operations.declared_queue(typed))
    except InvalidTask:
        # On MySQL `iexact` would follow the column's collation, which tells letter case apart.
        name = Lower(Value(_search_text(typed)))
        found = rows.alias(folded=Lower("queue")).filter(folded=name)
        if found.exists():
            return found
        raise
