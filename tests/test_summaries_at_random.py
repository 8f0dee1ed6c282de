"""Reports against brute force over every run that there ever was, while nodes count and prune.

SUMMARY_SEEDS=50 tries more histories.
"""

import os
from collections import Counter, defaultdict
from datetime import datetime, time, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest
from django.db.models import Q

from django_tickwheel import HistoryPruned
from django_tickwheel.conf import get_config
from django_tickwheel.instants import in_utc
from django_tickwheel.models import PeriodicTask, TaskRun
from django_tickwheel.storage.database import counting, removed_tasks
from tests.shop.tasks import work
from tests.support.brute_force import FAILED, by_hand
from tests.support.rig import micros

runs, tasks = TaskRun.objects.using("default"), PeriodicTask.objects.using("default")
ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Havana"]
ENDS = ["succeeded"] * 6 + ["failed", "failed", "timed_out", "lost", "lost", "cancelled", "deferred", "sent"]
FILTERS = [
    (Q(), lambda run: True),
    (Q(origin="job"), lambda run: run.origin == "job"),
    (Q(status__in=FAILED), lambda run: run.status in FAILED),
    (Q(function="f") | ~Q(queue="a"), lambda run: run.function == "f" or run.queue != "a"),
    (Q(task_key__startswith="renamed"), lambda run: run.task_key.startswith("renamed")),
]


