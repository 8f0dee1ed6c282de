import os
import signal
import subprocess

import pytest

from tests.support.servers import free_port
from tests.support.site import environment
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

NO_DATABASE = {"MORE_SETTINGS": "DATABASES = {}"}


@pytest.mark.parametrize(
    "command", [["runscheduler"], ["tickwheel", "list", "--settings", "mysite.settings"]]
)
def test_a_database_that_is_not_ready_gets_a_plain_message(site, command):
    def complaint(**database):
        env = {"MORE_SETTINGS": f"DATABASES = {{'default': {database!r}}}"}
        done = site.manage(*command, env=env, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (4, 1), done.stderr
        return done.stderr

    assert "manage.py migrate" in complaint(ENGINE="django.db.backends.sqlite3", NAME="empty.sqlite3")
    down = complaint(ENGINE="django.db.backends.postgresql", NAME="x", HOST="127.0.0.1", PORT=free_port())
    assert "The database 'default' cannot be used" in down


def test_a_bad_setting_keeps_a_node_from_starting(site):
    done = site.manage("runscheduler", env={"MORE_SETTINGS": "TICKWHEEL['WORKER'] = 2"}, check=False)
    assert (done.returncode, "Did you mean 'WORKERS'?" in done.stderr) == (1, True)


def test_memory_storage_needs_no_database_and_quiet_prints_no_run(site):
    node = site.start_node("--storage", "memory", "-v", "0", env=NO_DATABASE | {"CHATTY": "quiet.log"})
    wait_until(lambda: len(site.lines("quiet.log")) >= 3, 30, explain=node.output)
    assert node.stop() == 0
    assert set(node.output().split()) == {"x" * 20_000}


@pytest.mark.parametrize("reader", ["stalled", "gone"])
def test_runs_that_print_go_on_whatever_becomes_of_the_reader(site, reader):
    command = [site.executable, "manage.py", "runscheduler", "--storage", "memory"]
    env = environment({"CHATTY": reader})
    with subprocess.Popen(
        command, cwd=site.root, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as node:
        try:
            if reader == "gone":
                node.stdout.close()
            wait_until(lambda: len(site.lines(reader)) >= 20, 30)  # several times what a pipe holds
            node.terminate()
            assert node.wait(30) == 0
        finally:
            node.kill()


def test_reload_drains_survives_a_typo_and_counts_ctrl_c_once(site):
    def declare(name):
        options = f"key={name!r}, at='2020-01-01', args=[{name!r}]"
        site.write("shop/extra.py", f"from .tasks import *\nperiodic({options})(hold)")

    def began(name):
        wait_until((site.root / f"{name}.began").exists, 30, explain=parent.output)

    original = (site.root / "shop/tasks.py").read_text()
    site.write("shop/tasks.py", original + "\nfrom . import extra")
    declare("old")
    in_own_group = "import os, sys; os.setpgrp(); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    parent = site.start("-c", in_own_group, "manage.py", "runscheduler", "--reload")
    try:
        began("old")
        site.write("shop/extra.py", "def typo(")
        parent.wait_for("Stopping. Runs under way (1)")
        site.write("old.go", "")
        parent.wait_for("Waiting for the code to change.")
        declare("new")
        began("new")
        os.killpg(parent.pid, signal.SIGINT)  # as a terminal does
        wait_until(lambda: parent.output().count("Stopping. Runs") == 2, 30, explain=parent.output)
        site.write("new.go", "")
        assert parent.wait() == 0
    finally:
        site.write("shop/tasks.py", original)
    assert site.sql("SELECT status FROM tickwheel_taskrun") == [("succeeded",)] * 2
