"""`runscheduler --reload`: a parent that replaces its node when code changes.

Django's own reloader exits without draining, and dies with a child that cannot be imported.

The parent holds a lock on a file for as long as it wants the node. A process id or a signal would not do: on
Windows a virtual environment's python.exe is a launcher that stands between the two, and no signal drains.
"""

import os
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from django.apps import apps
from django.core.files import locks
from django.utils import autoreload

_LOCK = "TICKWHEEL_RELOADER_LOCK"
_POLL_SECONDS = 0.5


def is_supervised() -> bool:
    return _LOCK in os.environ


def parent_wants_stop() -> bool:
    """Whether the parent has let go of this node, or has died."""
    try:
        with open(os.environ[_LOCK], "rb") as file:
            return locks.lock(file, locks.LOCK_SH | locks.LOCK_NB)
    except FileNotFoundError:
        return True


class Supervisor:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._node: subprocess.Popen[bytes] | None = None
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._pass_on)
        while not self._stopping:
            files = _modification_times()
            with TemporaryDirectory(prefix="tickwheel-", ignore_cleanup_errors=True) as folder:
                with open(Path(folder, "lock"), "wb") as file:
                    locks.lock(file, locks.LOCK_EX)
                    environment = os.environ | {_LOCK: file.name}
                    self._node = node = subprocess.Popen(autoreload.get_child_arguments(), env=environment)
                    if changed := self._wait_for_change(node, files):
                        self._say(f"{changed} changed: reloading.")
                node.wait()

    def _pass_on(self, *_: object) -> None:
        if self._stopping and self._node:
            self._node.terminate()
        self._stopping = True

    def _wait_for_change(self, node: "subprocess.Popen[bytes]", before: dict[Path, float]) -> Path | None:
        running = True
        while not self._stopping:
            if changed := _modification_times().items() ^ before.items():
                return min(changed)[0]
            if running and node.poll() is not None:
                running = False
                self._say("The node has ended. Waiting for the code to change.")
            time.sleep(_POLL_SECONDS)
        return None


def _modification_times() -> dict[Path, float]:
    """These cover what this process has imported, and the project's other modules, which the node may."""
    watcher, root = autoreload.StatReloader(), Path(sys.path[0])
    installed = sysconfig.get_path("purelib")
    own_apps = {Path(app.path) for app in apps.get_app_configs() if not app.path.startswith(installed)}
    for folder in own_apps | {marker.parent for marker in root.glob("*/__init__.py")}:
        watcher.watch_dir(folder, "**/*.py")
    watcher.watch_dir(root, "*.py")
    return dict(watcher.snapshot_files())