class World:
    def __init__(self, rig, chance, zone):
        self.rig, self.chance, self.zone = rig, chance, zone
        self.ever, self.retried, self.rounds, self.names = {}, set(), [], iter(range(1000))
        self.answers = Counter()
        for _ in range(3):
            self.add_task()

    def add_task(self):
        self.rig.scheduler.add(f"task {next(self.names)}", work, interval="1000d")

    def span(self, seconds):
        return timedelta(seconds=seconds * self.chance.random() ** 4)

    def make(self):
        chance, now, own = self.chance, self.rig.now, list(tasks)
        for _ in range(chance.randrange(12)):
            task, origin = chance.choice(own), chance.choice(["schedule"] * 3 + ["backfill", "job"])
            back = timedelta(days=chance.random() * (50 if origin == "backfill" else 2))
            run = TaskRun(status="queued", origin=origin, scheduled_for=now - back, ready_at=now)
            run.function, run.queue = chance.choice("fg"), chance.choice("ab")
            run.task, run.task_key = (None, run.function) if origin == "job" else (task, task.key)
            if chance.random() < 0.1:
                run.status, run.instants, run.finished_at = "missed", chance.randrange(1, 9), now
            self.save(run)

    def save(self, run):
        run.save(using="default")
        self.ever[run.id] = run

    def go_on(self):
        chance, now = self.chance, self.rig.now
        for run in runs.filter(status__in=["queued", "running", "lost"]).order_by("pk"):
            was_lost = run.status == "lost"
            if chance.random() < 0.3 or (was_lost and now - in_utc(run.finished_at) > timedelta(days=9)):
                continue
            run.status = chance.choice(["succeeded", "failed"] if was_lost else [*ENDS, "running"])
            run.started_at = in_utc(run.ready_at) + self.span(60)
            run.finished_at = None if run.status == "running" else max(now, run.started_at + self.span(900))
            run.reason = "Its node fell silent." if was_lost else ""
            self.save(run)
            if not was_lost and (
                run.status == "deferred" or (run.status in FAILED and chance.random() < 0.6)
            ):
                self.retried.add(run.id)
                same = {name: getattr(run, name) for name in ("task_id", "task_key", "function", "origin")}
                retry = TaskRun(status="queued", scheduled_for=run.scheduled_for, ready_at=now, **same)
                retry.attempt, retry.first_attempt_id = run.attempt + 1, run.first_attempt_id or run.id
                self.save(retry)

    def edit(self):
        task = self.chance.choice(list(tasks.order_by("pk")))
        if self.chance.random() < 0.5:
            task.key = f"renamed {next(self.names)}"
            task.save()
        else:
            self.rig.scheduler.remove(task.key)
            self.add_task()
        self.ever |= runs.in_bulk()

    def maintain(self):
        """Several nodes are each part of the way through a round."""
        storage = self.rig.storage
        self.rounds.append(
            storage.prune(trust_clock=True) if self.chance.random() < 0.4 else storage.summarize()
        )
        for _ in range(self.chance.randrange(40)):
            if self.rounds and next(each := self.chance.choice(self.rounds), None) is None:
                self.rounds.remove(each)

    def moment(self):
        """Returns how it is given, and what it may stand for."""
        chance, now = self.chance, self.rig.now
        days = chance.randrange(1, 90)
        then = now - timedelta(days)
        midnight = datetime.combine(then.astimezone(self.zone).date(), time(), self.zone)
        exact = chance.choice([midnight, midnight, then.replace(minute=15, second=0, microsecond=0), then])
        return (f"{days}d", [then, midnight + timedelta(1)]) if chance.random() < 0.3 else (exact, [exact])

    def check(self):
        chance, zone = self.chance, ZoneInfo(self.chance.choice([*ZONES, self.zone.key, self.zone.key]))
        (start, starts), (end, ends) = self.moment(), self.moment()
        condition, passes = chance.choice(FILTERS)
        task = chance.choice([None, None, *tasks.order_by("pk")[:1]])
        asked = runs.filter(task=task) if task else runs
        if chance.random() < 0.7:
            asked, ends = asked.since(start), [self.rig.now + timedelta(1)]
        else:
            asked = asked.between(start, end)
        asked = asked.filter(condition)
        name, ask, group = chance.choice(
            [
                ("summary", lambda: {0: found} if (found := asked.summary()).runs else {}, lambda run: 0),
                ("tasks", asked.per_task, lambda run: None if run.origin == "job" else run.task_key),
                ("functions", asked.by_function, lambda run: run.function),
                ("queues", asked.by_queue, lambda run: run.queue),
                (
                    "days",
                    lambda: asked.per_day(zone),
                    lambda run: in_utc(run.scheduled_for).astimezone(zone).date(),
                ),
            ]
        )

        def expected(first, last):
            groups = defaultdict(list)
            for run in self.ever.values():
                is_in = first <= in_utc(run.scheduled_for) < last and (not task or run.task_id == task.id)
                if is_in and passes(run) and group(run) is not None:
                    groups[group(run)].append(run)
            return {key: by_hand(rows, self.retried) for key, rows in groups.items()}

        try:
            found = ask()
        except HistoryPruned:
            edges = [
                each[-1].astimezone(self.zone).time() for each in (starts, ends) if each[0] < self.rig.now
            ]
            assert set(edges) != {time()} or (name == "days" and zone != self.zone)
            self.answers["refused"] += 1
            return
        assert found in [expected(first, last) for first in starts for last in ends]
        self.answers[
            "beyond the rows" if starts[-1] < self.rig.now - timedelta(20) and found else "other"
        ] += 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("SUMMARY_SEEDS", "1"))))
def test_every_answer_is_right_or_refused(db_rig, settings, monkeypatch, seed):
    settings.TIME_ZONE = zone = ZONES[(seed + 1) % len(ZONES)]
    settings.TICKWHEEL = {"KEEP_RUNS": "10d", "KEEP_FAILURES": ["20d", "1d"][seed % 2]}
    db_rig.storage.config = get_config()
    monkeypatch.setattr(counting, "_BATCH", 16)
    monkeypatch.setattr(removed_tasks, "_BATCH", 5)
    world = World(db_rig, chance := Random(seed), ZoneInfo(zone))
    for step in range(30):
        world.make()
        db_rig.clock.advance(chance.randrange(micros("4d")))
        world.go_on()
        if chance.random() < 0.2:
            world.edit()
        if step > 7:  # Until then it is a site that has history and has not been upgraded.
            world.maintain()
        for _ in range(4):
            world.check()
    list(db_rig.storage.prune(trust_clock=True))
    assert runs.count() < len(world.ever) * 0.8
    assert runs.summary() == by_hand(list(world.ever.values()), world.retried)
    assert world.answers["beyond the rows"] > world.answers["refused"]
