import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_tickwheel import register, scheduler
from tests.test_secrets import TOKEN, WORD, assert_masked, sync_crm

tracer = trace.get_tracer(__name__)


@register
def traced():
    with tracer.start_as_current_span("query"):
        return baggage.get_baggage("plan")


@pytest.fixture(scope="module")
def exporter():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@pytest.fixture
def spans(exporter, use):
    use("django_tickwheel.integrations.opentelemetry.OpenTelemetry")
    exporter.clear()
    return exporter.get_finished_spans


def test_each_attempt_has_a_span_that_is_linked_to_the_caller(spans, run):
    with tracer.start_as_current_span("view") as caller:
        runs = run("fail", "later", "return", retries=1)
    *attempts, _ = spans()
    assert [span.attributes["messaging.message.id"] for span in attempts] == [str(each.id) for each in runs]
    assert [span.status.is_ok for span in attempts] == [False, True, True]
    assert [len(span.events) for span in attempts] == [1, 0, 0]
    assert attempts[0].events[0].attributes["exception.message"] == "It broke."
    for span in attempts:
        assert (span.parent, span.kind, span.name) == (None, trace.SpanKind.CONSUMER, runs[0].function)
        assert [link.context.span_id for link in span.links] == [caller.get_span_context().span_id]


def test_the_function_has_the_span_and_the_callers_baggage(spans, simulation):
    token = context.attach(baggage.set_baggage("plan", "gold"))
    scheduler.enqueue(traced)
    context.detach(token)
    assert simulation.advance()[0].result == "gold"
    query, whole = spans()
    assert (query.parent.span_id, whole.links) == (whole.context.span_id, ())


def test_a_secret_argument_is_not_exported(spans, simulation):
    scheduler.enqueue(sync_crm, ["acme", TOKEN, WORD])
    simulation.advance()
    assert_masked(spans()[0].to_json())
