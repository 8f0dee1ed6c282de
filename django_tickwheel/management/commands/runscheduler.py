import gc
import os
import signal
import sys
from argparse import ArgumentParser
from contextlib import suppress
from importlib import import_module
from threading import Timer
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, OutputWrapper
from django.db import connections

from django_tickwheel import scheduler
from django_tickwheel.conf import READERS, read_settings
from django_tickwheel.engine.queues import choose_queues
from django_tickwheel.executors import console, forks, output_log
from django_tickwheel.green_threads import restart_without_gevent
from django_tickwheel.instants import SECOND, to_timedelta
from django_tickwheel.live_node import LiveNode, wait_for_locks
from django_tickwheel.management import reloading
from django_tickwheel.management.failures import Exit, Failure, plain_failures, require_migrations
from django_tickwheel.management.run_lines import RunLines
from django_tickwheel.management.subcommands.base import checked
from django_tickwheel.management.terminal import printable
from django_tickwheel.triggers import format_duration

# Worker processes need POSIX.
template: Any = import_module("django_tickwheel.executors.workers.template") if hasattr(os, "fork") else None

_SIGN_OFF_SECONDS = 20  # A node gets this long to end its workers, write its last outcomes and leave.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_LINGER_SECONDS = 3  # Threads that runs leave behind get this long to end.


