"""Messages between a node and its own child process."""

import pickle
import socket
import struct
from time import monotonic
from typing import Any

_LENGTH = struct.Struct("!I")


class Channel:
    """Unlike multiprocessing's, its time-out also covers half a message from a child that then hangs."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._received = bytearray()

    def send(self, *message: Any) -> None:
        body = pickle.dumps(message)
        self.socket.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self, deadline: float | None = None) -> tuple[Any, ...]:
        """Raises `TimeoutError` at the deadline, and `EOFError` when the other end is gone."""
        self._fill(_LENGTH.size, deadline)
        size = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
        self._fill(size, deadline)
        message: tuple[Any, ...] = pickle.loads(self._received[_LENGTH.size : size])
        del self._received[:size]
        return message

    def _fill(self, size: int, deadline: float | None) -> None:
        while len(self._received) < size:
            if deadline is not None and (left := deadline - monotonic()) <= 0:
                raise TimeoutError
            self.socket.settimeout(None if deadline is None else min(left, 1e6))
            try:
                chunk = self.socket.recv(1 << 16)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            self._received += chunk
