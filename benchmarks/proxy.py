"""A loopback proxy that makes a local database seem far away."""

import socket
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread

from tests.support.servers import HOST


@contextmanager
def delayed(port, round_trip):
    """Yields a port that leads to `port`. It adds `round_trip` seconds, and does not limit bandwidth."""
    with socket.create_server((HOST, 0)) as listener:
        in_background(accept, listener, port, round_trip / 2)
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def in_background(function, *args):
    thread = Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def accept(listener, port, delay):
    with suppress(OSError):
        while True:
            in_background(relay, listener.accept()[0], port, delay)


def relay(client, port, delay):
    with client, socket.create_connection((HOST, port)) as server:
        threads = []
        for source, target in (client, server), (server, client):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            under_way = SimpleQueue()
            threads += (
                in_background(receive, source, under_way, delay),
                in_background(send, target, under_way),
            )
        for thread in threads:
            thread.join()


def receive(source, under_way, delay):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            under_way.put((time.monotonic() + delay, data))
    under_way.put(None)


def send(target, under_way):
    with suppress(OSError):
        for arrives, data in iter(under_way.get, None):
            time.sleep(max(0, arrives - time.monotonic()))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
