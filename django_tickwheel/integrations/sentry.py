"""Reports each failure to Sentry once, and gives each run a scope and a span of its own."""

import atexit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.scope import Scope, ScopeType, add_global_event_processor, use_isolation_scope, use_scope
from sentry_sdk.utils import capture_internal_exceptions

from django_tickwheel.engine.events import audit_log
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.middleware import Failure, mark_reported
from django_tickwheel.executors.context import CurrentRun, active_call
from django_tickwheel.executors.tracebacks import tidy_frames
from django_tickwheel.functions.secrets import is_sensitive
from django_tickwheel.instants import to_datetime

_OP, _ORIGIN = "queue.task.tickwheel", "auto.queue.tickwheel"
_MAY_QUOTE_ARGUMENTS = {"exception", "threads", "message", "logentry", "breadcrumbs", "extra", "spans"}


class Sentry:
    """This middleware is in force whenever the SDK is initialised, so it is not listed in `MIDDLEWARE`."""

    def __init__(self) -> None:
        self._start_up_scope = Scope(ty=ScopeType.ISOLATION)
        add_global_event_processor(_drop_failure_record)
        atexit.register(sentry_sdk.flush)  # The SDK does this only with its default integrations.

    def keep_start_up_scope(self) -> None:
        """Tags that the settings have set belong on every run, as they do on every request."""
        self._start_up_scope = sentry_sdk.get_isolation_scope().fork()
        self._start_up_scope.clear_breadcrumbs()

    def capture(self) -> dict[str, Any]:
        headers = {"sentry-trace": sentry_sdk.get_traceparent(), "baggage": sentry_sdk.get_baggage()}
        trace = {name: value for name, value in headers.items() if value}
        return {"sentry": trace} if trace else {}

    def around(self, run: CurrentRun) -> "_WatchedRun":
        return _WatchedRun(self, run)

    def after_failure(self, failure: Failure) -> None:
        """Report what no function raised, such as a timeout, a crash or a lost run."""
        if failure.reported:
            return
        run = failure.run
        with self.own_scope() as scope:
            instant = to_datetime(run.scheduled_for).isoformat()
            _describe(scope, run.key, run.group.function, run.group.queue, run.id, run.attempt, instant)
            scope.set_tag("tickwheel.status", run.status)
            sentry_sdk.capture_event(
                {
                    "level": "error",
                    "message": f"Task {run.key} {run.status.replace('_', ' ')}: {run.summary}",
                    # Keys and reasons hold ids and names of nodes, which would make an issue of each.
                    "fingerprint": ["tickwheel", run.group.function, run.status],
                    "extra": {"error": str(run.error), "will_retry": run.will_retry},
                }
            )

    @contextmanager
    def own_scope(self) -> Iterator[Scope]:
        scope = self._start_up_scope.fork()
        scope.set_new_propagation_context()
        with use_isolation_scope(scope), use_scope(Scope(ty=ScopeType.CURRENT)):
            yield scope


class _WatchedRun:
    """Keeps a run's exception from the SDK's context managers, which would take `RetryLater` for an error."""

    def __init__(self, sentry: Sentry, run: CurrentRun) -> None:
        self._sentry = sentry
        self._run = run
        self._stack = ExitStack()

    def __enter__(self) -> None:
        run = self._run
        self._scope = self._stack.enter_context(self._sentry.own_scope())
        instant = run.scheduled_for.isoformat()
        _describe(self._scope, run.key, run.function, run.queue, run.id, run.attempt, instant)
        if call := active_call.get():
            self._scope.add_event_processor(partial(_scrubbed, call))
        with capture_internal_exceptions():  # Trouble with tracing must not fail the run.
            self._span = self._stack.enter_context(_start_span(run))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._stack, capture_internal_exceptions():
            failed = error is not None and self._run.is_failure(error)
            if error is not None and failed:
                sentry_sdk.get_current_scope().add_event_processor(_as_unhandled)
                sentry_sdk.capture_exception(error)
                mark_reported(error)
            if hasattr(self._span, "set_status"):
                self._span.set_status("internal_error" if failed else "ok")
            elif failed:
                self._span.status = "error"


def _describe(
    scope: Scope, key: str, function: str, queue: str, run_id: int, attempt: int, instant: str
) -> None:
    scope.set_transaction_name(function, "task")
    scope.set_tag("tickwheel.key", key)
    scope.set_tag("tickwheel.queue", queue)
    scope.set_context("tickwheel", {"run_id": run_id, "attempt": attempt, "scheduled_for": instant})


def _start_span(run: CurrentRun) -> Any:
    """A repeating task starts a trace each time, or the trace that added it would never end."""
    sdk: Any = sentry_sdk  # Versions 2 and 3 of the SDK differ here.
    call = active_call.get()
    headers = {} if call and call.details.repeats else run.meta.get("sentry", {})
    if not _streams_spans():
        return sdk.start_transaction(
            sdk.continue_trace(headers, op=_OP, name=run.function, source="task", origin=_ORIGIN)
        )
    sdk.traces.continue_trace(headers)
    attributes = {"sentry.op": _OP, "sentry.origin": _ORIGIN, "tickwheel.key": run.key}
    return sdk.traces.start_span(name=run.function, attributes=attributes, parent_span=None)


def _streams_spans() -> bool:
    """Version 3 of the SDK always streams spans. Version 2 does so only if it is asked to."""
    if not hasattr(sentry_sdk, "start_transaction"):
        return True
    options = sentry_sdk.get_client().options
    experiments = options.get("_experiments") or {}
    return (options.get("trace_lifecycle") or experiments.get("trace_lifecycle")) == "stream"


def _as_unhandled(event: Any, hint: Any) -> Any:
    for exception in event.get("exception", {}).get("values", []):
        exception["mechanism"] = (exception.get("mechanism") or {}) | {"handled": False}
        if stack := exception.get("stacktrace"):
            stack["frames"] = tidy_frames(stack["frames"], _place) or stack["frames"]
    return event


def _scrubbed(call: Call, event: Any, hint: Any) -> Any:
    """The SDK hides variables by its own list of names, and leaves messages as they are."""
    secrets = call.secrets()
    for part in event.keys() & _MAY_QUOTE_ARGUMENTS:
        event[part] = secrets.scrub_within(event[part])
    return event


def _place(frame: dict[str, Any]) -> tuple[str, str]:
    return frame.get("abs_path") or "", frame.get("function") or ""


def _drop_failure_record(event: Any, hint: Any) -> Any:
    """The logging integration would make a second event of a log record of a failure."""
    record = hint.get("log_record")
    if record and record.exc_info and (error := record.exc_info[1]) and is_sensitive(error):
        return None  # This stands in for an exception that quotes a secret.
    if record and record.name == audit_log.name:
        return None if getattr(record, "tickwheel", {}).get("event") == "run_failed" else event
    return event
