"""Real engines over a real storage, stepped by hand on a settable clock."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from math import inf

from django_tickwheel import Scheduler
from django_tickwheel.engine.clock import SettableClock
from django_tickwheel.engine.events import Events
from django_tickwheel.engine.executor import Executor, Reporter
from django_tickwheel.engine.node import Node
from django_tickwheel.engine.run import CANCELLED
from django_tickwheel.executors.inline import InlineExecutor
from django_tickwheel.instants import SECOND, span_to_micros, to_datetime, to_micros
from django_tickwheel.triggers import parse_duration

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC)


def micros(span):
    return span_to_micros(parse_duration(span))


def after(span):
    return NOON + parse_duration(span)


def peak(runs):
    edges = sorted(e for run in runs if run.started_at for e in ((run.started_at, 1), (run.finished_at, -1)))
    return max(sum(step for _, step in edges[: index + 1]) for index in range(len(edges)))


class ScriptedExecutor(Executor):
    """Calls the function as it starts, and reports the outcome when its `seconds` have passed on the clock.

    A call starts `start_delay()` after it was submitted at the earliest, and none starts during a stall.
    """

    def __init__(self, reporter, slots, start_delay=lambda: 0):
        self.reporter, self.slots, self.start_delay = reporter, slots, start_delay
        self.inline = InlineExecutor(Reporter(reporter.clock, reporter.started, self.called))
        self.waiting, self.under_way, self.stalled_until = {}, {}, 0

    def submit(self, calls):
        self.waiting |= dict.fromkeys(calls, self.reporter.clock.after(self.start_delay()))
        self.step()

    def step(self):
        now = self.reporter.clock.monotonic()
        if now < self.stalled_until:
            return
        for call, (ends_at, outcome) in list(self.under_way.items()):
            if ends_at <= now:
                self.end(call, outcome)
        for call, starts_at in list(self.waiting.items()):
            if starts_at > now or len(self.under_way) >= self.slots:
                break
            if now > call.start_by:
                self.withdraw([call])
            else:
                del self.waiting[call]
                self.inline.submit([call])

    def next_step(self):
        times = [ends_at for ends_at, _ in self.under_way.values()]
        if self.waiting and len(self.under_way) < self.slots:
            times.append(next(iter(self.waiting.values())))
        return max(min(times), self.stalled_until) if times else inf

    def called(self, call, outcome):
        span = int(float(json.loads(call.arguments)[1].get("seconds", 0)) * SECOND)
        self.under_way[call] = self.reporter.clock.after(span), outcome
        if not span:
            self.end(call, outcome)

    def end(self, call, outcome):
        del self.under_way[call]
        now = self.reporter.clock.now()
        call.slot_time = now - call.started_at
        self.reporter.ended(call, outcome._replace(finished_at=now))

    def withdraw(self, calls):
        for call in calls:
            if self.waiting.pop(call, None) is not None:
                self.reporter.ended(call, None)

    def cancel(self, call):
        self.withdraw([call])
        if call in self.under_way:
            self.end(call, call.outcome(CANCELLED, 0))

    def close(self):
        self.inline.close()


class SteppedNode:
    """Take a name out of `parts` to make that thread hang."""

    def __init__(self, rig, declares, queues=None):
        self.clock, self.executors, self.woken = rig.clock, [], False
        events = Events(rig.scheduler)
        events.observers.append(rig.ended.extend)
        self.engine = engine = Node(
            rig.storage, events, self.make_executor, self.wake, declares=declares, queues=queues
        )
        self.name = engine.me.name
        self.steps = {
            "dispatcher": engine.dispatcher.step,
            "heartbeat": engine.heartbeat_step,
            "maintenance": engine.maintenance.step,
        }
        self.parts = list(self.steps)
        self.due = dict.fromkeys(self.parts, 0)
        engine.join()
        if not rig.storage.shared:
            rig.storage.listen(self.poll_now, None)

    def start_delay(self):
        return 0

    def make_executor(self, kind, reporter):
        self.executors.append(
            ScriptedExecutor(reporter, self.engine.storage.config.workers, self.start_delay)
        )
        return self.executors[-1]

    def wake(self):
        self.woken = True

    def poll_now(self, group=None):
        self.engine.poll_now(group)

    def step(self):
        """Step the parts that are due, and return the monotonic time at which the next one is."""
        now = self.clock.monotonic()
        for executor in self.executors:
            executor.step()
        for part in self.parts:
            if self.due[part] <= now or (part == "dispatcher" and self.woken):
                self.woken = self.woken and part != "dispatcher"
                self.due[part] = now + self.steps[part]()
        if self.woken and "dispatcher" in self.parts:
            return now
        return min([*(self.due[part] for part in self.parts), *(each.next_step() for each in self.executors)])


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

    def start_node(self, declares=False, queues=None):
        self.nodes.append(SteppedNode(self, declares, queues))
        return self.nodes[-1]

    def kill(self, node):
        """It stops being stepped. Put it back in `nodes` to thaw it."""
        self.nodes.remove(node)

    def stop(self, node):
        node.engine.dispatcher.draining = True
        self.advance(0)
        while not node.engine.dispatcher.drained:
            self.advance("100ms")
        node.engine.leave()
        node.engine.capacity.close()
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
                if not self.flush():
                    return
                continue
            if wake > now and not self.skip_idle_time(target):
                self.clock.advance(min(wake, target) - now)

    def poll_now(self):
        for node in self.nodes:
            node.poll_now()

    def flush(self):
        """Have outcomes written without the usual moment's wait. Says whether there were any."""
        before = len(self.ended)
        for node in self.nodes:
            dispatcher = node.engine.dispatcher
            if "dispatcher" in node.parts:
                dispatcher.is_simulated = True
                dispatcher.step()
                dispatcher.is_simulated, node.woken = False, True
        return len(self.ended) > before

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
            *(task.cursor.due_at for task in storage.tasks.find()),
            *storage.runs.ready_groups().values(),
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
            node.engine.capacity.close()
