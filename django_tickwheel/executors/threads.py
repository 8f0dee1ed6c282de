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
from django_tickwheel.executors.pool import Habit, Pool
from django_tickwheel.instants import SECOND


class ThreadExecutor(Pool):
    thread_name = "tickwheel-worker"

    def __init__(
        self, reporter: Reporter, slots: int, reserved: int = 0, queue: CallQueue | None = None
    ) -> None:
        super().__init__(reporter, slots, reserved, queue)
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
    def _equip(self) -> Iterator[Callable[[Call, Habit], None]]:
        reporter = self._reporter

        def serve(call: Call, habit: Habit) -> None:
            if not begin(call, reporter):
                return
            if habit.is_known_to_compute:  # Asking the system again would cost as much as a quick function.
                end(call, habit, clean_start.call(call), 0)
            else:
                cpu_before = thread_time()
                end(call, habit, clean_start.call(call), thread_time() - cpu_before)

        def end(call: Call, habit: Habit, outcome: Outcome, cpu_seconds: float) -> None:
            started_at, now = call.started_at or 0, reporter.clock.now()
            habit.learn((now - started_at) / SECOND, cpu_seconds)
            call.slot_time = self._timer.measure(started_at, now, self.slots)
            reporter.ended(call, outcome)

        with closing(CleanStart(reporter.clock, self._is_alone)) as clean_start:
            yield serve
