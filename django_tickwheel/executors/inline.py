"""Runs functions at once in the calling thread, and so in a test's own transaction."""

import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from django.db import DatabaseError, connections, transaction

from django_tickwheel.engine.executor import Call, Executor, Reporter
from django_tickwheel.executors import capture
from django_tickwheel.executors.calling import call_function, with_open_transaction
from django_tickwheel.executors.clean_start import thread_context


class InlineExecutor(Executor):
    slots = sys.maxsize

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def submit(self, calls: Sequence[Call]) -> None:
        context, user, reporter = thread_context(), object(), self._reporter
        capture.install(user)
        try:
            for call in calls:
                if call.cancel_requested:
                    reporter.ended(call, None)
                    continue
                call.started_at, call.slot_time = reporter.clock.now(), 0
                reporter.started(call)
                savepoints = [
                    _Savepoint(connection)
                    for connection in connections.all(initialized_only=True)
                    if connection.in_atomic_block and not connection.needs_rollback
                ]
                outcome = context.copy().run(call_function, call, reporter.clock)
                left_open = [savepoint.leave() for savepoint in savepoints]
                reporter.ended(call, with_open_transaction(outcome, any(left_open)))
                if isinstance(outcome.exception, KeyboardInterrupt):  # It is meant for the test runner.
                    raise outcome.exception
        finally:
            capture.remove(user)

    def withdraw(self, calls: Collection[Call]) -> None:
        """No call ever waits here."""

    def close(self) -> None:
        """There is nothing to release."""


class _Savepoint:
    """Keeps a run's writes, even if it raised, unless it has broken the transaction or left a block open."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._block = transaction.atomic(connection.alias)
        self._block.__enter__()

    def leave(self) -> bool:
        """Release the savepoint, and return whether the run had left a block open."""
        connection, left_open = self._connection, False
        while connection.atomic_blocks and connection.atomic_blocks[-1] is not self._block:
            connection.needs_rollback = left_open = True
            connection.atomic_blocks[-1].__exit__(None, None, None)
        # Where a failed query has aborted the transaction, releasing fails and Django rolls back instead.
        with suppress(DatabaseError):
            self._block.__exit__(None, None, None)
        return left_open
