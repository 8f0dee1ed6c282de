"""`stats`, `queues` and `health`."""

import socket
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django_tickwheel import scheduler
from django_tickwheel.management.failures import Exit, Failure
from django_tickwheel.management.subcommands.base import Subcommand
from django_tickwheel.management.terminal import facts, printable, table
from django_tickwheel.monitoring.health import NodeHealth, check_health
from django_tickwheel.snapshots import MOST_COUNTED, QueueSnapshot


class Stats(Subcommand):
    """Count tasks and unfinished runs."""

    def handle(self) -> None:
        stats = scheduler.stats()
        shown = {
            "tasks": stats.total,
            "active": stats.pending,
            "paused": stats.paused,
            "finished": stats.finished,
            "tasks running": stats.running,
            "runs running": stats.instances,
            "runs queued": stats.queued,
            "instants skipped": stats.skipped,
            "global limit": stats.max_concurrency or "none",
            "at the limit": stats.concurrency_policy,
        }
        self.console.answer(asdict(stats), facts(shown))


class Queues(Subcommand):
    """List the queues, with their limits and what runs and waits in each."""

    def handle(self) -> None:
        queues = scheduler.queues().values()
        header = ("QUEUE", "LIMIT", "RATE", "RUNNING", "WAITING", "WAITING SINCE", "NODES")
        self.console.answer(
            list(map(asdict, queues)),
            table([header, *map(_queue_row, queues)]),
            "\n".join(printable(f"{queue.name}: {queue.problem}") for queue in queues if queue.problem),
        )


def _queue_row(queue: QueueSnapshot) -> tuple[Any, ...]:
    name = queue.name if queue.declared else f"{queue.name} (not declared)"
    if queue.held:
        name += " (on hold)"
    waiting = f"{queue.waiting:,}{'+' if queue.waiting >= MOST_COUNTED else ''}"
    return name, queue.limit, queue.rate, queue.running, waiting, queue.waiting_since, len(queue.nodes)


class Health(Subcommand):
    """Exit with 1 if no node is live, a node hangs or work is overdue."""

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--local", action="store_true", help="only this host's nodes, and no work")

    def handle(self) -> None:
        health = check_health(socket.gethostname() if self.options["local"] else None)
        rows = [_node_row(node) for node in health.nodes]
        self.console.answer(
            {"status": health.status, **asdict(health)},
            "\n".join(map(printable, [*(health.problems or ["Healthy."]), *health.notes])),
            table([("NODE", "STATE", "RUNNING", "WORKERS", "HEARTBEAT"), *rows]) if rows else "",
        )
        if not health.writable:
            raise Failure(health.problems[0], Exit.UNAVAILABLE)
        if health.problems:
            raise Failure("The scheduler is not healthy.", Exit.NO)


def _node_row(node: NodeHealth) -> tuple[Any, ...]:
    state = "hung" if node.hung else "stuck" if node.all_stuck else "live"
    return node.name, state, node.running, node.workers, node.heartbeat_at
