"""Sends runs from a few threads. A run needs one only until it is sent; then the follower has it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from django_tickwheel.engine.executor import Reporter
from django_tickwheel.engine.run import FAILED, Run
from django_tickwheel.executors.connections import Upkeep
from django_tickwheel.executors.handoff.follower import Follower, conclude
from django_tickwheel.executors.handoff.remote import News, NotSent, Remote, describe
from django_tickwheel.executors.outcomes import begin, end_unstarted, set_raised, thread_context
from django_tickwheel.executors.pool import Pool, Worker
from django_tickwheel.functions.routing import read_routing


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
            if not begin(run, self._reporter):
                end_unstarted(run, self._reporter)
                return
            worker.in_function = True  # an eager engine calls it in this very thread
            upkeep.before()
            context.copy().run(self._send, remote, run)
            upkeep.after()
            worker.in_function = False

        with closing(Upkeep()) as upkeep, closing(self._open_remote()) as remote:
            yield serve

    def _send(self, remote: Remote, run: Run) -> None:
        try:
            options = _options_of(run)
            run.remote_id, news = remote.send(run, options)
        except NotSent as refusal:
            news = _failure(run, str(refusal), refusal.__cause__ or refusal)
        except BaseException as error:
            news = _failure(run, f"Could not be sent to {remote.name}. {describe(error)}", error)
        if news is None:
            self._reporter.handed_off(run)
            self._follower.add(run, options)
        else:
            conclude(run, news, run.started_at or 0, self._reporter)


def _failure(run: Run, reason: str, error: BaseException) -> News:
    set_raised(run, error)
    return News(FAILED, reason, error=run.error)


def _options_of(run: Run) -> dict[str, object]:
    return read_routing(run.job.function.runs_on, run.job.definition.routing)
