import json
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
    # A slow start misses instants, and the warning about that is no line of a run.
    assert {line for line in node.output().splitlines() if "missed" not in line} == {"x" * 20_000}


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


def test_reload_runs_and_stops_behind_a_launcher(site):
    """In a virtual environment on Windows, python.exe starts the real interpreter as its child."""
    site.write("launcher", f'#!/bin/sh\n"{site.executable}" "$@"\nexit $?\n')
    (site.root / "launcher").chmod(0o755)
    launched = f"import sys; sys.executable = {str(site.root / 'launcher')!r}"
    env = {"MORE_SETTINGS": launched, "CHATTY": "launched.log"}
    parent = site.start_node("--reload", "--storage", "memory", env=env)
    wait_until(lambda: len(site.lines("launched.log")) >= 50, 30, explain=lambda: parent.output()[-500:])
    assert "Stopp" not in parent.output()
    parent.kill()
    parent.wait_for("Stopped.")


JSON_SITE = """
import json, logging, subprocess, sys, warnings
from django.core import checks
from django_tickwheel import periodic

class Json(logging.Formatter):
    def format(self, record):
        return json.dumps({"text": record.getMessage(), **getattr(record, "tickwheel", {})}, default=str)

checks.register(lambda **options: [checks.Warning("Mind the gap")], "tickwheel")

@periodic(key="shared", at="2020-01-01", args=["shared"])
@periodic(key="isolated", at="2020-01-01", args=["isolated"], isolated=True)
def noisy(name):
    print("printed", name)
    sys.stderr.buffer.write(f"bytes {name}\\n".encode())
    print(json.dumps({"text": f"ready-made {name}"}))
    warnings.warn(f"warned {name}")
    subprocess.run(["echo", "program", name])
    logging.getLogger("shop").warning("logged %s", name)
    raise ValueError(name)
"""
JSON_LOGGING = """
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "noisy.Json"}},
    "handlers": {"out": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["out"], "level": "WARNING"},
}
"""


def test_quiet_writes_only_what_logging_formats(site):
    site.write("noisy.py", JSON_SITE)
    node = site.start_node("-v", "0", env={"MORE_SETTINGS": JSON_LOGGING})
    for name in ("shared", "isolated"):
        node.wait_for(f"Task {name} failed")
        node.wait_for(f"program {name}")
    assert node.stop() == 0
    records = [json.loads(line) for line in node.output().splitlines()]
    assert any("Mind the gap" in record["text"] for record in records)
    for run_id, name, output in site.sql("SELECT id, task_key, output FROM tickwheel_taskrun"):
        for kind in ("printed", "bytes", "ready-made", "warned", "program", "logged"):
            (record,) = [each for each in records if f"{kind} {name}" in each["text"]]
            if kind in ("printed", "bytes"):
                assert (record["key"], record["run_id"], output.count(record["text"])) == (name, run_id, 1)
