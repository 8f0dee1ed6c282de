"""Drives an engine on real threads, from joining the cluster to leaving it."""

import atexit
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread

from django.utils.module_loading import import_string

from django_tickwheel.courier import Courier
from django_tickwheel.engine.engine import Engine
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import SECOND, Micros

logger = logging.getLogger("django_tickwheel")

_EXECUTORS = {
    "thread": "threads.ThreadExecutor",
    "coroutine": "coroutines.CoroutineExecutor",
    "process": "processes.ProcessExecutor",
    "celery": "handoff.celery.CeleryExecutor",
    "tasks": "handoff.django_tasks.DjangoTasksExecutor",
}
_FINAL_FLUSH: Micros = 3 * SECOND
_PARTING_SECONDS = 3.0

Observer = Callable[[Sequence[Run]], None]


class LiveNode:
    engine: Engine

    def __init__(
        self, storage: Storage, sender: object, observers: list[Observer], *, declares: bool
    ) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._declares = declares
        self._pid = os.getpid()
        self._courier = Courier()
        self._events = Events(sender, self._courier.deliver)
        self._events.observers = observers
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._stop_by: Micros | None = None
        self._cut_off_reason = ""
        self._thread = Thread(target=self._live, name="tickwheel-dispatcher", daemon=True)
        self._joined: Future[None] = Future()
        self.stopped = Event()

    @property
    def asked_to_stop(self) -> bool:
        return self._stop_by is not None

    @property
    def stopping(self) -> bool:
        return (
            self.asked_to_stop or self.stopped.is_set() or os.getpid() != self._pid
        )  # a fork has no threads

    def start(self) -> None:
        """Returns once the node has joined, or raises what kept it from joining."""
        self._thread.start()
        self._joined.result()
        atexit.register(self._exit)

    def stop(self, *, now: bool = False) -> None:
        """Safe in a signal handler."""
        if now:
            self._cut_off_reason = "Its node was told to stop at once."
            self._stop_by = 0
        elif self._stop_by is None:
            self._cut_off_reason = "Its node shut down, and it did not end within the shutdown grace."
            self._stop_by = self._clock.monotonic() + self._storage.config.shutdown_grace
        self._wake()

    def wait(self) -> None:
        self._thread.join()

    def _exit(self) -> None:
        self.stop()
        self.wait()

    def _live(self) -> None:
        try:
            with self._storage.engine_thread():
                self.engine = Engine(
                    self._storage, self._events, self._make_executor, self._wake, declares=self._declares
                )
                self.engine.join()
                self.engine.announce("scheduler_started", "started")
                self._joined.set_result(None)
                self._serve()
        except BaseException as error:
            if self._joined.done():
                logger.critical("The scheduler has stopped on an error.", exc_info=True)
            else:
                self._joined.set_exception(error)
        finally:
            self._courier.close(_PARTING_SECONDS)
            atexit.unregister(self._exit)
            self.stopped.set()

    def _serve(self) -> None:
        engine, done = self.engine, Event()
        helpers = [
            _spawn("heartbeat", lambda: self._repeat(engine.heartbeat.step, done)),
            _spawn("caretaker", lambda: self._repeat(engine.caretaker.step, done)),
            _spawn("listener", lambda: self._storage.listen(self._poll_now, done)),
        ]
        try:
            while self._stop_by is None:
                self._sleep(engine.dispatcher.step())
            self._drain()
        finally:
            engine.lanes.close()
            done.set()  # the heartbeat stops last, so that nobody takes a draining node for dead
            for helper in helpers:
                helper.join(_PARTING_SECONDS)
        try:
            engine.leave()
            engine.announce("scheduler_shutdown", "shut down")
        except Exception as error:
            logger.warning("The node could not sign off; the others will find it silent: %s", error)

    def _drain(self) -> None:
        self.engine.dispatcher.taking_work = False
        if not self._dispatch_until_drained(lambda: self._stop_by or 0):
            self.engine.workload.cut_off(self._cut_off_reason)
            self.engine.lanes.close()  # kill them before their slots are freed
            deadline = self._clock.monotonic() + _FINAL_FLUSH
            if not self._dispatch_until_drained(lambda: deadline):
                logger.error("Some outcomes could not be written. Their runs will be marked lost.")

    def _dispatch_until_drained(self, deadline: Callable[[], Micros]) -> bool:
        dispatcher = self.engine.dispatcher
        while True:
            wait, left = dispatcher.step(), deadline() - self._clock.monotonic()
            if dispatcher.drained or left <= 0:
                return dispatcher.drained
            self._sleep(min(wait, left))

    def _repeat(self, step: Callable[[], Micros], done: Event) -> None:
        with self._storage.engine_thread():
            wait: Micros = 0
            while not done.wait(wait / SECOND):
                try:
                    wait = step()
                except Exception:
                    logger.debug("A heartbeat failed.", exc_info=True)  # the dispatcher reports outages
                    self._storage.recover()
                    wait = SECOND // 10

    def _sleep(self, span: Micros) -> None:
        # Capped, since monotonic time stands still while the machine is suspended.
        with suppress(Empty):
            self._wakeups.get(span > 0, min(span, SECOND) / SECOND)
        for _ in range(self._wakeups.qsize()):
            self._wakeups.get()

    def _wake(self) -> None:
        self._wakeups.put(None)

    def _poll_now(self) -> None:
        self.engine.dispatcher.poller.requested = True
        self._wake()

    def _make_executor(self, kind: str, reporter: Reporter) -> Executor:
        executor_class = import_string(f"django_tickwheel.executors.{_EXECUTORS[kind]}")
        pooled = kind in ("thread", "process")
        executor: Executor = executor_class(reporter, *([self._storage.config.workers] if pooled else []))
        return executor


def _spawn(name: str, target: Callable[[], None]) -> Thread:
    thread = Thread(target=target, name=f"tickwheel-{name}", daemon=True)
    thread.start()
    return thread