class Command(BaseCommand):
    help = "Runs scheduled tasks until it is stopped."
    # The whole project's checks would load every view into a process that serves none.
    requires_system_checks = ["tickwheel", "tickwheel_storage"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        option = parser.add_argument
        option("--workers", type=checked(READERS["workers"]), metavar="N", help="threads (default: WORKERS)")
        option(
            "--processes",
            type=checked(READERS["processes"]),
            metavar="N",
            help="the most worker processes; 0 runs functions in this one (default: PROCESSES)",
        )
        option("--queues", action="append", metavar="A,B", help="serve only these queues (default: all)")
        option("--exclude-queues", action="append", metavar="A,B", help="serve all queues but these")
        option("--storage", type=checked(READERS["storage"]), help="database, or memory to use none")
        option("--reload", action="store_true", help="restart when code changes; for development")

    def get_check_kwargs(self, options: Any) -> Any:
        return {"tags": ["tickwheel"] if options["storage"] == "memory" else self.requires_system_checks}

    def execute(self, *args: Any, **options: Any) -> None:
        self._verbose = options["verbosity"] > 0
        if self._owns_process:
            restart_without_gevent()
        # With -v 0 all output goes through logging, unless the project has set up no handler for it.
        self._only_logs = not self._verbose and self._owns_process and output_log.logger.hasHandlers()
        log = console.log_plain_output() if self._only_logs else None
        if template:
            template.serve_if_asked()
        if options["reload"] and not reloading.is_supervised():
            reloading.Supervisor(self._say).run()
            return
        self._node: LiveNode | None = None
        self._signals, self._reloads = 0, options["reload"]
        with suppress(ValueError):  # Under call_command() this may be a thread that cannot have handlers.
            forks.handle_signal(signal.SIGTERM, self._on_signal)
            # A terminal sends Ctrl-C to the reloader as well, which passes it on.
            forks.handle_signal(signal.SIGINT, (lambda *_: None) if options["reload"] else self._on_signal)
        if log:
            log.open_pipes()
            self.stderr = OutputWrapper(output_log.LoggedStderr())  # type: ignore[arg-type]
        # The template must be forked before anything starts a thread.
        self._template = template.Template() if template else None
        if self._template:
            self._template.fork_now(repeat_command=self._owns_process)
        if self._owns_process:
            console.decouple_standard_streams()
            self.stdout = OutputWrapper(sys.stdout)
        try:
            with plain_failures():
                super().execute(*args, **options)
        finally:
            if self._template:
                self._template.close()

    def handle(self, *args: Any, **options: Any) -> None:
        if (node := self._start(options)) is None:
            return self._say("Stopped.")
        while not node.stopped.wait(0.5):
            if not self._signals and self._reloader_wants_stop():
                self._signals = 1
                self._drain(node)
        self._exit_within(_LINGER_SECONDS, 0 if node.asked_to_stop else Exit.NO)
        if not node.asked_to_stop:
            raise CommandError("The scheduler stopped on an error.")
        self._say("Stopped.")

    def _start(self, options: dict[str, Any]) -> LiveNode | None:
        try:
            queues = choose_queues(_names(options["queues"]), _names(options["exclude_queues"]) or ())
        except ValueError as error:
            raise Failure(str(error), Exit.BAD_INPUT) from None
        scheduler.configure(
            workers=options["workers"], processes=options["processes"], storage=options["storage"]
        )
        storage, where = scheduler.storage, "in memory only"
        if storage.shared:
            # A node's connection has time-outs, so a silent database cannot hang the start.
            with storage.node_thread(quick=False) as connection:
                wait_for_locks(storage, require_migrations, lambda: self._signals > 0)
                where = f"in {connection.display_name} ({storage.alias!r})"
            connections.close_all()  # Whatever start-up code opened would idle for ever.
        if not self._only_logs:
            scheduler.observers.append(RunLines(self._write, only_problems=not self._verbose))
        gc.freeze()  # What start-up has built is never garbage, so collections need not look at it.
        if self._signals or self._reloader_wants_stop():
            return None
        scheduler.start_node(self._template, queues)
        node = scheduler.live_node
        assert node is not None
        if node.executors.processes:
            # No function runs in this process, so it makes little garbage.
            gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
            # After each statement, the dispatch loop may wait this long for the GIL.
            sys.setswitchinterval(0.0005)
        self._show_banner(node, where, queues if len(storage.config.queues) > 1 else [])
        self._node = node
        if self._signals:
            self._drain(node)
        return node

    def _show_banner(self, node: LiveNode, where: str, queues: list[str]) -> None:
        me, processes = node.node.me, node.executors.processes
        place = (
            f"in up to {processes} process{'es' if processes > 1 else ''}" if processes else "in this process"
        )
        self._say(f"Tickwheel node {me.name} is running. Stop it with Ctrl-C.")
        self._say(
            f"Tasks are kept {where}. Workers: {me.workers}, {place}. Times are in {settings.TIME_ZONE}."
        )
        if queues:
            self._say(f"Queues: {', '.join(queues)}.")

    def _on_signal(self, *_: object) -> None:
        if not self._signals and self._reloader_wants_stop():
            self._signals = 1
        self._signals += 1
        if self._node is None:
            if scheduler.live_node:  # A node that is still starting may be waiting for a lock.
                scheduler.live_node.stop()
            if self._signals > 1:
                raise Failure("Stopped while starting.", Exit.INTERRUPTED)
        elif self._signals == 1:
            self._drain(self._node)
        else:
            self._node.stop(now=True)
            self._say("Stopping now. Runs under way are recorded as lost.")
            self._exit_within(_SIGN_OFF_SECONDS, Exit.NO)

    def _reloader_wants_stop(self) -> bool:
        """Under `--reload`, the parent's request to stop counts as the first signal."""
        return bool(self._reloads) and reloading.parent_wants_stop()

    def _drain(self, node: LiveNode) -> None:
        node.stop()
        grace = read_settings()[0].shutdown_grace
        self._say(
            f"Stopping. Runs under way ({len(node.node.claims):,}) get "
            f"{format_duration(to_timedelta(grace))} to end. A second signal ends them now."
        )
        self._exit_within(grace / SECOND + _SIGN_OFF_SECONDS, Exit.NO)

    def _exit_within(self, seconds: float, status: int) -> None:
        """End the process by then. Python would wait for ever for a hung dispatch loop or a cut-off run."""

        def end_process() -> None:
            if status:
                complaints = self.stderr if self._only_logs else sys.stderr
                complaints.write("The node did not stop cleanly. Others will find it silent.\n")
            console.drain_standard_streams()
            os._exit(status)

        if self._owns_process:
            timer = Timer(seconds, end_process)
            timer.daemon = True
            timer.start()

    @property
    def _owns_process(self) -> bool:
        """Under `call_command` the process belongs to the caller, and must not be ended or rewired."""
        return bool(getattr(self, "_called_from_command_line", False))

    def _say(self, text: str) -> None:
        if self._verbose:
            self._write(printable(text))

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError, AttributeError):  # Stdout is closed, or there is none.
            self.stdout.write(text)
            self.stdout.flush()


def _names(given: str | list[str] | None) -> list[str] | None:
    """The flags may be repeated, and `call_command` may give text or a list."""
    if given is None:
        return None
    text = given if isinstance(given, str) else ",".join(given)
    return [name for name in text.split(",") if name.strip()]
