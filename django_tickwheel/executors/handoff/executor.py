"""Sends runs from a few threads. A run needs one only until it is sent; then the follower has it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from django_tickwheel.engine.executor import Call, Reporter
from django_tickwheel.engine.middleware import in_force
from django_tickwheel.engine.run import FAILED
from django_tickwheel.executors.call_queue import SlotTimer
from django_tickwheel.executors.calling import begin, raised
from django_tickwheel.executors.clean_start import thread_context
from django_tickwheel.executors.connections import ThreadConnections
from django_tickwheel.executors.context import CurrentRun
from django_tickwheel.executors.control import GiveUp
from django_tickwheel.executors.handoff.follower import Follower, conclude
from django_tickwheel.executors.handoff.remote import NotSent, Receipt, Remote, RemoteStatus, with_cause
from django_tickwheel.executors.pool import CpuUse, Pool
from django_tickwheel.executors.tracebacks import traceback_text
from django_tickwheel.functions.routing import read_routing
from django_tickwheel.instants import MILLISECOND, Micros
from django_tickwheel.language import gettext_noop

_BATCH_TIME: Micros = 20 * MILLISECOND


class HandoffExecutor(Pool):
    thread_name = "tickwheel-sender"
    senders: int

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter, self.senders)
        self._follower = Follower(reporter, self._open_remote)
        self._timer = SlotTimer()

    @abstractmethod
    def _open_remote(self) -> Remote: ...

    def follow(self, calls: Sequence[Call]) -> None:
        for call in calls:
            try:
                options = _options_of(call)
            except ValueError:  # Its routing has been changed by SQL since it was sent.
                options = {}
            self._follower.add(call, options)

    def close(self) -> None:
        super().close()
        self._follower.close()

    @contextmanager
    def _set_up_thread(self) -> Iterator[Callable[[Call, CpuUse], None]]:
        context = thread_context()

        def serve(call: Call, cpu_use: CpuUse) -> None:
            own.before()
            context.copy().run(self._send_batch, remote, call)
            own.after()

        with closing(ThreadConnections()) as own, closing(self._open_remote()) as remote:
            yield serve

    def _send_batch(self, remote: Remote, first: Call) -> None:
        sent = [each for call in self._batch(remote, first) if (each := self._send(remote, call))]
        try:
            failures = remote.flush()
        except BaseException as error:
            for call, _, _ in sent:
                self._fail(remote, call, error)
            return
        for call, options, (remote_id, outcome) in sent:
            if remote_id in failures:
                self._fail(remote, call, failures[remote_id])
                continue
            call.remote_id = remote_id
            if outcome is None:
                self._follower.add(call, options)
            else:
                conclude(call, outcome, call.started_at or 0, self._reporter)

    def _batch(self, remote: Remote, first: Call) -> Iterator[Call]:
        """The first call, and the calls waiting behind it that can share its round trip."""
        clock = self._reporter.clock
        closes_at = clock.after(_BATCH_TIME)
        yield first
        while clock.monotonic() < closes_at and (call := self._queue.peek()) and remote.can_add(call):
            if self._queue.remove(call):
                yield call

    def _send(self, remote: Remote, call: Call) -> tuple[Call, dict[str, Any], Receipt] | None:
        if not begin(call, self._reporter):
            return None
        try:
            options = _options_of(call)
            with ExitStack() as stack:
                for each in in_force():
                    if getattr(each, "wraps_sends", False):
                        stack.enter_context(each.around(CurrentRun(call)))
                receipt = remote.send(call, options)
        except GiveUp as error:
            self._reporter.ended(call, raised(call, error, self._reporter.clock))
            return None
        except BaseException as error:
            self._fail(remote, call, error)
            return None
        # It is timed now, as the rest of its batch is no part of what it costs.
        call.slot_time = self._timer.measure(call.started_at or 0, self._reporter.clock.now(), self.slots)
        self._reporter.handed_off(call)
        return call, options, receipt

    def _fail(self, remote: Remote, call: Call, error: BaseException) -> None:
        reason = with_cause(gettext_noop("Could not be sent to %(engine)s.") % {"engine": remote.name}, error)
        if isinstance(error, NotSent):
            reason, error = str(error), error.__cause__ or error
        failure = RemoteStatus(FAILED, reason, error=traceback_text(error))
        conclude(call, failure, call.started_at or 0, self._reporter)


def _options_of(call: Call) -> dict[str, Any]:
    return read_routing(call.function.runs_on, call.definition.routing)
