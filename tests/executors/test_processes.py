import os
import signal
import subprocess
import sys

import psutil
import pytest

from django_tickwheel.executors import connections
from django_tickwheel.functions.commands import Command
from tests.executors import samples
from tests.support.waiting import wait_until

NODE = """
import sys, time, types, django
from django.conf import settings
from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import Run
from django_tickwheel.executors.processes import ProcessExecutor
from django_tickwheel.functions import Function
from tests.executors.samples import hang

settings.configure()
django.setup()
run = Run(1, "key", 0, 0, "running")
run.task = types.SimpleNamespace(function=Function("tests.executors.samples.hang", hang), args=[], kwargs={})
run.task.timeout, run.start_by = None, 2**62
ProcessExecutor(Reporter(Clock(), id, lambda run: print(run.error, flush=True)), 1).submit([run])
time.sleep(60)
"""


def printed_pids(run):
    wait_until(lambda: str(run.capture).endswith("\n"), 30)
    return [int(pid) for pid in str(run.capture).split()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_child_is_reused_and_replaced_when_it_dies_idle(warm):
    [pid] = {int(warm.run(os.getpid).result) for _ in range(5)}
    assert pid != os.getpid()
    guard = psutil.Process(pid).ppid()
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: is_gone(guard))
    assert warm.run(os.getpid).status == "succeeded"


def test_a_timeout_kills_the_work_and_its_descendants(warm):
    run = warm.run(samples.hang, timeout=0.5)
    assert (run.status, run.reason) == ("timed_out", "Killed at its timeout of 0.5 s")
    assert run.finished_at - run.started_at >= 500_000
    assert all(map(is_gone, printed_pids(run)))


def test_start_up_counts_against_neither_claim_nor_timeout(open_bench):
    bench, offers = open_bench("processes", workers=4), 1
    before = len(psutil.Process().children())
    while (run := bench.run(samples.echo, timeout=0.3, within=0.02)).status == "queued":
        assert run.started_at is None and bench.clock.monotonic() >= run.start_by
        offers += 1
    assert run.status == "succeeded" and offers > 1
    assert len(psutil.Process().children()) == before + 1


def test_cancel_kills_a_run_that_was_seen_at_work(warm):
    run = warm.submit(samples.hang)
    pids = printed_pids(run)
    assert run.progress == (1, 2)
    assert warm.wait(warm.cancel(run)).status == "cancelled"
    assert all(map(is_gone, pids))


@pytest.mark.parametrize(
    ("how", "reason"), [("exit", "exited with status 3"), ("kill", "killed by signal 9")]
)
def test_a_crash_is_a_failure_with_its_last_words(warm, how, reason):
    run = warm.run(samples.crash, how)
    assert (run.status, run.output) == ("failed", "last words\n") and reason in run.reason


def test_signals_meant_for_the_node_do_not_disturb_a_run(warm):
    run = warm.submit(samples.nap, 0.6)
    [pid] = printed_pids(run)
    for target in (pid, psutil.Process(pid).ppid()):
        os.kill(target, signal.SIGINT)
        os.kill(target, signal.SIGTERM)
    wait_until(lambda: run.progress == (5, None))
    assert warm.wait(run).status == "succeeded"


def test_a_management_command(warm):
    run = warm.make(samples.echo)
    run.task.function = Command("diffsettings")
    warm.executor.submit([run])
    assert "SECRET_KEY" in warm.wait(run).output


def test_a_function_that_the_child_cannot_load_fails(warm):
    run = warm.make(samples.echo)
    run.task.function.path = run.task.function.module = "no.such"
    warm.executor.submit([run])
    assert warm.wait(run).status == "failed" and "ModuleNotFoundError" in run.error


def test_closing_kills_running_children(open_bench):
    bench = open_bench("processes")
    run = bench.submit(samples.hang)
    pids = printed_pids(run)
    bench.close()
    assert all(map(is_gone, pids)) and run.status == "cancelled"


def test_idle_children_retire(open_bench, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.05)
    pid = int(open_bench("processes").run(os.getpid).result)
    wait_until(lambda: is_gone(pid))


def test_nothing_outlives_a_killed_node_that_has_no_settings_module(pytestconfig):
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    with subprocess.Popen(
        [sys.executable, "-c", NODE], stdout=subprocess.PIPE, env=environment, cwd=pytestconfig.rootpath
    ) as node:
        try:
            pids = [int(pid) for pid in node.stdout.readline().split()]
            family = [process.pid for process in psutil.Process(node.pid).children(recursive=True)]
        finally:
            node.kill()
    assert len(pids) == 2 and set(pids) < set(family)
    wait_until(lambda: all(map(is_gone, family)))
