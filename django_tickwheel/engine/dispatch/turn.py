"""What becomes of one locked task that is late, has runs waiting or running, or lacks a slot."""

from sys import maxsize

from django_tickwheel.engine import alerts
from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.dispatch.overlap import Overlap
from django_tickwheel.engine.dispatch.settlement import restart_delay
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.misfire import Plan, missed_run
from django_tickwheel.engine.run import QUEUED, SKIPPED, Run
from django_tickwheel.engine.storage import Limit
from django_tickwheel.engine.task import ACTIVE, MAX_WAITING, PAUSED, Position
from django_tickwheel.instants import MILLISECOND, SECOND, Micros

# So much of each queue is read for a whole batch at once: a run to start, and the one after it.
GLANCE = 2
_MOST_STARTS = 500
_LOOK_AHEAD = 8
# Another node's progress reaches this one only by asking again.
_ASK_AGAIN: Micros = 100 * MILLISECOND


def glance_suffices(task: LoadedTask, position: Position) -> bool:
    one_by_one = task.definition.max_instances == 1 and task.definition.overlap != "replace"
    return position.state != PAUSED and (one_by_one or position.waiting < GLANCE)


class Turn:
    def __init__(
        self,
        ledger: Ledger,
        overlap: Overlap,
        limit: Limit,
        task: LoadedTask,
        position: Position,
        running: list[Run],
    ) -> None:
        self._ledger = ledger
        self._overlap = overlap
        self._limit = limit
        self._task = task
        self._position = position
        self._running = running
        self._free = (task.definition.max_instances or maxsize) - len(running)
        self._started = 0
        self._waiting: list[Run] = []  # the head of its queue

    def take(self, head: list[Run] | None) -> None:
        position, plan = self._position, self._task.plan
        self._ledger.seen[position.id] = position
        if position.waiting or position.waiting_at is not None:
            self._start_waiting(head)
        undecided_until = None
        if plan is not None and position.state != ACTIVE:  # paused by SQL
            position.next_at = position.due_at = None
            self._ledger.moved[position.id] = position
        elif plan is not None:
            undecided_until = self._serve_instants(plan)
        if undecided_until or (position.waiting_at is not None and position.waiting_at <= self._ledger.now):
            self._come_back(undecided_until or position.due_at)

    def _can_start(self) -> bool:
        return self._free > 0 and self._task.lane.room > 0 and self._ledger.global_room > 0

    def _start(self, run: Run) -> None:
        self._ledger.start(self._task, self._position, run)
        self._free -= 1
        self._started += 1

    def _start_waiting(self, head: list[Run] | None) -> None:
        ledger, position = self._ledger, self._position
        paused = position.state == PAUSED
        wanted = GLANCE
        if head is None:
            wanted = min(max(self._free, 0), _MOST_STARTS) + _LOOK_AHEAD
            head = ledger.storage.runs.waiting(position, wanted, manual_only=paused)
        for run in head[: wanted - 1]:
            if run.ready_at > ledger.now or not self._can_start():
                break
            run.reason = ""  # why it waited
            self._start(run)
        self._waiting = rest = head[self._started :]
        before = position.waiting, position.waiting_at
        # Recounting whenever the whole queue is in view heals the count after runs were deleted.
        in_view = len(head) < wanted and not paused
        position.waiting = len(rest) if in_view else max(position.waiting - self._started, len(rest))
        if not rest:
            position.waiting_at = None
        elif self._started or rest[0].ready_at > ledger.now:
            position.waiting_at = max(rest[0].ready_at, ledger.now)  # to the back of the line
        if not head and not self._running and position.next_at is None:
            restart_delay(self._task, position, ledger.now)
        if (position.waiting, position.waiting_at) != before:
            ledger.moved[position.id] = position

    def _serve_instants(self, plan: Plan) -> Micros | None:
        """Returns when to look again, if it is too early to decide."""
        ledger, task, position, gap = self._ledger, self._task, self._position, plan.gap
        behind_others = bool(self._waiting) and self._waiting[0].ready_at <= ledger.now
        if plan.due_at > ledger.now and (behind_others or not self._can_start()):
            return plan.due_at
        overlapping = self._free <= 0 and self._overlap.judge(task, self._running, plan.due_at)
        if overlapping is None:
            return ledger.now + _ASK_AGAIN
        on_time = gap is None or not gap.catching_up
        # An instant that is already on record was failed by a trigger that has since been mended.
        instants = [each for each in (gap.to_run if gap else [plan.first]) if each != position.served_at]
        self._record_missed(plan)
        awaits_outcome = False
        for instant in instants:
            run = Run(task.id, task.key, instant, plan.due_at if len(instants) == 1 else instant, QUEUED)
            if self._can_start() and not behind_others:
                self._start(run)
            elif reason := self._reason_to_skip(run, on_time, overlapping):
                ledger.pass_over(run.close(SKIPPED, reason, ledger.now))
                continue
            else:
                if behind_others:  # jitter may make it due before an earlier instant that still waits
                    run.ready_at = max(run.ready_at, min(self._waiting[-1].ready_at, ledger.now))
                position.add_waiting(run)
                ledger.new_runs.append(run)
            awaits_outcome = True
        ledger.advance(task, position, plan)
        if not awaits_outcome:
            restart_delay(task, position, ledger.now)
        return None

    def _reason_to_skip(self, run: Run, on_time: bool, overlapping: bool) -> str:
        if on_time and overlapping:
            if reason := self._overlap.apply_policy(
                self._task, self._position, run, self._running, self._waiting
            ):
                return reason
        elif on_time and self._ledger.global_room <= 0 and self._limit.policy == "skip":
            return f"The global limit of {self._limit.runs} runs at once was reached."
        return "The task already had 10,000 runs waiting." if self._position.waiting >= MAX_WAITING else ""

    def _record_missed(self, plan: Plan) -> None:
        ledger, task, position, gap = self._ledger, self._task, self._position, plan.gap
        on_record = plan.first == position.served_at
        if gap is None or gap.missed <= on_record:
            return
        first = (on_record and task.schedule.next_after(plan.first)) or plan.first
        ledger.pass_over(
            missed_run(task.id, task.key, first, gap.missed - on_record, gap.exact, gap.reason, ledger.now)
        )
        if not gap.to_run or ledger.now - first - task.schedule.jitter > ledger.storage.config.overdue_after:
            ledger.events += alerts.raise_overdue(task.definition, position, "An instant was missed.")

    def _come_back(self, latest: Micros | None) -> None:
        """When a slot is freed on this node, and failing that after a while."""
        ledger, task = self._ledger, self._task
        own = [row for row in self._running if row.node == ledger.node]
        if self._free > 0:
            ledger.starved.append(task)
        elif own or self._started:
            ledger.blocked.append(task)
        waits_for_others = self._free <= 0 and len(own) < len(self._running)
        ask_at = ledger.now + (_ASK_AGAIN if waits_for_others else SECOND)
        ledger.deferred[task.id] = ask_at if latest is None else min(latest, ask_at)
