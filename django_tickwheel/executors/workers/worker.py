"""The process that calls functions: many at once on threads and an event loop, or one at a time."""

import atexit
import faulthandler
import os
import signal
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from time import monotonic
from typing import Any, NoReturn

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.executor import COROUTINE, THREAD, Call, Reporter
from django_tickwheel.engine.run import Outcome
from django_tickwheel.executors import capture, console, forks
from django_tickwheel.executors.calling import begin
from django_tickwheel.executors.clean_start import CleanStart, current_directory
from django_tickwheel.executors.context import active_call
from django_tickwheel.executors.coroutines import CoroutineExecutor
from django_tickwheel.executors.threads import ThreadExecutor
from django_tickwheel.executors.workers import pipes
from django_tickwheel.executors.workers.program_output import OutputPipes, ProgramOutput, has_left_programs
from django_tickwheel.executors.workers.relay import Relay, RelayedCall
from django_tickwheel.functions import Function, registry
from django_tickwheel.functions.commands import PREFIX
from django_tickwheel.functions.discovery import add_command, add_listed
from django_tickwheel.functions.secrets import secrets_of_call

# These signals ask the node to drain, and may be sent to all its processes. Its workers carry on.
NODE_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# At this signal a worker writes its stack and dies, even while a function holds the GIL.
STACK_SIGNAL = signal.SIGUSR2

# Threads that functions have left behind get this long to end when the worker does.
_THREAD_END_SECONDS = 2.0


def serve(ends: pipes.WorkerEnds, output_pipes: OutputPipes) -> NoReturn:
    """Run as a worker. An isolated one is given pipes to put in the place of its stdout and stderr."""
    forks.enter_worker([descriptor for descriptor in ends if descriptor != ends.guard_socket])
    _leave_signals_to_the_node()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, NODE_SIGNALS)
    os.set_blocking(ends.crash_text, False)
    faulthandler.enable(ends.crash_text, all_threads=False)
    if output_pipes:
        faulthandler.register(STACK_SIGNAL, ends.crash_text, all_threads=True, chain=True)
        _IsolatedWorker(ends, output_pipes).run()
    _SharedWorker(ends).run()


class _Worker:
    def __init__(self, ends: pipes.WorkerEnds) -> None:
        self._orders = ends.orders
        self._home = current_directory()
        self._consoles = console.decouple_standard_streams()
        self._relay = Relay(ends.reports)
        self._reporter = Reporter(Clock(), self._started, self._ended)
        self._queues = {
            THREAD: pipes.TicketedQueue(ends.thread_tickets),
            COROUTINE: pipes.TicketedQueue(ends.coroutine_tickets),
        }
        capture.install(self)

    def _read_orders(self) -> None:
        """Carry out the node's orders until it closes the pipe, which tells the worker to end."""
        handlers: dict[str, Callable[..., None]] = {
            pipes.DATABASE: partial(setattr, self._relay, "alias"),
            pipes.WARN: self._relay.warned.update,
            pipes.CALLS: self._take_calls,
            pipes.TAKEN_BACK: lambda kind, tickets: self._queues[kind].drop(tickets),
            pipes.LIMITS: self._set_limits,
            pipes.CANCEL: self._cancel,
            pipes.PING: self._answer,
        }
        decoder = pipes.Decoder()
        self._relay.send(pipes.READY)
        while data := os.read(self._orders, pipes.WIDE):
            for order, *details in decoder.feed(data):
                handlers[order](*details)

    def _take_calls(self, kind: str, clock_offset: int, modules: dict[str, str], rows: list[Any]) -> None:
        self._reporter.clock.offset = clock_offset
        functions = {
            path: registry.find(path) or _Unimported(path, module) for path, module in modules.items()
        }
        calls = []
        for ticket, run_id, key, scheduled_for, attempt, path, arguments, start_by, details in rows:
            call = RelayedCall(run_id, key, scheduled_for, attempt, functions[path], arguments, start_by)
            call.ticket, call.relay, call.details = ticket, self._relay, details
            calls.append(call)
        self._submit(kind, calls)

    def _submit(self, kind: str, calls: list[RelayedCall]) -> None:
        raise NotImplementedError

    def _set_limits(self, memory: int | None, *slots: int) -> None:
        self._relay.limit_memory(memory)

    def _cancel(self, ticket: int) -> None:
        """The node kills an isolated worker instead."""

    def _answer(self, kind: str) -> None:
        self._relay.send(pipes.PONG)

    def _started(self, call: Call) -> None:
        self._relay.started(call)

    def _ended(self, call: Call, outcome: Outcome | None) -> None:
        self._relay.ended(call, outcome)
        if not self._relay.running:
            signal.alarm(0)  # An alarm that a function has left set would kill a later run.

    def _exit(self) -> NoReturn:
        """End the process. The status is 1 if runs are cut off, so that the guard kills their programs."""
        cut_off, deadline = bool(self._relay.running), monotonic() + _THREAD_END_SECONDS
        try:
            for thread in [] if cut_off else threading.enumerate():
                if not thread.daemon and thread is not threading.main_thread():
                    thread.join(max(0, deadline - monotonic()))
            atexit._run_exitfuncs()
            console.drain_standard_streams()
        finally:
            os._exit(int(cut_off))


