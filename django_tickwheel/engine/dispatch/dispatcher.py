"""The dispatch loop. Each pass finds what is due, then records, claims and schedules in one transaction."""

from collections import deque
from collections.abc import Callable, Iterable

from django.db import DataError, IntegrityError

from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.clock import LONG_AGO
from django_tickwheel.engine.dispatch import handover
from django_tickwheel.engine.dispatch.admission import Admission
from django_tickwheel.engine.dispatch.bulk_recorder import BulkRecorder
from django_tickwheel.engine.dispatch.calls import ClaimLifetimes, make_calls
from django_tickwheel.engine.dispatch.capacity import Capacity, Room
from django_tickwheel.engine.dispatch.claiming import Claiming
from django_tickwheel.engine.dispatch.claims import Claims, Report
from django_tickwheel.engine.dispatch.due_tasks import DueTasks
from django_tickwheel.engine.dispatch.gathering import Gathering
from django_tickwheel.engine.dispatch.limits import Limits
from django_tickwheel.engine.dispatch.outbox import Outbox, WriteDelay
from django_tickwheel.engine.dispatch.overlap import Overlap
from django_tickwheel.engine.dispatch.own_runs import OwnRuns
from django_tickwheel.engine.dispatch.polling import Poller
from django_tickwheel.engine.dispatch.ready_groups import ReadyGroups
from django_tickwheel.engine.dispatch.recording import Recording, announce_routine
from django_tickwheel.engine.dispatch.scheduling import Scheduling
from django_tickwheel.engine.dispatch.selection import MOST_STARTS, Selection, Selector
from django_tickwheel.engine.dispatch.task_cache import TaskCache
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.fault_log import FaultLog
from django_tickwheel.engine.heartbeat import Heartbeat
from django_tickwheel.engine.parking import ParkRequest
from django_tickwheel.engine.records import NodeProgress
from django_tickwheel.engine.run import Run, RunGroup
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MILLISECOND, SECOND, Micros


