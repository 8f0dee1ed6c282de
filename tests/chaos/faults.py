"""Three nodes, their workers and their database, and the harm that can be done to them."""

import os
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.chaos.processes import alive, descendants, send
from tests.support.waiting import wait_until

WORKER_KINDS = ("kill_worker", "freeze_worker")
KINDS = (
    *("kill", "freeze", "graceful_restart"),
    *("database_restart", "database_crash", "dropped_connections"),
    *WORKER_KINDS,
)
FREEZES = (0.3, 3, 6)  # seconds, around LOST_AFTER


class Fleet:
    def __init__(self, site, postgres, random):
        self.site, self.postgres, self.random = site, postgres, random
        self.nodes, self.frozen_until, self.struck_at = [], {}, []
        self.harmed, self.done, self._deck = set(), Counter(), []
        self._orphans = set()
        self.tend()

    def tend(self):
        """Thaw the processes whose time has come, and replace nodes that have gone, as a supervisor would."""
        for process, until in list(self.frozen_until.items()):
            if until <= time.monotonic():
                send(process, signal.SIGCONT)
                del self.frozen_until[process]
        self.nodes = [node for node in self.nodes if node.running]
        while len(self.nodes) < 3:
            self.nodes.append(self.site.start_node("-v", "0"))

    def close(self):
        """Kill every node. Returns the processes that outlived their node, which are then killed too."""
        for process in self.site.processes:
            self._orphans.update(descendants(process))
            process.kill()
        for process in self.frozen_until:
            send(process, signal.SIGCONT)
        with suppress(AssertionError):
            wait_until(lambda: not any(map(alive, self._orphans)), 10)
        survivors = list(filter(alive, self._orphans))
        for process in survivors:
            send(process, signal.SIGKILL)
        return survivors

    def joined(self):
        pids = {pid for (pid,) in self.site.sql("SELECT pid FROM tickwheel_node")}
        return [node for node in self.site.processes if node.pid in pids]

    def workers(self, nodes):
        """The processes under these nodes that ran a function lately, once for each of their starts."""
        under = {process.pid: process for node in nodes for process in descendants(node)}
        with (self.site.root / "starts.log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 20_000))
            # The first line and the last may be cut.
            pids = [int(line.split()[-1]) for line in log.read().split(b"\n")[1:-1]]
        return [under[pid] for pid in pids if pid in under and alive(under[pid])]

    def strike(self, *, work_is_over=False):
        """Deal the next fault, if something is at work to suffer it. Every kind comes once in each deck."""
        self._deck = self._deck or self.random.sample(KINDS, len(KINDS))
        kind = self._deck[-1]
        targets = [node for node in self.joined() if node in self.nodes and node not in self.frozen_until]
        if kind in WORKER_KINDS:
            targets = [worker for worker in self.workers(targets) if worker not in self.frozen_until]
        if targets:
            self.struck_at.append(time.time())
            # Choosing by one draw keeps the seed's later faults the same, however many targets there are.
            getattr(self, kind)(targets[int(self.random.random() * len(targets))])
            self.done[self._deck.pop()] += 1
        elif kind in WORKER_KINDS and work_is_over:  # No worker will start any more.
            self.done[f"{self._deck.pop()}, but none was left"] += 1

    def kill(self, node):
        self.harmed.add(node.pid)
        self._orphans.update(descendants(node))
        node.kill()

    def freeze(self, node):
        """Stop the node's own process or, as when a machine is suspended, its workers with it."""
        self.harmed.add(node.pid)
        self._stop([node, *descendants(node)] if self.random.random() < 0.5 else [node])

    def kill_worker(self, worker):
        self.harmed.add(worker.pid)
        send(worker, signal.SIGKILL)

    def freeze_worker(self, worker):
        self.harmed.add(worker.pid)
        self._stop([worker])

    def _stop(self, processes):
        until = time.monotonic() + self.random.choice(FREEZES)
        for process in processes:
            send(process, signal.SIGSTOP)
            self.frozen_until[process] = until

    def graceful_restart(self, node):
        self.harmed.add(node.pid)  # its database may be down until its grace runs out
        self._orphans.update(descendants(node))
        self.nodes.remove(node)
        node.send_signal(signal.SIGTERM)

    def database_restart(self, node):
        self.postgres.restart()

    def database_crash(self, node):
        self.postgres.restart(immediate=True)

    def dropped_connections(self, node):
        self.site.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
