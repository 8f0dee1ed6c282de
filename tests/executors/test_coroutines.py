import asyncio
import json
import os
import sys
import threading

import pytest
from asgiref.sync import sync_to_async

from django_tickwheel.executors import connections, coroutines
from tests.executors import samples
from tests.support.waiting import wait_until


@pytest.fixture
def bench(open_bench):
    return open_bench("coroutines")


async def forever():
    await asyncio.Event().wait()


def test_slots_are_bounded_and_cancelling_frees_one(bench):
    runs = [bench.make(forever) for _ in range(1002)]
    bench.executor.submit(runs)
    wait_until(lambda: len(bench.started) == 1000)
    assert bench.wait(bench.cancel(runs[0])).status == "cancelled"
    wait_until(lambda: bench.started == runs[:1001])
    bench.close()
    assert [run.status for run in runs] == ["cancelled"] * 1001 + ["handed back"]


def test_a_coroutine_that_shrugs_off_cancellation_keeps_its_outcome(bench):
    async def stubborn():
        try:
            await forever()
        except asyncio.CancelledError:
            return "done anyway"

    run = bench.submit(stubborn)
    wait_until(lambda: bench.started)
    assert bench.wait(bench.cancel(run)).status == "succeeded"


def test_neither_exit_nor_stop_ends_the_loop(bench):
    async def leave():
        sys.exit(2)

    async def in_a_task():
        asyncio.get_running_loop().stop()
        await asyncio.create_task(leave())

    assert bench.run(in_a_task).status == "failed"
    assert bench.run(samples.double, 1).status == "succeeded"


def test_a_blocked_loop_still_hands_back(bench):
    release = threading.Event()
    bench.submit(release.wait, 10)
    wait_until(lambda: bench.started)
    stale = bench.submit(samples.echo)
    bench.executor.withdraw([stale])
    assert bench.ended == [stale]
    release.set()


def test_a_slow_sync_call_holds_up_no_other(bench):
    release, entered = threading.Event(), threading.Event()
    slow = bench.submit(sync_to_async(lambda: entered.set() or release.wait(10)))
    entered.wait(10)
    assert bench.run(sync_to_async(samples.chatter)).output.startswith("out")
    bench.cancel(slow)
    bench.run(samples.echo)
    assert slow not in bench.ended  # not while its call is still at work
    release.set()
    assert bench.wait(slow).status == "cancelled"


def test_each_run_keeps_to_one_of_a_few_threads(bench):
    async def work():
        threads = set()
        for _ in range(3):
            threads.add(await sync_to_async(threading.get_ident)())
        [thread] = threads
        return thread

    runs = [bench.make(work) for _ in range(100)]
    bench.executor.submit(runs)
    assert {bench.wait(run).status for run in runs} == {"succeeded"}
    assert len({run.ended.result for run in runs}) == coroutines.SYNC_THREADS
    assert len({bench.run(work).result for _ in range(5)}) == 1


def test_idle_threads_end(bench, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.02)
    ident = int(bench.run(sync_to_async(lambda: threading.get_ident())).result)
    wait_until(lambda: ident not in {thread.ident for thread in threading.enumerate()})
    assert bench.run(sync_to_async(samples.echo)).status == "succeeded"


def test_a_sync_thread_does_not_keep_the_directory_of_the_run_that_started_it(bench, monkeypatch, tmp_path):
    monkeypatch.chdir(home := os.getcwd())

    async def wander():
        os.chdir(tmp_path)
        await sync_to_async(samples.echo)()

    assert bench.run(wander).status == "succeeded"
    assert json.loads(bench.run(sync_to_async(os.getcwd)).result) == home
