"""The steps of a run that are the same wherever its function is called."""

import traceback
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from types import CoroutineType

from asgiref.sync import async_to_sync
from django.core.cache import caches

from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import CANCELLED, FAILED, QUEUED, SUCCEEDED, Run
from django_tickwheel.executors.connections import Upkeep
from django_tickwheel.executors.context import active_run, noticed_cancel
from django_tickwheel.executors.results import result_text
from django_tickwheel.text import storable

_PACKAGE = Path(__file__).parent.parent
_OWN_FILES = (str(_PACKAGE / "executors"), str(_PACKAGE / "functions"))


def begin(run: Run, reporter: Reporter) -> bool:
    """Report the run as started, if it may still start."""
    clock = reporter.clock
    now = clock.monotonic()
    if now > run.start_by or run.cancel_requested:
        return False
    run.started_at = now + clock.offset
    reporter.started(run)
    return True


def end_unstarted(run: Run, reporter: Reporter) -> None:
    """Hand the run back, unless it has been cancelled."""
    if run.cancel_requested:
        set_cancelled(run, "Cancelled before it started")
        run.finished_at = reporter.clock.now()
    else:
        run.status = QUEUED
    reporter.ended(run)


def end(run: Run, reporter: Reporter) -> None:
    if run.capture is not None:
        run.output = str(run.capture)
    if run.cancel_requested and run in noticed_cancel:
        set_cancelled(run)
    run.finished_at = reporter.clock.now()
    reporter.ended(run)


def thread_context() -> Context:
    """What each run on this thread gets a copy of: nothing but its cache clients, which would reconnect."""
    context = Context()
    for alias in caches:
        with suppress(Exception):  # a function that uses a broken cache gets the error itself
            context.run(caches.__getitem__, alias)
    return context


def call(run: Run) -> None:
    """Call the function and set the outcome. To be run in a context of its own."""
    active_run.set(run)
    try:
        value = run.task.call()
        if value is not None:
            if type(value) is CoroutineType:
                value = async_to_sync(_wait_for)(value)
            set_result(run, value)
        run.status = SUCCEEDED
    except BaseException as error:
        set_raised(run, error)


def call_with_upkeep(run: Run, context: Context, upkeep: Upkeep) -> None:
    if upkeep.open:
        upkeep.before()
    context.copy().run(call, run)
    if upkeep.open and upkeep.after():
        set_left_transaction(run)


async def _wait_for(awaitable: Awaitable[object]) -> object:
    return await awaitable


def set_result(run: Run, value: object) -> None:
    run.result = None if value is None else result_text(value)


def set_raised(run: Run, error: BaseException) -> None:
    if isinstance(error, SystemExit) and (error.code is None or (type(error.code) is int and not error.code)):
        run.status = SUCCEEDED
    else:
        run.status, run.exception, run.error = FAILED, error, _traceback_text(error)


def set_cancelled(run: Run, reason: str = "Cancelled") -> None:
    run.status, run.exception = CANCELLED, None
    run.reason = run.reason or reason  # whoever asked may have said why


def set_left_transaction(run: Run) -> None:
    run.reason = "Left a transaction open, which was rolled back"
    if run.status == SUCCEEDED:
        run.status, run.result = FAILED, None
        run.error = "The function returned inside a database transaction. Its changes were rolled back."


def _traceback_text(error: BaseException) -> str:
    try:
        report = traceback.TracebackException.from_exception(error)
        ours = [index for index, frame in enumerate(report.stack) if frame.filename.startswith(_OWN_FILES)]
        # What stands between our call and our await is asgiref's.
        called = max((index for index in ours if report.stack[index].name == "_wait_for"), default=0)
        report.stack[:] = [
            frame for index, frame in enumerate(report.stack) if index >= called and index not in ours
        ]
        return storable("".join(report.format()))
    except BaseException:
        return storable(f"{type(error).__name__}: (its traceback could not be formatted)")
