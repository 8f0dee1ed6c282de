import gc
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from django_tickwheel import scheduler
from django_tickwheel.engine.run import Run


class Command(BaseCommand):
    help = "Runs scheduled tasks until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--workers", type=int)
        parser.add_argument("--storage", choices=["database", "memory"])

    def handle(self, *args: Any, **options: Any) -> None:
        scheduler.configure(workers=options["workers"], storage=options["storage"])
        if options["verbosity"]:
            scheduler.observers.append(self._print_runs)
        gc.freeze()
        scheduler.start()
        runner = scheduler.runner
        assert runner is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: runner.stop(now=runner.stopping))
        self.stdout.write(f"Tickwheel node {runner.engine.me.name} is running.")
        self.stdout.flush()
        runner.wait()
        if not runner.asked_to_stop:
            raise CommandError("The scheduler stopped on an error.")

    def _print_runs(self, runs: Sequence[Run]) -> None:
        sys.stdout.write("".join([f"{run.key} {run.status}\n" for run in runs]))
        sys.stdout.flush()
