import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest

from tests.support.site import environment
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def start(site, *args, **streams):
    command = [site.executable, "manage.py", "tickwheel", *args]
    return subprocess.Popen(command, cwd=site.root, env=environment({}), **streams)


def test_waiting_shows_the_runs_progress_and_ctrl_c_leaves_the_run(site):
    site.manage("tickwheel", "add", "a", "platform.python_version", "--interval", "1d")
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    shown = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 4096))
        return text in shown

    with start(site, "run", "a", "--wait", stderr=terminal) as process:
        try:
            wait_until(lambda: shows(b"Waiting"), 30, explain=shown.decode)
            site.sql("UPDATE tickwheel_taskrun SET progress = '[3, 4]'")
            wait_until(lambda: shows(b"75%"), 30, explain=shown.decode)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
            assert not shows(b"Traceback")
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert site.sql("SELECT status FROM tickwheel_taskrun") == [("queued",)]


def test_a_reader_that_leaves_causes_no_traceback(site):
    with start(site, "stats", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(30)) == (b"", 141)
