"""Runs plain functions on threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import Run
from django_tickwheel.executors import capture
from django_tickwheel.executors.connections import Upkeep
from django_tickwheel.executors.outcomes import begin, call_with_upkeep, end, end_unstarted, thread_context
from django_tickwheel.executors.pool import Pool, Worker


class ThreadExecutor(Pool):
    thread_name = "tickwheel-worker"

    def __init__(self, reporter: Reporter, workers: int) -> None:
        super().__init__(reporter, workers)
        capture.install(self)

    def submit(self, runs: Sequence[Run]) -> None:
        if not self._closed:
            capture.renew(self)
        super().submit(runs)

    def close(self) -> None:
        super().close()
        capture.remove(self)

    @contextmanager
    def _equip(self, worker: Worker) -> Iterator[Callable[[Run], None]]:
        reporter, context = self._reporter, thread_context()

        def serve(run: Run) -> None:
            if begin(run, reporter):
                worker.in_function = True
                call_with_upkeep(run, context, upkeep)
                worker.in_function = False
                end(run, reporter)
            else:
                end_unstarted(run, reporter)

        with closing(Upkeep()) as upkeep:
            yield serve
