"""What people and machines do to a cluster, chosen by a seed, and how it must look when they stop."""

from collections import defaultdict
from itertools import count
from math import inf
from random import Random

from django_tickwheel import InvalidTask, RetryLater, current_run, register
from django_tickwheel.instants import MILLISECOND, SECOND
from tests.simulation.cluster import Cluster
from tests.simulation.instants import Owed, Trigger
from tests.simulation.oracle import Known

EDITS = {"add": 4, "reset": 6, "pause": 2, "resume": 4, "remove": 1, "run_now": 3, "cancel": 3, "limit": 1}
EDITS |= {"enqueue": 4, "limit_queue": 1, "hold": 1, "release": 3}
MISHAPS = {"step_clock": 1, "freeze": 1, "stall": 2, "stop": 1, "join": 4}
START_DELAYS = [[0], [300, 5 * MILLISECOND], [300, 40 * MILLISECOND, 400 * MILLISECOND, 2 * SECOND]]
DATABASE_MISHAPS = {"crash": 1, "outage": 1, "hold_row": 2, "prune": 1}


@register
def work(seconds: float, fail: bool, defers: int = 0):
    if current_run().attempt <= defers:
        raise RetryLater(0.05)
    if fail:
        raise ValueError("It broke.")


class World:
    def __init__(self, storage, seed):
        self.random = random = Random(seed)
        self.cluster = Cluster(
            storage,
            random,
            workers=random.choice([1, 2, 4, 16]),
            lost_after=2 * SECOND,
            overdue_after=4 * SECOND,
            keep_runs=random.choice([3 * SECOND, 10 * SECOND, None]),
            wheel_size=random.choice([4, 64, 4096]),
        )
        self.scheduler, self.clock, self.oracle = (
            self.cluster.scheduler,
            self.cluster.clock,
            self.cluster.oracle,
        )
        self.shared = self.cluster.storage.shared
        if self.shared:
            self.cluster.storage.poll_interval = 200 * MILLISECOND  # fewer queries that find nothing
        self.cluster.meanwhile = lambda: self.act(EDITS)
        self.numbers = count(1)

    @property
    def tasks(self):
        return [task for task in self.oracle.tasks.values() if not task.removed]

    def live(self, actions):
        for _ in range(3):
            self.join()
            self.add()
        self.cluster.fault_rate = self.random.choice([0, 0.02, 0.05, 0.15])
        self.cluster.start_delays = self.random.choice(START_DELAYS)
        for _ in range(actions):
            self.act(EDITS | MISHAPS | (DATABASE_MISHAPS if self.shared else {}))
            self.cluster.run_for(self.random.choice([0, 5, 30, 100, 300, 1000]) * MILLISECOND)
            self.check_blocked_runs()

    def act(self, weights):
        (name,) = self.random.choices(list(weights), list(weights.values()))
        if name in ("reset", "pause", "resume", "remove", "run_now", "hold_row"):
            subjects = self.tasks
        elif name in ("freeze", "stall", "stop", "crash", "outage"):
            subjects = self.cluster.nodes
        else:
            return getattr(self, name)()
        if subjects:
            subject = self.random.choice(subjects)
            self.oracle.note(f"{name} {getattr(subject, 'key', None) or subject.name[-6:]}")
            getattr(self, name)(subject)

    def any_trigger(self, task=None):
        choose = self.random.choice
        kind = choose(["interval", "interval", "cron", "repeat_after", "at"])
        if kind != "at":
            steps = [1000, 2000, 3000] if kind == "cron" else [130, 400, 1000, 2500]
            return Trigger(kind, choose(steps) * MILLISECOND)
        # While the clock is behind, a pruned instant may run again. The manual states that limit.
        if (
            task
            and task.owed.accounted
            and self.clock.now() >= self.oracle.latest_time
            and choose([True, False])
        ):
            return Trigger(kind, choose(sorted(task.owed.accounted)))
        return Trigger(kind, self.clock.now() + self.random.randrange(-SECOND, 3 * SECOND))

    def any_job_options(self):
        choose = self.random.choice
        seconds, fail = choose([0, 0, 0.01, 0.09, 0.35, 1.2, 5.0]), choose([False, False, True])
        return {
            "kwargs": {"seconds": seconds, "fail": fail, "defers": choose([0, 0, 0, 2])},
            "retries": choose([0, 0, 1, 2]),
            "retry_delay": choose([0, 0.2, 1]),
            "queue": choose(["default", "default", "narrow", "slow"]),
            "priority": choose([0, 0, -1, 1]),
        }

    def any_options(self):
        choose = self.random.choice
        misfire = choose(["once", "skip", "all"])
        return self.any_job_options() | {
            "max_instances": choose([1, 1, 1, 2, None]),
            "overlap": choose(["skip", "queue", "queue_one", "replace"]),
            "misfire": misfire,
            "misfire_grace": choose([0.05, 1]) if misfire == "skip" else None,
            "jitter": choose([0, 0, 0, 0.1, 1.5]),
        }

    def add(self):
        if len(self.tasks) < 6:
            key, trigger, options = f"task-{next(self.numbers):02}", self.any_trigger(), self.any_options()
            self.oracle.note(f"add {key} {trigger} {options}")
            added = self.scheduler.add(key, work, **trigger.option(), **options)
            now = self.clock.now()
            self.oracle.tasks[added.id] = Known(added.id, key, options, Owed(trigger, now), now)
            self.cluster.poll_now()

    def enqueue(self):
        options, now = self.any_job_options(), self.clock.now()
        options["kwargs"]["seconds"] = min(options["kwargs"]["seconds"], 1.2)
        self.oracle.note(f"enqueue {options}")
        for _ in range(self.random.choice([1, 1, 4])):
            known = options | {"max_instances": 1, "overlap": ""}
            self.oracle.new_job = Known(0, "job", known, Owed(Trigger("at", now), now), now)
            self.edit(self.scheduler.enqueue, work, delay=self.random.choice([0, 0, 0.5]), **options)

    def reset(self, task, options=None):
        owed, now = task.owed, self.clock.now()
        trigger = owed.trigger if options or self.random.random() < 0.5 else self.any_trigger(task)
        options = options or self.any_options()
        self.oracle.note(f"  {task.key} {trigger} {options}")
        rows = [row for row in self.oracle.rows.values() if row.owner is task and row.origin == "schedule"]
        if trigger != owed.trigger and "at" in (trigger.kind, owed.trigger.kind):
            for row in rows:
                row.superseded = True
        if not self.edit(self.scheduler.reset, task.key, work, **trigger.option(), **options):
            return
        if trigger != owed.trigger and "at" in (trigger.kind, owed.trigger.kind):
            for row in rows:
                self.oracle.require(row.status != "queued", row, "outlived its one-off's time")
        if trigger != owed.trigger:
            self.check_nothing_dropped(task)
            owed.set_trigger(trigger, now)
        elif options["jitter"] != task.options["jitter"] and (owed.next or inf) > now:
            owed.aim(now)
        task.options, task.edited_at = options, max(task.edited_at, now)

    def pause(self, task):
        self.edit(self.scheduler.pause, task.key)
        if task.owed.paused:
            return
        if task.owed.trigger.kind != "at":
            self.check_nothing_dropped(task)
        elif task.owed.next is None and self.scheduler.get(task.key).state == "finished":
            return
        task.owed.paused, task.owed.paused_at = True, self.clock.now()
        task.owed.aim(self.clock.now())

    def resume(self, task):
        if self.edit(self.scheduler.resume, task.key) and task.owed.paused:
            self.check_nothing_dropped(task)
            task.owed.paused, task.edited_at = False, max(task.edited_at, self.clock.now())
            task.owed.aim(self.clock.now())

    def remove(self, task):
        task.removed = True
        self.edit(self.scheduler.remove, task.key)
        self.check_nothing_dropped(task)

    def run_now(self, task):
        self.edit(self.scheduler.run_now, task.key)

    def cancel(self):
        if unfinished := [row for row in self.oracle.rows.values() if row.status in ("queued", "running")]:
            row = self.random.choice(unfinished)
            self.oracle.note(f"cancel {row}")
            row.cancel_asked = True
            self.edit(self.scheduler.cancel, row.id)

    def limit(self, choices=(None, None, 1, 2, 4)):
        runs, policy = self.random.choice(choices), self.random.choice(["block", "skip"])
        self.oracle.note(f"limit {runs} {policy}")
        self.edit(self.scheduler.set_max_concurrency, runs, policy)
        self.oracle.limits[None].append((self.clock.monotonic(), runs or inf))

    def limit_queue(self, choices=(None, 1, 2, 3)):
        runs = self.random.choice(choices)
        self.oracle.note(f"limit of narrow {runs}")
        self.edit(self.scheduler.set_queue_limit, "narrow", runs)
        self.oracle.limits["narrow"].append((self.clock.monotonic(), runs or inf))

    def hold(self):
        queue = self.random.choice([None, "default", "narrow"])
        self.oracle.note(f"hold {queue}")
        self.edit(self.scheduler.hold, queue=queue)
        self.oracle.held.add(queue)

    def release(self):
        for queue in sorted(self.oracle.held, key=str):
            self.oracle.note(f"release {queue}")
            self.oracle.held.remove(queue)
            self.edit(self.scheduler.release, queue)

    def edit(self, call, *args, **options):
        """False if it was refused because a one-off's time is older than the kept history."""
        try:
            call(*args, **options)
        except InvalidTask as error:
            if "older than the kept history" not in str(error):
                raise
            self.cluster.writes = []
            return False
        self.cluster.commit()
        if not self.shared or self.random.random() < 0.5:  # a notification may not arrive
            self.cluster.poll_now()
        return True

    def step_clock(self, span=None):
        span = span or self.random.choice([-8000, -1500, -40, 40, 1500, 15_000]) * MILLISECOND
        self.oracle.before_clock_step()
        self.oracle.note(f"the clock steps by {span / SECOND} s")
        self.clock.step(span)

    def join(self):
        if len(self.cluster.nodes) < (3 if self.shared else 1):
            self.cluster.start_node()

    def soon(self):
        return self.clock.monotonic() + self.random.choice([150, 900, 3000, 7000]) * MILLISECOND

    def freeze(self, node):
        node.frozen_until = self.soon()

    def stall(self, node):
        for executor in node.executors:
            executor.stalled_until = self.soon()

    def outage(self, node):
        until = self.soon()
        for each in self.random.choice([[node], self.cluster.nodes]):
            each.offline_until = until

    def stop(self, node):
        node.engine.dispatcher.draining, node.woken, node.stop_by = True, True, self.soon()

    def crash(self, node):
        self.cluster.kill(node)

    def hold_row(self, task):
        self.cluster.held_until[task.id] = self.soon()

    def prune(self):
        self.oracle.note(f"pruned {sum(number for _, number in self.cluster.storage.prune())}")

    def check_nothing_dropped(self, task):
        self.oracle.require(
            (task.owed.next or inf) > self.clock.now(), task, "lost a past instant to an edit"
        )

    def check_blocked_runs(self):
        """Of each task's queued runs, exactly those are ready that its limit and its pause let start."""
        unfinished = defaultdict(list)
        for row in self.oracle.rows.values():
            if row.status in ("queued", "running") and row.task_id:
                unfinished[row.task_id].append(row)
        for task_id, rows in unfinished.items():
            task = self.oracle.tasks[task_id]
            queued = [row for row in rows if row.status == "queued"]
            self.oracle.require(not (task.removed and queued), task, "was removed, and has queued runs")
            allowed = [row for row in queued if row.origin == "manual" or not task.owed.paused]
            free = (task.options["max_instances"] or inf) - (len(rows) - len(queued))
            ready = [row for row in queued if row.state == "ready"]
            expected = min(len(allowed), max(0, free))
            fits = len(ready) == expected and set(ready) <= set(allowed)
            self.oracle.require(fits, task, f"has {len(ready)} ready runs, not {expected}")

    def calm_down(self):
        """End every fault, make every function instant, and give the cluster time to catch up."""
        cluster = self.cluster
        # A start stays slow, which must only make runs late.
        cluster.fault_rate, cluster.held_until, cluster.start_delays = 0, {}, [20 * MILLISECOND]
        for node in cluster.nodes:
            for executor in node.executors:
                executor.stalled_until = 0
            node.frozen_until = node.offline_until = 0
        self.step_clock(max(1, self.oracle.latest_time - self.clock.now()))
        self.release()
        self.limit([None])
        self.limit_queue([None])
        for task in self.tasks:
            self.reset(task, task.options | {"kwargs": {"seconds": 0, "fail": False}, "queue": "default"})
            self.resume(task)
        for _ in range(12):
            cluster.run_for(SECOND)
            if all(node.stop_by is not None for node in cluster.nodes):
                self.join()
        for _ in range(300):  # Jobs cannot be made quicker, and tasks may have queued up behind them.
            rows = [row for row in self.oracle.rows.values() if row.status in ("queued", "running")]
            if len(rows) <= 20 and all(row.task_id for row in rows):
                break
            cluster.run_for(SECOND)
        calm_since = self.clock.monotonic()
        cluster.run_for(5 * SECOND)
        return calm_since

    def check_nothing_stuck(self, calm_since):
        require, long_ago = self.oracle.require, self.clock.now() - SECOND // 2
        alive = {node.name for node in self.cluster.nodes}
        self.check_blocked_runs()
        for task in self.tasks:
            due = (task.owed.next or inf) + task.options["jitter"] * SECOND
            require(due > long_ago, task, "has an instant that nothing accounts for")
            if task.owed.trigger.kind != "at":
                require(task.last_start >= calm_since, task, "no longer runs")
        for row in self.oracle.rows.values():
            if row.status in ("queued", "running") and not row.owner.owed.paused:
                since = max(row.ready_at, row.written_at + self.clock.offset)
                require(since > long_ago, row, f"is still {row.status}")
            elif row.status == "lost" and row.node in alive and self.cluster.storage.runs.find([row.id]):
                require(
                    row.outcome in (None, "deferred"), row, "stayed lost though its node knows the outcome"
                )
