import threading
from types import SimpleNamespace

import psutil
import pytest

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import RUNNING, Run
from django_tickwheel.executors.coroutines import CoroutineExecutor
from django_tickwheel.executors.inline import InlineExecutor
from django_tickwheel.executors.processes import ProcessExecutor
from django_tickwheel.executors.threads import ThreadExecutor
from django_tickwheel.functions import Function
from django_tickwheel.instants import SECOND
from tests.support.waiting import wait_until


class Bench:
    """Plays the engine to one executor."""

    def __init__(self, kind, workers=2):
        self.kind, self.clock, self.started, self.ended = kind, Clock(), [], []
        reporter = Reporter(self.clock, self.started.append, self.ended.append)
        self.executor = {
            "threads": lambda: ThreadExecutor(reporter, workers),
            "processes": lambda: ProcessExecutor(reporter, workers),
            "coroutines": lambda: CoroutineExecutor(reporter),
            "inline": lambda: InlineExecutor(reporter),
        }[kind]()

    def make(self, target, *args, timeout=None, within=60):
        function = Function(f"{target.__module__}.{target.__name__}", target)
        call = function.bind(list(args), {})
        if self.kind == "coroutines" and not function.is_async:
            call = as_coroutine(call)
        run = Run(1, "key", 0, 0, RUNNING)
        run.task = SimpleNamespace(
            function=function,
            call=call,
            args=list(args),
            kwargs={},
            timeout=timeout and int(timeout * SECOND),
        )
        run.start_by = self.clock.monotonic() + int(within * SECOND)
        return run

    def submit(self, target, *args, **options):
        run = self.make(target, *args, **options)
        self.executor.submit([run])
        return run

    def wait(self, run):
        wait_until(lambda: run in self.ended, 30, interval=0.002)
        return run

    def run(self, target, *args, **options):
        return self.wait(self.submit(target, *args, **options))

    def cancel(self, run):
        run.cancel_requested = True
        self.executor.cancel(run)
        return run

    def close(self):
        self.executor.close()
        assert len(self.ended) == len(set(self.ended))


def as_coroutine(call):
    async def coroutine():
        return call()

    return coroutine


@pytest.fixture(scope="module", autouse=True)
def no_leaked_threads():
    """By module rather than by test, as `warm` is shared; and of child processes too."""

    def own_threads():
        return {thread for thread in threading.enumerate() if thread.name.startswith("tickwheel")}

    threads, children = own_threads(), set(psutil.Process().children(recursive=True))
    yield
    wait_until(lambda: own_threads() <= threads, explain=threading.enumerate)
    assert set(psutil.Process().children(recursive=True)) <= children


@pytest.fixture
def open_bench():
    benches = []

    def make(kind, workers=2):
        benches.append(Bench(kind, workers))
        return benches[-1]

    yield make
    for bench in benches:
        bench.close()


@pytest.fixture(scope="module")
def warm():
    """Child processes are slow to start, so a module's tests share them."""
    bench = Bench("processes")
    yield bench
    bench.close()


@pytest.fixture(params=["threads", "coroutines", "processes", "inline"])
def bench(request, open_bench):
    return request.getfixturevalue("warm") if request.param == "processes" else open_bench(request.param)
