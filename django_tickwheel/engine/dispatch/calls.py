"""Turns claimed runs into calls: reads what they are to be called with, and says how soon they must start."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache

from django_tickwheel.conf import QueueRules
from django_tickwheel.engine.clock import LONG_AGO, Clock, Monotonic
from django_tickwheel.engine.dispatch.admission import Admitted
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.engine.executor import Call, Details
from django_tickwheel.engine.jobs import job_definition
from django_tickwheel.engine.run import FAILED, Outcome, Payload, Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import registry
from django_tickwheel.instants import MILLISECOND, SECOND, Micros
from django_tickwheel.language import gettext_noop

# A run that has not started this long after its claim is handed back, to be claimed afresh. It is long
# enough for a worker process to start, and leaves `LOST_AFTER` time to spare.
_LIFETIME: Micros = SECOND
_SHORTEST_LIFETIME: Micros = 100 * MILLISECOND
_BUSY_FOR: Micros = 10 * SECOND


class ClaimLifetimes:
    """How long after its transaction began a claim may still be acted on."""

    def __init__(self, clock: Clock, lost_after: Micros) -> None:
        self._clock = clock
        self._lost_after = lost_after
        self._handed_back_at: dict[str, Monotonic] = {}  # The key is a queue.
        self._transaction_times = deque([0], maxlen=16)

    def note_transaction(self, took: Micros) -> None:
        self._transaction_times.append(took)

    def note_reports(self, reports: Sequence[Report]) -> None:
        for run, outcome in reports:
            if outcome is None:
                self._handed_back_at[run.group.queue] = self._clock.monotonic()

    @property
    def usual(self) -> Micros:
        return self._allowance + min(_LIFETIME, self._lost_after // 2)

    def under_rates(self, queues: Mapping[str, QueueRules]) -> dict[str, Micros]:
        """Short lifetimes for the queues with a rate, which counts a start at the end of its lifetime."""
        return {name: self._under_rate(name, rate.period) for name, (_, rate) in queues.items() if rate}

    def _under_rate(self, queue: str, period: Micros) -> Micros:
        if self._clock.since(self._handed_back_at.get(queue, LONG_AGO)) < _BUSY_FOR:
            return self.usual  # On a busy node a short claim might never get to start.
        return min(self.usual, self._allowance + max(_SHORTEST_LIFETIME, period // 10))

    @property
    def _allowance(self) -> Micros:
        # Where every transaction is slow, its usual time must not count against the claim.
        return min(*self._transaction_times, self._lost_after // 4)


def make_calls(
    storage: Storage,
    admitted: Sequence[Admitted],
    began: Monotonic,
    lifetime: Micros,
    shorter: Mapping[str, Micros],
) -> tuple[list[tuple[Run, Call]], list[Report]]:
    """Returns the calls, and a report for each damaged job. `shorter` has some queues' own lifetimes."""
    arguments = storage.tasks.arguments({task.id for _, task, _ in admitted if task and not task.arguments})
    payloads = storage.runs.payloads(
        [run.id for run, task, _ in admitted if not run.payload and (run.first_attempt_id or not task)]
    )
    calls, damaged, save_checkpoint = [], [], storage.runs.save_checkpoint
    for run, task, awaited in admitted:
        deadline = Monotonic(began + shorter.get(run.group.queue, lifetime))
        if task:
            given = task.arguments or arguments.get(task.id, "")
            call = Call(run.id, run.key, run.scheduled_for, run.attempt, task.function, given, deadline)
            call.definition, call.details = task.definition, task.details
            if run.first_attempt_id:
                checkpoint = (run.payload or payloads[run.id]).checkpoint
                call.details = task.details._replace(
                    first_attempt_id=run.first_attempt_id, checkpoint=checkpoint
                )
        else:
            try:
                call = job_call(run, run.payload or payloads[run.id], deadline)
            except InvalidTask as error:
                reason = gettext_noop("The job's row is damaged: %(damage)s") % {
                    "damage": " ".join(error.messages)
                }
                damaged.append(Report(run, Outcome(FAILED, None, storage.clock.now(), reason=reason)))
                continue
        call.store_checkpoint, call.awaited = save_checkpoint, awaited
        calls.append((run, call))
    return calls, damaged


def job_call(run: Run, payload: Payload, start_by: Monotonic) -> Call:
    """Make a job's call. Raises `InvalidTask` if its row is damaged or this node lacks its function."""
    function = registry.resolve_stored(run.group.function)
    arguments = f"[{payload.args or '[]'}, {payload.kwargs or '{}'}]"
    call = Call(run.id, run.key, run.scheduled_for, run.attempt, function, arguments, start_by)
    call.definition = job_definition(run.group, payload.options)
    if run.first_attempt_id or payload.meta or payload.checkpoint:
        call.details = Details(run.group.queue, True, payload.meta, run.first_attempt_id, payload.checkpoint)
    else:
        call.details = _plain_details(run.group.queue)
    return call


@cache
def _plain_details(queue: str) -> Details:
    """One `Details` for all plain jobs of a queue, as a shared one is much quicker to send to a worker."""
    return Details(queue, True)
