"""The demo as `make demo` starts it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.servers import free_port, is_listening
from tests.support.waiting import wait_until


def is_empty(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.slow
def test_ctrl_c_cuts_off_the_hanging_task_and_leaves_no_process(tmp_path):
    port, log = free_port(), tmp_path / "log"
    command = [sys.executable, Path(__file__).parents[2] / "manage.py", "demo", "--port", str(port)]
    env = {
        "DJANGO_SETTINGS_MODULE": "demo_project.settings",
        "DATABASE_URL": f"sqlite:///{tmp_path / 'demo.sqlite3'}",
    }
    settings = subprocess.check_output([*command[:2], "diffsettings"], env=os.environ | env, text=True)
    assert "'SHUTDOWN_GRACE': 1," in settings
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=os.environ | env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        wait_until(lambda: "first byte" in log.read_text() and is_listening(port), 60, explain=log.read_text)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
        wait_until(lambda: is_empty(process.pid))
        assert "Task catalogue lost" in log.read_text()
        assert "System check identified" not in log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
