"""An OpenTelemetry span for each run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, propagate, trace

from django_tickwheel.executors.context import CurrentRun
from django_tickwheel.executors.tracebacks import traceback_text


class OpenTelemetry:
    """A run may come days after its caller, so it starts a trace of its own that links to the caller's."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("django_tickwheel")  # This uses even a provider that is set later.

    def capture(self) -> dict[str, Any]:
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        return {"opentelemetry": carrier} if carrier else {}

    @contextmanager
    def around(self, run: CurrentRun) -> Iterator[None]:
        carried = propagate.extract(run.meta.get("opentelemetry", {}), context.Context())
        caller = trace.get_current_span(carried).get_span_context()
        token = context.attach(trace.set_span_in_context(trace.INVALID_SPAN, carried))  # This keeps baggage.
        try:
            with self._tracer.start_as_current_span(
                run.function,
                kind=trace.SpanKind.CONSUMER,
                links=[trace.Link(caller)] if caller.is_valid else [],
                attributes=_attributes(run),
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                try:
                    yield
                except BaseException as error:
                    if run.is_failure(error):
                        texts = {
                            "exception.message": run.scrub(str(error)),
                            "exception.stacktrace": traceback_text(error, run.scrub),
                        }
                        span.record_exception(error, texts)
                        span.set_attribute("error.type", type(error).__qualname__)
                        span.set_status(trace.StatusCode.ERROR, type(error).__qualname__)
                    raise
        finally:
            context.detach(token)


def _attributes(run: CurrentRun) -> dict[str, str | int]:
    return {
        "messaging.system": "tickwheel",
        "messaging.operation.type": "process",
        "messaging.destination.name": run.queue,
        "messaging.message.id": str(run.id),
        "tickwheel.key": run.key,
        "tickwheel.attempt": run.attempt,
        "tickwheel.scheduled_for": run.scheduled_for.isoformat(),
    }
