"""What concerns all nodes at once: `hold`, `release`, `adopt`, `skip` and `fix-clock`."""

from argparse import ArgumentParser
from dataclasses import asdict

from django.utils import timezone

from django_tickwheel import recovery, scheduler
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.terminal import cell, printable
from django_tickwheel.triggers import parse_moment


class _ShowsHolds(Subcommand):
    def show_holds(self, *first: str) -> None:
        holds, running = scheduler.holds(), scheduler.stats().instances
        lines = [*first, *map(str, holds)] if holds else ["Nothing is on hold."]
        if holds:
            lines.append(f"Still running: {running:,}.")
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


class Adopt(_ShowsHolds):
    """Give a copied database this environment's name, and put it on hold."""

    def handle(self) -> None:
        recovery.adopt()
        name = scheduler.storage.config.environment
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
        until = self.options["until"] or scheduler.storage.now()
        skipped = recovery.skip(until)
        self.console.answer(
            {"until": to_datetime(until), **skipped._asdict()},
            f"Skipped up to {cell(to_datetime(until))}. Instants: {skipped.instants:,}. "
            f"Unfinished runs: {skipped.runs:,}.",
        )


class FixClock(Subcommand):
    """Once a clock that was ahead is right again, have the tasks that it carried ahead go on from now."""

    def handle(self) -> None:
        count, now = recovery.fix_clock(), to_datetime(scheduler.storage.now())
        self.console.answer({"tasks": count, "now": now}, f"Tasks that go on from {cell(now)}: {count:,}.")


def _moment(text: str) -> Micros | None:
    return None if text.strip().lower() == "now" else parse_moment(text, timezone.get_default_timezone())
