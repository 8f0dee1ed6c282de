import sys
from datetime import timedelta
from itertools import count

import pytest
from django.db import OperationalError, connection
from django.urls import include, path
from prometheus_client.parser import text_string_to_metric_families

from django_tickwheel import scheduler
from django_tickwheel.conf import get_config
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.monitoring import health, metrics
from tests.support.rig import micros

WORK = "tests.shop.tasks.work"
TOKEN = "a-token-of-a-decent-length"
BEARER = {"Authorization": f"Bearer {TOKEN}"}

urlpatterns = [path("", include("django_tickwheel.urls"))]


@pytest.fixture(autouse=True)
def site(settings, db_rig, monkeypatch):
    settings.ROOT_URLCONF = __name__
    settings.TICKWHEEL = {"MONITORING_TOKEN": TOKEN}
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    monkeypatch.setattr(metrics, "metrics", metrics.Metrics())


def scrape(client):
    text = client.get("/metrics/", headers=BEARER).content.decode()
    return {
        (sample.name.removeprefix("tickwheel_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_anyone_gets_the_status_and_only_the_token_gets_details(client, db_rig):
    response = client.get("/health/", headers={"Authorization": "Bearer wrong"})
    assert (response.status_code, response.json()) == (503, {"status": "failing"})
    assert "no-store" in response["Cache-Control"]
    node = db_rig.start_node()
    assert client.head("/health/").status_code == 200
    assert client.get("/health/", headers=BEARER).json()["nodes"][0]["name"] == node.name
    assert client.post("/health/").status_code == 405


@pytest.mark.parametrize(
    ("header", "status"),
    [("", 401), ("Bearer ", 401), ("Bearer é", 401), (f"Basic {TOKEN}", 401), (f"bearer  {TOKEN} ", 200)],
)
def test_metrics_need_the_token(client, header, status):
    assert client.get("/metrics/", headers={"Authorization": header}).status_code == status


def test_with_no_token_set_nothing_opens_them(client, settings):
    settings.TICKWHEEL = {}
    empty = {"Authorization": "Bearer "}
    assert client.get("/metrics/", headers=empty).status_code == 403
    assert client.get("/health/", headers=empty).json() == {"status": "failing"}


def test_metrics_follow_what_happens(client, db_rig):
    odd = 'a "quoted" \\ key'
    scheduler.add(odd, WORK, kwargs={"fail": True}, interval="10s", critical=True)
    scheduler.add("slow", WORK, kwargs={"seconds": 100}, interval="10s")
    assert scrape(client)["healthy",] == 0
    db_rig.start_node()
    db_rig.advance("31s")
    found = scrape(client)
    expected = {
        ("healthy",): 1,
        ("nodes",): 1,
        ("tasks", "active"): 2,
        ("tasks", "paused"): 0,
        ("tasks_failing",): 1,
        ("tasks_alerting",): 1,
        ("runs", "running"): 1,
        ("recent_runs", "failed"): 3,
        ("skipped_total",): 2,
        ("task_consecutive_failures", odd): 3,
        ("task_next_run_timestamp_seconds", odd): db_rig.now.timestamp() + 9,
    }
    assert {name: found[name] for name in expected} == expected
    assert 0 <= found["lateness_p99_seconds",] < 0.1
    assert ("task_consecutive_failures", "slow") not in found
    db_rig.clock.advance(600_000_000)
    later = scrape(client)
    assert (later["recent_runs", "failed"], later["tasks_overdue",], later["nodes",]) == (0, 2, 0)


def test_metrics_of_queues(client, db_rig, settings, monkeypatch):
    monkeypatch.setattr(metrics, "_SAMPLED_RUNS", 10)
    settings.TICKWHEEL = {"MONITORING_TOKEN": TOKEN, "QUEUES": {"payments": {"limit": 5}}}
    db_rig.configure(queues=get_config().queues)
    scheduler.set_queue_limit("payments", 2)
    scheduler.enqueue("tests.shop.tasks.follow_script", ["later 1h"])
    scheduler.enqueue_many([{"function": WORK, "kwargs": {"seconds": 8}, "queue": "payments"}] * 20)
    db_rig.start_node()
    db_rig.advance("10s")
    found = scrape(client)
    names = ("running", "waiting", "oldest_wait_seconds", "limit", "nodes")
    assert [found[f"queue_{name}", "payments"] for name in names] == [2, 16, 10, 2, 1]
    assert [found[f"queue_{name}", "default"] for name in names] == [0, 0, 0, float("inf"), 1]
    assert (found["recent_runs", "deferred"], found["recent_runs", "failed"], found["healthy",]) == (1, 0, 1)
    # Neither the jobs that wait nor those that have waited their turn hide how prompt the others are.
    assert found["lateness_p99_seconds",] < 1


def test_a_large_table_gets_few_labels_and_is_counted_once_a_minute(client, monkeypatch):
    monkeypatch.setattr(metrics, "LARGE_TABLE", 3)
    monkeypatch.setattr(metrics, "MOST_TASKS_LABELLED", 2)
    scheduler.add_many({"key": key, "function": WORK, "interval": "1h", "critical": True} for key in "abcd")
    assert sum(name[0] == "task_consecutive_failures" for name in scrape(client)) == 2
    scheduler.pause("a")
    assert scrape(client)["tasks", "paused"] == 0
    later = metrics.monotonic() + 61
    monkeypatch.setattr(metrics, "monotonic", lambda: later)
    assert scrape(client)["tasks", "paused"] == 1


@pytest.mark.parametrize("url", ["/health/", "/metrics/"])
def test_a_failing_database_is_a_503_that_tells_nothing_and_mails_nobody(client, monkeypatch, caplog, url):
    def fail(*args):
        raise OperationalError("password of db.internal")

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with connection.execute_wrapper(fail):
        response = client.get(url, headers=BEARER)
    assert (response.status_code, b"internal" in response.content) == (503, False)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_what_metrics_lack_is_named(client, monkeypatch, settings):
    monkeypatch.setitem(sys.modules, "prometheus_client.exposition", None)
    assert b"django-tickwheel[prometheus]" in client.get("/metrics/", headers=BEARER).content
    settings.TICKWHEEL = {"MONITORING_TOKEN": TOKEN, "STORAGE": "memory"}
    assert client.get("/metrics/", headers=BEARER).status_code == 501
    assert "memory storage" in client.get("/health/", headers=BEARER).json()["problems"][0]


def test_counters_and_the_last_success_outlive_pruning(client, db_rig):
    scheduler.add("good", WORK, kwargs={"seconds": 0.5}, interval="10s", critical=True)
    scheduler.add("bad", WORK, kwargs={"fail": True}, interval="10s", critical=True)
    node, began = db_rig.start_node(), db_rig.now.timestamp()
    db_rig.advance("31s")
    db_rig.stop(node)
    db_rig.advance("31 days")
    assert sum(count for kind, count in db_rig.storage.prune() if kind == "runs") == 4
    found = scrape(client)
    assert [found["runs_ended_total", WORK, status] for status in ("succeeded", "failed", "lost")] == [
        3,
        3,
        0,
    ]
    assert [found["run_duration_seconds_bucket", WORK, le] for le in ("0.001", "0.316228", "1")] == [3, 3, 6]
    assert found["run_duration_seconds_sum", WORK] == pytest.approx(1.5, abs=0.05)
    assert found["task_last_success_timestamp_seconds", "good"] == pytest.approx(began + 30.5, abs=0.1)
    assert found["task_last_success_timestamp_seconds", "bad"] == 0


def test_a_lost_run_is_counted_once_and_its_correction_lowers_nothing(client, db_rig):
    times = dict.fromkeys(["scheduled_for", "started_at", "finished_at"], db_rig.now)
    runs = TaskRun.objects.using("default")
    late, _ = (runs.create(status="lost", function=WORK, **times) for _ in range(2))
    list(db_rig.storage.summarize())
    assert scrape(client)["runs_ended_total", WORK, "lost"] == 2
    runs.filter(pk=late.pk).update(status="succeeded")
    for span in ("1m", "31 days"):
        db_rig.advance(span)
        list(db_rig.storage.prune(trust_clock=True))
        assert [scrape(client)["runs_ended_total", WORK, status] for status in ("lost", "succeeded")] == [
            2,
            1,
        ]


def test_a_large_table_is_searched_for_tasks_ahead_of_the_clock_once_a_minute(client, db_rig, monkeypatch):
    monkeypatch.setattr(health, "LARGE_TABLE", 1)
    monkeypatch.setattr(health, "_none_ahead_at", {})
    scheduler.add_many({"key": key, "function": WORK, "interval": "1h"} for key in "ab")
    assert health.check_health().ahead_of_clock == 0
    db_rig.storage.tasks._rows.update(served_at=2**60)
    assert health.check_health().ahead_of_clock == 0
    db_rig.advance("1m")
    assert health.check_health().ahead_of_clock == 2


def test_jobs_cancelled_before_their_time_are_not_recent_and_hide_no_lateness(client, db_rig, monkeypatch):
    monkeypatch.setattr(metrics, "_SAMPLED_RUNS", 2)
    for _ in range(2):
        scheduler.cancel(scheduler.enqueue(WORK, delay="30d").id)
    scheduler.enqueue(WORK)
    db_rig.start_node()
    db_rig.advance("1s")
    found = scrape(client)
    assert (found["recent_runs", "cancelled"], found["recent_runs", "succeeded"]) == (0, 1)
    assert found["lateness_p99_seconds",] < 1


def test_a_success_under_a_wrong_clock_does_not_stay_the_last(client, db_rig):
    scheduler.add("backup", WORK, interval="1d", critical=True)
    task = PeriodicTask.objects.using("default").get()
    for at in (db_rig.now + timedelta(365), db_rig.now):
        task.runs.create(status="succeeded", scheduled_for=at, started_at=at, finished_at=at)
    list(db_rig.storage.summarize())
    assert scrape(client)["task_last_success_timestamp_seconds", "backup"] == db_rig.now.timestamp()


def test_the_count_of_skips_does_not_dip_while_a_node_is_pruned(db_rig):
    node = db_rig.start_node()
    db_rig.storage.nodes.add_skipped(node.name, 7)
    db_rig.stop(node)
    db_rig.clock.advance(micros("2d"))
    pruning, queries = db_rig.storage.prune(trust_clock=True), count()

    def prune_before_a_second_query(execute, *args):
        if next(queries) == 1:
            list(pruning)
        return execute(*args)

    with connection.execute_wrapper(prune_before_a_second_query):
        assert db_rig.storage.nodes.total_skipped() == 7


def test_a_clock_set_back_during_a_run_does_not_lower_the_total_duration(client, db_rig):
    times = dict.fromkeys(["scheduled_for", "started_at"], db_rig.now)
    for took in (2, -3600):
        finished_at = db_rig.now + timedelta(seconds=took)
        TaskRun.objects.using("default").create(
            status="succeeded", function=WORK, finished_at=finished_at, **times
        )
        list(db_rig.storage.summarize())
        assert scrape(client)["run_duration_seconds_sum", WORK] == 2
