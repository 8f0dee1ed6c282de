"""What `run` and `enqueue` do once their run is queued: say so, or wait for its outcome."""

import time
from argparse import ArgumentParser
from dataclasses import asdict
from math import inf

from django_tickwheel import scheduler, values
from django_tickwheel.api import operations
from django_tickwheel.errors import RunNotFound
from django_tickwheel.instants import MILLISECOND, SECOND
from django_tickwheel.management.failures import Exit, Failure
from django_tickwheel.management.subcommands import records
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.terminal import Console, printable
from django_tickwheel.models import TaskRun
from django_tickwheel.snapshots import RunSnapshot

_POLL_SECONDS = 0.1
_UNFINISHED = (TaskRun.Status.QUEUED, TaskRun.Status.RUNNING)


def warn_if_unserved(console: Console, queue: str, function: str) -> None:
    if reason := operations.why_unserved(queue, function):
        console.remark(reason)
    for hold in scheduler.holds():
        if hold.queue in (None, queue):
            console.remark(str(hold))


def add_wait_options(parser: ArgumentParser, *other_names: str) -> None:
    """`other_names` are further spellings of `--wait-timeout`."""
    parser.add_argument("--wait", action="store_true", help="show the outcome, after retries and deferrals")
    parser.add_argument(
        "--wait-timeout",
        *other_names,
        type=checked(values.span(MILLISECOND)),
        metavar="SPAN",
        help="wait, but no longer than this; the run goes on",
    )


class QueuesOneRun(Subcommand):
    def report(self, queued: RunSnapshot, in_words: str) -> None:
        warn_if_unserved(self.console, queued.queue, queued.function)
        if not self.options["wait"] and not self.options["wait_timeout"]:
            return self.console.answer(asdict(queued), printable(in_words))
        run = self._wait_for_last_attempt(queued.id)
        self.console.answer(run, *records.run_paragraphs(run))
        if run["status"] in _UNFINISHED:
            raise Failure(f"Run {run['id']} is still {run['status']}.", Exit.STILL_WAITING)
        if run["status"] not in (TaskRun.Status.SUCCEEDED, TaskRun.Status.SENT):
            raise Failure(f"Run {run['id']} ended as {run['status']}.", Exit.NO)

    def _wait_for_last_attempt(self, run_id: int) -> records.Record:
        """A next attempt is committed with the end of the one before, so an ended last attempt is final."""
        attempts = records.stored_runs().attempts_of(run_id).only("status", "progress")
        deadline = time.monotonic() + (self.options["wait_timeout"] or inf) / SECOND
        with self.console.progress("Waiting", "done") as bar:
            while run := attempts.last():
                if run.status not in _UNFINISHED or time.monotonic() >= deadline:
                    record = records.full_run_record(run.pk)
                    # Another attempt may have followed between the two reads.
                    if record["attempts"][-1]["id"] == run.pk:
                        return record
                    continue
                done, bar.total = run.progress or (0, None)
                bar.update(done - bar.n)
                time.sleep(_POLL_SECONDS)
        raise RunNotFound(f"Run {run_id} has been deleted.")
