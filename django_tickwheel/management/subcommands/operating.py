"""`pause`, `resume`, `remove`, `limit` and `prune`."""

import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable

from django_tickwheel import scheduler, values
from django_tickwheel.engine.editing.edit import clean_key
from django_tickwheel.engine.queues import declared_queue
from django_tickwheel.errors import InvalidTask
from django_tickwheel.management.subcommands.base import Subcommand
from django_tickwheel.management.subcommands.records import task_record
from django_tickwheel.management.terminal import cell, printable


class _ForKeys(Subcommand):
    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("keys", nargs="+", metavar="key", type=clean_key)

    def change_all(self, change: Callable[[str], None]) -> list[str]:
        """All or nothing, and in the order in which every other edit locks tasks."""
        keys = sorted(set(self.options["keys"]))
        with self.console.progress("Changing", "tasks", len(keys)) as bar, scheduler.storage.editing():
            for key in keys:
                change(key)
                bar.update()
        return keys

    def show_states(self, keys: list[str]) -> None:
        tasks = [scheduler.get(key) for key in keys]
        lines = [
            printable(f"{task.key} is {task.state}.")
            + (f" Next run: {cell(task.next_run_at)}." if task.next_run_at else "")
            for task in tasks
        ]
        self.console.answer(list(map(task_record, tasks)), "\n".join(lines))


class Pause(_ForKeys):
    """Pause tasks. Running runs finish."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        _ForKeys.add_arguments(parser)
        parser.add_argument("--note", default="", help="why, for whoever finds it paused")

    def handle(self) -> None:
        self.show_states(self.change_all(lambda key: scheduler.pause(key, self.options["note"])))


class Resume(_ForKeys):
    """Resume tasks from their next future instant."""

    def handle(self) -> None:
        self.show_states(self.change_all(scheduler.resume))


class Remove(_ForKeys):
    """Remove tasks. Their history stays."""

    def handle(self) -> None:
        keys = self.change_all(scheduler.remove)
        self.console.answer({"removed": keys}, "\n".join(printable(f"Removed {key}.") for key in keys))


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
            self._handle_queue(declared_queue(self.options["queue"]))

    def _handle_queue(self, name: str) -> None:
        if self.options["runs"] is not None:
            scheduler.set_queue_limit(name, self.options["runs"])
        limit, declared = scheduler.queues()[name].limit, scheduler.storage.config.queues[name].limit
        text = f"At most {limit:,} at once in {name}." if limit else f"The queue {name} has no limit."
        if limit != declared:
            text += f" The settings have {declared or 'none'}; set that to let them apply again."
        self.console.answer({"queue": name, "limit": limit, "declared_limit": declared}, printable(text))

    def _handle_global(self) -> None:
        read_limit = scheduler.storage.nodes.read_limit
        runs, policy = self.options["runs"], self.options["policy"]
        if runs is not None or policy is not None:
            scheduler.set_max_concurrency(read_limit().runs if runs is None else runs, policy)
        runs, policy = read_limit()[:2]
        others = "wait" if policy == "block" else "are skipped"
        self.console.answer(
            {"max_concurrency": runs, "concurrency_policy": policy},
            f"At most {runs:,} at once; further runs {others}." if runs else "There is no global limit.",
        )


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
        storage = scheduler.storage
        deleted = Counter(dict.fromkeys(["runs", "audit entries", "finished tasks", "nodes"], 0))
        in_use = bool(storage.nodes.live(storage.now()))
        with self.console.progress("Pruning", "rows") as bar:
            began = time.monotonic()
            for kind, rows in storage.prune(trust_clock=self.options["force"]):
                deleted[kind] += rows
                bar.update(rows)
                if in_use:  # back to back, the batches would keep nodes from SQLite's write lock
                    time.sleep(time.monotonic() - began)
                began = time.monotonic()
        self.console.answer(
            {kind.replace(" ", "_"): rows for kind, rows in deleted.items()},
            f"Deleted {', '.join(f'{kind}: {rows:,}' for kind, rows in deleted.items())}.",
        )
