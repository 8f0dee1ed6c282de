"""Hands runs to Celery."""

import json
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from time import monotonic
from typing import Any
from uuid import uuid4

from celery import states  # type: ignore[import-untyped, unused-ignore]
from celery.backends.base import DisabledBackend  # type: ignore[import-untyped, unused-ignore]
from celery.backends.redis import RedisBackend  # type: ignore[import-untyped, unused-ignore]
from celery.backends.rpc import RPCBackend  # type: ignore[import-untyped, unused-ignore]
from celery.exceptions import SecurityError  # type: ignore[import-untyped, unused-ignore]
from celery.result import EagerResult  # type: ignore[import-untyped, unused-ignore]
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError
from kombu.serialization import dumps

from django_tickwheel.engine.executor import Call, Reporter
from django_tickwheel.engine.run import CANCELLED, FAILED, QUEUED, RUNNING, SENT, SUCCEEDED, TIMED_OUT
from django_tickwheel.executors.handoff.broker import Broker, Outage
from django_tickwheel.executors.handoff.executor import HandoffExecutor
from django_tickwheel.executors.handoff.remote import (
    Awaited,
    NotSent,
    Receipt,
    Remote,
    RemoteStatus,
    with_cause,
)
from django_tickwheel.functions.celery_names import NamedTask
from django_tickwheel.language import gettext_noop

_NOT_FOR_THE_MESSAGE = ("give_up_after", "terminate_on_cancel", "ignore_result")
_ASK_SECONDS = 1.0
_WAITING = frozenset({states.PENDING, states.RECEIVED, states.RETRY})
_TIME_LIMITS = frozenset({"TimeLimitExceeded", "SoftTimeLimitExceeded"})
# Celery raises these for a failure that holds no exception, as after `update_state(state="FAILURE")`.
_NO_EXCEPTION = (SecurityError, KeyError, TypeError, ValueError)


class CeleryExecutor(HandoffExecutor):
    senders = 2  # Sending is mostly Python's work, so more would only contend for the GIL.

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._outages: dict[Any, Outage] = {}

    def _open_remote(self) -> Remote:
        return Celery(self._outages)


class Celery(Remote):
    name = "Celery"

    def __init__(self, outages: dict[Any, Outage]) -> None:
        self._outages = outages
        self._brokers: dict[Any, Broker] = {}
        self._answers: dict[Any, tuple[float, set[str]]] = {}

    def send(self, call: Call, options: dict[str, Any]) -> Receipt:
        task = _task_of(call)
        if task.app.conf.task_always_eager:
            return _receipt_of(_apply(call))
        args, kwargs = _arguments(call, task, options)
        unreadable = _why_unreadable(task, options)
        message = {name: value for name, value in options.items() if name not in _NOT_FOR_THE_MESSAGE}
        own_headers = options.get("headers") or getattr(task, "headers", None) or {}
        # Another service may have a use of its own for a result that cannot be read from here.
        unwanted = options.get("ignore_result", False) if isinstance(task, NamedTask) else bool(unreadable)
        # The option keeps this process from subscribing to the result. The worker goes by the header.
        message |= {"ignore_result": True, "headers": {**own_headers, "ignore_result": unwanted}}
        # A task class may override `apply_async`. One that sends on commit returns nothing, and one that
        # drops duplicates returns a finished result, or that of an earlier message.
        own_id = message["task_id"] = str(uuid4())
        result = self._broker(task.app).publish(task, args, kwargs, message)
        if isinstance(result, EagerResult):
            return _receipt_of(result)
        remote_id = str(getattr(result, "id", own_id))
        return Receipt(remote_id, RemoteStatus(SENT, unreadable) if unreadable else None)

    def can_add(self, call: Call) -> bool:
        try:
            return self._broker(call.function.target.app).buffering
        except Exception:  # Sending the call will report the error.
            return False

    def flush(self) -> dict[str, NotSent]:
        return {each: why for broker in self._brokers.values() for each, why in broker.flush().items()}

    def source(self, awaited: Awaited) -> Any:
        return awaited.call.function.target.backend

    def ask(self, source: Any, batch: Sequence[Awaited]) -> dict[str, RemoteStatus]:
        ids = [awaited.call.remote_id for awaited in batch]
        if not isinstance(source, RedisBackend):
            return {each: _read(source.get_task_meta, each, cache=False) for each in ids}
        found = source.mget([source.get_key_for_task(each) for each in ids])
        return {each: _read(_decode, source, data) for each, data in zip(ids, found, strict=True) if data}

    def cancel(self, awaited: Awaited) -> str:
        terminate = awaited.options.get("terminate_on_cancel", False)
        if awaited.begun and not terminate:
            return ""  # A worker would record it as revoked, and yet go on with it.
        task, remote_id = _task_of(awaited.call), awaited.call.remote_id
        broker = self._broker(task.app)
        broker.close()  # A new connection shows that the broker is up. If it is not, revoke() waits for ever.
        connection = broker.producer().connection
        if not (terminate or task.track_started) and remote_id in self._under_way(task.app, connection):
            return ""
        task.app.control.revoke(remote_id, terminate=terminate, connection=connection)
        if terminate:
            return gettext_noop("Revoked on Celery, and its worker was told to terminate it.")
        return gettext_noop("Revoked on Celery. No worker was known to have begun it.")

    def close(self) -> None:
        for broker in self._brokers.values():
            broker.close()

    def _under_way(self, app: Any, connection: Any) -> set[str]:
        """The ids that workers say they are running. Asking takes a second, so an answer is kept as long."""
        good_until, ids = self._answers.get(app, (0.0, set()))
        if monotonic() >= good_until:
            workers = app.control.inspect(connection=connection, timeout=_ASK_SECONDS).active(safe=True) or {}
            ids = {request["id"] for requests in workers.values() for request in requests}
            self._answers[app] = monotonic() + _ASK_SECONDS, ids
        return ids

    def _broker(self, app: Any) -> Broker:
        if app not in self._brokers:
            self._brokers[app] = Broker(app, self._outages.setdefault(app, Outage()))
        return self._brokers[app]


