"""Drives a node on real threads, from joining the cluster to leaving it."""

import atexit
import logging
import os
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import TYPE_CHECKING

from django.db import DatabaseError

from django_tickwheel.engine.clock import LONG_AGO, Monotonic
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.node import Node
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.event_delivery import EventDelivery
from django_tickwheel.executors.choice import Executors
from django_tickwheel.green_threads import require_real_threads
from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.language import gettext_noop

if TYPE_CHECKING:
    from django_tickwheel.executors.workers.template import Template

logger = logging.getLogger("django_tickwheel")

_FINAL_FLUSH: Micros = 3 * SECOND
_CLOSE_SECONDS = 3.0

Observer = Callable[[Sequence[Run]], None]


class LiveNode:
    node: Node

    def __init__(
        self,
        storage: Storage,
        sender: object,
        observers: list[Observer],
        *,
        declares: bool,
        template: "Template | None" = None,
        queues: Collection[str] | None = None,
    ) -> None:
        """With a `template`, functions run in worker processes that are forked from it."""
        require_real_threads()
        self._storage = storage
        self._clock = storage.clock
        self._declares = declares
        self._queues = queues
        self._pid = os.getpid()
        self.executors = Executors(storage.config, template, storage.alias)
        self._delivery = EventDelivery()
        self._events = Events(sender, self._delivery.deliver)
        self._events.observers = observers
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._stop_by: Monotonic | None = None
        self._cut_off_reason = ""
        self._thread = Thread(target=self._run, name="tickwheel-dispatcher", daemon=True)
        self._joined: Future[None] = Future()
        self.stopped = Event()

    @property
    def asked_to_stop(self) -> bool:
        return self._stop_by is not None

    @property
    def stopping(self) -> bool:
        # A fork of the process has none of its threads.
        return self.asked_to_stop or self.stopped.is_set() or os.getpid() != self._pid

    def start(self) -> None:
        """Returns once the node has joined, or raises what kept it from joining."""
        self._thread.start()
        self._joined.result()
        atexit.register(self._exit)

    def stop(self, *, now: bool = False) -> None:
        """Ask the node to drain, or with `now` to cut its runs off. A signal handler may call this."""
        if now:
            self._cut_off_reason = gettext_noop("Its node was told to stop at once.")
            self._stop_by = LONG_AGO
        elif self._stop_by is None:
            self._cut_off_reason = gettext_noop(
                "Its node shut down, and it did not end within the shutdown grace."
            )
            self._stop_by = self._clock.after(self._storage.config.shutdown_grace)
        self._wake()

    def wait(self) -> None:
        self._thread.join()

    def _exit(self) -> None:
        self.stop()
        self.wait()

    def _run(self) -> None:
        storage = self._storage
        try:
            with storage.node_thread(quick=True):
                self.node = Node(
                    storage,
                    self._events,
                    self.executors.make,
                    self._wake,
                    declares=self._declares,
                    queues=self._queues,
                )
                wait_for_locks(storage, self.node.join, lambda: self.asked_to_stop)
                self.node.announce("scheduler_started", "started")
                self._joined.set_result(None)
                self._serve()
        except BaseException as error:
            if self._joined.done():
                logger.critical("The scheduler has stopped on an error.", exc_info=True)
            else:
                self._joined.set_exception(error)
        finally:
            self._events.sum_up_floods()
            self._delivery.close(_CLOSE_SECONDS)
            atexit.unregister(self._exit)
            self.stopped.set()

    def _serve(self) -> None:
        node, done, batches = self.node, Event(), SimpleQueue[bool]()
        helpers = [
            _spawn("heartbeat", lambda: self._repeat(node.heartbeat_step, done, quick=True)),
            _spawn("maintenance", lambda: self._repeat(node.maintenance.step, done, quick=False)),
            _spawn("listener", lambda: self._storage.listen(node.poll_now, done)),
        ]
        if self._storage.has_many_writers:
            node.bulk_recorder.wake = lambda: batches.put(True)
            helpers.append(_spawn("recorder", lambda: self._record_in_bulk(batches)))
        try:
            while self._stop_by is None:
                self._sleep(node.dispatcher.step())
            self._drain()
        finally:
            node.capacity.close()
            done.set()  # The heartbeat stops last, so that nobody takes a draining node for dead.
            batches.put(False)
            for helper in helpers:
                helper.join(_CLOSE_SECONDS)
        try:
            self._mail_last_alerts()
            node.leave()
            node.announce("scheduler_shutdown", "shut down")
        except Exception as error:
            logger.warning("The node could not sign off; the others will find it silent: %s", error)

    def _mail_last_alerts(self) -> None:
        """Mail what is unsent, as this may be the last node. What cannot be sent now stays stored."""
        deadline, mailer = self._clock.after(_FINAL_FLUSH), self.node.mailer
        for _ in range(2):  # A mail may be on its way already, without the latest alerts.
            while mailer.step(last_chance=True) and self._clock.monotonic() < deadline:
                time.sleep(0.02)

    def _drain(self) -> None:
        self.node.dispatcher.draining = True
        if not self._dispatch_until_drained(lambda: self._stop_by or LONG_AGO):
            self.node.dispatcher.cut_off(self._cut_off_reason)
            self.node.capacity.close()  # The runs are killed before their slots are freed.
            deadline = self._clock.after(_FINAL_FLUSH)
            if not self._dispatch_until_drained(lambda: deadline):
                logger.error("Some outcomes could not be written. Their runs will be marked lost.")

    def _dispatch_until_drained(self, deadline: Callable[[], Monotonic]) -> bool:
        dispatcher = self.node.dispatcher
        while True:
            wait, left = dispatcher.step(), self._clock.until(deadline())
            if dispatcher.drained or left <= 0:
                return dispatcher.drained
            self._sleep(min(wait, left))

    def _repeat(self, step: Callable[[], Micros], done: Event, *, quick: bool) -> None:
        with self._storage.node_thread(quick=quick):
            wait: Micros = 0
            while not done.wait(wait / SECOND):
                try:
                    wait = step()
                except Exception:
                    # Maintenance catches its own errors. The dispatch loop reports this one if it lasts.
                    logger.debug("A heartbeat failed.", exc_info=True)
                    self._storage.recover()
                    wait = SECOND // 10

    def _record_in_bulk(self, batches: SimpleQueue[bool]) -> None:
        with self._storage.node_thread(quick=True):
            while batches.get():
                self.node.bulk_recorder.step()

    def _sleep(self, span: Micros) -> None:
        # The sleep is capped, since monotonic time stands still while the machine is suspended.
        with suppress(Empty):
            self._wakeups.get(span > 0, min(span, SECOND) / SECOND)
        for _ in range(self._wakeups.qsize()):
            self._wakeups.get()

    def _wake(self) -> None:
        self._wakeups.put(None)


def wait_for_locks(storage: Storage, attempt: Callable[[], None], give_up: Callable[[], bool]) -> None:
    """Try until no other process is in the way. On SQLite any writer is, for as long as it likes."""
    faults = FaultLog(storage.clock, "The scheduler is waiting to start", "The scheduler can start now.")
    while True:
        try:
            attempt()
            return faults.succeeded()
        except DatabaseError as error:
            if not storage.is_lock_timeout(error) or give_up():
                raise
            faults.failed(str(error))
            storage.recover()
            time.sleep(0.2)


def _spawn(name: str, target: Callable[[], None]) -> Thread:
    thread = Thread(target=target, name=f"tickwheel-{name}", daemon=True)
    thread.start()
    return thread
