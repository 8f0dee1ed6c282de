import gc
import os
import random
import threading
import time
import weakref
from itertools import pairwise

import pytest
from django.core.cache import caches

from django_tickwheel.executors import clean_start, connections
from django_tickwheel.executors.context import current_run
from tests.executors import samples
from tests.support.waiting import wait_until


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "tickwheel-worker"]


def test_a_batch_of_slow_runs_takes_every_worker_and_no_more(open_bench, release):
    bench = open_bench("threads", workers=8)
    assert not workers()
    runs = [bench.make(release.wait) for _ in range(12)]
    bench.executor.submit(runs)
    wait_until(lambda: len(bench.started) == 8)
    assert set(bench.started) == set(runs[:8]) and len(workers()) == 8
    release.set()
    assert {bench.wait(run).status for run in runs} == {"succeeded"}


def test_no_run_waits_behind_a_busy_one(open_bench, release):
    def spin():
        while not release.is_set():
            pass

    bench = open_bench("threads")
    runs = [bench.make(spin), bench.make(samples.echo)]
    bench.executor.submit(runs)
    assert bench.wait(runs[1]).status == "succeeded"


def test_light_load_stays_on_one_thread_with_one_cache_client(open_bench):
    bench, seen = open_bench("threads", workers=4), []
    barrier = threading.Barrier(4)
    for run in [bench.submit(barrier.wait) for _ in range(4)]:
        bench.wait(run)
    for _ in range(5):
        wait_until(lambda: len(bench.executor._idle) == 4, interval=0.001)
        bench.run(lambda: seen.append((threading.get_ident(), caches["default"])))
    assert len(set(seen)) == 1


def test_waiting_runs_can_be_handed_back_or_cancelled(open_bench, release):
    bench = open_bench("threads", workers=1)
    bench.submit(release.wait)
    fresh, stale, unwanted = (bench.submit(samples.echo) for _ in range(3))
    bench.executor.withdraw([stale])
    bench.cancel(unwanted)
    assert [(run, run.status) for run in bench.ended] == [(stale, "handed back"), (unwanted, "handed back")]
    release.set()
    assert bench.wait(fresh).status == "succeeded"


@pytest.mark.parametrize(("looks", "status"), [(True, "cancelled"), (False, "succeeded")])
def test_a_run_is_cancelled_only_if_it_noticed(open_bench, release, looks, status):
    bench = open_bench("threads")
    run = bench.submit(lambda: release.wait() and looks and current_run().cancel_requested)
    wait_until(lambda: bench.started)
    bench.cancel(run)
    release.set()
    assert bench.wait(run).status == status


def test_closing_abandons_running_runs_and_hands_back_the_rest(open_bench, release):
    bench = open_bench("threads", workers=1)
    running, waiting = bench.submit(release.wait), bench.submit(samples.echo)
    wait_until(lambda: bench.started)
    bench.close()
    assert (bench.ended, waiting.status) == ([waiting], "handed back")
    assert bench.run(samples.echo) is None
    release.set()
    assert bench.wait(running).status == "succeeded"


def test_idle_threads_end_and_every_run_ends_once(open_bench, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.001)
    bench, dice, runs = open_bench("threads", workers=4), random.Random(1), []
    for _ in range(300):
        batch = [bench.make(time.sleep, 0) for _ in range(dice.randint(1, 6))]
        bench.executor.submit(batch)
        bench.cancel(dice.choice(batch))
        runs += batch
        time.sleep(dice.random() / 500)
    wait_until(lambda: len(bench.ended) == len(runs) and not workers())
    assert set(bench.ended) == set(runs)


def test_quick_functions_that_compute_stay_on_few_threads(open_bench):
    bench = open_bench("threads", workers=16)
    function, threads = bench.make(samples.echo).function, []
    function.bind = lambda _: lambda: threads.append(sum(range(2000)) and threading.get_ident())
    for count in (1, 1, 2000):
        calls = [bench.make(samples.echo) for _ in range(count)]
        for call in calls:
            call.function = function
        bench.executor.submit(calls)
        bench.wait(calls[-1])
    # With every thread at work, two calls in a row would often be on different ones.
    assert sum(a != b for a, b in pairwise(threads)) < 100


def test_one_function_cannot_take_the_threads_that_are_kept_for_others(open_bench, release):
    bench = open_bench("threads", workers=4, reserved=1)
    flood = [bench.make(release.wait) for _ in range(6)]
    for call in flood:
        call.function = flood[0].function
    bench.executor.submit(flood)
    wait_until(lambda: len(bench.started) == 3)
    bench.executor.withdraw(flood)
    assert bench.run(samples.echo).status == "succeeded"
    assert [call.status for call in bench.ended[:3]] == ["handed back"] * 3


@pytest.mark.parametrize("kind", ["threads", "coroutines"])
def test_a_failure_keeps_nothing_alive_once_its_outcome_is_dropped(open_bench, kind):
    class Large:
        pass

    def fail():
        large = Large()
        references.append(weakref.ref(large))
        raise ValueError

    bench, references = open_bench(kind), []
    gc.disable()
    try:
        call = bench.submit(fail)
        assert bench.wait(call).status == "failed"
        assert references[0]()
        call.ended = None
        wait_until(lambda: references[0]() is None)
    finally:
        gc.enable()


def test_a_function_is_known_by_its_path_as_a_worker_may_make_an_object_for_each_batch(open_bench):
    bench = open_bench("threads", workers=4, reserved=1)
    calls = [bench.submit(samples.echo) for _ in range(3)]
    assert {bench.wait(call).status for call in calls} == {"succeeded"}
    assert len({call.function for call in calls}) == 3
    assert len(bench.executor._cpu_uses) == 1


def test_a_thread_that_starts_while_a_run_is_elsewhere_still_goes_home(
    open_bench, release, monkeypatch, tmp_path
):
    monkeypatch.chdir(home := os.getcwd())
    monkeypatch.setattr(clean_start, "_CLONE_FS", -1)  # The system refuses this.
    bench, moved, finish = open_bench("threads"), threading.Event(), threading.Event()
    first = bench.submit(lambda: (os.chdir(tmp_path), moved.set(), release.wait()))
    assert moved.wait(30)
    second = bench.submit(finish.wait, 30)
    wait_until(lambda: second in bench.started)
    release.set()
    bench.wait(first)
    wait_until(lambda: len(bench.executor._busy) == 1)
    finish.set()
    bench.wait(second)
    assert os.getcwd() == home
