import inspect
import json
import os
import threading
from types import SimpleNamespace

import psutil
import pytest

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import ISOLATED, THREAD, Call, Reporter
from django_tickwheel.executors.coroutines import CoroutineExecutor
from django_tickwheel.executors.inline import InlineExecutor
from django_tickwheel.executors.threads import ThreadExecutor
from django_tickwheel.executors.workers.supervisor import Supervisor
from django_tickwheel.executors.workers.template import Template
from django_tickwheel.functions import Function
from django_tickwheel.instants import SECOND
from tests.support.waiting import wait_until

IN_WORKERS = {"workers": THREAD, "isolated": ISOLATED}


class WatchedCall(Call):
    """`ended` is its outcome, once it has one. Its status is "handed back" if it never started."""

    ended = None

    @property
    def status(self):
        return self.ended.status if self.ended else "handed back"


class Bench:
    """Plays the engine to one executor."""

    def __init__(self, kind, workers=2, processes=2, memory=None, **options):
        self.kind, self.clock, self.started, self.ended = kind, Clock(), [], []
        reporter = Reporter(self.clock, self.started.append, self.note_end)
        if kind in IN_WORKERS:
            self.executor = Supervisor(Template(), reporter, processes, workers, memory, "").executor(
                IN_WORKERS[kind]
            )
        else:
            self.executor = {
                "threads": lambda: ThreadExecutor(reporter, os.getcwdb(), workers, **options),
                "coroutines": lambda: CoroutineExecutor(reporter, os.getcwdb(), **options),
                "inline": lambda: InlineExecutor(reporter),
            }[kind]()

    def note_end(self, call, outcome):
        call.ended = outcome
        self.ended.append(call)

    def make(self, target, *args, timeout=None, fresh_process=False, within=60):
        function = Function(f"{target.__module__}.{target.__name__}", target)
        if self.kind not in IN_WORKERS:  # Here a function may be given what JSON cannot hold.
            bound = function.bind(json.dumps([args, {}])) if is_json(args) else lambda: target(*args)
            function.bind = lambda _: as_coroutine(bound) if self.kind == "coroutines" else bound
        arguments = json.dumps([args, {}]) if self.kind in IN_WORKERS else ""
        call = WatchedCall(0, "key", 0, 1, function, arguments, self.clock.after(int(within * SECOND)))
        call.definition = SimpleNamespace(
            timeout=timeout and int(timeout * SECOND), fresh_process=fresh_process
        )
        return call

    def submit(self, target, *args, **options):
        call = self.make(target, *args, **options)
        self.executor.submit([call])
        return call

    def wait(self, call):
        """Its outcome."""
        wait_until(lambda: call in self.ended, 30, interval=0.002)
        return call.ended

    def run(self, target, *args, **options):
        return self.wait(self.submit(target, *args, **options))

    def cancel(self, call):
        call.cancel_requested = True
        self.executor.cancel(call)
        return call

    def close(self):
        self.executor.close()
        assert len(self.ended) == len(set(self.ended))


def is_json(value):
    try:
        return bool(json.dumps(value))
    except TypeError:
        return False


def as_coroutine(call):
    async def coroutine():
        value = call()
        return await value if inspect.isawaitable(value) else value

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

    def make(kind, workers=2, **options):
        benches.append(Bench(kind, workers, **options))
        return benches[-1]

    yield make
    for bench in benches:
        bench.close()


@pytest.fixture(scope="module")
def warm():
    """A template is slow to start here, so a module's tests share one for each kind of worker."""
    benches = {kind: Bench(kind) for kind in IN_WORKERS}
    yield benches
    for bench in benches.values():
        bench.close()


@pytest.fixture(params=["threads", "coroutines", "workers", "isolated", "inline"])
def bench(request, open_bench):
    kind = request.param
    return request.getfixturevalue("warm")[kind] if kind in IN_WORKERS else open_bench(kind)
