"""What one transaction of the engine is going to write, and what follows once it has committed."""

from sys import maxsize
from typing import Any

from django_tickwheel.engine.events import Event, Events, run_event
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.misfire import Plan
from django_tickwheel.engine.run import RUNNING, SKIPPED, Run
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task import Position
from django_tickwheel.instants import Micros


class Ledger:
    def __init__(self, storage: Storage, node: str) -> None:
        self.storage = storage
        self.node = node
        self.now: Micros = storage.clock.now()

        self.global_room = maxsize  # how many more runs the global limit lets start

        self.new_runs: list[Run] = []
        self.changed_runs: list[Run] = []
        self.moved: dict[int, Position] = {}

        self.cancels: list[int] = []
        self.starts: list[Run] = []
        self.adopted: list[Run] = []
        self.ended: list[Run] = []
        self.events: list[Event] = []
        self.seen: dict[int, Position] = {}  # to be put back on the agenda
        self.deferred: dict[int, Micros] = {}  # not to be looked at again before then
        self.starved: list[LoadedTask] = []  # waiting for a worker or a global slot
        self.blocked: list[LoadedTask] = []  # waiting for their own run on this node to end
        self.passed_over: list[Run] = []  # skipped or missed

    def start(self, task: LoadedTask, position: Position, run: Run) -> None:
        run.status, run.node, run.task, run.cost = RUNNING, self.node, task, task.pace.cost
        run.started_at = run.ready_at if run.ready_at > self.now else self.now
        run.routine = task.routine and not (position.failures or position.alerts)
        task.lane.room -= run.cost
        self.global_room -= 1
        self.starts.append(run)
        (self.changed_runs if run.id else self.new_runs).append(run)

    def advance(self, task: LoadedTask, position: Position, plan: Plan) -> None:
        """Move past the plan's instants, in the transaction that records them: each is served once."""
        position.serve(plan.last)
        task.patient_until = None
        if task.schedule.after_outcome:
            position.next_at = position.due_at = None
        else:
            position.aim(plan.following, task.schedule)
        self.moved[task.id] = position

    def pass_over(self, run: Run) -> None:
        (self.changed_runs if run.id else self.new_runs).append(run)
        self.passed_over.append(run)

    def flush(self) -> None:
        runs = self.storage.runs
        runs.update(self.changed_runs)
        runs.insert(self.new_runs)
        self.storage.tasks.move(self.moved.values())
        self.seen |= self.moved
        self.changed_runs, self.new_runs, self.moved = [], [], {}

    def complete(self) -> None:
        self.flush()
        self.storage.runs.request_cancel(self.cancels)
        if skipped := sum(run.instants for run in self.passed_over if run.status == SKIPPED):
            self.storage.nodes.add_skipped(self.node, skipped)
        self.ended += self.passed_over

    def announce(self, events: Events) -> None:
        if self.ended:
            events.runs_ended(self.ended)
        if self.passed_over and events.wanted("run_skipped"):
            for run in self.passed_over:
                details: dict[str, Any] = {
                    "status": run.status,
                    "reason": run.reason,
                    "instants": run.instants,
                }
                events.send(run_event("run_skipped", f"{run.status}: {run.reason}", run, **details))
        for event in self.events:
            events.send(event)
