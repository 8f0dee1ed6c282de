"""A run is `sent` only if RabbitMQ has put its message in a queue."""

import os
import signal
from collections import Counter

import pytest
from celery.signals import before_task_publish
from kombu import Connection, Queue

from tests.handoff.in_process import PAST, celery_task
from tests.support.servers import RabbitMQ
from tests.support.tools import require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker():
    require(RabbitMQ)
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def channel(broker):
    with Connection(broker.url) as connection:
        yield connection.default_channel


def arrived(channel, queue):
    messages = iter(lambda: channel.basic_get(queue, no_ack=True), None)
    return sorted(message.headers["id"] for message in messages)


def burst(node, task, routings, prefix="k"):
    keys = [f"{prefix}{n}" for n in range(len(routings))]
    node.add_many(
        {"key": key, "function": task, "args": [1], "at": PAST, "routing": routing}
        for key, routing in zip(keys, routings, strict=True)
    )
    return [node.outcome(key) for key in keys]


def test_a_full_queue_fails_the_runs_that_it_refuses(broker, channel, node):
    full = Queue("full", queue_arguments={"x-max-length": 10, "x-overflow": "reject-publish"})
    task = celery_task(broker_write_url=broker.url, task_queues=[full])
    runs = burst(node, task, [{"queue": "full"}] * 50)
    assert Counter(run.status for run in runs) == {"sent": 10, "failed": 40}
    assert arrived(channel, "full") == sorted(run.remote_id for run in runs if run.status == "sent")
    assert all("queue is full" in run.reason for run in runs if run.status == "failed")
    assert task.app.conf.broker_transport_options == {"polling_interval": 0.01}
    with task.app.connection_for_write() as theirs:
        assert not theirs.connection.confirm_publish


@pytest.mark.parametrize(
    ("exchange", "reason"), [("misspelt", "no exchange 'misspelt'"), ("amq.topic", "no queue")]
)
def test_bad_routing_fails_only_its_own_runs(broker, channel, node, exchange, reason):
    task = celery_task(broker_write_url=broker.url, task_send_sent_event=True)
    sound, bad = {"queue": "sound"}, {"exchange": exchange, "routing_key": "nowhere"}
    runs = burst(node, task, [bad, sound, sound, sound] * 5)
    assert [run.status for run in runs] == ["failed", "sent", "sent", "sent"] * 5
    assert all(reason in run.reason for run in runs[::4])
    assert arrived(channel, "sound") == sorted(run.remote_id for run in runs if run.status == "sent")


def test_a_queue_that_was_deleted_is_declared_again(broker, channel, node):
    task = celery_task(broker_write_url=broker.url, task_default_queue="deleted")
    assert {run.status for run in burst(node, task, [{}] * 20)} == {"sent"}
    channel.queue_delete("deleted")
    later = [burst(node, task, [{}], f"later{n}")[0] for n in range(4)]
    sent = sorted(run.remote_id for run in later if run.status == "sent")
    assert len(sent) >= 2  # Each of the two senders may lose one, and says so.
    assert arrived(channel, "deleted") == sent


def test_a_message_that_is_never_confirmed_is_in_doubt(broker, node):
    def freeze(**details):
        broker.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, broker.process.pid, os.WSTOPPED)  # The signal takes a moment.

    task = celery_task(broker_write_url=broker.url, broker_transport_options={"read_timeout": 2})
    before_task_publish.connect(freeze)
    try:
        (run,) = burst(node, task, [{"exchange": "amq.topic", "routing_key": "any"}])
    finally:
        before_task_publish.disconnect(freeze)
        broker.process.send_signal(signal.SIGCONT)
    assert (run.status, "may have arrived" in run.reason) == ("failed", True), run.reason