def call_inline(call: Call) -> Any:
    """Call the task here as a worker would, with `self.request`, hooks and Celery's own retries."""
    done = _apply(call)
    if done.state == states.FAILURE:
        raise done.result
    return done.result if done.state == states.SUCCESS else None


def _task_of(call: Call) -> Any:
    """The task itself. The target may be a proxy, which would look it up anew for each attribute."""
    return call.function.target.apply_async.__self__


def _apply(call: Call) -> Any:
    target, routing = _task_of(call), call.definition.routing
    return target.apply(*_arguments(call, target, routing), headers=routing.get("headers"), throw=False)


def _receipt_of(done: Any) -> Receipt:
    meta = {"status": done.state, "result": done.result, "traceback": done.traceback}
    return Receipt("", _read_status(meta))


def _arguments(call: Call, target: Any, options: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Each argument is converted by its annotation, unless the serializer cannot carry the result."""

    def carried(converted: Any, stored: Any) -> Any:
        try:
            if converted is not stored:
                dumps([converted], options.get("serializer") or target.serializer)  # type: ignore[no-untyped-call]
        except EncodeError:
            return stored
        return converted

    stored_args, stored_kwargs = json.loads(call.arguments)
    args, kwargs = call.function.convert(stored_args, stored_kwargs)
    named = {name: carried(value, stored_kwargs[name]) for name, value in kwargs.items()}
    return list(map(carried, args, stored_args)), named


def _why_unreadable(task: Any, options: Mapping[str, Any]) -> str:
    if isinstance(task, NamedTask) and "ignore_result" not in options:
        return gettext_noop("Sent to Celery by name. Its worker may keep the result elsewhere.")
    if options.get("ignore_result", task.ignore_result):
        return gettext_noop("Sent to Celery, which is set to ignore its result.")
    backend = task.backend
    if isinstance(backend, DisabledBackend):
        return gettext_noop("Sent to Celery, which has no result backend.")
    if isinstance(backend, RPCBackend) or getattr(backend, "backend", None) == "memory":
        return gettext_noop("Sent to Celery, whose result backend cannot be read from other processes.")
    return ""


def _decode(backend: Any, data: bytes) -> Any:
    meta = backend.decode(data)
    with suppress(*_NO_EXCEPTION):
        return backend.meta_from_decoded(meta)
    return meta


def _read(read: Callable[..., Any], *args: Any, **kwargs: Any) -> RemoteStatus:
    """One bad result must not hide the others."""
    try:
        return _read_status(read(*args, **kwargs))
    except (ContentDisallowed, DecodeError, *_NO_EXCEPTION) as error:
        sentence = gettext_noop("Sent to Celery, but its outcome cannot be decoded.")
        return RemoteStatus(FAILED if isinstance(error, _NO_EXCEPTION) else SENT, with_cause(sentence, error))


def _read_status(meta: Mapping[str, Any]) -> RemoteStatus:
    state, value, done_at = meta["status"], meta.get("result"), _aware(meta.get("date_done"))
    if state == states.SUCCESS:
        return RemoteStatus(SUCCEEDED, result=value, finished_at=done_at)
    if state == states.FAILURE:
        error = meta.get("traceback") or (
            "".join(traceback.format_exception_only(value))
            if isinstance(value, BaseException)
            else str(value)
        )
        status = TIMED_OUT if type(value).__name__ in _TIME_LIMITS else FAILED
        return RemoteStatus(status, error=str(error), finished_at=done_at)
    if state == states.REVOKED:
        if str(value) == "expired":  # As a failure, this lets workers that never keep up raise an alert.
            return RemoteStatus(
                FAILED, gettext_noop("It expired on Celery before a worker took it."), finished_at=done_at
            )
        return RemoteStatus(CANCELLED, gettext_noop("Revoked on Celery."), finished_at=done_at)
    if state in (states.IGNORED, states.REJECTED):
        return RemoteStatus(SENT, gettext_noop("Celery reports it as %(state)s.") % {"state": state.lower()})
    if state in _WAITING:
        return RemoteStatus(QUEUED)
    details = value if isinstance(value, dict) else {}  # It is STARTED, or in a state of the task's own.
    return RemoteStatus(RUNNING, worker=str(details.get("hostname", "")), progress=_progress(details))


def _progress(details: Mapping[str, Any]) -> tuple[int, int | None] | None:
    done, total = (
        count if type(count) is int and 0 <= count < 2**63 else None
        for count in (details.get("current", details.get("done")), details.get("total"))
    )
    return None if done is None else (done, total)


def _aware(moment: Any) -> datetime | None:
    """A naive time is dropped, as result backends disagree on what it means."""
    if isinstance(moment, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(moment)
    return moment if isinstance(moment, datetime) and moment.tzinfo else None
