"""The process that workers are forked from. It has Django set up, runs no function and starts no thread.

Under `runscheduler` it is itself a fork, made before the node has a thread. So a worker has whatever
`manage.py` did, shares most of its memory, and starts in milliseconds. A process that already has threads
cannot fork safely, and starts a new interpreter instead.
"""

import gc
import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import Any, NoReturn

import django
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core.cache import caches
from django.db import connections

from django_tickwheel.executors.workers import guard
from django_tickwheel.executors.workers.pipes import WorkerEnds
from django_tickwheel.executors.workers.worker import NODE_SIGNALS, find_function
from django_tickwheel.functions import registry

_SOCKET = "TICKWHEEL_TEMPLATE_SOCKET"
_ISOLATED, _SHARED = b"i", b"s"
_ADDRESS = ("ENGINE", "NAME", "HOST", "PORT", "USER", "PASSWORD")
_BOOT = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import boot; boot()"
_CHECK_SECONDS = 0.5


class Template:
    """The node's side. It starts the process when there is none, also after one has died."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._pid = 0
        self._wait: Callable[[], object] = lambda: None
        self._repeat_command = False

    def fork_now(self, *, repeat_command: bool) -> None:
        """Fork the template. With `repeat_command`, a successor runs this process's command line again."""
        self._repeat_command = repeat_command
        _close_connections()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        self._socket, theirs = socket.socketpair()
        with theirs, _node_signals_blocked():
            if (pid := os.fork()) == 0:
                self._socket.close()
                os.setsid()
                _serve(theirs)
        self._pid, self._wait = pid, lambda: os.waitpid(pid, 0)

    def start_worker(self, ends: WorkerEnds, *, isolated: bool) -> None:
        """Ask the template for a worker, without waiting for it. Raises `OSError`."""
        for last_try in (False, True):
            try:
                control = self._socket or self._spawn()
                socket.send_fds(control, [_ISOLATED if isolated else _SHARED], ends)
                return
            except ConnectionError:
                self.close()
                if last_try:
                    raise

    def close(self) -> None:
        """Kill the template. Workers that are running are not affected."""
        if control := self._socket:
            self._socket = None
            with suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                self._wait()
            control.close()

    def _spawn(self) -> socket.socket:
        path = json.dumps([os.path.abspath(each) for each in sys.path])
        arguments = sys.orig_argv[1:] if self._repeat_command else ["-P", "-c", _BOOT, path]
        ours, theirs = socket.socketpair()
        with theirs, TemporaryFile() as set_up, _node_signals_blocked():
            if not self._repeat_command:
                functions = [(function.path, function.module) for function in registry.all()]
                pickle.dump((_configured_settings(), _databases(), functions), set_up)
                set_up.seek(0)
            process = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=set_up,
                env=os.environ | {_SOCKET: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._socket, self._pid, self._wait = ours, process.pid, process.wait
        return ours


def serve_if_asked() -> None:
    """Become the template, if a node has run its own command line again for that."""
    if _SOCKET in os.environ:
        _serve(_inherited_socket())


def boot() -> NoReturn:
    """Set Django up in a new interpreter, and become the template."""
    control = _inherited_socket()
    try:
        configured, databases, functions = pickle.load(sys.stdin.buffer)
        if configured is not None:
            settings.configure(**configured)
        for alias, address in databases.items():
            settings.DATABASES.setdefault(alias, {}).update(address)
        django.setup()
    except BaseException:
        for ends, _ in _requests(control):
            os.write(ends.crash_text, traceback.format_exc().encode(errors="replace")[-4000:])
            break
        os._exit(1)
    for path, module in functions:
        with suppress(Exception):  # A run that needs this function will say what is wrong.
            find_function(path, module)
    _serve(control)


def _serve(control: socket.socket) -> NoReturn:
    try:
        _close_connections()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        gc.freeze()  # A collection would write to every object, and so copy the pages that are shared.
        on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the guards.
        for ends, isolated in _requests(control):
            with suppress(OSError):  # If the fork fails, the node sees the guard's socket close.
                if os.fork() == 0:
                    _become_guard(control, on_child_exit, ends, isolated)
            for descriptor in ends:
                os.close(descriptor)
        os.killpg(0, signal.SIGHUP)
    finally:
        os._exit(0)


def _become_guard(control: socket.socket, on_child_exit: Any, ends: WorkerEnds, isolated: bool) -> NoReturn:
    """Run as a guard. Neither it nor its worker ever returns into the code that started the template."""
    try:
        control.close()
        signal.signal(signal.SIGCHLD, on_child_exit or signal.SIG_DFL)
        guard.serve(ends, isolated)
    except BaseException:
        os.write(ends.crash_text, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(1)


def _requests(control: socket.socket) -> Iterator[tuple[WorkerEnds, bool]]:
    """Yield requests for workers until the node is gone. A function's fork may keep its socket open."""
    node, poll = os.getppid(), select.poll()
    poll.register(control, select.POLLIN)
    while os.getppid() == node:
        if poll.poll(_CHECK_SECONDS * 1000):
            kind, descriptors, _, _ = socket.recv_fds(control, 1, len(WorkerEnds._fields))
            if not kind:
                return
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            yield WorkerEnds(*descriptors), kind == _ISOLATED


def _inherited_socket() -> socket.socket:
    return socket.socket(fileno=int(os.environ.pop(_SOCKET)))


@contextmanager
def _node_signals_blocked() -> Iterator[None]:
    """Block the node's signals. The template and guards inherit that, and a worker lifts it once set up."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, NODE_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _close_connections() -> None:
    """Close the connections that start-up code has opened, or every worker would share them."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]
    caches.close_all()


def _databases() -> dict[str, dict[str, Any]]:
    """Where the node's databases are now, which under a test runner is not what the settings say."""
    return {alias: {key: each[key] for key in _ADDRESS} for alias, each in connections.settings.items()}


def _configured_settings() -> dict[str, Any] | None:
    """The settings to send to a new interpreter, if the project has no settings module for it to import."""
    if os.environ.get(ENVIRONMENT_VARIABLE):
        return None
    configured = {}
    for name in dir(settings):
        with suppress(Exception):  # A lambda, for one, cannot be sent.
            if name.isupper() and settings.is_overridden(name):  # type: ignore[misc]
                pickle.dumps(value := getattr(settings, name))
                configured[name] = value
    return configured
