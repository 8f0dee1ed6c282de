import getpass
import os
import sys
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from django_tickwheel import acting_as, scheduler
from django_tickwheel.language import in_english
from django_tickwheel.management.failures import Exit, Failure, plain_failures
from django_tickwheel.management.subcommands import cluster, defining, importing, listing, operating, status
from django_tickwheel.management.subcommands.base import Subcommand
from django_tickwheel.management.terminal import Console

SUBCOMMANDS: dict[str, type[Subcommand]] = {
    "list": listing.List,
    "runs": listing.Runs,
    "show": listing.Show,
    "add": defining.Add,
    "enqueue": defining.Enqueue,
    "pause": operating.Pause,
    "resume": operating.Resume,
    "run": operating.Run,
    "cancel": operating.Cancel,
    "remove": operating.Remove,
    "stats": status.Stats,
    "queues": status.Queues,
    "limit": cluster.Limit,
    "hold": cluster.Hold,
    "release": cluster.Release,
    "preview": defining.Preview,
    "health": status.Health,
    "prune": cluster.Prune,
    "backfill": operating.Backfill,
    "adopt": cluster.Adopt,
    "skip": cluster.Skip,
    "fix-clock": cluster.FixClock,
    "import": importing.Import,
}


class Command(BaseCommand):
    help = "Looks at and manages scheduled tasks, jobs and queues."
    # A probe runs this every few seconds, and a bad declaration must not keep anyone from pausing a task.
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.allow_abbrev = False
        parser.add_argument("--json", action="store_true", help="answer in JSON")
        subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="subcommand")
        for name, subcommand in SUBCOMMANDS.items():
            text = subcommand.__doc__
            subparser = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
            subparser.register("action", None, _StoreOnce)
            subcommand.add_arguments(subparser)
            _accept_general_options(subparser)

    def handle(self, *args: Any, **options: Any) -> None:
        console = Console(self.stdout, self.stderr, options)
        subcommand = SUBCOMMANDS[options["subcommand"]](console, options)
        try:
            with in_english(), plain_failures(), acting_as(_user(), source="cli"):
                if subcommand.needs_database and scheduler.mode == "memory":
                    message = "The scheduler is on memory storage, which no other process can see or change."
                    raise Failure(message, Exit.UNAVAILABLE)
                subcommand.handle()
                self.stdout.flush()
        except Failure as failure:
            if console.json and not console.answered:
                console.answer({"error": str(failure), "options": failure.options})
            raise
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would fail again when it flushes stdout at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(Exit.READER_GONE)


class _StoreOnce(Action):
    """argparse would keep only the last value, so `hold --queue a --queue b` would leave `a` running."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if self.default != SUPPRESS and getattr(namespace, self.dest) not in (self.default, values):
            raise ArgumentError(self, "It is given twice, and takes one value.")
        setattr(namespace, self.dest, values)


def _accept_general_options(parser: ArgumentParser) -> None:
    """People write Django's own options after the subcommand, where argparse would otherwise refuse them."""
    parser.add_argument("--json", action="store_true", default=SUPPRESS, help="answer in JSON")
    parser.add_argument("-v", "--verbosity", type=int, choices=range(4), default=SUPPRESS, help=SUPPRESS)
    for name in ("--settings", "--pythonpath"):
        parser.add_argument(name, default=SUPPRESS, help=SUPPRESS)
    for name in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
        parser.add_argument(name, action="store_true", default=SUPPRESS, help=SUPPRESS)


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""
