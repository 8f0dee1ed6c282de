"""Judges every commit and every call of a function against the guarantees, from its own records."""

import json
from collections import Counter
from dataclasses import dataclass
from math import inf

import pytest

from django_tickwheel.instants import SECOND, to_datetime
from tests.simulation.instants import Owed

CLAIM_AGE = SECOND
# A new limit reaches a node with its next poll.
LIMIT_LAG = SECOND
FAILURES = ("failed", "timed_out", "lost")
QUEUES = {"narrow": {"limit": 2}, "slow": {"rate": "3/s"}}


@dataclass
class Known:
    """A task or a job as it was asked for."""

    id: int
    key: str
    options: dict
    owed: Owed
    edited_at: int
    removed: bool = False
    last_start: int = 0  # monotonic, of a scheduled run

    def __str__(self):
        return self.key


class Row:
    """What was committed about a run, beside what really happened to it."""

    def __init__(self, run, owner):
        self.owner, self.spent = owner, 0  # So many retries were spent before it.
        self.id, self.task_id, self.key, self.origin = run.id, run.task_id, run.key, run.origin
        self.instant, self.attempt, self.ready_at = run.scheduled_for, run.attempt, run.ready_at
        self.first_id = run.first_attempt_id or run.id
        self.status, self.state, self.node, self.finished_at = None, None, "", None
        self.claimed_at = self.written_at = self.kwargs = self.queue = None
        self.was_cut_off = False
        self.reached = 0  # the latest time of day that its claim has seen
        self.cancel_asked = run.cancel_requested
        self.started = self.superseded = self.retried = False
        self.outcome = self.released_at = None

    @property
    def is_called_off(self):
        return self.cancel_asked or self.superseded or self.owner.removed

    @property
    def is_free(self):
        """Whether another attempt follows that spends no retry."""
        return self.status == "deferred" or (self.was_cut_off and self.owner.options["retries"] > 0)

    @property
    def has_retry_left(self):
        return self.spent < self.owner.options["retries"]

    def __str__(self):
        instant = to_datetime(self.instant).time()
        return f"Run {self.id} ({self.key} at {instant}, {self.origin}, attempt {self.attempt})"


