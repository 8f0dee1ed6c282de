"""Runs plain functions on threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from time import thread_time

from django_tickwheel.engine.executor import Call, Reporter
from django_tickwheel.engine.run import Outcome
from django_tickwheel.executors import capture
from django_tickwheel.executors.call_queue import CallQueue, SlotTimer
from django_tickwheel.executors.calling import begin
from django_tickwheel.executors.clean_start import CleanStart
from django_tickwheel.executors.pool import CpuUse, Pool
from django_tickwheel.instants import SECOND


class ThreadExecutor(Pool):
    thread_name = "tickwheel-worker"

    def __init__(
        self, reporter: Reporter, home: bytes, slots: int, reserved: int = 0, queue: CallQueue | None = None
    ) -> None:
        super().__init__(reporter, slots, reserved, queue)
        self._home = home
        self._timer = SlotTimer()
        capture.install(self)

    def submit(self, calls: Sequence[Call]) -> None:
        if not self._closed:
            capture.renew(self)
        super().submit(calls)

    def close(self) -> None:
        super().close()
        capture.remove(self)

    @contextmanager
    def _set_up_thread(self) -> Iterator[Callable[[Call, CpuUse], None]]:
        reporter = self._reporter

        def serve(call: Call, cpu_use: CpuUse) -> None:
            if not begin(call, reporter):
                return
            if cpu_use.is_known_to_compute:  # Asking the system again would cost as much as a quick function.
                end(call, cpu_use, clean_start.call(call), 0)
            else:
                cpu_before = thread_time()
                end(call, cpu_use, clean_start.call(call), thread_time() - cpu_before)

        def end(call: Call, cpu_use: CpuUse, outcome: Outcome, cpu_seconds: float) -> None:
            started_at, now = call.started_at or 0, reporter.clock.now()
            cpu_use.learn((now - started_at) / SECOND, cpu_seconds)
            call.slot_time = self._timer.measure(started_at, now, self.slots)
            reporter.ended(call, outcome)

        with closing(CleanStart(reporter.clock, self._home, self._is_alone)) as clean_start:
            yield serve
