"""`import`: show another scheduler's schedules, and on request store them."""

from argparse import ArgumentParser

from django.core.management.base import CommandError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections

from django_tickwheel import values
from django_tickwheel.api import operations
from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import to_datetime
from django_tickwheel.management.subcommands.base import Subcommand, checked
from django_tickwheel.management.terminal import printable

SOURCES = ["celery-beat", "apscheduler", "django-q2"]
_SPELLINGS = {
    "celery": "celery-beat",
    "django-celery-beat": "celery-beat",
    "django-apscheduler": "apscheduler",
    "django-q": "django-q2",
}
_MOST_INSTANTS = 100


class Import(Subcommand):
    """Bring over the schedules of another scheduler."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("source", type=_source_name, choices=SOURCES, help="The scheduler whose tables to read.")
        add("--apply", action="store_true", help="Store the tasks, all or none. Without it nothing changes.")
        add(
            "--partial",
            action="store_true",
            help="With --apply, go ahead without those that cannot be imported.",
        )
        add("--again", action="store_true", help="Also add tasks that were imported before and then removed.")
        add("--prefix", default="", help="Text to put before each key.")
        count = checked(values.whole_number(0, _MOST_INSTANTS))
        add("--count", type=count, default=3, help="How many next instants to show for each (default: 3).")
        add(
            "--database",
            default=DEFAULT_DB_ALIAS,
            choices=list(connections),
            help="The database that holds the old tables.",
        )
        add("--celery-app", help="As for celery -A, if loading Django does not load the Celery app.")

    def handle(self) -> None:
        # The importers are large, and no other subcommand needs them.
        from django_tickwheel.importers import report
        from django_tickwheel.importers.entry import ImportFailed, Source, Status
        from django_tickwheel.importers.plan import Plan

        options, stdout = self.options, self.console.stdout
        try:
            source = Source(options["database"], to_datetime(operations.now()), options["celery_app"])
            plan = Plan(
                options["source"], source, **{name: options[name] for name in ("prefix", "count", "again")}
            )
            counts = plan.counts
            problems = counts[Status.UNREGISTERED] + counts[Status.UNTRANSLATABLE]
            refused = options["apply"] and problems and not options["partial"]
            if options["apply"] and not refused:
                plan.apply()
        except (ImportFailed, InvalidTask, DatabaseError) as error:
            cause = " ".join(error.messages) if isinstance(error, InvalidTask) else str(error)
            raise CommandError(printable(f"Nothing was stored. {cause}")) from error

        if self.console.json:
            stdout.write(report.as_json(plan) + "\n")
        else:
            for paragraph in report.as_text(plan, problems_only=options["verbosity"] == 0):
                stdout.write("\n".join(map(printable, paragraph)) + "\n\n")
            hint = " Nothing was stored: add --apply." if counts[Status.NEW] and not options["apply"] else ""
            stdout.write(report.summary(plan) + hint + "\n")
        if refused:
            raise CommandError(
                f"Nothing was stored, as {problems:,} cannot be imported yet. Put them right, "
                "or add --partial to store the rest."
            )


def _source_name(typed: str) -> str:
    name = "-".join(typed.lower().replace("_", " ").split())
    return _SPELLINGS.get(name, name)
