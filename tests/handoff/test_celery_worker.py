import signal

import pytest
import redis

from tests.handoff.conftest import open_shop
from tests.support.servers import Redis
from tests.support.tools import require
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

TASKS = """
import datetime, decimal, enum
from celery import Celery, Task
from celery.exceptions import Ignore
from django.conf import settings
from django.db import transaction

app = Celery(broker=settings.REDIS, backend=settings.REDIS)
app.conf.update(task_track_started=True, redis_socket_timeout=2)
app.conf.broker_transport_options = {"socket_timeout": 2}

class Size(enum.Enum):
    BIG = "big"

@register
@app.task(bind=True)
def echo(self, day: datetime.date, price: decimal.Decimal, size: Size):
    return [repr(day), repr(price), size, self.request.delivery_info["routing_key"], self.request.tenant]

@register
@app.task
def once(name):
    note(name)

@register
@app.task(autoretry_for=[OSError], max_retries=1, default_retry_delay=0.2)
def fail(name):
    note(name)
    raise OSError("The bank is closed.")

@register
@app.task(bind=True)
def wait(self, name, progress=False):
    if progress:
        self.update_state(state="PROGRESS", meta={"current": 3, "total": 10})
    return hold(name)

@register
@app.task(track_started=False)
def untracked(name):
    return hold(name)

@register
@app.task(bind=True)
def fail_by_hand(self, meta):
    self.update_state(state="FAILURE", meta=meta)
    raise Ignore

class OnCommit(Task):
    def apply_async(self, *args, **options):
        transaction.on_commit(lambda: Task.apply_async(self, *args, **options))

@register
@app.task(base=OnCommit)
def on_commit():
    note("on_commit")
"""


@pytest.fixture(scope="module")
def broker():
    require(Redis)
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def shop(broker):
    with open_shop(TASKS, f"REDIS = {broker.url!r}") as shop:
        worker = shop.site.start(
            *("-m", "celery", "-A", "shop.tasks", "worker", "-c", "2", "-Q", "celery,reports", "-l", "info"),
            *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            env={"DJANGO_SETTINGS_MODULE": "mysite.settings"},
        )
        try:
            worker.wait_for("ready.", 60)
            shop.worker = worker
            yield shop
        finally:
            worker.send_signal(signal.SIGQUIT)  # a killed worker would leave its children behind
            worker.wait()


def test_arguments_and_routing_arrive_and_the_result_comes_back(shop, broker):
    routing = {"queue": "reports", "headers": {"tenant": "acme"}}
    shop.add("echo", "echo", args=["2027-05-01", "1.50"], kwargs={"size": "big"}, routing=routing)
    run = shop.outcome("echo")
    assert (run["status"], len(run["remote_id"])) == ("succeeded", 36)
    assert run["result"] == ["datetime.date(2027, 5, 1)", "Decimal('1.50')", "big", "reports", "acme"]
    assert run["scheduled_for"] <= run["started_at"] <= run["finished_at"]
    with redis.from_url(broker.url) as client:
        assert not client.pubsub_channels("celery-task-meta-*")


def test_a_failure_has_the_workers_traceback_and_raises_an_alert(shop):
    shop.add("fail", "fail", args=["fail"], critical=True)
    run = shop.outcome("fail")
    assert (run["status"], shop.times_run("fail")) == ("failed", 2)
    assert 'raise OSError("The bank is closed.")' in run["error"]
    assert shop.ask("scheduler.get('fail').alerting")


@pytest.mark.parametrize("meta", ["No stock.", {"why": "No stock."}], ids=["text", "dict"])
def test_a_failure_that_the_task_stores_itself_is_a_failure(shop, meta, request):
    shop.add(key := request.node.callspec.id, "fail_by_hand", args=[meta])
    assert (shop.outcome(key)["status"], shop.outcome(key)["error"]) == ("failed", str(meta))


def test_a_task_class_that_sends_on_commit_is_followed(shop):
    shop.add("on_commit", "on_commit", retries=1, retry_delay=0)
    assert (shop.outcome("on_commit")["status"], shop.times_run("on_commit")) == ("succeeded", 1)


def test_limits_and_ignored_results(shop):
    shop.add("limit", "wait", args=["limit"], routing={"soft_time_limit": "200ms"})
    shop.add("expired", "once", args=["expired"], routing={"expires": 0})
    shop.add("ignored", "once", args=["ignored"], routing={"ignore_result": True})
    assert [shop.outcome(key)["status"] for key in ("limit", "expired", "ignored")] == [
        "timed_out",
        "failed",
        "sent",
    ]
    wait_until(lambda: shop.times_run("ignored") == 1)


def test_a_run_holds_its_slot_and_shows_its_progress(shop):
    shop.add("slow", "wait", args=["slow", True], interval="300ms")
    assert shop.wait("slow", lambda run: run["progress"] == [3, 10])["status"] == "running"
    shop.wait("slow", lambda run: run["status"] == "skipped")
    shop.ask("scheduler.pause('slow')")
    assert shop.times_run("slow") == 1
    shop.release("slow")
    assert shop.wait("slow", lambda run: run["status"] == "succeeded")["result"] == "released"


