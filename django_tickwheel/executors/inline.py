"""Runs functions at once in the calling thread, and so in a test's own transaction."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.db import DatabaseError, connections, transaction

from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.run import Run
from django_tickwheel.executors import capture
from django_tickwheel.executors.outcomes import call, end, end_unstarted, set_left_transaction, thread_context


class InlineExecutor(Executor):
    slots = sys.maxsize

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def submit(self, runs: Sequence[Run]) -> None:
        context, user = thread_context(), object()
        capture.install(user)
        try:
            for run in runs:
                if run.cancel_requested:
                    end_unstarted(run, self._reporter)
                    continue
                run.started_at = self._reporter.clock.now()
                self._reporter.started(run)
                savepoints = [
                    _Savepoint(connection)
                    for connection in connections.all(initialized_only=True)
                    if connection.in_atomic_block and not connection.needs_rollback
                ]
                context.copy().run(call, run)
                for savepoint in savepoints:
                    savepoint.leave(run)
                end(run, self._reporter)
                if isinstance(run.exception, KeyboardInterrupt):  # meant for the test runner
                    raise run.exception
        finally:
            capture.remove(user)

    def close(self) -> None:
        pass


class _Savepoint:
    """Keeps a run's writes, even if it raised, unless it has broken the transaction or left a block open."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._block = transaction.atomic(connection.alias)
        self._block.__enter__()

    def leave(self, run: Run) -> None:
        connection = self._connection
        while connection.atomic_blocks and connection.atomic_blocks[-1] is not self._block:
            connection.needs_rollback = True
            connection.atomic_blocks[-1].__exit__(None, None, None)
            set_left_transaction(run)
        # Where a failed query has aborted the transaction, releasing fails and Django rolls back instead.
        with suppress(DatabaseError):
            self._block.__exit__(None, None, None)
