"""Sends runs from a few threads. A run needs one only until it is sent; then the follower has it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import FAILED, Run
from django_tickwheel.executors.connections import Upkeep
from django_tickwheel.executors.handoff.follower import Follower, conclude
from django_tickwheel.executors.handoff.remote import News, NotSent, Receipt, Remote, describe
from django_tickwheel.executors.outcomes import begin, end_unstarted, set_raised, thread_context
from django_tickwheel.executors.pool import Pool, Worker
from django_tickwheel.functions.routing import read_routing
from django_tickwheel.instants import MILLISECOND, Micros

_BATCH_TIME: Micros = 20 * MILLISECOND


class HandoffExecutor(Pool):
    thread_name = "tickwheel-sender"
    senders: int

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter, self.senders)
        self._follower = Follower(reporter, self._open_remote)

    @abstractmethod
    def _open_remote(self) -> Remote: ...

    def follow(self, runs: Sequence[Run]) -> None:
        for run in runs:
            try:
                options = _options_of(run)
            except ValueError:  # edited past validation since it was sent
                options = {}
            self._follower.add(run, options)

    def close(self) -> None:
        super().close()
        self._follower.close()

    @contextmanager
    def _equip(self, worker: Worker) -> Iterator[Callable[[Run], None]]:
        context = thread_context()

        def serve(run: Run) -> None:
            worker.in_function = True  # an eager engine calls it in this very thread
            upkeep.before()
            context.copy().run(self._send_batch, remote, run)
            upkeep.after()
            worker.in_function = False

        with closing(Upkeep()) as upkeep, closing(self._open_remote()) as remote:
            yield serve

    def _send_batch(self, remote: Remote, first: Run) -> None:
        sent = [each for run in self._batch(remote, first) if (each := self._send(remote, run))]
        try:
            remote.flush()
        except BaseException as error:
            for run, _, _ in sent:
                self._fail(remote, run, error)
            return
        for run, options, (remote_id, news) in sent:
            run.remote_id = remote_id
            if news is None:
                self._follower.add(run, options)
            else:
                conclude(run, news, run.started_at or 0, self._reporter)

    def _batch(self, remote: Remote, run: Run) -> Iterator[Run]:
        """That run, and those waiting behind it that can share its round trip."""
        clock = self._reporter.clock
        closes_at = clock.monotonic() + _BATCH_TIME
        yield run
        while clock.monotonic() < closes_at:
            try:
                run = self._queue.popleft()
            except IndexError:
                return
            if not remote.can_add(run):
                self._queue.appendleft(run)
                return
            yield run

    def _send(self, remote: Remote, run: Run) -> tuple[Run, dict[str, Any], Receipt] | None:
        if not begin(run, self._reporter):
            end_unstarted(run, self._reporter)
            return None
        try:
            options = _options_of(run)
            receipt = remote.send(run, options)
        except BaseException as error:
            self._fail(remote, run, error)
            return None
        self._reporter.handed_off(run)  # now, as the rest of its batch is no part of what it costs
        return run, options, receipt

    def _fail(self, remote: Remote, run: Run, error: BaseException) -> None:
        reason = f"Could not be sent to {remote.name}. {describe(error)}"
        if isinstance(error, NotSent):
            reason, error = str(error), error.__cause__ or error
        set_raised(run, error)
        conclude(run, News(FAILED, reason, error=run.error), run.started_at or 0, self._reporter)


def _options_of(run: Run) -> dict[str, Any]:
    return read_routing(run.task.function.runs_on, run.task.definition.routing)
