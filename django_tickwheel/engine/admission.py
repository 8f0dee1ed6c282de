"""Decides, for tasks that are due and locked, what starts, what waits and what is skipped."""

from functools import cached_property
from sys import maxsize

from django_tickwheel.engine import alerts
from django_tickwheel.engine.job import Job
from django_tickwheel.engine.ledger import Ledger
from django_tickwheel.engine.misfire import Plan, missed_run
from django_tickwheel.engine.overlap import Overlap
from django_tickwheel.engine.run import QUEUED, RUNNING, SKIPPED, Run
from django_tickwheel.engine.settlement import restart_delay
from django_tickwheel.engine.storage import Limit
from django_tickwheel.engine.task import ACTIVE, MAX_WAITING, PAUSED, Position
from django_tickwheel.instants import MILLISECOND, Micros

# Another node's progress reaches this one only by asking again.
_ASK_AGAIN: Micros = 100 * MILLISECOND
_SHORT_QUEUE = 8
_MOST_STARTS_PER_TASK = 500


class Admission:
    def __init__(self, ledger: Ledger, claimed: dict[int, Run], limit: Limit) -> None:
        self._ledger = ledger
        self._storage = ledger.storage
        self._claimed = claimed
        self._limit = limit
        self.global_room = maxsize

    def admit(self, batch: dict[int, Job], horizon: Micros) -> None:
        ledger, storage = self._ledger, self._storage
        if self._limit.runs is not None:
            if not storage.nodes.lock_cluster(wait=False):
                ledger.deferred |= dict.fromkeys(batch, ledger.now + 2 * MILLISECOND)
                return
            self.global_room = self._limit.runs - storage.runs.count(RUNNING)
        # Locks come first: only then is what the other reads return sure to stay true.
        positions = storage.tasks.try_lock(batch, horizon)
        running = _by_task(storage.runs.running(positions))
        self._short_queues = _by_task(
            storage.runs.all_waiting([p.id for p in positions.values() if 0 < p.waiting <= _SHORT_QUEUE])
        )
        for task_id, job in batch.items():
            position = positions.get(task_id)
            if position is None:
                continue
            plan = job.plan
            if position.revision != job.revision or (plan is not None and plan.first != position.next_at):
                ledger.seen[task_id] = position
            elif (
                plan is not None
                and plan.gap is None
                and job.lane.room > 0
                and self.global_room > 0
                and not (position.waiting or task_id in running)
                and position.state == ACTIVE
                and position.served_at != plan.first
            ):
                run = Run(task_id, job.key, plan.first, plan.due_at, RUNNING)
                self._start(job, position, run)
                ledger.new_runs.append(run)
                self._advance(job, position, plan)
            else:
                self._admit_contended(job, position, running.get(task_id, []))

    def _admit_contended(self, job: Job, position: Position, running: list[Run]) -> None:
        ledger, plan = self._ledger, job.plan
        ledger.seen[job.id] = position
        slots, before = (job.definition.max_instances or maxsize) - len(running), len(ledger.starts)
        waiting = self._start_waiting(job, position, slots) if position.waiting or position.waiting_at else []
        free = slots - (len(ledger.starts) - before)
        waiting = [run for run in waiting if run.status == QUEUED]
        look_again = position.due_at
        if plan is not None and position.state != ACTIVE:  # paused by SQL
            position.next_at = position.due_at = look_again = None
            ledger.moved[job.id] = position
        elif plan is not None:
            look_again = self._admit_instants(job, position, plan, free, running, waiting) or position.due_at
        ready = position.waiting_at is not None and position.waiting_at <= ledger.now
        if ready or job.id in ledger.deferred:
            started = len(ledger.starts) - before
            if slots > started:
                ledger.starved.append(job)
            elif started or any(row.id in self._claimed for row in running):
                ledger.blocked.append(job)
            elsewhere = slots <= started and any(row.node != ledger.node for row in running)
            times = (look_again, ledger.now + _ASK_AGAIN * (1 if elsewhere else 10))
            ledger.deferred[job.id] = min(time for time in times if time is not None)

    def _start_waiting(self, job: Job, position: Position, free: int) -> list[Run]:
        """Returns the head of the task's queue, including the runs that were started."""
        ledger, paused = self._ledger, position.state == PAUSED
        wanted = min(max(free, 0), _MOST_STARTS_PER_TASK) + _SHORT_QUEUE
        if paused or position.waiting > _SHORT_QUEUE or not position.waiting:
            head = self._storage.runs.waiting(position, wanted, manual_only=paused)
        else:
            head = self._short_queues.get(job.id, [])
        started = 0
        for run in head[: min(max(free, 0), _MOST_STARTS_PER_TASK)]:
            if run.ready_at > ledger.now or job.lane.room <= 0 or self.global_room <= 0:
                break
            self._start(job, position, run)
            ledger.changed_runs.append(run)
            started += 1
        before = position.waiting, position.waiting_at
        # Recounting whenever the whole queue is in view heals the count after runs were deleted.
        whole = len(head) < wanted and not paused
        position.waiting = max((len(head) if whole else position.waiting) - started, len(head) - started)
        if started == len(head):
            position.waiting_at = None
        elif started or head[0].ready_at > ledger.now:
            position.waiting_at = max(head[started].ready_at, ledger.now)  # to the back of the line
        if not head and position.next_at is None and free == (job.definition.max_instances or maxsize):
            restart_delay(job, position, ledger.now)
        if (position.waiting, position.waiting_at) != before:
            ledger.moved[job.id] = position
        return head

    def _admit_instants(
        self, job: Job, position: Position, plan: Plan, free: int, running: list[Run], waiting: list[Run]
    ) -> Micros | None:
        """Returns when to look again, if it is too early to decide."""
        ledger, gap = self._ledger, plan.gap
        behind_others = bool(waiting) and waiting[0].ready_at <= ledger.now
        overlapping = False
        if free <= 0 or behind_others or job.lane.room <= 0 or self.global_room <= 0:
            if plan.due_at > ledger.now:
                ledger.deferred[job.id] = plan.due_at
                return plan.due_at
            if free <= 0:
                verdict = self._overlap.judge(job, running, plan.due_at)
                if verdict is None:
                    ledger.deferred[job.id] = ledger.now + _ASK_AGAIN
                    return ledger.now + _ASK_AGAIN
                overlapping = verdict
        on_time = gap is None or not gap.catching_up
        # An instant that is already on record was failed by a trigger that has since been mended.
        instants = [i for i in (gap.to_run if gap else [plan.first]) if i != position.served_at]
        self._record_missed(job, position, plan)
        awaits_outcome = False
        for instant in instants:
            due_at = plan.due_at if on_time else instant
            run = Run(job.id, job.key, instant, due_at, QUEUED)
            if free > 0 and not behind_others and job.lane.room > 0 and self.global_room > 0:
                self._start(job, position, run)
                ledger.new_runs.append(run)
                free -= 1
            elif reason := self._reason_to_skip(job, position, run, on_time, overlapping, running, waiting):
                ledger.pass_over(run.close(SKIPPED, reason, ledger.now))
                continue
            else:
                position.add_waiting(run)
                ledger.new_runs.append(run)
            awaits_outcome = True
        self._advance(job, position, plan)
        if not awaits_outcome:
            restart_delay(job, position, ledger.now)
        return None

    def _reason_to_skip(
        self,
        job: Job,
        position: Position,
        run: Run,
        on_time: bool,
        overlapping: bool,
        running: list[Run],
        waiting: list[Run],
    ) -> str:
        if on_time and overlapping:
            if reason := self._overlap.apply_policy(job, position, run, running, waiting):
                return reason
        elif on_time and self.global_room <= 0 and self._limit.policy == "skip":
            return f"The global limit of {self._limit.runs} runs at once was reached."
        return "The task already had 10,000 runs waiting." if position.waiting >= MAX_WAITING else ""

    def _record_missed(self, job: Job, position: Position, plan: Plan) -> None:
        ledger, gap = self._ledger, plan.gap
        if gap is None or not (missed := gap.missed - (plan.first == position.served_at)) > 0:
            return
        first = plan.first
        if first == position.served_at:
            first = job.schedule.next_after(first) or first
        ledger.pass_over(missed_run(job.id, job.key, first, missed, gap.exact, gap.reason, ledger.now))
        if not gap.to_run or ledger.now - first - job.schedule.jitter > self._storage.config.overdue_after:
            ledger.events += alerts.raise_overdue(job.definition, position, "An instant was missed.")

    def _start(self, job: Job, position: Position, run: Run) -> None:
        ledger = self._ledger
        run.status, run.node, run.job, run.cost = RUNNING, ledger.node, job, job.pace.cost
        if run.reason:
            run.reason = ""  # why it waited
        run.started_at = run.ready_at if run.ready_at > ledger.now else ledger.now
        run.routine = job.routine and not (position.failures or position.alerts)
        job.lane.room -= run.cost
        self.global_room -= 1
        ledger.starts.append(run)

    def _advance(self, job: Job, position: Position, plan: Plan) -> None:
        position.serve(plan.last)
        job.patient_until = None
        if job.schedule.after_outcome:
            position.next_at = position.due_at = None
        else:
            position.aim(plan.following, job.schedule)
        self._ledger.moved[job.id] = position

    @cached_property
    def _overlap(self) -> Overlap:
        return Overlap(self._ledger, self._claimed)


def _by_task(runs: list[Run]) -> dict[int | None, list[Run]]:
    grouped: dict[int | None, list[Run]] = {}
    for run in runs:
        grouped.setdefault(run.task_id, []).append(run)
    return grouped
