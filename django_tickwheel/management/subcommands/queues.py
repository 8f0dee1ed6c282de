"""`queues`, and the `--queue` of other subcommands."""

from dataclasses import asdict
from typing import Any

from django.db.models import QuerySet, Value
from django.db.models.functions import Lower

from django_tickwheel import scheduler
from django_tickwheel.engine.editing.edit import clean_key
from django_tickwheel.engine.queues import declared_queue
from django_tickwheel.errors import InvalidTask
from django_tickwheel.management.subcommands.base import Subcommand
from django_tickwheel.management.terminal import printable, table
from django_tickwheel.snapshots import MOST_COUNTED, QueueSnapshot


def in_queue(rows: QuerySet[Any], typed: str) -> QuerySet[Any]:
    """A queue that is no longer declared is still found. A name that nothing has is taken for a mistake."""
    try:
        return rows.filter(queue=declared_queue(typed))
    except InvalidTask:
        # MySQL's `iexact` would follow the column, which is compared exactly.
        found: QuerySet[Any] = rows.alias(folded=Lower("queue")).filter(folded=Lower(Value(clean_key(typed))))
        if found.exists():
            return found
        raise


class Queues(Subcommand):
    """List the queues, with their limits and what runs and waits in each."""

    def handle(self) -> None:
        queues = scheduler.queues().values()
        header = ("QUEUE", "LIMIT", "RATE", "RUNNING", "WAITING", "WAITING SINCE", "NODES")
        self.console.answer(
            list(map(asdict, queues)),
            table([header, *map(_row, queues)]),
            "\n".join(printable(f"{queue.name}: {queue.problem}") for queue in queues if queue.problem),
        )


def _row(queue: QueueSnapshot) -> tuple[Any, ...]:
    name = queue.name if queue.declared else f"{queue.name} (not declared)"
    name += " (on hold)" * queue.held
    waiting = f"{queue.waiting:,}{'+' * (queue.waiting >= MOST_COUNTED)}"
    return name, queue.limit, queue.rate, queue.running, waiting, queue.waiting_since, len(queue.nodes)