def test_a_waiting_run_is_revoked(shop):
    shop.add("revoked", "once", args=["revoked"], routing={"countdown": "1h"})
    run = shop.sent("revoked")
    shop.cancel(run)
    assert shop.outcome("revoked")["status"] == "cancelled"
    shop.worker.wait_for(f"revoked: {run['remote_id']}")


def test_a_begun_run_is_terminated_only_on_request(shop):
    shop.add("spared", "wait", args=["spared"])
    shop.add("killed", "wait", args=["killed"], routing={"terminate_on_cancel": True})
    shop.cancel(shop.begun("spared"))
    shop.cancel(run := shop.begun("killed"))
    assert shop.outcome("killed")["status"] == "cancelled"
    shop.worker.wait_for(f"Terminating {run['remote_id']}")
    shop.release("spared")
    assert shop.outcome("spared")["status"] == "succeeded"


def test_a_begun_run_is_not_called_cancelled_though_celery_does_not_track_it(shop):
    shop.add("untracked", "untracked", args=["untracked"])
    shop.add("behind", "untracked", args=["behind"], routing={"countdown": "1h"})
    wait_until(lambda: shop.times_run("untracked"), 30)
    shop.cancel(shop.sent("untracked"))
    shop.cancel(shop.sent("behind"))
    assert shop.outcome("behind")["status"] == "cancelled"
    shop.release("untracked")
    assert shop.outcome("untracked")["status"] == "succeeded"


def test_a_message_is_withdrawn_only_if_a_retry_takes_its_place(shop):
    routing = {"queue": "nobody", "give_up_after": 1}
    shop.add("twice", "once", args=["twice"], retries=1, retry_delay=0, routing=routing)
    last = shop.wait("twice", lambda run: run["attempt"] == 2 and run["status"] == "lost")
    shop.worker.wait_for(f"revoked: {shop.runs('twice')[0]['remote_id']}")
    assert "may yet run" in last["reason"]
    assert last["remote_id"] not in shop.worker.output()


def test_an_outcome_that_never_comes_frees_the_schedule(shop):
    shop.add("unheard", "once", args=["x"], interval="300ms", routing={"queue": "nobody", "give_up_after": 1})
    lost = shop.wait("unheard", lambda run: run["status"] == "lost")
    assert "No outcome came from Celery within 1s" in lost["reason"]
    shop.wait("unheard", lambda run: run["remote_id"] not in ("", lost["remote_id"]))
    shop.ask("scheduler.remove('unheard')")


def test_the_next_node_follows_what_the_last_one_sent(shop, replace_node, request):
    name = request.node.callspec.id
    shop.add(name, "wait", args=[name], retries=1, retry_delay=0)
    before = shop.begun(name)
    replace_node()
    shop.release(name)
    after = shop.outcome(name)
    assert (after["status"], after["result"], after["remote_id"]) == (
        "succeeded",
        "released",
        before["remote_id"],
    )
    assert (shop.times_run(name), len(shop.runs(name))) == (1, 1)


def test_an_outage_is_recorded_and_recovered_from(shop, broker):
    shop.add("across", "once", args=["across"], routing={"queue": "nobody"})
    shop.add("steady", "once", args=["steady"], interval="200ms", routing={"ignore_result": True})
    across = shop.sent("across")
    broker.stop(immediate=True)
    failed = shop.wait("steady", lambda run: "the broker cannot be reached" in run["reason"])
    assert failed["status"] == "failed"
    shop.node.wait_for("Outcomes cannot be read from Celery")
    broker.start()
    shop.wait("steady", lambda run: run["status"] == "sent" and run["id"] > failed["id"])
    shop.ask("scheduler.remove('steady')")
    shop.ask(f"__import__('shop.tasks').tasks.app.backend.mark_as_done({across['remote_id']!r}, 7)")
    assert shop.outcome("across")["result"] == 7


def test_a_frozen_broker_delays_no_local_task_and_gets_nothing_twice(shop, broker):
    shop.add(
        "frozen", "once", args=["x"], interval="100ms", routing={"queue": "frozen", "ignore_result": True}
    )
    shop.sent("frozen")
    broker.process.send_signal(signal.SIGSTOP)
    try:
        shop.add("local", "local")
        assert shop.outcome("local")["status"] == "succeeded"
        shop.wait("frozen", lambda run: "may have arrived" in run["reason"])
        failed = shop.wait("frozen", lambda run: "cannot be reached" in run["reason"])
    finally:
        broker.process.send_signal(signal.SIGCONT)
    shop.wait("frozen", lambda run: run["status"] == "sent" and run["id"] > failed["id"])
    shop.ask("scheduler.remove('frozen')")
    wait_until(lambda: all(run["finished_at"] for run in shop.runs("frozen")))
    runs = shop.runs("frozen")
    sent = sum(run["status"] == "sent" for run in runs)
    with redis.from_url(broker.url) as client:
        assert (
            sent <= client.llen("frozen") <= sent + sum("may have arrived" in run["reason"] for run in runs)
        )
