"""The runs that this node has claimed, from the claim until their outcome is written."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter

from django_tickwheel.engine.clock import Clock
from django_tickwheel.engine.dispatch.lanes import SLICE, Lane, Lanes
from django_tickwheel.engine.run import CANCELLED, LOST, QUEUED, RUNNING, SENT, Run
from django_tickwheel.instants import Micros

_ready_at = attrgetter("ready_at")


class Workload:
    def __init__(self, clock: Clock, lanes: Lanes, tick: Micros, wake: Callable[[], None]) -> None:
        self._clock = clock
        self._lanes = lanes
        self._tick = tick
        self._wake = wake
        self._wake_wanted = True

        self.claimed: dict[int, Run] = {}  # until written
        self._held: list[Run] = []  # claimed ahead of their time, in order
        self._launched: deque[tuple[Micros, list[Run]]] = deque()  # batches not yet checked on
        self._launched_at: Micros = 0
        self._ended: deque[Run] = deque()  # this and the next are all that other threads write
        self._handed_off: deque[tuple[Run, Micros]] = deque()
        self.unwritten: list[Run] = []
        self.unwritten_since: Micros = 0  # every outcome before this is written
        self.collected_at: Micros = clock.now()

    @property
    def under_way(self) -> int:
        return max(0, len(self.claimed) - len(self.unwritten))

    def end(self, run: Run) -> None:
        """Executors report here, from any thread."""
        self._ended.append(run)
        if self._wake_wanted:
            self._wake_wanted = False
            self._wake()

    def hand_off(self, run: Run) -> None:
        """Only sending it took a slot, so that is what sets its function's pace."""
        self._handed_off.append((run, self._clock.now()))
        if self._wake_wanted:
            self._wake_wanted = False
            self._wake()

    def collect(self) -> None:
        """Free the room of the runs that have ended, and line up their outcomes."""
        ended, unwritten = self._ended, self.unwritten
        self.collected_at = self._clock.now()
        if not unwritten:
            self.unwritten_since = self.collected_at
        count = len(ended)  # first, as a run is handed off before it ends
        for _ in range(len(self._handed_off)):
            run, sent_at = self._handed_off.popleft()
            run.task.lane.release(run, sent_at)
        for _ in range(count):
            run = ended.popleft()
            if run.cost:
                run.task.lane.release(run, run.finished_at)
            unwritten.append(run)

    def wake_on_outcome(self) -> bool:
        """Ask to be woken by the next outcome. True if one is there already."""
        self._wake_wanted = True
        return bool(self._ended or self._handed_off)

    def current(self, outcomes: list[Run], node: str) -> list[Run]:
        """Leaves out hand-backs that were written by a commit that raised, of runs since claimed again."""
        claimed = self.claimed
        return [run for run in outcomes if claimed.get(run.id) is run or run.node != node]

    def written(self, outcomes: list[Run], postponed: Collection[Run]) -> None:
        del self.unwritten[: len(outcomes)]
        if not self.unwritten:
            self.unwritten_since = self.collected_at
        claimed = self.claimed
        for run in outcomes:
            if claimed.get(run.id) is run and run not in postponed:
                del claimed[run.id]

    def take(self, runs: list[Run], start_by: Micros) -> None:
        claimed = self.claimed
        for run in runs:
            run.start_by, run.started_at, run.claimed_here = start_by, None, True
            claimed[run.id] = run
        self._held += runs
        self._held.sort(key=_ready_at)

    def launch(self) -> None:
        """Give executors the claimed runs whose time has come."""
        now, monotonic = self._clock.now(), self._clock.monotonic()
        if self._held and (count := bisect_right(self._held, now, key=_ready_at)):
            runs, self._held = self._held[:count], self._held[count:]
            self._launched.append((monotonic, runs))
            self._launched_at = now
            if len(self._lanes.by_kind) == 1:
                runs[0].task.lane.executor.submit(runs)
            else:
                by_lane: dict[Lane, list[Run]] = {}
                for run in runs:
                    by_lane.setdefault(run.task.lane, []).append(run)
                for lane, share in by_lane.items():
                    lane.executor.submit(share)
        if self._held and self._held[0].start_by < monotonic:  # the clock stepped back
            self.hand_back_held()

    def review(self) -> None:
        """Correct for runs that are slower than their function's pace, or still have no worker."""
        monotonic, unstarted = self._clock.monotonic(), []
        while self._launched and self._launched[0][0] + SLICE <= monotonic:
            for run in self._launched.popleft()[1]:
                if run.status != RUNNING:
                    continue
                if run.started_at is None:
                    unstarted.append(run)
                elif 0 < run.cost < SLICE:
                    run.task.lane.room -= SLICE - run.cost
                    run.cost = SLICE
                    run.task.pace.observe(SLICE)
        if unstarted:
            self._launched.append((monotonic, unstarted))
            for lane in self._lanes.by_kind.values():
                lane.executor.hand_back_stale()

    def hand_back_held(self) -> None:
        held, self._held = self._held, []
        for run in held:
            run.status = QUEUED
            self.end(run)

    def release_remote(self) -> None:
        """Leave the runs that are on another engine for the next node to follow."""
        for run in list(self.claimed.values()):
            if run.remote_id and run.claimed_here and run.status == RUNNING:
                released = self.claimed[run.id] = run.copy()
                self.end(released)

    def follow(self, runs: list[Run]) -> None:
        for run in runs:
            self.claimed[run.id], run.claimed_here = run, True
            run.task.lane.executor.follow([run])

    def cut_off(self, reason: str) -> None:
        """Give up on the runs under way. Whatever their executors report from now on is ignored."""
        self.hand_back_held()
        self.collect()
        self._ended, collected = deque(maxlen=0), set(self.unwritten)
        for run in list(self.claimed.values()):
            if run.status == RUNNING and run.claimed_here:
                run.start_by, status = 0, SENT if run.remote_id else LOST
                lost = self.claimed[run.id] = run.copy().close(status, reason, self._clock.now())
                lost.output, lost.progress = "" if run.capture is None else str(run.capture), run.progress
                self.unwritten.append(lost)
            elif run not in collected:
                self.unwritten.append(run)

    def cancel(self, ids: Iterable[int]) -> None:
        for run_id in ids:
            run = self.claimed.get(run_id)
            if run is None or run.cancel_requested or run.status != RUNNING or not run.claimed_here:
                continue
            run.cancel_requested = True
            if run in self._held:
                self._held.remove(run)
                self.end(run.close(CANCELLED, "Cancelled before it started.", self._clock.now()))
            else:
                run.task.lane.executor.cancel(run)

    def next_wake(self) -> Micros | None:
        times = []
        if self._held:
            times.append(max(self._held[0].ready_at, min(self._launched_at, self._clock.now()) + self._tick))
        if self._launched:
            times.append(self._launched[0][0] + SLICE + self._clock.offset)
        return min(times, default=None)
