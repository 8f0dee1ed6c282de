"""Worker processes, shared and isolated, from a template that is a new interpreter."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from django_tickwheel.executors import connections
from django_tickwheel.executors.workers import worker_pool
from django_tickwheel.functions.commands import Command
from django_tickwheel.instants import SECOND
from tests.executors import samples
from tests.support.waiting import wait_until

NODE = """
import time, django
from django.conf import settings
from tests.executors.conftest import Bench
from tests.executors.samples import hang

settings.configure()
django.setup()
call = Bench("isolated").submit(hang)
while not call.output_text:
    time.sleep(0.02)
print(call.output_text, flush=True)
time.sleep(60)
"""


@pytest.fixture
def isolated(warm):
    return warm["isolated"]


@pytest.fixture(params=["workers", "isolated"])
def either(request, warm):
    return warm[request.param]


def printed_pids(call):
    wait_until(lambda: call.output_text.endswith("\n"), 30)
    return [int(pid) for pid in call.output_text.split()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pid_of(bench):
    return int(bench.run(os.getpid).result)


def test_a_worker_is_reused_and_replaced_when_it_dies_idle(either):
    pid = pid_of(either)
    assert os.getpid() != pid == pid_of(either)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: is_gone(pid))
    assert pid_of(either) != pid


def test_a_timeout_kills_the_work_and_its_descendants_and_keeps_the_stack(isolated):
    outcome = isolated.wait(call := isolated.submit(samples.hang, timeout=0.5))
    assert (outcome.status, outcome.reason) == ("timed_out", "Killed at its timeout of 0.5 s")
    assert outcome.finished_at - outcome.started_at >= 500_000
    assert "in hang" in outcome.error and "django_tickwheel/" not in outcome.error
    assert all(map(is_gone, printed_pids(call)))


def test_start_up_counts_against_neither_claim_nor_timeout(open_bench):
    bench = open_bench("isolated", workers=4)
    first = bench.submit(samples.echo, timeout=0.3)
    bench.executor.withdraw([first])
    assert (bench.wait(first), bench.started) == (None, [])
    assert bench.run(samples.echo, timeout=0.05).status == "succeeded"


def test_cancel_kills_an_isolated_run_and_not_the_one_behind_it(open_bench):
    bench = open_bench("isolated", workers=1)
    call, behind = bench.submit(samples.hang), bench.submit(samples.echo)
    pids = printed_pids(call)
    assert call.progress == (1, 2)
    assert bench.wait(bench.cancel(call)).status == "cancelled"
    assert all(map(is_gone, pids))
    assert bench.wait(behind).status == "succeeded"


@pytest.mark.parametrize(
    ("how", "reason"), [("exit", "exited with status 3"), ("kill", "killed by signal 9")]
)
def test_a_crash_is_a_failure_with_its_last_words(either, how, reason):
    outcome = either.run(samples.crash, how)
    assert (outcome.status, outcome.output) == ("failed", "last words\n") and reason in outcome.reason


def test_a_crash_takes_along_neither_the_run_before_it_nor_the_one_after(open_bench):
    bench = open_bench("workers", workers=1, processes=1)
    calls = [bench.make(samples.echo), bench.make(samples.crash, "kill"), bench.make(samples.echo)]
    bench.executor.submit(calls)
    assert [bench.wait(call).status for call in calls] == ["succeeded", "failed", "succeeded"]


def test_signals_meant_for_the_node_do_not_disturb_a_run(either):
    call = either.submit(samples.nap, 0.6)
    worker = psutil.Process(*printed_pids(call))
    for target in (worker, *worker.parents()[:2]):
        target.send_signal(signal.SIGINT)
        target.send_signal(signal.SIGTERM)
    wait_until(lambda: call.progress == (5, None))
    assert either.wait(call).status == "succeeded"


def test_a_management_command(either):
    call = either.make(samples.echo)
    call.function = Command("diffsettings")
    either.executor.submit([call])
    assert "SECRET_KEY" in either.wait(call).output


def test_a_function_that_the_worker_cannot_import_fails(either):
    call = either.make(samples.echo)
    call.function.path = call.function.module = "no.such"
    either.executor.submit([call])
    assert either.wait(call).status == "failed" and "ModuleNotFoundError" in call.ended.error


def test_runs_fail_with_the_cause_if_no_worker_can_start(open_bench, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "no_such_settings")
    outcome = open_bench("isolated").run(samples.echo)
    assert (outcome.status, outcome.reason) == ("failed", "Its process could not start")
    assert "no_such_settings" in outcome.error


def test_what_programs_write_is_kept_in_order_for_an_isolated_run(isolated):
    assert isolated.run(samples.run_programs).output == "before\nout\nbetween\nerr\n"


def test_a_fresh_process_is_new_for_each_run(isolated):
    calls = [isolated.make(samples.where, fresh_process=True) for _ in range(5)]
    isolated.executor.submit(calls)
    places = [json.loads(isolated.wait(call).result) for call in calls]
    assert len({pid for pid, _ in places}) == 5 and all(on_main_thread for _, on_main_thread in places)
    wait_until(lambda: all(is_gone(pid) for pid, _ in places))


def test_a_worker_that_holds_the_gil_is_replaced_and_its_run_goes_on(open_bench):
    bench = open_bench("workers", workers=2, processes=1)
    hog = bench.submit(samples.hold_the_gil, 3)
    [pid] = printed_pids(hog)
    assert pid_of(bench) != pid
    assert hog not in bench.ended
    assert bench.wait(hog).status == "succeeded"
    wait_until(lambda: is_gone(pid))


def test_no_call_starts_twice_however_workers_are_frozen_and_calls_withdrawn(open_bench, tmp_path):
    bench, dice, calls = open_bench("workers", workers=4), random.Random(1), {}
    workers = {psutil.Process(pid_of(bench))}
    template = next(iter(workers)).parents()[1]
    for round_ in range(60):
        names = [f"{round_}-{number}" for number in range(dice.randint(1, 40))]
        batch = [bench.make(samples.note_start, str(tmp_path / "starts"), name) for name in names]
        calls |= zip(names, batch, strict=True)
        workers = [worker for guard in template.children() for worker in guard.children()]
        bench.executor.submit(batch)
        frozen = dice.choice(workers)
        frozen.suspend()
        bench.executor.withdraw(dice.sample(batch, len(batch) // 2))
        time.sleep(dice.choice([0, 0, 0.01, 0.08]))
        frozen.resume()
    for call in calls.values():
        bench.wait(call)
    ran = sorted(name for name, call in calls.items() if call.status == "succeeded")
    assert sorted((tmp_path / "starts").read_text().split()) == ran
    assert {call.status for call in calls.values()} == {"succeeded", "handed back"}


def test_a_worker_is_replaced_past_its_memory_limit(open_bench):
    bench = open_bench("workers", memory=200 * 2**20)
    pid = pid_of(bench)
    assert [int(bench.run(samples.grow, size).result) for size in (10, 200)] == [pid, pid]
    assert pid_of(bench) != pid
    wait_until(lambda: is_gone(pid))


def test_an_old_worker_is_replaced_without_cutting_off_its_run(open_bench, monkeypatch):
    bench = open_bench("workers", processes=1)
    call = bench.submit(samples.nap, 2.5)
    [pid] = printed_pids(call)
    with monkeypatch.context() as patch:
        patch.setattr(worker_pool, "LIFETIME", SECOND // 2)
        wait_until(lambda: pid_of(bench) != pid)
    assert bench.wait(call).status == "succeeded"
    wait_until(lambda: is_gone(pid))


@pytest.mark.parametrize("kind", ["workers", "isolated"])
def test_closing_kills_what_is_running(open_bench, kind, monkeypatch):
    monkeypatch.setattr(worker_pool, "END_TIME", SECOND // 10)
    bench = open_bench(kind)
    pids = printed_pids(bench.submit(samples.hang))
    bench.close()
    assert all(map(is_gone, pids))


def test_idle_workers_end(open_bench, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.05)
    pid = pid_of(open_bench("workers"))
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


def test_large_arguments_all_arrive_and_a_small_call_need_not_wait_for_them(open_bench):
    bench = open_bench("workers", workers=16)
    large = [bench.make(samples.echo, "x" * 250_000) for _ in range(40)]
    small = bench.make(samples.echo, 1)
    bench.executor.submit([*large, small])
    assert {bench.wait(call).status for call in [*large, small]} == {"succeeded"}
    assert bench.started.index(small) < 10


@pytest.fixture
def gate(tmp_path):
    """A named pipe. Whoever reads it waits until it is closed."""
    os.mkfifo(tmp_path / "gate")
    with open(tmp_path / "gate", "r+b", buffering=0) as pipe:
        yield pipe


def test_withdrawn_calls_do_not_block_the_threads_that_are_kept_for_others(open_bench, gate, monkeypatch):
    monkeypatch.setattr(worker_pool, "END_TIME", SECOND // 10)
    bench = open_bench("workers", workers=8, processes=1)
    flood = [bench.make(samples.read_pipe, gate.name) for _ in range(10)]
    bench.executor.submit(flood)
    wait_until(lambda: len(bench.started) == 7, 30)
    bench.executor.withdraw(flood)
    assert bench.run(samples.echo).status == "succeeded"
    assert [call.status for call in bench.ended] == ["handed back"] * 3 + ["succeeded"]


@pytest.mark.parametrize(
    "orphaned", [False, pytest.param(True, marks=pytest.mark.skipif(sys.platform != "linux", reason="Linux"))]
)
def test_a_program_left_running_writes_into_no_other_run(isolated, gate, tmp_path, orphaned):
    os.mkfifo(second_gate := tmp_path / "second gate")
    done = tmp_path / "done"
    assert isolated.run(samples.leave_a_program, gate.name, str(done), orphaned).status == "succeeded"
    later = isolated.submit(samples.read_pipe, str(second_gate))
    with open(second_gate, "w"):
        gate.write(b"go\n")
        wait_until(done.exists)
    assert (isolated.wait(later).status, later.ended.output) == ("succeeded", "")


def test_a_call_queued_behind_a_run_that_leaves_a_program_goes_to_a_new_worker(open_bench, gate, tmp_path):
    bench, done = open_bench("isolated", workers=1), tmp_path / "done"
    calls = [bench.make(samples.leave_a_program, gate.name, str(done), False), bench.make(os.getpid)]
    bench.executor.submit(calls)
    pids = {int(bench.wait(call).result) for call in calls}
    gate.write(b"go\n")
    wait_until(done.exists)
    assert len(pids) == 2


def test_a_program_goes_on_writing_to_the_console_after_its_worker_has_ended(
    open_bench, gate, tmp_path, capfd
):
    bench, done, written = open_bench("isolated"), tmp_path / "done", []
    bench.run(samples.leave_a_program, gate.name, str(done), False, fresh_process=True)
    bench.close()
    gate.write(b"go\n")
    wait_until(done.exists)
    wait_until(lambda: written.extend(capfd.readouterr()) or "".join(written).count("late\n") == 2)
