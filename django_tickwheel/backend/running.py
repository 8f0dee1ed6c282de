"""Calls a task in a worker as django.tasks promises: with JSON arguments, a context and signals."""

import json
from asyncio import CancelledError
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from django_tickwheel.backend.backend import Backend
from django_tickwheel.backend.errors import RunCancelled, RunFailed, UnstorableResult, path_of_class
from django_tickwheel.backend.packages import package_of_task
from django_tickwheel.backend.results import moment, overwrite, read_attempts, result_of
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import RUNNING, Run, RunGroup
from django_tickwheel.executors.context import active_call, is_clean_exit
from django_tickwheel.executors.control import RetryLater
from django_tickwheel.executors.results import result_text
from django_tickwheel.executors.tracebacks import traceback_text
from django_tickwheel.functions.django_tasks import TaskFunction, own_backends
from django_tickwheel.functions.secrets import MASK, mark_sensitive
from django_tickwheel.text import TEXT_LIMIT


def call_task(function: TaskFunction, arguments: str) -> Any:
    attempt = _Attempt(function, arguments)
    attempt.start()
    try:
        value = attempt.storable(function.target.func(*attempt.args, **attempt.kwargs))
    except BaseException as error:
        attempt.finish(None, error)
        raise
    attempt.finish(value, None)
    return value


async def await_task(function: TaskFunction, arguments: str) -> Any:
    attempt = _Attempt(function, arguments)

    async def do(step: Any, *details: Any) -> None:
        # Threads are far fewer than coroutines, so one is taken only for a query or a project's receiver.
        if attempt.is_watched:
            await sync_to_async(step)(*details)
        else:
            step(*details)

    await do(attempt.start)
    try:
        value = attempt.storable(await function.target.func(*attempt.args, **attempt.kwargs))
    except GeneratorExit:  # It was abandoned, and can await nothing more.
        raise
    except BaseException as error:
        await do(attempt.finish, None, error)
        raise
    await do(attempt.finish, value, None)
    return value


class _Attempt:
    def __init__(self, function: TaskFunction, arguments: str) -> None:
        call = active_call.get()
        assert call, "Only an executor calls a bound function."
        self._call, self._function, self._arguments = call, function, arguments
        self._package = package_of_task(function.target)
        self._sender = own_backends().get(function.backend, Backend)
        self.args, self.kwargs = json.loads(arguments)
        # Earlier attempts are read only if the project's code will see the result. The package's own
        # receivers do not count, as they log only what this call knows.
        signals = self._package.signals
        loggers = {id(signals.log_task_started), id(signals.log_task_finished)}
        receivers = [*signals.task_started.receivers, *signals.task_finished.receivers]
        self.is_watched = function.target.takes_context or any(
            receiver_id not in loggers for (receiver_id, _), *_ in receivers
        )

    def start(self) -> None:
        attempts = (self.is_watched and self._stored_attempts()) or [self._own_run()]
        attempts[-1].started_at = self._call.started_at
        self._result = result_of(self._function, attempts, self._arguments)
        if self._function.target.takes_context:
            self.args.insert(0, self._package.base.TaskContext(task_result=self._result))
        self._package.signals.task_started.send_robust(self._sender, task_result=self._result)

    def storable(self, returned: object) -> Any:
        """Code reads a task's result back, so unlike a plain function's it must not be stored abridged."""
        if returned is None:
            return None
        try:
            value = json.loads(json.dumps(self._package.normalize_json(returned), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise UnstorableResult(f"The task ran, but its return value is not JSON. {error}") from None
        if json.loads(result_text(value)) != value:
            raise UnstorableResult(
                f"The task ran, but its return value cannot be stored: it is over {TEXT_LIMIT // 1024} KiB, "
                "is nested too deeply, or has a NUL or a lone surrogate. Store it elsewhere."
            )
        return value

    def finish(self, value: Any, error: BaseException | None) -> None:
        base, result, traceback = self._package.base, self._result, ""
        if self._call.saw_cancel or (self._call.cancel_requested and isinstance(error, CancelledError)):
            error = RunCancelled("Cancelled")
        elif isinstance(error, RetryLater):
            return
        if error is None or is_clean_exit(error):
            overwrite(result, status=base.TaskResultStatus.SUCCESSFUL, _return_value=value)
        else:
            overwrite(result, status=base.TaskResultStatus.FAILED)
            path = path_of_class(type(error))
            traceback = traceback_text(error, self._call.secrets().scrub)
            result.errors.append(base.TaskError(exception_class_path=path, traceback=traceback))
        overwrite(result, finished_at=moment(current_time()))
        send = partial(self._package.signals.task_finished.send_robust, self._sender, task_result=result)
        if MASK not in traceback:
            send()
            return
        try:  # The package's receiver logs the exception that is being handled, and that mails ADMINS.
            raise RunFailed(traceback) from None
        except RunFailed as masked:
            mark_sensitive(masked)
            send()

    def _stored_attempts(self) -> list[Run]:
        """The attempts so far. A run in another process's or a private scheduler's memory has none."""
        call = self._call
        attempts = read_attempts(call.details.first_attempt_id or call.id)
        for index, run in enumerate(attempts):
            if (run.id, run.key, run.scheduled_for) == (call.id, call.key, call.scheduled_for):
                return attempts[: index + 1]
        return []

    def _own_run(self) -> Run:
        call = self._call
        group = RunGroup(call.details.queue, self._function.target.priority, self._function.path, False)
        run = Run(None, call.key, group, call.scheduled_for, call.scheduled_for)
        run.id, run.state, run.attempt = call.id, RUNNING, call.attempt
        run.first_attempt_id = call.details.first_attempt_id
        return run
