"""What acts on tasks and their runs: `pause`, `resume`, `remove`, `run`, `cancel` and `backfill`."""

import sys
from argparse import ArgumentParser
from dataclasses import asdict
from functools import partial

from django_tickwheel import scheduler
from django_tickwheel.api import operations
from django_tickwheel.management.failures import Exit, Failure
from django_tickwheel.management.subcommands import records
from django_tickwheel.management.subcommands.base import Subcommand
from django_tickwheel.management.subcommands.waiting import QueuesOneRun, add_wait_options, warn_if_unserved
from django_tickwheel.management.terminal import cell, printable
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.snapshots import TaskSnapshot


class _ForKeys(Subcommand):
    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("keys", nargs="+", metavar="key")

    def show_states(self, tasks: list[TaskSnapshot]) -> None:
        lines = [
            printable(f"{task.key} is {task.state}.")
            + (f" Next run: {cell(task.next_run_at)}." if task.next_run_at else "")
            for task in tasks
        ]
        self.console.answer(list(map(records.task_record, tasks)), "\n".join(lines))


class Pause(_ForKeys):
    """Pause tasks. Running runs finish."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        _ForKeys.add_arguments(parser)
        parser.add_argument("--note", default="", help="why, for whoever finds it paused")

    def handle(self) -> None:
        self.show_states(operations.pause_all(self.options["keys"], self.options["note"]))


class Resume(_ForKeys):
    """Resume tasks from their next future instant."""

    def handle(self) -> None:
        self.show_states(operations.resume_all(self.options["keys"]))


class Remove(_ForKeys):
    """Remove tasks. Their history stays."""

    def handle(self) -> None:
        keys = operations.remove_all(self.options["keys"])
        self.console.answer({"removed": keys}, "\n".join(printable(f"Removed {key}.") for key in keys))


class Run(QueuesOneRun):
    """Queue one run of a task now. Its schedule stays as it is."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("key")
        add_wait_options(parser, "--timeout")

    def handle(self) -> None:
        queued = scheduler.run_now(self.options["key"])
        self.report(queued, f"Queued run {queued.id} of {queued.task_key}.")


class Cancel(Subcommand):
    """Cancel a queued run, or ask a running one to stop."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("run", type=records.run_id, help="its id, as `runs` lists it")

    def handle(self) -> None:
        run = scheduler.cancel(self.options["run"])
        is_running = run.status == TaskRun.Status.RUNNING
        state = "has been asked to stop" if is_running else f"has ended as {run.status}"
        self.console.answer(asdict(run), printable(f"Run {run.id} of {run.task_key} {state}."))
        if not is_running and run.status != TaskRun.Status.CANCELLED:
            raise Failure("It was too late to cancel.", Exit.NO)


class Backfill(Subcommand):
    """Queue a task's instants of a past range, after showing how many they are."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        option = parser.add_argument
        option("key")
        option("start", help="a date or time in the task's zone; inclusive")
        option("end", help="likewise; a date includes its whole day")
        option("--rerun", action="store_true", help="also instants that have succeeded")
        option("--force", action="store_true", help="also instants older than the kept history")
        option("--dry-run", action="store_true", help="only count")
        option("--yes", "-y", "--noinput", "--no-input", action="store_true", help="do not ask")

    def handle(self) -> None:
        options = self.options
        backfill = partial(scheduler.backfill, options["key"], rerun=options["rerun"], force=options["force"])
        plan = backfill(options["start"], options["end"], dry_run=True)
        instants = plan.instants
        summary = f"Instants to queue: {len(instants):,}"
        summary += f", from {cell(instants[0])} to {cell(instants[-1])}." if instants else "."
        if plan.left_out:
            summary += f" Left out as succeeded or under way: {plan.left_out:,}."
        if options["dry_run"] or not instants:
            return self.console.answer(asdict(plan) | {"queued": 0}, summary)
        self.console.remark(summary)
        if not options["yes"]:
            self._confirm()
        # Only what was shown is queued. More instants of the given range may have passed since.
        queued = backfill(instants[0], instants[-1]).instants
        task = scheduler.get(options["key"])
        warn_if_unserved(self.console, task.queue, task.function)
        if task.state == PeriodicTask.State.PAUSED:
            self.console.remark(f"{task.key} is paused, so these wait until it is resumed.")
        answer = {"instants": queued, "left_out": plan.left_out, "queued": len(queued)}
        self.console.answer(answer, f"Queued {len(queued):,}.")

    def _confirm(self) -> None:
        if not sys.stdin.isatty():
            raise Failure("Nothing was queued: there is no terminal to ask. Add --yes.", Exit.NO)
        self.console.remark("Queue them? [y/N] ", ending="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("Nothing was queued.", Exit.NO)
