"""`run`, `cancel` and `backfill`."""

import sys
import time
from argparse import ArgumentParser
from dataclasses import asdict
from functools import partial
from math import inf

from django_tickwheel import scheduler, values
from django_tickwheel.engine.run import CANCELLED, QUEUED, RUNNING, SENT, SUCCEEDED
from django_tickwheel.errors import RunNotFound
from django_tickwheel.instants import MILLISECOND, SECOND
from django_tickwheel.management.failures import Exit, Failure
from django_tickwheel.management.subcommands import records
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.terminal import Console, cell, printable

_POLL_SECONDS = 0.1


def _warn_if_no_node(console: Console) -> None:
    storage = scheduler.storage
    if not storage.nodes.live(storage.now()):
        console.remark("No node is running, so nothing starts until `manage.py runscheduler` does.")


class Run(Subcommand):
    """Queue one run of a task now. Its schedule stays as it is."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("key")
        parser.add_argument("--wait", action="store_true", help="show the outcome, after any retries")
        span = checked(values.span(MILLISECOND))
        parser.add_argument("--timeout", type=span, help="wait, but no longer than this; the run goes on")

    def handle(self) -> None:
        queued = scheduler.run_now(self.options["key"])
        _warn_if_no_node(self.console)
        if not self.options["wait"] and not self.options["timeout"]:
            return self.console.answer(
                asdict(queued), printable(f"Queued run {queued.id} of {queued.task_key}.")
            )
        run = records.full_run_record(self._wait_for_last_attempt(queued.id))
        self.console.answer(run, *records.run_paragraphs(run))
        if run["status"] in (QUEUED, RUNNING):
            raise Failure(f"Run {run['id']} is still {run['status']}.", Exit.STILL_WAITING)
        if run["status"] not in (SUCCEEDED, SENT):
            raise Failure(f"Run {run['id']} ended as {run['status']}.", Exit.NO)

    def _wait_for_last_attempt(self, run_id: int) -> int:
        runs = records.stored_runs().defer("output", "error", "result")
        deadline = time.monotonic() + (self.options["timeout"] or inf) / SECOND
        with self.console.progress("Waiting", "done") as bar:
            while time.monotonic() < deadline:
                if (run := runs.filter(pk=run_id).first()) is None:
                    raise RunNotFound(f"Run {run_id} has been deleted.")
                if run.status in (QUEUED, RUNNING):
                    done, bar.total = run.progress or (0, None)
                    bar.update(done - bar.n)
                    time.sleep(_POLL_SECONDS)
                    continue
                # A retry is written in the same transaction as the failure.
                later = runs.filter(
                    task=run.task_id, pk__gt=run_id, attempt=run.attempt + 1, origin=run.origin
                )
                if (retry := later.filter(scheduled_for=run.scheduled_for).first()) is None:
                    break
                run_id = retry.pk
        return run_id


class Cancel(Subcommand):
    """Cancel a queued run, or ask a running one to stop."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("run", type=records.run_id, help="its id, as `show` lists it")

    def handle(self) -> None:
        run = scheduler.cancel(self.options["run"])
        state = "has been asked to stop" if run.status == RUNNING else f"has ended as {run.status}"
        self.console.answer(asdict(run), printable(f"Run {run.id} of {run.task_key} {state}."))
        if run.status not in (RUNNING, CANCELLED):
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
        # Not the range as given, in which more instants may have passed by now.
        queued = backfill(instants[0], instants[-1]).instants
        _warn_if_no_node(self.console)
        answer = {"instants": queued, "left_out": plan.left_out, "queued": len(queued)}
        self.console.answer(answer, f"Queued {len(queued):,}.")

    def _confirm(self) -> None:
        if not sys.stdin.isatty():
            raise Failure("Nothing was queued: there is no terminal to ask. Add --yes.", Exit.NO)
        self.console.remark("Queue them? [y/N] ", ending="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("Nothing was queued.", Exit.NO)
