"""The small process between the template and a worker.

It kills the worker, and all that the worker started, when the node asks for that or is gone. The worker
could not do that itself while a function holds the GIL. It also tells the node how the worker ended.
"""

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from django_tickwheel.executors.workers import worker
from django_tickwheel.executors.workers.pipes import WorkerEnds, read_available
from django_tickwheel.executors.workers.program_output import forward_to_console

# The node sends one of these on the guard's socket. Closing the socket counts as `KILL`.
KILL, KILL_WITH_STACK = b"k", b"s"

_STACK_SECONDS = 0.2
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def serve(ends: WorkerEnds, isolated: bool) -> NoReturn:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Orphans, even in sessions of their own, become our children.
    output_pipes = {1: os.pipe(), 2: os.pipe()} if isolated else {}
    if (pid := os.fork()) == 0:
        os.setpgid(0, 0)
        os.close(ends.guard_socket)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        worker.serve(ends, output_pipes)
    with suppress(OSError):  # Both sides do this, so that the group exists whichever runs first.
        os.setpgid(pid, pid)
    guard_socket = socket.socket(fileno=ends.guard_socket)
    signal.signal(signal.SIGHUP, lambda *_: _kill(pid))  # The template sends it when the node is gone.
    reported = threading.Event()
    threading.Thread(target=_kill_when_asked, args=(guard_socket, pid, reported), daemon=True).start()
    while (ended := os.wait())[0] != pid:
        pass
    # A program that was started on purpose outlives a worker that ends in good order, as under cron.
    if status := os.waitstatus_to_exitcode(ended[1]):
        _kill_group(pid)
        _kill_orphans()
    forwarded = set() if status else forward_to_console(output_pipes)
    with suppress(OSError):
        if isolated and 2 not in forwarded:  # A C library may have said why it aborted.
            stderr, _ = output_pipes[2]
            os.set_blocking(stderr, False)
            os.write(ends.crash_text, read_available(stderr))
    reported.set()
    with suppress(OSError):
        guard_socket.sendall(b"%d" % status)
    os._exit(0)


def _kill_when_asked(guard_socket: socket.socket, pid: int, reported: threading.Event) -> None:
    with suppress(OSError):
        if guard_socket.recv(1) == KILL_WITH_STACK:
            os.kill(pid, worker.STACK_SIGNAL)
            time.sleep(_STACK_SECONDS)
    if not reported.is_set():  # The node also closes the socket once it has heard how the worker ended.
        _kill(pid)


def _kill(pid: int) -> None:
    _kill_group(pid)
    with suppress(OSError):  # The worker may have left its group.
        os.kill(pid, signal.SIGKILL)


def _kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _kill_orphans() -> None:
    with suppress(OSError):  # Only Linux has this file.
        while orphans := Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            for orphan in map(int, orphans):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
