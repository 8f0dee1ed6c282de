"""Nodes on one storage and one settable clock, with faults let in at the storage's door."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf

import pytest
from django.db import OperationalError

from django_tickwheel.instants import MILLISECOND, SECOND
from tests.simulation.oracle import Oracle
from tests.support.rig import Rig, SteppedNode


class Injected(OperationalError):
    pass


class Crash(BaseException):
    pass


class Node(SteppedNode):
    def __init__(self, cluster):
        self.oracle = cluster.oracle
        self.start_delay = lambda: cluster.random.choice(cluster.start_delays)
        self.frozen_until = self.offline_until = 0
        self.stop_by = None
        super().__init__(cluster, False)
        if cluster.storage.shared and cluster.random.random() < 0.5:
            recorder, lag = self.engine.bulk_recorder, cluster.random.choice([0, 30 * MILLISECOND])
            self.steps["recorder"], self.due["recorder"] = lambda: recorder.step() or inf, inf
            self.parts.append("recorder")
            recorder.wake = lambda: self.due.update(recorder=self.clock.after(lag))

    def make_executor(self, kind, reporter):
        def ended(call, outcome):
            self.oracle.ended(call, outcome, self.name)
            reporter.ended(call, outcome)

        started = partial(self.oracle.started, node=self.name)
        return super().make_executor(kind, replace(reporter, started=started, ended=ended))


class Door:
    """Stands in for one of the storage's stores."""

    def __init__(self, store, knock, **replacements):
        self._store, self._knock, self._replacements = store, knock, replacements

    def __getattr__(self, name):
        self._knock()
        method = getattr(self._store, name)
        if name not in self._replacements:
            return method
        return lambda *args, **kwargs: self._replacements[name](method, *args, **kwargs)


