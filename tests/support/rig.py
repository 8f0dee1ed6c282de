"""Real engines over a real storage, stepped by hand on a settable clock."""

from dataclasses import replace
from datetime import UTC, datetime

from django_tickwheel import Scheduler
from django_tickwheel.engine.clock import SettableClock
from django_tickwheel.engine.engine import Engine
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.run import CANCELLED, QUEUED, RUNNING
from django_tickwheel.executors.inline import InlineExecutor
from django_tickwheel.instants import SECOND, span_to_micros, to_datetime, to_micros
from django_tickwheel.triggers import parse_duration

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC)


def micros(span):
    return span_to_micros(parse_duration(span))


def after(span):
    return NOON + parse_duration(span)


class ScriptedExecutor(Executor):
    """Calls the function at once, and reports the outcome when its `seconds` have passed on the clock."""

    def __init__(self, reporter, slots):
        self.reporter, self.slots = reporter, slots
        self.inline = InlineExecutor(Reporter(reporter.clock, reporter.started, lambda run: None))
        self.waiting, self.under_way = [], {}

    def submit(self, runs):
        self.waiting += runs
        self.step()

    def step(self):
        clock = self.reporter.clock
        for run, (ends_at, status) in list(self.under_way.items()):
            if ends_at <= clock.monotonic():
                self.end(run, status)
        while self.waiting and len(self.under_way) < self.slots:
            run = self.waiting.pop(0)
            if clock.monotonic() > run.start_by:
                self.hand_back(run)
                continue
            self.inline.submit([run])
            seconds = float(run.task.kwargs.get("seconds", 0))
            self.under_way[run] = clock.monotonic() + int(seconds * SECOND), run.status
            if seconds:
                run.status, run.finished_at = RUNNING, None
            else:
                self.end(run, run.status)

    def end(self, run, status):
        del self.under_way[run]
        run.status, run.finished_at = status, self.reporter.clock.now()
        self.reporter.ended(run)

    def hand_back(self, run):
        run.status = QUEUED
        self.reporter.ended(run)

    def hand_back_stale(self):
        for run in [run for run in self.waiting if self.reporter.clock.monotonic() > run.start_by]:
            self.waiting.remove(run)
            self.hand_back(run)

    def cancel(self, run):
        if run in self.under_way:
            self.end(run, CANCELLED)

    def close(self):
        self.inline.close()


class SteppedNode:
    def __init__(self, rig, declares):
        self.clock, self.executors, self.woken = rig.clock, [], False
        events = Events(rig.scheduler)
        events.observers.append(rig.ended.extend)
        self.engine = Engine(rig.storage, events, self.make_executor, self.wake, declares=declares)
        self.name = self.engine.me.name
        self.parts = [self.engine.dispatcher, self.engine.heartbeat, self.engine.caretaker]
        self.due = dict.fromkeys(self.parts, 0)
        self.engine.join()
        if not rig.storage.shared:
            rig.storage.listen(self.poll_now, None)

    def make_executor(self, kind, reporter):
        self.executors.append(ScriptedExecutor(reporter, self.engine.storage.config.workers))
        return self.executors[-1]

    def wake(self):
        self.woken = True

    def poll_now(self):
        self.engine.dispatcher.poller.requested = self.woken = True

    def step(self):
        """Step the parts that are due, and return the monotonic time at which the next one is."""
        now, dispatcher = self.clock.monotonic(), self.engine.dispatcher
        for executor in self.executors:
            executor.step()
        for part in self.parts:
            if self.due[part] <= now or (part is dispatcher and self.woken):
                self.woken = self.woken and part is not dispatcher
                self.due[part] = now + part.step()
        if self.woken and dispatcher in self.parts:
            return now
        ends = [ends_at for executor in self.executors for ends_at, _ in executor.under_way.values()]
        return min([*(self.due[part] for part in self.parts), *ends])


class Rig:
    """Use it inside `substitute_clock(rig.clock)`, as the `rig` fixtures do."""

    def __init__(self, storage):
        self.clock = SettableClock(to_micros(NOON))
        self.scheduler = Scheduler(storage)
        self.nodes = []
        self.ended = []  # every run that was recorded as ended, skipped or missed

    @property
    def storage(self):
        return self.scheduler.storage

    @property
    def now(self):
        return to_datetime(self.clock.now())

    def configure(self, **changes):
        """Change settings, in `Config`'s units, before any node starts."""
        self.storage.config = replace(self.storage.config, **changes)

    def start_node(self, declares=False):
        self.nodes.append(SteppedNode(self, declares))
        return self.nodes[-1]

    def kill(self, node):
        """It stops being stepped. Put it back in `nodes` to thaw it."""
        self.nodes.remove(node)

    def stop(self, node):
        node.engine.dispatcher.taking_work = False
        self.advance(0)
        while not node.engine.dispatcher.drained:
            self.advance("100ms")
        node.engine.leave()
        node.engine.lanes.close()
        self.kill(node)

    def advance(self, span):
        """Let this much time pass, and then what is due at its end happen and be written."""
        target, spins = self.clock.monotonic() + micros(span), 0
        self.poll_now()
        while True:
            wake = min([node.step() for node in self.nodes], default=target + 1)
            now = self.clock.monotonic()
            spins = spins + 1 if wake <= now else 0
            assert spins < 2000, "A node is spinning."
            if wake > now and now >= target:
                return self.flush()
            if wake > now and not self.skip_idle_time(target):
                self.clock.advance(min(wake, target) - now)

    def poll_now(self):
        for node in self.nodes:
            node.poll_now()

    def flush(self):
        for node in self.nodes:
            dispatcher = node.engine.dispatcher
            if dispatcher in node.parts and node.engine.workload.unwritten:
                taking, dispatcher.taking_work = dispatcher.taking_work, False
                dispatcher._dispatch()
                dispatcher.taking_work, node.woken = taking, True

    def skip_idle_time(self, target):
        """Polls and heartbeats through a quiet day would take a test minutes."""
        storage, now = self.storage, self.clock.monotonic()
        if target - now < 3 * SECOND or now < getattr(self, "busy_until", 0):
            return False
        self.busy_until = now + SECOND
        everyone = {node.name for node in self.nodes if len(node.parts) == 3}
        if storage.runs.running() or (self.nodes and storage.nodes.heartbeats().keys() - everyone):
            return False
        times = [
            at for task in storage.tasks.find() for at in (task.position.due_at, task.position.waiting_at)
        ]
        quiet = min([target - now, *(at - self.clock.now() for at in times if at is not None)]) - SECOND // 5
        if quiet <= 0:
            return False
        self.clock.advance(quiet)
        self.busy_until = self.clock.monotonic() + SECOND // 4
        self.poll_now()
        return True

    def history(self, key=None):
        """(status, scheduled_for) of what has been recorded, by instant."""
        runs = sorted(self.runs(key), key=lambda run: (run.scheduled_for, run.attempt))
        return [(run.status, to_datetime(run.scheduled_for)) for run in runs]

    def runs(self, key=None, status=None):
        return [run for run in self.ended if key in (None, run.key) and status in (None, run.status)]

    def close(self):
        for node in self.nodes:
            node.engine.lanes.close()
