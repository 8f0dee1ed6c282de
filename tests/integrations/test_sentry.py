"""These pass on versions 2 and 3 of the SDK."""

import logging
from datetime import UTC, datetime

import pytest
import sentry_sdk
from cronsim import CronSim
from django_tasks import task
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from django_tickwheel import register, scheduler
from django_tickwheel.integrations.sentry_crons import CronMonitors, monitor_config
from django_tickwheel.testing import Simulation
from django_tickwheel.triggers import read_schedule
from tests.integrations.samples import plain
from tests.shop.tasks import work
from tests.test_secrets import TOKEN, WORD, assert_masked, sync_crm

MONITORS = "django_tickwheel.integrations.sentry_crons.CronMonitors"


@register
def log_and_raise():
    try:
        raise ValueError("It broke.")
    except ValueError:
        logging.getLogger("django.tasks").exception("It failed.")
        raise


@task
def sign_in(api_token):
    raise ValueError(f"Refused {api_token}")


class Outbox(Transport):
    def __init__(self):
        super().__init__()
        self.items = []

    def capture_envelope(self, envelope):
        self.items += envelope.items

    def of(self, kind):
        sentry_sdk.flush()
        return [item.payload.json for item in self.items if item.type == kind]

    def spans(self):
        """(trace, parent, whether it is ok) of each run."""
        streamed = [span for batch in self.of("span") for span in batch["items"]]
        whole = [each["contexts"]["trace"] for each in self.of("transaction")]
        return [(s["trace_id"], s.get("parent_span_id"), s["status"] == "ok") for s in streamed + whole]


@pytest.fixture
def start_sentry():
    def start(*integrations, **options):
        outbox = Outbox()
        # The default integrations would patch Django and threads for the rest of the suite.
        logs = LoggingIntegration(event_level=40)
        sentry_sdk.init(
            transport=outbox, default_integrations=False, integrations=[logs, *integrations], **options
        )
        return outbox

    yield start
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.fixture
def sentry(start_sentry):
    return start_sentry()


def test_each_failed_attempt_is_one_event(sentry, run):
    runs = run("fail", "later", "give up", retries=5)
    events = sentry.of("event")
    errors = [event["exception"]["values"][-1] for event in events]
    assert [error["type"] for error in errors] == ["ValueError", "GiveUp"]
    assert [event["contexts"]["tickwheel"]["run_id"] for event in events] == [runs[0].id, runs[2].id]
    assert {frame["function"] for frame in errors[0]["stacktrace"]["frames"]} <= {"plain", "coroutine"}
    assert errors[0]["mechanism"]["handled"] is False


def test_so_is_one_that_is_also_logged_as_django_tasks_does(start_sentry, simulation):
    sentry = start_sentry(DedupeIntegration())
    scheduler.enqueue(log_and_raise)
    simulation.advance()
    (event,) = sentry.of("event")
    assert event["tags"]["tickwheel.key"].endswith("log_and_raise")


@pytest.mark.django_db
def test_so_is_one_of_a_django_task_that_quotes_its_secret(start_sentry, settings):
    settings.TASKS = {"default": {"BACKEND": "django_tickwheel.backend.Backend"}}
    sentry = start_sentry(DedupeIntegration())
    with Simulation(declared=False, raise_exceptions=False) as simulation:
        sign_in.enqueue(TOKEN)
        simulation.advance()
    (event,) = sentry.of("event")
    error = event["exception"]["values"][-1]
    assert (error["type"], error["value"]) == ("ValueError", "Refused ********")


def test_what_is_no_failure_gives_no_event(use, sentry, run):
    use("Swallows")
    assert [each.status for each in run("later", "exit") + run("fail")] == ["deferred", *["succeeded"] * 2]
    assert sentry.of("event") == []


def test_a_failure_of_middleware_is_reported(use, sentry, run):
    use("Refuses")
    run()
    assert [event["exception"]["values"][-1]["value"] for event in sentry.of("event")] == ["Not now."]


def test_an_event_that_the_project_drops_stays_dropped(start_sentry, run):
    sentry = start_sentry(ignore_errors=[ValueError])
    assert run("fail").failed and sentry.of("event") == []