class Oracle:
    def __init__(self, clock, lost_after):
        self.clock, self.lost_after = clock, lost_after
        self.tasks, self.rows, self.running = {}, {}, set()
        self.latest_time = 0  # before any step back
        self.new_job, self.held = None, set()
        # For all runs together and for a queue: each limit, and since when on the monotonic clock.
        self.limits = {None: [(0, inf)], "narrow": [(0, 2)]}
        self.slow_starts, self.stepped_at = [], -1
        self.beats, self.silent_until, self.cut_off = {}, {}, set()
        self.trace, self.tally = [], Counter()

    def note(self, text):
        self.trace.append(
            f"{self.clock.monotonic() / SECOND:8.3f} {to_datetime(self.clock.now()).time()} {text}"
        )

    def require(self, condition, subject, complaint):
        if not condition:
            key = getattr(subject, "key", "")
            story = [line for line in self.trace if key in line or "task-" not in line]
            # Not an Exception, which the engine would survive.
            pytest.fail("\n".join([*story[-60:], f"VIOLATION: {subject} {complaint}."]), pytrace=False)

    def beat(self, node):
        if self._silent(node):
            self.silent_until[node] = self.clock.monotonic()
        self.beats[node] = self.clock.monotonic()

    def before_clock_step(self):
        self.latest_time = max(self.latest_time, self.clock.now())
        self.slow_starts, self.stepped_at = [], self.clock.monotonic()  # A rate goes by the time of day.
        for row in self.running:
            row.reached = max(row.reached, self.clock.now())

    def committed(self, writes):
        """`writes` holds (whether it is new, a copy of the run), in the order written."""
        failed = []
        for new, run in writes:
            row = self.rows[run.id] = Row(run, self._owner_of(run)) if new else self.rows[run.id]
            before, task = row.status, row.owner
            self.note(f"{row}: {row.state} -> {run.state} x{run.instants} {run.node[-6:]} {run.reason}")
            self.require(not before == run.status == "running", row, "was claimed twice")
            self.tally[run.status] += 1
            self.running.discard(row)
            if new:
                self._check_new(row, run, task, failed)
            else:
                self._check_change(row, run, task)
            row.status, row.node, row.finished_at = run.status, run.node, run.finished_at
            row.state, row.written_at = run.state, self.clock.monotonic()
            task.owed.delay_origins.add(run.finished_at)
            if run.status == "running":
                self._check_claim(row, task)
            elif run.status == "skipped" and "still going" in run.reason:
                self._check_overlap(row, task)
            elif run.status in (*FAILURES, "deferred") and before == "running":
                row.was_cut_off = run.status == "lost" and run.reason == "Told to stop."
                failed.append(row)
        for row in failed:
            excused = row.is_called_off or not (row.is_free or row.has_retry_left)
            self.require(row.retried or excused, row, "failed and was not retried")

    def started(self, call, node):
        row = self.rows[call.id]
        self.note(f"{row} starts on {node[-6:]}")
        self.require(not row.started, row, "started twice")
        self.require((row.status, row.node) == ("running", node), row, f"started while {row.status}")
        self.require(self.clock.monotonic() - row.claimed_at <= CLAIM_AGE, row, "started on a stale claim")
        self.require(max(row.reached, self.clock.now()) >= row.ready_at, row, "started early")
        self.require(json.loads(call.arguments)[1] == row.kwargs, row, "was claimed under an old definition")
        row.started = True
        self.tally["starts"] += 1
        if row.origin == "schedule":
            row.owner.last_start = self.clock.monotonic()
        if row.queue == "slow" and row.claimed_at > self.stepped_at:
            now = self.clock.monotonic()
            self.slow_starts = [at for at in self.slow_starts if at > now - SECOND] + [now]
            self.require(len(self.slow_starts) <= 3, row, "exceeds its queue's rate")

    def ended(self, call, outcome, node):
        row = self.rows[call.id]
        if row.node == node:
            row.released_at = self.clock.now()
        if outcome:
            row.outcome = outcome.status

    def _owner_of(self, run):
        if run.task_id:
            return self.tasks[run.task_id]
        return self.rows[run.first_attempt_id].owner if run.first_attempt_id else self.new_job

    def _check_new(self, row, run, task, failed):
        if row.attempt > 1:
            causes = [r for r in failed if not r.retried and r.owner is task and r.instant == row.instant]
            first = run.first_attempt_id
            cause = next((r for r in causes if (r.attempt, r.first_id) == (row.attempt - 1, first)), None)
            self.require(cause, row, "retries a run that did not just fail")
            self.require(cause.is_free or cause.has_retry_left, row, "is one retry too many")
            row.spent = cause.spent + (not cause.is_free)
            wait = 0 if cause.is_free else round(task.options["retry_delay"] * SECOND)
            self.require(row.ready_at >= cause.finished_at + wait, row, "retries too soon")
            cause.retried = True
        elif row.origin == "schedule":
            problem = task.owed.account(row.instant, run.instants)
            self.require(not problem, row, problem)
            self.require(run.status == "skipped" or not task.owed.paused, row, "was owed while paused")
            # A one-off whose time is past falls due with the edit that lets it run.
            due = max(row.instant, task.edited_at) if task.owed.trigger.kind == "at" else row.instant
            latest = due + task.options["jitter"] * SECOND
            if run.status == "queued":  # it takes its place behind those that wait, which puts nothing off
                ahead = (r.ready_at for r in self.rows.values() if r.task_id == task.id and r is not row)
                latest = max(latest, min(max(ahead, default=0), max(self.clock.now(), self.latest_time)))
            self.require(row.instant <= row.ready_at <= latest, row, "is due outside its jitter")
        self.require(run.reason or run.status not in ("skipped", "missed"), row, "has no reason")

    def _check_change(self, row, run, task):
        if row.status == "queued":
            allowed = {
                "running": True,
                "queued": True,
                "cancelled": row.is_called_off,
                "skipped": task.options["overlap"] == "replace",
            }.get(run.status)
        elif row.status == "lost":
            allowed = run.status == row.outcome
        elif row.status != "running":
            allowed = run.status == row.status
        elif run.status == "lost":
            was_silent = self._silent(row.node) or self.silent_until.get(row.node, -1) >= row.claimed_at
            allowed = was_silent or row.node in self.cut_off
        elif row.started:
            called_off = row.outcome == "deferred" and row.is_called_off
            allowed = run.status == row.outcome or (run.status == "cancelled" and called_off)
        else:
            allowed = run.status == "queued" or (run.status == "cancelled" and row.is_called_off)
        happened = f"started: {row.started}, outcome: {row.outcome}"
        self.require(allowed, row, f"went from {row.status} to {run.status} ({happened})")

    def _check_claim(self, row, task):
        now = self.clock.monotonic()
        row.claimed_at, row.kwargs, row.released_at = now, task.options["kwargs"], None
        row.queue = task.options["queue"]
        self.running.add(row)
        self.require(not task.removed, row, "was claimed after its task was removed")
        self.require(row.origin == "manual" or not task.owed.paused, row, "was claimed while paused")
        self.require(not self.held & {None, row.queue}, row, "was claimed while on hold")
        own = sum(other.owner is task for other in self.running)
        self.require(own <= (task.options["max_instances"] or inf), row, "exceeds max_instances")
        for queue in self.limits.keys() & {None, row.queue}:
            limits = self.limits[queue]
            replaced_at = [since for since, _ in limits[1:]] + [inf]
            limit = max(n for (_, n), end in zip(limits, replaced_at, strict=True) if end >= now - LIMIT_LAG)
            running = sum(queue in (None, other.queue) for other in self.running)
            self.require(running <= limit, row, f"exceeds the limit of {limit} for {queue or 'all runs'}")

    def _check_overlap(self, row, task):
        in_the_way = sum(
            other.task_id == task.id and (other.released_at is None or other.released_at >= row.ready_at)
            for other in self.running
        )
        limit = task.options["max_instances"] or inf
        self.require(in_the_way >= limit, row, "was skipped for a run that had ended before it was due")

    def _silent(self, node):
        return self.clock.monotonic() - self.beats.get(node, inf) >= self.lost_after
