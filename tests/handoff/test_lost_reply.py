"""The broker takes a message, and the connection breaks before it can say so."""

import select
import socket
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest
import redis

from tests.handoff.in_process import PAST, celery_task
from tests.support.servers import HOST, Redis
from tests.support.tools import require

pytestmark = pytest.mark.slow


@pytest.fixture
def broker():
    class DropsRepliesToPushes(BaseRequestHandler):
        def handle(self):
            with socket.create_connection((HOST, server.port)) as upstream:
                while True:
                    for end in select.select([self.request, upstream], [], [])[0]:
                        if not (data := end.recv(1 << 16)):
                            return
                        (self.request if end is upstream else upstream).sendall(data)
                        if b"LPUSH" in data:
                            upstream.recv(100)
                            return

    require(Redis)
    with Redis() as server, ThreadingTCPServer((HOST, 0), DropsRepliesToPushes) as proxy:
        proxy.daemon_threads = True
        Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        server.proxy_url = f"redis://{HOST}:{proxy.server_address[1]}/0"
        yield server
        proxy.shutdown()


def test_it_is_not_sent_again(broker, node):
    task = celery_task(broker_write_url=broker.proxy_url, broker_transport_options={"retry_on_timeout": True})
    node.add("a", task, args=[1], at=PAST)
    assert node.outcome("a").status == "failed"
    assert "may have arrived" in node.outcome("a").reason
    with redis.from_url(broker.url) as client:
        assert client.llen("celery") == 1


def test_a_failover_address_is_tried(broker, node):
    with Redis() as stopped:
        stopped.stop()
        node.add("a", celery_task(broker_write_url=f"{stopped.url};{broker.url}"), args=[1], at=PAST)
        assert node.outcome("a").status == "sent"
