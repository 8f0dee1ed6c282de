"""Middleware, Sentry and OpenTelemetry in a real project under `runscheduler`. Both write to files."""

import json

import pytest

from tests.support.site import Site, scratch_database
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SETTINGS = """
TICKWHEEL = {
    "COMMANDS": ["bill"],
    "MIDDLEWARE": ["shop.telemetry.Note", "django_tickwheel.integrations.opentelemetry.OpenTelemetry"],
}
"""

TELEMETRY = """
import json
from contextlib import contextmanager

import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from sentry_sdk.transport import Transport


def write(name, value):
    with open(name, "a") as file:
        file.write(json.dumps(value) + "\\n")


class Note:
    def capture(self):
        return {"caller": "web"}

    @contextmanager
    def around(self, run):
        try:
            yield
        except Exception as error:
            write("around", [run.key, run.meta["caller"], type(error).__name__])
            raise
        write("around", [run.key, run.meta["caller"], None])


class HeldEvents(Transport):
    '''It is the slowest of networks: nothing arrives unless it is flushed.'''

    held = []

    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            self.held.append(event)

    def flush(self, timeout, callback=None):
        while self.held:
            write("events", self.held.pop())


class Spans(SpanExporter):
    def export(self, spans):
        for span in spans:
            write("spans", [span.attributes.get("tickwheel.key"), len(span.links)])


def start():
    sentry_sdk.init(transport=HeldEvents())
    sentry_sdk.set_tag("region", "eu")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(Spans(), schedule_delay_millis=600_000))
"""

TASKS = """
import asyncio, os, sys, time

import sentry_sdk

from django_tickwheel import RetryLater, current_run, register
from shop import telemetry

telemetry.start()


def introduce():
    key = current_run().key
    sentry_sdk.set_tag(key, "yes")
    sentry_sdk.set_user({"id": key})
    sentry_sdk.add_breadcrumb(category="shop", message=key)


@register
def bill():
    introduce()
    raise ValueError("The card was refused.")


@register
async def bill_from_loop():
    introduce()
    await asyncio.sleep(0.05)
    raise ValueError("The card was refused.")


@register
def fork_and_defer():
    if current_run().attempt == 1:
        raise RetryLater
    if not os.fork():
        sys.exit(3)
    os.wait()


@register
def hang():
    time.sleep(60)


@register
def crash():
    os._exit(9)
"""

COMMAND = """
from django.core.management import BaseCommand
from shop.tasks import bill

class Command(BaseCommand):
    def handle(self, **options):
        bill()
"""

FAILING = {
    "plain-1": ("shop.tasks.bill", {}),
    "plain-2": ("shop.tasks.bill", {}),
    "async-1": ("shop.tasks.bill_from_loop", {}),
    "async-2": ("shop.tasks.bill_from_loop", {}),
    "async-isolated": ("shop.tasks.bill_from_loop", {"isolated": True}),
    "isolated": ("shop.tasks.bill", {"isolated": True}),
    "fresh": ("shop.tasks.bill", {"fresh_process": True}),
    "command": ("manage.bill", {}),
}
OTHERS = {
    "forks": ("shop.tasks.fork_and_defer", {}),
    "hangs": ("shop.tasks.hang", {"timeout": "300ms", "fresh_process": True}),
    "crashes": ("shop.tasks.crash", {"fresh_process": True}),
}

ADD = f"""
import sentry_sdk
from opentelemetry import trace
from django_tickwheel import scheduler

with trace.get_tracer("web").start_as_current_span("view"):
    for key, (function, options) in {FAILING | OTHERS!r}.items():
        scheduler.add(key, function, at="2020-01-01", **options)
print(sentry_sdk.get_traceparent().split("-")[0])
"""


@pytest.fixture(scope="module", params=["2", "0"], ids=["workers", "in process"])
def site(request):
    files = {"shop/telemetry.py": TELEMETRY, "shop/management/commands/bill.py": COMMAND}
    with scratch_database() as url, Site(TASKS, settings=SETTINGS, files=files, database_url=url) as site:
        site.trace = site.python(ADD)
        node = site.start_node("--processes", request.param)
        ended = "SELECT count(*) FROM tickwheel_taskrun WHERE finished_at IS NOT NULL"
        wait_until(lambda: site.sql(ended)[0][0] == len(FAILING | OTHERS) + 1, 60, explain=node.output)
        assert node.stop() == 0, node.output()
        yield site


def read(site, name):
    return [json.loads(line) for line in site.lines(name)]


def events_by_key(site):
    return {event["tags"]["tickwheel.key"]: event for event in read(site, "events")}


def test_middleware_is_around_every_call_once(site):
    expected = [[key, "web", "ValueError"] for key in FAILING]
    expected += [["forks", "web", "RetryLater"], ["forks", "web", None]]
    assert sorted(read(site, "around"), key=str) == sorted(expected, key=str)


def test_each_failure_is_one_event(site):
    keys = [event.get("tags", {}).get("tickwheel.key", str(event)) for event in read(site, "events")]
    assert sorted(keys) == sorted([*FAILING, "hangs", "crashes"])


def test_an_event_has_the_context_and_frames_of_its_own_run(site):
    events = events_by_key(site)
    for key in FAILING:
        event = events[key]
        assert event["tags"] == {
            "region": "eu",
            key: "yes",
            "tickwheel.key": key,
            "tickwheel.queue": "default",
        }
        assert event["user"] == {"id": key}
        assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == [key]
        assert event["contexts"]["trace"]["trace_id"] == site.trace
        frames = event["exception"]["values"][-1]["stacktrace"]["frames"]
        assert frames[-1]["module"] == "shop.tasks" and (len(frames) == 1 or key == "command")


def test_the_node_reports_what_no_function_raised(site):
    events = events_by_key(site)
    assert events["hangs"]["fingerprint"] == ["tickwheel", "shop.tasks.hang", "timed_out"]
    assert events["crashes"]["fingerprint"] == ["tickwheel", "shop.tasks.crash", "failed"]
    assert events["crashes"]["message"].startswith("Task crashes failed: Its process")
    assert "user" not in events["hangs"] and not events["hangs"]["breadcrumbs"]["values"]


def test_spans_are_exported_before_their_processes_end(site):
    linked = [key for key, links in read(site, "spans") if links == 1]
    assert sorted(linked) == sorted([*FAILING, "forks", "forks"])


def test_a_project_without_them_imports_none_of_the_libraries():
    code = """
        import sys
        from django_tickwheel import scheduler
        from django_tickwheel.testing import Simulation

        with Simulation(raise_exceptions=False) as simulation:
            scheduler.enqueue("shop.tasks.fail")
            assert simulation.advance().failed
        print({"sentry_sdk", "opentelemetry", "django_tenants"} & set(sys.modules))
    """
    tasks = "from django_tickwheel import register\n@register\ndef fail(): 1 / 0"
    with Site(tasks, settings="TICKWHEEL = {'STORAGE': 'memory'}", migrate=False) as site:
        assert site.python(code) == "set()"
