"""The runs that this node has claimed, from the claim until their outcomes are written."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from operator import attrgetter
from sys import maxsize
from typing import NamedTuple

from django_tickwheel.engine.clock import Clock, Monotonic
from django_tickwheel.engine.dispatch.capacity import FunctionLoad
from django_tickwheel.engine.executor import FULL_SLOT, Call, Executor
from django_tickwheel.engine.run import LOST, SENT, SUCCEEDED, Outcome, Retry, Run
from django_tickwheel.instants import Micros


class Report(NamedTuple):
    """What there is to record about a claim. It has no outcome if the function never started."""

    run: Run  # This is the run as it was claimed.
    outcome: Outcome | None

    @property
    def is_routine(self) -> bool:
        return self.run.routine and self.outcome is not None and self.outcome.status == SUCCEEDED


class _Claim:
    __slots__ = ("call", "has_slot", "load", "long", "ready_at", "run")

    def __init__(self, run: Run, call: Call, load: FunctionLoad, has_slot: bool) -> None:
        self.run = run
        self.ready_at = run.ready_at
        self.call = call
        self.load = load
        self.has_slot = has_slot  # A run that has ended, or has been sent away, has none.
        self.long = False


_ready_at = attrgetter("ready_at")
_priority = attrgetter("run.group.priority")
_run_id = attrgetter("run.id")


class Claims:
    """Executors call `ended` and `handed_off` from any thread. All else belongs to the dispatch loop."""

    def __init__(self, clock: Clock, tick: Micros, wake: Callable[[], None]) -> None:
        self._clock = clock
        self._tick = tick
        self._wake = wake
        self._wake_after: Micros = 0  # The loop is woken once runs have freed this much room.
        self._under_way: dict[int, _Claim] = {}
        self._early: list[_Claim] = []  # These claims wait for their instants, earliest first.
        # `review` has yet to look at these batches. They hold ids, so that an ended run is freed at once.
        self._submitted: deque[tuple[Monotonic, list[int]]] = deque()
        self._submitted_at: Micros = 0
        self._ended: deque[tuple[Call, Outcome | None]] = deque()
        self._handed_off: deque[Call] = deque()

    def __len__(self) -> int:
        return len(self._under_way)

    def __contains__(self, run_id: object) -> bool:
        return run_id in self._under_way

    def ids(self) -> list[int]:
        return list(self._under_way)

    def calls(self) -> list[Call]:
        """The calls of all claims. Any thread may ask."""
        return [claim.call for claim in list(self._under_way.values())]

    def under_way(self) -> list[tuple[Run, Call]]:
        """The runs and calls of all claims. Any thread may ask."""
        return [(claim.run, claim.call) for claim in list(self._under_way.values())]

    def early_runs(self) -> list[Run]:
        return [claim.run for claim in self._early]

    def call_under_way(self, run_id: int) -> Call | None:
        claim = self._under_way.get(run_id)
        return claim.call if claim else None

    def ended(self, call: Call, outcome: Outcome | None) -> None:
        self._ended.append((call, outcome))
        self._wake_after -= call.expected_time
        if self._wake_after <= 0 or outcome is None or outcome.status != SUCCEEDED:
            self._wake_once()

    def handed_off(self, call: Call) -> None:
        self._handed_off.append(call)
        self._wake_after -= call.expected_time
        if self._wake_after <= 0:
            self._wake_once()

    def wake_on_report(self, time_to_free: Micros) -> bool:
        """Ask to be woken when reports have freed that much room. True if they may have already."""
        self._wake_after = time_to_free
        return bool(self._ended or self._handed_off)

    def add(self, run: Run, call: Call, load: FunctionLoad) -> None:
        call.expected_time = load.expected_time
        load.take(load.expected_time)
        claim = self._under_way[run.id] = _Claim(run, call, load, has_slot=True)
        self._early.append(claim)

    def follow(self, run: Run, call: Call, load: FunctionLoad) -> None:
        """Take over a run that another node sent to Celery or django.tasks."""
        self._under_way[run.id] = _Claim(run, call, load, has_slot=False)
        load.shared.executor.follow([call])

    def mark_awaited(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if claim := self._under_way.get(run.id):
                claim.call.awaited, claim.run.routine = True, False

    def submit_due(self) -> None:
        """Give the executors the claimed runs whose time has come."""
        if not self._early:
            return
        now = self._clock.now()
        self._early.sort(key=_ready_at)
        if count := bisect_right(self._early, now, key=_ready_at):
            due, self._early = self._early[:count], self._early[count:]
            due.sort(key=_priority, reverse=True)
            self._submitted.append((self._clock.monotonic(), list(map(_run_id, due))))
            self._submitted_at = now
            for executor, calls in _by_executor(due).items():
                executor.submit(calls)
        if self._early and self._early[0].ready_at > now + FULL_SLOT:  # The clock has stepped back.
            self.hand_back_early()

    def review(self) -> None:
        """Correct for runs that take longer than expected, and take back those that cannot start."""
        monotonic, now = self._clock.monotonic(), self._clock.now()
        again = []
        while self._submitted and self._submitted[0][0] + FULL_SLOT <= monotonic:
            for claim in filter(None, map(self._under_way.get, self._submitted.popleft()[1])):
                if claim.long or not claim.has_slot:
                    continue
                if claim.call.started_at is not None and abs(now - claim.call.started_at) >= FULL_SLOT:
                    claim.long = True
                    claim.load.take_whole_slot(claim.call)
                else:
                    again.append(claim)
        if not again:
            return
        self._submitted.append((monotonic, list(dict.fromkeys(map(_run_id, again)))))
        cannot_start = [
            claim
            for claim in again
            if claim.call.started_at is None
            and (claim.load.shared.is_full_of_long_runs or claim.call.start_by < monotonic)
        ]
        for executor, calls in _by_executor(cannot_start).items():
            executor.withdraw(calls)

    def collect(self) -> tuple[list[Report], bool]:
        """Free the room of the runs that have ended. Also says whether something waits for one of them."""
        under_way, ended, reports, awaited = self._under_way, self._ended, [], False
        count = len(ended)  # This is read first, as a run is handed off before it ends.
        for _ in range(len(self._handed_off)):
            call = self._handed_off.popleft()
            if (claim := under_way.get(call.id)) and claim.call is call:
                _release(claim, started=True)
        for _ in range(count):
            call, outcome = ended.popleft()
            if (claim := under_way.get(call.id)) and claim.call is call:
                del under_way[call.id]
                _release(claim, started=outcome is not None)
                reports.append(Report(claim.run, outcome))
                # What waits for this run could not start anyway while the executor is full.
                awaited = awaited or (call.awaited and claim.load.shared.is_half_free)
                awaited = awaited or outcome is None or outcome.status != SUCCEEDED
        return reports, awaited

    def cancel(self, ids: Iterable[int]) -> None:
        for run_id in ids:
            claim = self._under_way.get(run_id)
            if claim is None or claim.call.cancel_requested:
                continue
            claim.call.cancel_requested = True
            if claim in self._early:
                self._early.remove(claim)
                self.ended(claim.call, None)
            else:
                claim.load.shared.executor.cancel(claim.call)

    def warn(self, but: Container[int] = ()) -> None:
        """Tell the functions that they should come to an end."""
        claims = [claim for i, claim in self._under_way.items() if not (claim.call.stopping or i in but)]
        for executor, calls in _by_executor(claims).items():
            for call in calls:
                call.stopping = True
            executor.warn(calls)

    def hand_back_early(self) -> None:
        early, self._early = self._early, []
        for claim in early:
            self.ended(claim.call, None)

    def forget(self, calls: Iterable[Call]) -> None:
        """Drop the claims of these calls. Whatever their executors report from now on is ignored."""
        for call in calls:
            _release(self._under_way.pop(call.id), started=False)

    def withdraw_unstarted(self) -> None:
        self.hand_back_early()
        waiting = [claim for claim in self._under_way.values() if claim.call.started_at is None]
        for executor, calls in _by_executor(waiting).items():
            executor.withdraw(calls)

    def cut_off(self, reason: str) -> list[Report]:
        """Give up on the runs under way."""
        now = self._clock.now()
        reports = []
        for claim in self._under_way.values():
            sent = claim.call.remote_id
            outcome = claim.call.outcome(SENT if sent else LOST, now, reason)
            reports.append(Report(claim.run, outcome if sent else outcome._replace(retry=Retry.FREE)))
        self.forget(self.calls())
        return reports

    def time_until_next(self) -> Micros | None:
        times, now = [], self._clock.now()
        if self._early:
            # Runs that are due within one tick of each other are submitted together.
            times.append(max(self._early[0].ready_at, min(self._submitted_at, now) + self._tick) - now)
        if self._submitted:
            times.append(self._clock.until(self._submitted[0][0]) + FULL_SLOT)
        return min(times, default=None)

    def _wake_once(self) -> None:
        self._wake_after = maxsize
        self._wake()


def _release(claim: _Claim, *, started: bool) -> None:
    if claim.has_slot:
        claim.has_slot = False
        claim.load.release(claim.call, long=claim.long)
        if started and not claim.long:
            claim.load.learn(claim.call.slot_time)


def _by_executor(claims: list[_Claim]) -> dict[Executor, list[Call]]:
    calls: dict[Executor, list[Call]] = defaultdict(list)
    for claim in claims:
        calls[claim.load.shared.executor].append(claim.call)
    return calls
