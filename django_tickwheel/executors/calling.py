"""The steps of a call that are the same wherever its function runs."""

import os
from collections.abc import Awaitable
from contextlib import AsyncExitStack, ExitStack
from types import CoroutineType
from typing import Any

from asgiref.sync import async_to_sync

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import Call, Reporter
from django_tickwheel.engine.middleware import in_force, is_reported
from django_tickwheel.engine.run import (
    CANCELLED,
    CANCELLED_REASON,
    DEFERRED,
    FAILED,
    LOST,
    SUCCEEDED,
    Outcome,
    Retry,
)
from django_tickwheel.executors import forks
from django_tickwheel.executors.context import CurrentRun, active_call, is_clean_exit
from django_tickwheel.executors.control import GiveUp, RetryLater, RunLost
from django_tickwheel.executors.results import result_text
from django_tickwheel.executors.tracebacks import traceback_text
from django_tickwheel.functions.secrets import mark_sensitive
from django_tickwheel.instants import to_timedelta
from django_tickwheel.language import gettext_noop
from django_tickwheel.text import storable
from django_tickwheel.triggers import format_duration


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
    """Call the function and return its outcome. The caller must give it a context of its own.

    A failure's traceback keeps the frames of every caller alive. So no caller may keep the outcome in a
    variable: that would make a cycle, and the function's locals would not be freed with the outcome.
    """
    active_call.set(call)
    try:
        if not (chain := in_force()):
            value = _call_bare(call)
        elif call.function.is_async:
            value = async_to_sync(_wait_for)(await_function(call))
        else:
            value = _call_within(chain, call)
    except BaseException as error:
        return raised(call, error, clock)
    return returned(call, value, clock)


async def await_function(call: Call) -> object:
    """Await an `async def` function, inside the middleware."""
    if not (chain := in_force()):
        return await _await_bare(call)
    value, run = None, CurrentRun(call)  # Middleware may swallow an exception.
    async with AsyncExitStack() as stack:
        for each in chain:
            if hasattr(each, "aaround"):
                await stack.enter_async_context(each.aaround(run))
            elif hasattr(each, "around"):
                stack.enter_context(each.around(run))
        value = await _await_bare(call)
    return value


def _call_within(chain: tuple[Any, ...], call: Call) -> object:
    value, run = None, CurrentRun(call)
    with ExitStack() as stack:
        for each in chain:
            if hasattr(each, "around"):
                stack.enter_context(each.around(run))
        value = _call_bare(call)
    return value


def _call_bare(call: Call) -> object:
    """Call the function itself. A fork that returns from it exits here, so middleware sees one end."""
    pid = os.getpid()
    try:
        value = call.function.bind(call.arguments)()
        if type(value) is CoroutineType:
            value = async_to_sync(_wait_for)(value)
    except BaseException as error:
        forks.exit_if_forked(pid, error)
        raise
    forks.exit_if_forked(pid, None)
    return value


async def _await_bare(call: Call) -> object:
    pid = os.getpid()
    try:
        value = await call.function.bind(call.arguments)()
    except BaseException as error:
        forks.exit_if_forked(pid, error)
        raise
    forks.exit_if_forked(pid, None)
    return value


async def _wait_for(awaitable: Awaitable[object]) -> object:
    return await awaitable


def returned(call: Call, value: object, clock: Clock) -> Outcome:
    result = None if value is None else result_text(value)
    output = ""
    if call.output is not None:
        call.output.close()
        output = call.output_text
    outcome = Outcome(SUCCEEDED, call.started_at, clock.now(), result, output, call.progress)
    return cancelled(outcome) if call.saw_cancel else outcome


def raised(call: Call, error: BaseException, clock: Clock) -> Outcome:
    if is_clean_exit(error):
        return returned(call, None, clock)
    if isinstance(error, RunLost):
        return call.outcome(
            LOST, clock.now(), gettext_noop("It had been declared lost when it came to a checkpoint.")
        )
    if isinstance(error, RetryLater):
        reason = gettext_noop("It asked to run again.")
        if error.delay:
            span = format_duration(to_timedelta(error.delay))
            reason = gettext_noop("It asked to run again in %(span)s.") % {"span": span}
        outcome = call.outcome(DEFERRED, clock.now(), reason)._replace(delay=error.delay)
        return cancelled(outcome) if call.saw_cancel else outcome
    if secrets := call.secrets():
        mark_sensitive(error)
    outcome = call.outcome(FAILED, clock.now(), error=traceback_text(error, secrets.scrub))._replace(
        reported=is_reported(error)
    )
    if isinstance(error, GiveUp):
        outcome = outcome._replace(retry=Retry.NEVER, reason=storable(secrets.scrub(str(error)), 1000))
    return cancelled(outcome) if call.saw_cancel else outcome._replace(exception=error)


def cancelled(outcome: Outcome) -> Outcome:
    return outcome._replace(status=CANCELLED, reason=CANCELLED_REASON)


def with_open_transaction(outcome: Outcome, left_open: bool) -> Outcome:
    if not left_open:
        return outcome
    if outcome.status == SUCCEEDED:
        error = "The function returned inside a database transaction. Its changes were rolled back."
        outcome = outcome._replace(status=FAILED, result=None, error=error)
    return outcome._replace(reason=gettext_noop("Left a transaction open, which was rolled back"))