class Cluster(Rig):
    def __init__(self, storage, random, **config):
        super().__init__(storage)
        self.configure(**config)
        self.random, storage = random, self.storage
        self.oracle = Oracle(self.clock, storage.config.lost_after)
        self.fault_rate = 0.0  # per transaction
        self.start_delays = [0]  # Executors take one of these times to start a call.
        self.held_until = {}  # tasks whose rows another process has locked
        self.meanwhile = lambda: None  # what else happens while a node is stalled in mid-step
        self.writes, self._stepping, self._stalled = [], None, []
        self._runs = storage.runs
        self._dispatching, storage.dispatching = storage.dispatching, self._transaction
        storage.recover = self._recover
        storage.tasks = Door(storage.tasks, self._knock, try_lock=self._try_lock)
        storage.nodes = Door(storage.nodes, self._knock, beat=self._beat)
        storage.runs = Door(
            storage.runs,
            self._knock,
            insert=self._insert,
            insert_jobs=self._insert,
            update=self._update,
            finish_routine=self._finish_routine,
            update_flags=self._update_flags,
            find=self._find,
        )

    def start_node(self):
        self.nodes.append(Node(self))
        self.oracle.note(f"{self.nodes[-1].name[-6:]} joins")

    def commit(self):
        writes, self.writes = self.writes, []
        self.oracle.committed(writes)

    def run_for(self, span):
        target, spins = self.clock.monotonic() + span, 0
        while True:
            starts = self.oracle.tally["starts"]
            order = self.random.sample(self.nodes, len(self.nodes))
            wake = min([self._step(node) for node in order], default=target)
            now = self.clock.monotonic()
            if now >= target:
                return
            spins = spins + 1 if wake <= now and starts == self.oracle.tally["starts"] else 0
            self.oracle.require(spins < 500, "A node", "is spinning")
            self.clock.advance(max(0, min(wake, target) - now))

    def _step(self, node):
        now = self.clock.monotonic()
        if node not in self.nodes or node in self._stalled:
            return inf
        if node.frozen_until > now:
            return node.frozen_until
        self._stepping = node
        try:
            wake = node.step()
            if node.stop_by is not None:
                self._drain(node)
            return wake
        except Injected:  # only the heartbeat and signing off leave their errors to the live node
            node.due["heartbeat"] = self.clock.monotonic() + SECOND // 10
        except Crash:
            self.kill(node)
        finally:
            self._stepping = None
        return now

    def _drain(self, node):
        engine = node.engine
        if engine.dispatcher.drained:
            self.oracle.note(f"{node.name[-6:]} leaves")
            self.oracle.cut_off.add(node.name)
            self.kill(node)
            engine.leave()
        elif node.stop_by <= self.clock.monotonic() and node.name not in self.oracle.cut_off:
            self.oracle.cut_off.add(node.name)
            engine.dispatcher.cut_off("Told to stop.")
            node.executors, node.woken = [], True

    def kill(self, node):
        super().kill(node)
        node.engine.capacity.close()

    def _happens(self, name, share=1.0):
        if self._stepping and self.storage.shared and self.random.random() < self.fault_rate * share:
            self.oracle.tally[name] += 1
            self.oracle.note(f"{self._stepping.name[-6:]}: {name}")
            return True
        return False

    def _knock(self):
        if self._stepping and self._stepping.offline_until > self.clock.monotonic():
            raise Injected("The database is down.")
        if self._happens("failed statement", 0.02):
            raise Injected("The connection was dropped.")

    @contextmanager
    def _transaction(self):
        self._knock()
        self._maybe_stall("stall before a transaction")
        try:
            with self._dispatching():
                yield
                if self._happens("failed commit"):
                    raise Injected("The commit failed.")
                if self._happens("crash before a commit", 0.02):
                    raise Crash
        except BaseException:
            self.writes = []
            raise
        self.commit()
        if self._happens("ambiguous commit"):
            raise Injected("The commit went through, but its answer was lost.")
        if self._happens("crash after a commit", 0.02):
            raise Crash
        self._maybe_stall("stall after a commit")

    def _maybe_stall(self, name):
        if len(self._stalled) < 2 and self._happens(name, 0.3):
            self._stalled.append(self._stepping)
            self._stepping = None
            self.meanwhile()
            self.run_for(self.random.choice([20, 150, 150, 400, 400, 1500, 4000]) * MILLISECOND)
            self._stepping = self._stalled.pop()

    def _recover(self):
        if not isinstance(error := sys.exception(), Injected):
            raise pytest.fail.Exception(f"The engine swallowed {error!r}.") from error

    def _try_lock(self, try_lock, ids, *args):
        now = self.clock.monotonic()
        free = [i for i in sorted(ids) if self.held_until.get(i, 0) <= now and not self._happens("held row")]
        return try_lock(free, *args)

    def _beat(self, beat, node, *args):
        beat(node, *args)
        self.oracle.beat(node.name)

    def _insert(self, insert, runs, *args):
        insert(runs, *args)
        in_order = sorted(runs, key=lambda run: run.scheduled_for)
        self.writes += [(True, run.copy()) for run in in_order]

    def _update(self, update, runs):
        update(runs)
        self.writes += [(False, run.copy()) for run in runs]

    def _finish_routine(self, finish, ids, outcomes, node):
        before = self._runs.find(ids)
        count = finish(ids, outcomes, node)
        after = self._runs.find(ids)
        for run_id, outcome in zip(ids, outcomes, strict=True):
            # Memory storage forgets an ended run unless it is its task's latest.
            if run_id in before and before[run_id].state != getattr(after.get(run_id), "state", "forgotten"):
                self.writes.append((False, after.get(run_id) or before[run_id].finish(outcome)))
        return count

    def _update_flags(self, update_flags, runs):
        update_flags(runs)
        # The oracle learns of a run that this transaction has made only when it commits.
        uncommitted = {run.id: run for new, run in self.writes if new}
        for run in runs:
            if run.id in uncommitted:
                uncommitted[run.id].cancel_requested |= run.cancel_requested
            else:
                self.oracle.rows[run.id].cancel_asked |= run.cancel_requested

    def _find(self, find, ids, *, lock=None):
        """Another node may be claiming or recording a run at the moment when this one wants to lock it."""
        return find([i for i in sorted(ids) if lock != "skip" or not self._happens("held run")], lock=lock)
