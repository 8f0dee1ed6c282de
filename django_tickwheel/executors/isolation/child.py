"""A child process as its node sees it."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from django.conf import ENVIRONMENT_VARIABLE, settings
from django.db import connections

from django_tickwheel.executors.isolation.channel import Channel
from django_tickwheel.functions import Function

NODE_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # these ask the node to drain, so its children carry on
OUTCOME_FIELDS = ("status", "reason", "error", "result")
START_SECONDS = 120.0

_ADDRESS = ("ENGINE", "NAME", "HOST", "PORT", "USER", "PASSWORD")
_GUARD = str(Path(__file__).with_name("guard.py"))
EXIT_SECONDS = 5.0


class StartError(Exception):
    """The child could not get as far as the function."""


class Child:
    def __init__(self) -> None:
        self.idle_since = 0.0
        self._loaded: set[str] = set()  # paths of the functions that it can start at once
        self.loading = ""
        self._loading_since = 0.0
        with ExitStack() as on_failure, ExitStack() as their_ends:
            channel, their_channel = socket.socketpair()
            on_failure.enter_context(channel)
            their_ends.enter_context(their_channel)
            self._lifeline, their_lifeline = socket.socketpair()
            on_failure.enter_context(self._lifeline)
            their_ends.enter_context(their_lifeline)
            self._guard = _start_guard(their_channel.fileno(), their_lifeline.fileno())
            on_failure.pop_all()
        self.channel = Channel(channel)
        self.send(_configured_settings(), _databases())

    def send(self, *message: Any) -> None:
        self.channel.socket.settimeout(EXIT_SECONDS)
        try:
            self.channel.send(*message)
        except OSError:  # the next receive will find it dead
            self.kill()

    def load(self, function: Function, deadline: float) -> None:
        """Raises `TimeoutError` if it is not ready by the deadline, and may then be asked again."""
        while self.loading or function.path not in self._loaded:
            if not self.loading:
                self.loading, self._loading_since = function.path, monotonic()
                self.send("load", function.path, function.module)
            try:
                answer, *details = self.channel.receive(deadline)
            except TimeoutError:
                if monotonic() - self._loading_since > START_SECONDS:
                    raise StartError(f"It was not ready within {START_SECONDS:g} s.") from None
                raise
            except EOFError:
                raise StartError(f"It {self.end()}.") from None
            if answer == "broken":
                raise StartError(*details)
            self._loaded.add(self.loading)
            self.loading = ""

    def readiness(self, path: str) -> tuple[bool, bool, bool]:
        """Greater for the child that would start this function sooner."""
        return path in self._loaded and not self.loading, self.loading == path, not self.loading

    def has_died(self) -> bool:
        return self._guard.poll() is not None

    def kill(self) -> None:
        """Have it killed, with its descendants. Does not wait, and may be called from any thread."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def end(self) -> str:
        """Kill it if it lives, wait until it is gone, and say how it went."""
        self.kill()
        try:
            self._guard.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._guard.kill()
            self._guard.wait()
        status = self._guard.returncode
        with self._lifeline, self.channel.socket, suppress(OSError, ValueError):
            self._lifeline.setblocking(False)
            status = int(self._lifeline.recv(16))
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


def _start_guard(channel: int, lifeline: int) -> subprocess.Popen[bytes]:
    arguments = json.dumps([os.getpid(), channel, lifeline, [os.path.abspath(each) for each in sys.path]])
    # The mask is inherited, which covers the time before the child has handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, NODE_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-u", _GUARD, arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=(channel, lifeline),
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _databases() -> dict[str, dict[str, Any]]:
    """Where the node's databases are now, which under a test runner is not what the settings say."""
    return {alias: {key: each[key] for key in _ADDRESS} for alias, each in connections.settings.items()}


def _configured_settings() -> dict[str, Any] | None:
    """For a project that has no settings module for the child to import."""
    if os.environ.get(ENVIRONMENT_VARIABLE):
        return None
    configured = {}
    for name in dir(settings):
        with suppress(Exception):  # such as a lambda, which cannot be sent
            if name.isupper() and settings.is_overridden(name):  # type: ignore[misc]
                pickle.dumps(value := getattr(settings, name))
                configured[name] = value
    return configured