class _SharedWorker(_Worker):
    def __init__(self, ends: pipes.WorkerEnds) -> None:
        super().__init__(ends)
        self._threads = ThreadExecutor(self._reporter, self._home, 0, 0, self._queues[THREAD])
        self._coroutines: CoroutineExecutor | None = None
        self._cancelled_early: set[int] = set()  # These tickets' calls are about to start.

    def run(self) -> NoReturn:
        self._read_orders()
        if self._coroutines:
            self._coroutines.close()
        self._threads.close()
        self._exit()

    def _submit(self, kind: str, calls: list[RelayedCall]) -> None:
        assert self._coroutines, "The limits come first."
        (self._threads if kind == THREAD else self._coroutines).submit(calls)

    def _set_limits(self, memory: int | None, *slots: int) -> None:
        super()._set_limits(memory)
        threads, reserved, coroutines, sync_threads = slots
        self._threads.resize(threads, reserved)
        if self._coroutines is None:
            self._coroutines = CoroutineExecutor(
                self._reporter, self._home, coroutines, sync_threads, self._queues[COROUTINE]
            )

    def _started(self, call: Call) -> None:
        super()._started(call)
        if self._cancelled_early and isinstance(call, RelayedCall) and call.ticket in self._cancelled_early:
            self._cancel(call.ticket)

    def _cancel(self, ticket: int) -> None:
        self._cancelled_early.add(ticket)
        if call := self._relay.running.get(ticket):
            self._cancelled_early.discard(ticket)
            call.cancel_requested = True
            if self._coroutines:
                self._coroutines.cancel(call)

    def _answer(self, kind: str) -> None:
        """Answer a ping. The event loop answers for coroutines, as it alone may be blocked."""
        if kind == COROUTINE and self._coroutines:
            self._coroutines.call_soon(lambda: self._relay.send(pipes.PONG))
        else:
            super()._answer(kind)


class _IsolatedWorker(_Worker):
    """Calls functions on its main thread, where they may handle signals."""

    def __init__(self, ends: pipes.WorkerEnds, output_pipes: OutputPipes) -> None:
        super().__init__(ends)
        self._wakeups: SimpleQueue[bool] = SimpleQueue()
        self._is_retiring = False
        self._programs = ProgramOutput(output_pipes, self._consoles, self._keep_output)
        self._relay.before_write = self._programs.catch_up

    def run(self) -> NoReturn:
        threading.Thread(target=self._read_orders_and_end, name="tickwheel-orders", daemon=True).start()
        reporter, queue = self._reporter, self._queues[THREAD]
        with closing(CleanStart(reporter.clock, self._home, lambda: True)) as clean_start:
            while self._wakeups.get():
                while not self._is_retiring and (call := queue.take()):
                    if begin(call, reporter):
                        reporter.ended(call, clean_start.call(call))
        self._exit()

    def _read_orders_and_end(self) -> None:
        self._read_orders()
        self._wakeups.put(False)
        if self._relay.running:
            self._exit()

    def _submit(self, kind: str, calls: list[RelayedCall]) -> None:
        self._queues[THREAD].extend(calls)
        self._wakeups.put(True)

    def _ended(self, call: Call, outcome: Outcome | None) -> None:
        if has_left_programs():  # What they write would be kept as the output of the next run.
            self._is_retiring = True
            self._relay.send(pipes.RETIRE)
        self._programs.catch_up()
        if outcome:
            call.slot_time = outcome.finished_at - (outcome.started_at or 0)
        super()._ended(call, outcome)
        _leave_signals_to_the_node()  # The function may have set handlers of its own.

    def _keep_output(self, text: str) -> None:
        for call in list(self._relay.running.values()):
            call.add_output(text)


class _Unimported(Function):
    """A function that the node has come to know since the template was made. Its first run imports it."""

    def __init__(self, path: str, module: str) -> None:
        super().__init__(path, None)
        self.module = module

    def bind(self, arguments: str) -> Callable[[], Any]:
        function = find_function(self.path, self.module)
        if call := active_call.get():  # Only now can it tell which arguments are secret.
            call.known_secrets = secrets_of_call(function, arguments)
        return function.bind(arguments)


def find_function(path: str, module: str) -> Function:
    """Find a function that the node's registry has, importing its module if start-up has not."""
    if not registry.find(path):
        if module == "__main__":
            raise LookupError(f"{path} is defined in the main script. Move it to a module to isolate it.")
        import_module(module)
    if known := registry.find(path) or registry.find_imported_task(path):
        return known
    (add_command if path.startswith(PREFIX) else add_listed)(path)
    return registry.resolve(path)


def _leave_signals_to_the_node() -> None:
    # A handler, unlike SIG_IGN, is not passed on to the programs that a function starts.
    for number in NODE_SIGNALS:
        forks.handle_signal(number, lambda *_: None)