class Dispatcher:
    def __init__(
        self,
        storage: Storage,
        heartbeat: Heartbeat,
        capacity: Capacity,
        claims: Claims,
        bulk_recorder: BulkRecorder,
        events: Events,
        park: Callable[[Iterable[ParkRequest]], None],
    ) -> None:
        self._storage = storage
        self._clock = clock = storage.clock
        self._node = heartbeat.node.name
        self._queues = queues = frozenset(heartbeat.node.queues)
        self._heartbeat = heartbeat
        self._capacity = capacity
        self._claims = claims
        self._bulk_recorder = bulk_recorder
        self._events = events
        self._park = park
        self._cache = TaskCache(storage)
        self._due_tasks = DueTasks(storage, self._cache, queues)
        self._ready = ReadyGroups(queues)
        self._limits = Limits(storage)
        self._outbox = Outbox(clock)
        self._gathering = Gathering(clock, claims)
        self._own_runs = OwnRuns(storage, self._node, claims, self._outbox)
        self._poller = Poller(storage, self._due_tasks, self._ready, self._limits, queues)
        self._selector = Selector(clock, self._due_tasks, self._ready, capacity, self._limits)
        self._faults = FaultLog(
            clock, "The scheduler cannot dispatch, and keeps trying", "The scheduler is dispatching again."
        )
        self._from_other_nodes: deque[Report] = deque()
        self._announced: deque[RunGroup] = deque(maxlen=MOST_STARTS)
        self._lifetimes = ClaimLifetimes(clock, storage.config.lost_after)
        self._retry_at = self._burst_began = LONG_AGO
        self._dispatched_at: Micros = clock.now()
        self._in_burst = False
        self._last_claimed = 0  # This is how many ready runs the latest transaction claimed.
        self.draining = False
        # In a simulation no time passes: a claim starts at once, and an outcome cannot wait for others.
        self.is_simulated = False

    # Other threads may call the next three methods.

    def request_poll(self, group: RunGroup | None = None) -> None:
        if group:
            self._announced.append(group)
        else:
            self._poller.requested = self._own_runs.requested = True

    def rescue(self, reports: Iterable[Report]) -> None:
        """Take reports on a silent node's runs. A report with no outcome is of a run on a remote worker."""
        self._from_other_nodes.extend(reports)

    def progress(self) -> NodeProgress:
        return NodeProgress(self._dispatched_at, self._outbox.recorded_until, len(self._claims))

    # The rest belongs to the dispatch loop.

    @property
    def drained(self) -> bool:
        return not (self._claims or self._outbox)

    def step(self) -> Micros:
        """Do what is due. Returns how long to sleep unless woken."""
        if self.draining:
            self._claims.hand_back_early()
            self._claims.warn()
        self._claims.submit_due()
        self._claims.review()
        if self._clock.monotonic() >= self._retry_at:
            try:
                self._dispatch()
            except Exception as error:
                self._back_off(error)
            self._claims.submit_due()
        return self._time_to_sleep()

    def cut_off(self, reason: str) -> None:
        """Give up on the runs under way, and hand back those that have not started."""
        self._claims.withdraw_unstarted()
        self._collect()
        self._outbox.add(self._claims.cut_off(reason))

    def known_times(self) -> list[Micros]:
        """When the watched tasks and the early claims are due, for a simulation to move its clock to."""
        times = [*self._due_tasks.due_times(), *(run.ready_at for run in self._claims.early_runs())]
        return [*times, self._clock.now() + (self._limits.time_until_retry() or 0)]

    @property
    def _takes_work(self) -> bool:
        return not (self.draining or self._heartbeat.is_failing)

    def _dispatch(self) -> None:
        self._storage.sync_clock()
        self._find_work()
        self._own_runs.check_if_due()
        self._heartbeat.stand_in_if_failing(has_runs=not self.drained)
        self._collect()
        self._hand_over()
        if self._gathering.time_left():
            return
        if self._takes_work:
            selection = self._selector.select(self._clock.now(), len(self._claims))
            self._park(selection.broken)
        else:
            selection = Selection(Room(self._capacity, 0, {}))
        size = len(selection.to_schedule) + (self._last_claimed if selection.to_claim else 0)
        if not self._in_burst:
            self._burst_began = self._clock.monotonic()
        self._in_burst = size > MOST_STARTS // 2 and (self._in_burst or self._selector.has_backlog)
        self._record_in_bulk()
        reports = self._outbox.take(self._write_delay, in_passing=bool(selection))
        if selection or reports:
            try:
                self._transact(selection, reports)
            except Exception:
                for due, _ in selection.to_schedule:
                    self._due_tasks.look_again(due, 0)
                raise
        self._faults.succeeded()
        self._dispatched_at = self._clock.now()

    def _find_work(self) -> None:
        self._due_tasks.advance(self._clock.now())
        if self._poller.time_until_next(in_burst=self._in_burst) <= 0:
            if self._takes_work:
                to_free = self._selector.time_to_free_first()
                self._poller.poll(
                    has_backlog=self._cache.has_more_to_load or to_free is not None, is_behind=bool(to_free)
                )
            else:
                self._poller.skip()
        while self._announced:
            self._ready.add({self._announced.popleft(): self._clock.now()})
        if self._cache.has_more_to_load and self._takes_work:
            self._due_tasks.load_some()
        self._due_tasks.advance(self._clock.now())
        if unrunnable := self._due_tasks.take_unrunnable():
            self._park(map(ParkRequest.of, unrunnable))

    def _collect(self) -> None:
        now = self._clock.now()
        reports, awaited = self._claims.collect()
        if reports:
            freed_queue = self._limits.note_ended(report.run for report in reports)
            if freed_queue:
                self._lifetimes.note_reports(reports)
            self._outbox.add(reports, urgent=awaited or freed_queue)
        self._outbox.has_all_until(now)

    def _record_in_bulk(self) -> None:
        if result := self._bulk_recorder.take_result():
            self._outbox.bulk_written(*result)
        if self._in_burst and self._clock.since(self._burst_began) < WriteDelay.IN_BURST:
            return  # The database's time goes to starting the rest.
        if self._write_delay and self._bulk_recorder.is_usable and (batch := self._outbox.take_for_bulk()):
            self._bulk_recorder.give(batch)

    def _hand_over(self) -> None:
        """Take up the runs of silent nodes, and while draining let go of those on remote workers."""
        rescued = [self._from_other_nodes.popleft() for _ in range(len(self._from_other_nodes))]
        lost = [report for report in rescued if report.outcome]
        unfollowed = self._own_runs.take_unfollowed() + [
            report.run for report in rescued if not report.outcome
        ]
        self._outbox.add(lost)
        if self.draining:
            if self._storage.shared and (remote := [call for call in self._claims.calls() if call.remote_id]):
                with self._storage.dispatching():
                    released = handover.release(Changes(self._storage, self._node), remote)
                self._claims.forget(released)
        elif unfollowed:
            with self._storage.dispatching():
                followed, given_up = handover.adopt(
                    Changes(self._storage, self._node), unfollowed, self._cache
                )
            for run, call in followed:
                self._claims.follow(run, call, self._capacity.load_of(run.group))
            self._outbox.add(given_up)

    def _transact(self, selection: Selection, reports: list[Report]) -> None:
        began = self._clock.monotonic()
        if self._storage.shared and self._takes_work and not self.is_simulated:
            self._heartbeat.renew_if_stale()
        with self._storage.dispatching():
            changes = Changes(self._storage, self._node)
            admission = Admission(changes, selection, self._limits, self._own_runs, self._queues)
            recording = Recording(changes, admission, self._cache)
            claiming = Claiming(changes, admission, self._cache, self._ready)
            overlap = Overlap(changes, self._claims)
            scheduling = Scheduling(changes, admission, overlap)
            # Recording comes first, as it frees the slots that the other two steps count.
            recording.record(reports, lock_all=self._faults.failures > 0)
            self._last_claimed = claiming.claim(selection.to_claim.items())
            scheduling.schedule(selection.to_schedule)
            changes.complete()
            short = self._lifetimes.under_rates(self._limits.queues)
            last_start = {q: changes.now + (0 if self.is_simulated else span) for q, span in short.items()}
            self._limits.write_starts(admission.by_queue, last_start)
            calls, damaged = make_calls(
                self._storage, admission.admitted, began, self._lifetimes.usual, short
            )
        self._lifetimes.note_transaction(self._clock.since(began))
        self._outbox.written(recording.postponed)
        self._outbox.add(damaged)
        self._start(calls)
        self._gathering.note_started([call for _, call in calls], self._clock.since(began))
        started = [run for run, _ in calls]
        self._limits.note_claims(started)
        self._claims.mark_awaited(scheduling.waited_for)
        self._claims.cancel(overlap.replaced)
        self._ready.update(claiming.next_ready)
        self._ready.add(changes.runs.made_ready)
        self._due_tasks.note_cursors([*scheduling.changed_elsewhere, *changes.moved.values()])
        for due, at in scheduling.postponed:
            self._due_tasks.look_again(due, at)
        self._park(claiming.unrunnable)
        self._selector.note_starts(started, changes.now)
        announce_routine(self._events, recording.routine)
        changes.announce(self._events)

    def _start(self, calls: list[tuple[Run, Call]]) -> None:
        for run, call in calls:
            self._claims.add(run, call, self._capacity.load_of(run.group))
        self._claims.submit_due()

    @property
    def _write_delay(self) -> WriteDelay:
        if self.draining or self._limits.is_global or self.is_simulated:
            return WriteDelay.NOT_AT_ALL  # Something may be waiting for the slot, or for the node to stop.
        if self._in_burst or self._outbox.has_bulk_batch:
            return WriteDelay.IN_BURST
        return WriteDelay.FOR_NEXT_CLAIM if self._selector.time_to_free_first() else WriteDelay.USUAL

    def _back_off(self, error: Exception) -> None:
        self._faults.failed(error)
        if isinstance(error, DataError | IntegrityError | UnicodeError):
            self._outbox.find_refused_report()
        self._storage.recover()
        self._own_runs.compare_after_error()
        self._poller.requested = True
        self._retry_at = self._clock.after(min((self._faults.failures - 1) * 50 * MILLISECOND, SECOND // 2))

    def _time_to_sleep(self) -> Micros:
        times = [self._claims.time_until_next()]
        if self._faults.failures:
            times.append(self._clock.until(self._retry_at))
        elif gathering := self._gathering.time_left():
            times.append(0 if self._claims.wake_on_report(0) else gathering)
        else:
            times += [self._poller.time_until_next(), self._own_runs.time_until_next()]
            times.append(self._outbox.time_until_next(self._write_delay))
            takes_work = self._takes_work
            if takes_work:
                loading = self._cache.has_more_to_load
                times.append(
                    0 if loading else self._selector.time_until_next(self._clock.now(), len(self._claims))
                )
            # Waking for each outcome costs more than the run, so it is done only if it may lead to something.
            if not self._outbox.has_waiting:
                times.append(0 if self._claims.wake_on_report(0) else None)
            elif takes_work and (to_free := self._selector.time_to_free_first()) is not None:
                times.append(0 if self._claims.wake_on_report(to_free) else None)
        return max(0, min(time for time in times if time is not None))
