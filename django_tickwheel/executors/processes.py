"""Runs functions in reusable child processes, which can be killed. A thread attends to each run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import FAILED, TIMED_OUT, Run
from django_tickwheel.executors import connections
from django_tickwheel.executors.isolation.child import EXIT_SECONDS, OUTCOME_FIELDS, Child, StartError
from django_tickwheel.executors.outcomes import begin, end, end_unstarted, set_cancelled
from django_tickwheel.executors.output import Output
from django_tickwheel.executors.pool import Pool, Worker
from django_tickwheel.instants import SECOND
from django_tickwheel.text import storable


class ProcessExecutor(Pool):
    thread_name = "tickwheel-attendant"

    def __init__(self, reporter: Reporter, workers: int) -> None:
        super().__init__(reporter, workers)
        self._children_lock = threading.Lock()
        self._spare: list[Child] = []  # the most recently used last
        self._taken: dict[Run, Child] = {}

    def cancel(self, run: Run) -> None:
        super().cancel(run)
        with self._children_lock:
            if child := self._taken.pop(run, None):
                child.kill()

    def close(self) -> None:
        with self._children_lock:
            self._closed = True
            for child in (*self._spare, *self._taken.values()):
                child.kill()
            self._taken.clear()
        super().close()
        self._retire(idle_for=0)

    @contextmanager
    def _equip(self, worker: Worker) -> Iterator[Callable[[Run], None]]:
        yield self._serve
        self._retire(idle_for=connections.IDLE_SECONDS)

    def _serve(self, run: Run) -> None:
        try:
            child = self._ready_child(run)
        except Exception as error:
            return self._fail_to_start(run, error)
        # A child is given back before its run is reported, so that the next run need not start another.
        if child is None or not begin(run, self._reporter):
            if child:
                self._give_back(run, child)
            return end_unstarted(run, self._reporter)
        if self._attend(run, child):
            self._give_back(run, child)
        end(run, self._reporter)
        self._retire(idle_for=connections.IDLE_SECONDS)

    def _ready_child(self, run: Run) -> Child | None:
        """One that can start the run at once. If none is ready in time, it gets ready for the next offer."""
        patience = (run.start_by - self._reporter.clock.monotonic()) / SECOND
        if patience < 0 or run.cancel_requested or self._closed:
            return None
        deadline, child = monotonic() + patience, self._take(run)
        try:
            child.load(run.task.function, max(deadline, monotonic() + 0.001))
        except TimeoutError:
            self._give_back(run, child)
            return None
        except StartError:
            self._discard(run, child)
            if run.cancel_requested or self._closed or child.loading != run.task.function.path:
                return None  # the failure is not this function's
            raise
        return child

    def _attend(self, run: Run, child: Child) -> bool:
        """Follow the run to its outcome, and say whether the child has survived it."""
        task = run.task
        child.send(
            "run", task.function.path, task.args, task.kwargs, run.key, run.scheduled_for, run.id, run.attempt
        )
        try:
            self._listen(run, child, None if task.timeout is None else monotonic() + task.timeout / SECOND)
            return True
        except TimeoutError:
            child.kill()
            try:  # its last words, which may be that it had finished after all
                self._listen(run, child, monotonic() + EXIT_SECONDS)
            except Exception:
                run.status = TIMED_OUT
                run.reason = f"Killed at its timeout of {(task.timeout or 0) / SECOND:g} s"
            self._discard(run, child)
        except Exception:  # it is gone, or has stopped making sense
            how = self._discard(run, child)
            if run.cancel_requested or self._closed:
                set_cancelled(run, "Cancelled" if run.cancel_requested else "Killed at shutdown")
            else:
                run.status, run.reason = FAILED, f"Its process {how}"
                run.error = f"{run.reason}."
        return False

    def _listen(self, run: Run, child: Child, deadline: float | None) -> None:
        while (message := child.channel.receive(deadline))[0] == "news":
            _, text, length, run.progress = message
            if length:
                run.capture = run.capture or Output()
                run.capture.write(text, length)
        for field, value in zip(OUTCOME_FIELDS, message[1:], strict=True):
            if value:
                setattr(run, field, value)

    def _fail_to_start(self, run: Run, error: Exception) -> None:
        run.started_at = self._reporter.clock.now()
        self._reporter.started(run)
        run.status, run.reason = FAILED, "Its process could not start"
        run.error = storable(f"{run.reason}.\n{error}")
        end(run, self._reporter)

    def _take(self, run: Run) -> Child:
        path = run.task.function.path
        while True:
            with self._children_lock:
                spare = reversed(self._spare)
                child = max(spare, key=lambda each: each.readiness(path), default=None)
                if child:
                    self._spare.remove(child)
            if child is None or child.loading == path or not child.has_died():  # `load` says why
                break
            child.end()
        child = child or Child()
        with self._children_lock:
            if self._closed:
                child.kill()
            else:
                self._taken[run] = child
        return child

    def _give_back(self, run: Run, child: Child) -> None:
        with self._children_lock:
            if self._taken.pop(run, None):  # or else it has been killed
                child.idle_since = monotonic()
                self._spare.append(child)
                return
        child.end()

    def _discard(self, run: Run, child: Child) -> str:
        with self._children_lock:
            self._taken.pop(run, None)
        return child.end()

    def _retire(self, idle_for: float) -> None:
        with self._children_lock:
            retiring = [child for child in self._spare if monotonic() - child.idle_since >= idle_for]
            del self._spare[: len(retiring)]
        for child in retiring:
            child.end()
