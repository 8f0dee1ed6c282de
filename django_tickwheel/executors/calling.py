"""The steps of a call that are the same wherever its function runs."""

import os
import traceback
from collections.abc import Awaitable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from types import CoroutineType

from asgiref.sync import async_to_sync

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import Call, Reporter
from django_tickwheel.engine.middleware import wrappers
from django_tickwheel.engine.run import CANCELLED, DEFERRED, FAILED, LOST, SUCCEEDED, Outcome, Retry
from django_tickwheel.executors import forks
from django_tickwheel.executors.context import CurrentRun, active_call
from django_tickwheel.executors.control import GiveUp, RetryLater, RunLost
from django_tickwheel.executors.results import result_text
from django_tickwheel.instants import to_timedelta
from django_tickwheel.text import storable
from django_tickwheel.triggers import format_duration

_PACKAGE = Path(__file__).parent.parent
OWN_FILES = (str(_PACKAGE / "executors"), str(_PACKAGE / "functions"))
_NO_MIDDLEWARE = nullcontext()


def begin(call: Call, reporter: Reporter) -> bool:
    """Report the call as started, or hand it back if it may no longer start."""
    clock = reporter.clock
    now = clock.monotonic()
    if now > call.start_by or call.cancel_requested:
        reporter.ended(call, None)
        return False
    call.started_at = now + clock.offset
    reporter.started(call)
    return True


def call_function(call: Call, clock: Clock) -> Outcome:
    """Run it in a context of its own.

    A failure's traceback keeps the frames of every caller alive. So no caller may keep the outcome in a
    variable: that would make a cycle, and the function's locals would not be freed with the outcome.
    """
    active_call.set(call)
    pid = os.getpid()
    try:
        value = None  # Middleware may swallow an exception.
        with middleware_around(call):
            value = call.function.bind(call.arguments)()
            if type(value) is CoroutineType:
                value = async_to_sync(_wait_for)(value)
    except BaseException as error:
        forks.exit_if_forked(pid, error)
        return raised(call, error, clock)
    forks.exit_if_forked(pid, None)
    return returned(call, value, clock)


def middleware_around(call: Call) -> AbstractContextManager[object]:
    if not (around := wrappers()):
        return _NO_MIDDLEWARE
    with ExitStack() as stack:
        for each in around:
            stack.enter_context(each(CurrentRun(call)))
        return stack.pop_all()


async def _wait_for(awaitable: Awaitable[object]) -> object:
    return await awaitable


def returned(call: Call, value: object, clock: Clock) -> Outcome:
    result = None if value is None else result_text(value)
    output = "" if call.output is None else call.output_text
    outcome = Outcome(SUCCEEDED, call.started_at, clock.now(), result, output, call.progress)
    return cancelled(outcome) if call.saw_cancel else outcome


def raised(call: Call, error: BaseException, clock: Clock) -> Outcome:
    if isinstance(error, SystemExit) and (error.code is None or (type(error.code) is int and not error.code)):
        return returned(call, None, clock)
    if isinstance(error, RunLost):
        return call.outcome(LOST, clock.now(), "It had been declared lost when it came to a checkpoint.")
    if isinstance(error, RetryLater):
        reason = (
            f"It asked to run again in {format_duration(to_timedelta(error.delay))}."
            if error.delay
            else "It asked to run again."
        )
        outcome = call.outcome(DEFERRED, clock.now(), reason)._replace(delay=error.delay)
        return cancelled(outcome) if call.saw_cancel else outcome
    outcome = call.outcome(FAILED, clock.now(), error=traceback_text(error))
    if isinstance(error, GiveUp):
        outcome = outcome._replace(retry=Retry.NEVER, reason=storable(str(error), 1000))
    return cancelled(outcome) if call.saw_cancel else outcome._replace(exception=error)


def cancelled(outcome: Outcome) -> Outcome:
    return outcome._replace(status=CANCELLED, reason="Cancelled")


def with_open_transaction(outcome: Outcome, left_open: bool) -> Outcome:
    if not left_open:
        return outcome
    if outcome.status == SUCCEEDED:
        error = "The function returned inside a database transaction. Its changes were rolled back."
        outcome = outcome._replace(status=FAILED, result=None, error=error)
    return outcome._replace(reason="Left a transaction open, which was rolled back")


def traceback_text(error: BaseException) -> str:
    try:
        report = traceback.TracebackException.from_exception(error)
        ours = [index for index, frame in enumerate(report.stack) if frame.filename.startswith(OWN_FILES)]
        # What stands between our call and our await is asgiref's.
        called = max((index for index in ours if report.stack[index].name == "_wait_for"), default=0)
        report.stack[:] = [
            frame for index, frame in enumerate(report.stack) if index >= called and index not in ours
        ]
        return storable("".join(report.format()))
    except BaseException:
        return storable(f"{type(error).__name__}: (its traceback could not be formatted)")
