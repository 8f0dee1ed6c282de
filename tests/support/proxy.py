"""A TCP proxy to a server on loopback, whose connections can be made to fall silent.

with Proxy(postgres.port) as proxy:
    use(proxy.port)
    proxy.silence()
"""

import socket
import threading
from contextlib import suppress

from tests.support.servers import HOST


class Proxy:
    def __init__(self, upstream_port):
        self._upstream_port = upstream_port
        self._sockets = []
        self._silent = set()
        self._threads = []
        self._closing = False

    def __enter__(self):
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *error):
        self._closing = True
        # Closing a listener does not wake the thread that is accepting on it, but a connection does.
        socket.create_connection((HOST, self.port)).close()
        self._acceptor.join()
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for end in [self._listener, *self._sockets]:
            end.close()

    def silence(self):
        """The connections made so far stay open and forward nothing more. Later ones work."""
        self._silent = set(self._sockets)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            server = socket.create_connection((HOST, self._upstream_port))
            self._sockets += [client, server]
            for source, target in [(client, server), (server, client)]:
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                thread = threading.Thread(target=self._forward, args=(source, target), daemon=True)
                self._threads.append(thread)
                thread.start()

    def _forward(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    target.sendall(data)
        if source not in self._silent:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
