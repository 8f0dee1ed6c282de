"""The small process between a node and its worker, started as a script so that it loads no Django.

It kills the worker and all that the worker started as soon as the node lets go of the lifeline, whether on
purpose or by dying. The worker could not do that itself while a function holds the GIL.
"""

import ctypes
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from socket import socket

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(node: int, channel: int, lifeline: int, path: list[str]) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans, even in sessions of their own, become our children
    worker = os.fork()
    if worker == 0:
        os.setpgid(0, 0)
        os.close(lifeline)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        sys.path[:] = path
        from django_tickwheel.executors.isolation.worker import serve

        return serve(channel)
    with suppress(OSError):  # on both sides, so that the group exists whichever runs first
        os.setpgid(worker, worker)
    line = socket(fileno=lifeline)
    threading.Thread(target=_watch, args=(node, line, worker), daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    _kill_group(worker)
    _kill_orphans()
    with suppress(OSError):
        line.sendall(b"%d" % os.waitstatus_to_exitcode(ended[1]))
    os._exit(0)  # only now does the node see the channel close


def _watch(node: int, lifeline: socket, worker: int) -> None:
    lifeline.settimeout(0.5)
    while os.getppid() == node:  # a fork of the node would keep the lifeline open
        try:
            lifeline.recv(1)
            break
        except TimeoutError:
            continue
        except OSError:
            break
    _kill_group(worker)
    with suppress(OSError):  # in case it has left its group
        os.kill(worker, signal.SIGKILL)


def _kill_group(worker: int) -> None:
    with suppress(OSError):
        os.killpg(worker, signal.SIGKILL)


def _kill_orphans() -> None:
    with suppress(OSError):  # Linux only
        while orphans := Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            for orphan in map(int, orphans):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