def test_lost_runs_of_one_function_are_one_issue(sentry, db_rig):
    rig = db_rig
    node = rig.start_node()
    for key in ("bill:1", "bill:2"):
        rig.scheduler.add(key, work, kwargs={"seconds": 900}, at=rig.now)
    rig.advance("1s")
    rig.kill(node)
    rig.start_node()
    rig.advance("2m")
    events = sentry.of("event")
    assert sorted(event["tags"]["tickwheel.key"] for event in events) == ["bill:1", "bill:2"]
    assert [event["fingerprint"] for event in events] == [["tickwheel", "tests.shop.tasks.work", "lost"]] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_job_continues_the_trace_of_its_caller(start_sentry, run, stream):
    if stream and not hasattr(sentry_sdk, "start_transaction"):
        pytest.skip("Version 3 always streams.")
    sentry = start_sentry(traces_sample_rate=1, **({"trace_lifecycle": "stream"} if stream else {}))
    trace, parent = sentry_sdk.get_traceparent().split("-")[:2]
    run("later", "fail")
    assert sentry.spans() == [(trace, parent, True), (trace, parent, False)]
    assert [event["contexts"]["trace"]["trace_id"] for event in sentry.of("event")] == [trace]


def test_only_a_one_off_task_continues_the_trace(sentry, simulation):
    caller = sentry_sdk.get_traceparent().split("-")[0]
    scheduler.add("once", plain, args=["fail"], at=simulation.now)
    scheduler.add("often", plain, args=["fail"], cron="* * * * *")
    simulation.advance("2m")
    traces = [event["contexts"]["trace"]["trace_id"] for event in sentry.of("event")]
    assert traces[0] == caller and len(set(traces)) == 3


@pytest.mark.parametrize(
    ("steps", "end"), [(["fail", "later", "return"], "ok"), (["exit"], "ok"), (["fail", "fail"], "error")]
)
def test_an_instant_has_one_check_in(use, sentry, simulation, steps, end):
    use(MONITORS)
    scheduler.add("billing", plain, args=steps, cron="@hourly", timezone="Europe/Oslo", retries=1)
    scheduler.add("once", plain, args=steps, at=simulation.now, retries=1)
    scheduler.enqueue(plain, steps, retries=1)
    simulation.advance("130m")
    check_ins = sentry.of("check_in")
    assert [each["status"] for each in check_ins] == ["in_progress", end] * 2
    first, first_end, second, second_end = (each["check_in_id"] for each in check_ins)
    assert first == first_end != second == second_end
    schedule = {"type": "crontab", "value": "0 * * * *"}
    for each in check_ins:
        assert each["monitor_slug"] == "billing"
        assert each["monitor_config"] == {
            "schedule": schedule,
            "timezone": "Europe/Oslo",
            "checkin_margin": 1,
        }


def test_there_are_no_check_ins_unless_asked_for(sentry, simulation):
    scheduler.add("billing", plain, cron="* * * * *")
    assert simulation.advance("1m") and sentry.of("check_in") == []


@pytest.mark.parametrize(
    "cron", ["*/15 9-17 * * MON-FRI", "0 22-2 * * friday-monday", "0 5/20 3 1,15 jan,jul *", "0 0 L * *"]
)
def test_a_monitor_expects_the_instants_of_its_task(simulation, cron):
    scheduler.add("a", plain, cron=cron, timezone="UTC")
    crontab = monitor_config(read_schedule({"cron": cron}))["schedule"]["value"]
    expected = CronSim(crontab, datetime(2030, 1, 1, 0, 0, 30, tzinfo=UTC))
    instants = [next(expected) for _ in range(8)]
    assert [run.scheduled_for for run in simulation.advance_to(instants[-1])] == instants


def test_an_interval_is_given_in_minutes_and_jitter_widens_the_margin():
    config = monitor_config(read_schedule({"interval": "2h", "jitter": "90s"}))
    assert config["schedule"] == {"type": "interval", "value": 120, "unit": "minute"}
    assert config["checkin_margin"] == 3


@pytest.mark.parametrize(
    "options",
    [
        {"interval": "90s"},
        {"repeat_after": "1h"},
        {"cron": "*/10 * * * * *"},
        {"cron": "0 0 15W * *"},
        {"cron": "@daily", "exclude": ["holidays"]},
    ],
)
def test_a_schedule_that_sentry_cannot_follow_has_no_monitor(options):
    assert monitor_config(read_schedule(options)) is None


def test_different_keys_get_different_slugs():
    keys = ["a-b", "a.b", "A.b", "報告", "請求", "7", "x" * 80, "x" * 81]
    slugs = {CronMonitors().slug(key) for key in keys}
    assert len(slugs) == len(keys) and "a-b" in slugs
    assert all(len(slug) <= 50 and slug.isascii() and not slug.isdigit() for slug in slugs)


def test_a_secret_argument_is_not_sent(start_sentry, simulation):
    outbox = start_sentry()
    scheduler.enqueue(sync_crm, ["acme", TOKEN, WORD])
    simulation.advance()
    assert_masked(str(outbox.of("event")))
