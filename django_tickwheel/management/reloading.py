"""`runscheduler --reload`: a parent that replaces its node when code changes.

Django's own reloader exits without draining, and dies with a child that cannot be imported.
"""

import os
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

from django.apps import apps
from django.utils import autoreload

_PARENT = "TICKWHEEL_RELOADER_PID"
_POLL_SECONDS = 0.5


def is_supervised() -> bool:
    return _PARENT in os.environ


def is_orphaned() -> bool:
    return is_supervised() and os.environ[_PARENT] != str(os.getppid())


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
            environment = os.environ | {_PARENT: str(os.getpid())}
            self._node = node = subprocess.Popen(autoreload.get_child_arguments(), env=environment)
            if self._stopping:  # the signal came while it was being started
                node.terminate()
            elif changed := self._wait_for_change(node, files):
                self._say(f"{changed} changed: reloading.")
                node.terminate()
            node.wait()

    def _pass_on(self, *_: object) -> None:
        self._stopping = True
        if self._node:
            self._node.terminate()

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
    """Of what this process has imported, and of the project's other modules, which the node may import."""
    watcher, root = autoreload.StatReloader(), Path(sys.path[0])
    installed = sysconfig.get_path("purelib")
    own_apps = {Path(app.path) for app in apps.get_app_configs() if not app.path.startswith(installed)}
    for folder in own_apps | {marker.parent for marker in root.glob("*/__init__.py")}:
        watcher.watch_dir(folder, "**/*.py")
    watcher.watch_dir(root, "*.py")
    return dict(watcher.snapshot_files())
