"""What acts on all nodes at once: `limit`, `hold`, `release`, `prune`, `adopt`, `skip` and `fix-clock`."""

from argparse import ArgumentParser
from collections import Counter
from dataclasses import asdict

from django.utils import timezone

from django_tickwheel import scheduler, values
from django_tickwheel.api import operations, recovery
from django_tickwheel.conf import get_config
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.subcommands.records import stored_runs
from django_tickwheel.management.terminal import cell, printable
from django_tickwheel.models import TaskRun
from django_tickwheel.triggers import parse_moment


class Limit(Subcommand):
    """Show or set how many runs may be running over all nodes, in all or in one queue."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("runs", nargs="?", help="a number, or none to lift the limit")
        option = parser.add_mutually_exclusive_group().add_argument
        option("--policy", help="at the global limit: block (queue the run) or skip")
        option("--queue", metavar="NAME", help="this queue's limit, and not the global one")

    def handle(self) -> None:
        try:
            values.positive_limit(self.options["runs"])
        except ValueError as error:
            raise InvalidTask({"limit": str(error)}) from None
        if self.options["queue"] is None:
            self._handle_global()
        else:
            self._handle_queue(operations.declared_queue(self.options["queue"]))

    def _handle_queue(self, name: str) -> None:
        if self.options["runs"] is not None:
            scheduler.set_queue_limit(name, self.options["runs"])
        limit, declared = scheduler.queues()[name].limit, get_config().queues[name].limit
        text = f"At most {limit:,} at once in {name}." if limit else f"The queue {name} has no limit."
        if limit != declared:
            text += f" The settings have {declared or 'none'}; set that to let them apply again."
        self.console.answer({"queue": name, "limit": limit, "declared_limit": declared}, printable(text))

    def _handle_global(self) -> None:
        runs, policy = self.options["runs"], self.options["policy"]
        if runs is not None or policy is not None:
            scheduler.set_max_concurrency(operations.global_limit()[0] if runs is None else runs, policy)
        runs, policy = operations.global_limit()
        others = "wait" if policy == "block" else "are skipped"
        self.console.answer(
            {"max_concurrency": runs, "concurrency_policy": policy},
            f"At most {runs:,} at once; further runs {others}." if runs else "There is no global limit.",
        )


class _ShowsHolds(Subcommand):
    def show_holds(self, *first: str) -> None:
        holds, running = scheduler.holds(), stored_runs().filter(status=TaskRun.Status.RUNNING).count()
        lines = (
            [*first, *map(str, holds), f"Still running: {running:,}."] if holds else ["Nothing is on hold."]
        )
        answer = {"holds": list(map(asdict, holds)), "running": running}
        self.console.answer(answer, "\n".join(map(printable, lines)))


class Hold(_ShowsHolds):
    """Start nothing new until `release`. Running runs finish, and instants stay owed."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--note", default="", help="why, for whoever finds it on hold")
        parser.add_argument("--queue", metavar="NAME", help="only this queue")

    def handle(self) -> None:
        scheduler.hold(self.options["note"], self.options["queue"])
        self.show_holds()


class Release(_ShowsHolds):
    """End a hold. Each task's misfire policy covers the gap."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--queue", metavar="NAME", help="this queue's hold, and not the one on all")

    def handle(self) -> None:
        scheduler.release(self.options["queue"])
        self.show_holds()


class Prune(Subcommand):
    """Delete what is past KEEP_RUNS and the other KEEP_ settings now. Nodes also do it as they go."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument(
            "--force",
            action="store_true",
            help="even if the clock has just jumped ahead, and look at every old run",
        )

    def handle(self) -> None:
        deleted = Counter(dict.fromkeys(["runs", "audit entries", "finished tasks", "nodes"], 0))
        with self.console.progress("Pruning", "rows") as bar:
            for kind, rows in operations.prune(force=self.options["force"]):
                deleted[kind] += rows
                bar.update(rows)
        self.console.answer(
            {kind.replace(" ", "_"): rows for kind, rows in deleted.items()},
            f"Deleted {', '.join(f'{kind}: {rows:,}' for kind, rows in deleted.items())}.",
        )


class Adopt(_ShowsHolds):
    """Give a copied database this environment's name, and put it on hold."""

    def handle(self) -> None:
        name = recovery.adopt()
        self.show_holds(
            f"The database now belongs to {repr(name) if name else 'no environment'}. Skip what is owed "
            "and pause what must not run here, and then run `manage.py tickwheel release`."
        )


class Skip(Subcommand):
    """After a restore or a copy, call off the work that was due up to a time. It stays on record."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        text = 'when the original last ran anything, or "now"'
        parser.add_argument("--until", required=True, type=checked(_moment), metavar="TIME", help=text)

    def handle(self) -> None:
        until = operations.now() if self.options["until"] is None else self.options["until"]
        with self.console.progress("Skipping", "rows") as bar:
            skipped = recovery.skip(until, bar.update)
        self.console.answer(
            {"until": to_datetime(until), **skipped._asdict()},
            f"Skipped up to {cell(to_datetime(until))}. Instants: {skipped.instants:,}. "
            f"Unfinished runs: {skipped.runs:,}.",
        )


class FixClock(Subcommand):
    """Once a clock that was ahead is right again, have the tasks that it carried ahead go on from now."""

    def handle(self) -> None:
        with self.console.progress("Setting back", "tasks") as bar:
            count = recovery.fix_clock(bar.update)
        now = to_datetime(operations.now())
        self.console.answer({"tasks": count, "now": now}, f"Tasks that go on from {cell(now)}: {count:,}.")


def _moment(text: str) -> Micros | None:
    return None if text.strip().lower() == "now" else parse_moment(text, timezone.get_default_timezone())
