"""The dispatch loop, one step at a time: read what is due, claim it, start it, write what came of it."""

import logging
from collections import deque
from sys import maxsize

from django.db import DataError, IntegrityError

from django_tickwheel.engine.dispatch.admission import admit
from django_tickwheel.engine.dispatch.agenda import Agenda
from django_tickwheel.engine.dispatch.lanes import Lanes
from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.dispatch.outbox import Outbox
from django_tickwheel.engine.dispatch.picker import BATCH, Picker
from django_tickwheel.engine.dispatch.poller import Poller
from django_tickwheel.engine.dispatch.settlement import settle
from django_tickwheel.engine.dispatch.window import Window
from django_tickwheel.engine.dispatch.workload import Workload
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import MILLISECOND, SECOND, Micros

logger = logging.getLogger("django_tickwheel")

# A run that has not started this long after its claim goes back to the queue, to be claimed afresh.
_CLAIM_LIFETIME: Micros = 100 * MILLISECOND
_CLOCK_STEP: Micros = 5 * MILLISECOND


class Dispatcher:
    def __init__(self, storage: Storage, node: str, lanes: Lanes, workload: Workload, events: Events) -> None:
        self._storage = storage
        self._clock = storage.clock
        self._node = node
        self._lanes = lanes
        self._workload = workload
        self._events = events
        self._agenda = Agenda(storage.config, self._clock.now())
        self._outbox = Outbox(self._clock, workload)
        self.window = Window(storage, self._agenda, lanes)
        self.poller = Poller(storage, node, self.window, self._agenda, workload)

        self.taking_work = True
        self.dispatched_at: Micros = self._clock.now()
        self.unrunnable: dict[int, LoadedTask] = {}  # due, but not for this node; the caretaker takes these
        self._blocked: dict[int, LoadedTask] = {}
        self._global_room = maxsize
        self._commit_times = deque([0], maxlen=16)
        self._in_burst = False
        self._failures = 0
        self._retry_at: Micros = 0

    @property
    def drained(self) -> bool:
        return not self._workload.claimed and self._outbox.empty

    def step(self) -> Micros:
        """Do what is due. Returns how long to sleep unless woken."""
        workload = self._workload
        if not self.taking_work:
            workload.hand_back_held()
            if self._storage.shared:
                workload.release_remote()
        workload.launch()
        workload.review()
        if self._clock.monotonic() >= self._retry_at:
            try:
                self._dispatch()
            except Exception as error:
                self._back_off(error)
            workload.launch()
        return self._time_to_sleep()

    def _dispatch(self) -> None:
        agenda, workload = self._agenda, self._workload
        if self.poller.poll_if_due(busy=self._in_burst, taking_work=self.taking_work):
            self._global_room = maxsize  # other nodes may have freed slots
        if self.window.to_load and self.taking_work:
            self.window.load_some()
        now = self._clock.now()
        if now < agenda.now - _CLOCK_STEP:
            self.window.remount_all(now)
        agenda.advance(now)
        workload.collect()
        batch = self._pick() if self.taking_work else {}
        more_to_come = len(batch) == BATCH or any(lane.backlog for lane in self._lanes.by_kind.values())
        self._in_burst = len(batch) > BATCH // 2 and (more_to_come or self._in_burst)
        outcomes = self._outbox.take(
            in_passing=bool(batch), urgent=self._awaits_outcomes(), in_burst=self._in_burst
        )
        if batch or outcomes:
            try:
                self._transact(batch, outcomes)
            except Exception:
                for task in batch.values():
                    agenda.mount(task)
                raise
        if self._failures > 1:
            logger.warning("The scheduler is dispatching again.")
        self._failures = 0
        self.dispatched_at = workload.unwritten_since

    def _pick(self) -> dict[int, LoadedTask]:
        picker = Picker(self._clock, self._agenda, self._lanes, self._guess_global_room())
        batch = picker.pick()
        self.unrunnable |= picker.unrunnable
        return batch

    def _transact(self, batch: dict[int, LoadedTask], outcomes: list[Run]) -> None:
        ledger = Ledger(self._storage, self._node)
        current = self._workload.current(outcomes, self._node)
        try:
            with self._storage.dispatching():
                postponed = settle(ledger, current, self.window.tasks_for, careful=self._failures > 0)
                if batch:
                    horizon = self._agenda.now + self._agenda.reach
                    admit(ledger, batch, horizon, self.poller.fresh_limit(), self._workload.claimed)
                ledger.complete()
                claimed_at = self._clock.monotonic()
        except BaseException:
            for run in ledger.starts:
                run.task.lane.room += run.cost
            raise
        # Where every commit is slow, its usual time must not count against the claim.
        self._commit_times.append(self._clock.monotonic() - claimed_at)
        allowance = min(*self._commit_times, self._storage.config.lost_after // 4)
        self._outbox.written(outcomes, postponed)
        self._workload.take(ledger.starts, claimed_at + _CLAIM_LIFETIME + allowance)
        self._workload.launch()
        self._global_room = ledger.global_room
        self._follow_up(ledger, batch, outcomes)

    def _follow_up(self, ledger: Ledger, batch: dict[int, LoadedTask], outcomes: list[Run]) -> None:
        self.window.observe(ledger.seen.values(), ledger.deferred)
        for task_id, until in ledger.deferred.items():
            self._agenda.defer(batch[task_id], until)
        if self._blocked:
            for run in outcomes:
                if (task := self._blocked.pop(run.task_id or 0, None)) and task.id not in batch:
                    self._agenda.defer(task, self._agenda.now)
        self._blocked |= {task.id: task for task in ledger.blocked}
        for task in ledger.starved:
            task.lane.backlog[task.id] = task
        self._workload.cancel(ledger.cancels)
        self._workload.follow(ledger.adopted)
        ledger.announce(self._events)

    def _guess_global_room(self) -> int:
        """Spares the storage from being asked about more tasks than could start."""
        limit = self.poller.limit.runs
        if limit is None:
            return maxsize
        if self._global_room <= 0 and not self._workload.unwritten:
            return 0
        return limit - self._workload.under_way

    def _awaits_outcomes(self) -> bool:
        """Whether something cannot happen until the next outcome is written."""
        return bool(self._blocked) or not self.taking_work or self.poller.limit.runs is not None

    def _back_off(self, error: Exception) -> None:
        self._failures += 1
        # One failure is routine: a dropped connection, or a row that an edit holds.
        level = logging.ERROR if self._failures == 2 else logging.DEBUG
        logger.log(level, "The scheduler cannot dispatch, and keeps trying: %s", error, exc_info=error)
        if isinstance(error, DataError | IntegrityError | UnicodeError):
            self._outbox.suspect_batch()
        self._storage.recover()
        self.poller.after_failure()
        self._retry_at = self._clock.monotonic() + min((self._failures - 1) * 50 * MILLISECOND, SECOND // 2)

    def _time_to_sleep(self) -> Micros:
        offset, times = self._clock.offset, [self._workload.next_wake()]
        if self._failures:
            times.append(self._retry_at + offset)
        else:
            times += [self.poller.next_poll + offset, self._outbox.next_wake(self._awaits_outcomes())]
            if self.taking_work:
                times += [self._agenda.next_wake(), self._next_backlog_wake()]
        return max(0, min(time for time in times if time is not None) - self._clock.now())

    def _next_backlog_wake(self) -> Micros | None:
        monotonic = self._clock.monotonic()
        if self.window.to_load or (
            self._lanes.await_outcomes(monotonic) and self._workload.wake_on_outcome()
        ):
            return 0
        refill_at = self._lanes.next_refill(monotonic)
        if refill_at is None or self._global_room <= 0 or self._guess_global_room() <= 0:
            return None
        return refill_at + self._clock.offset
