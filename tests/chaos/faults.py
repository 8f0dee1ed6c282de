"""Three nodes and their database, and the harm that can be done to them."""

import signal
import time
from collections import Counter

KINDS = ("kill", "freeze", "graceful_restart", "database_restart", "database_crash", "dropped_connections")


class Fleet:
    def __init__(self, site, postgres, random):
        self.site, self.postgres, self.random = site, postgres, random
        self.nodes, self.frozen_until, self.struck_at = [], {}, []
        self.harmed, self.done, self._deck = set(), Counter(), []
        self.tend()

    def tend(self):
        """Thaw the nodes whose time has come, and replace those that have gone, as a supervisor would."""
        for node, until in list(self.frozen_until.items()):
            if until <= time.monotonic():
                node.send_signal(signal.SIGCONT)
                del self.frozen_until[node]
        self.nodes = [node for node in self.nodes if node.running]
        while len(self.nodes) < 3:
            self.nodes.append(self.site.start_node("-v", "0"))

    def joined(self):
        pids = {pid for (pid,) in self.site.sql("SELECT pid FROM tickwheel_node")}
        return [node for node in self.site.processes if node.pid in pids]

    def strike(self):
        """Deal the next fault, if a node is at work to suffer it. Every kind comes once in each six."""
        targets = [node for node in self.joined() if node in self.nodes and node not in self.frozen_until]
        if targets:
            self._deck = self._deck or self.random.sample(KINDS, len(KINDS))
            kind = self._deck.pop()
            self.struck_at.append(time.time())
            getattr(self, kind)(self.random.choice(targets))
            self.done[kind] += 1

    def kill(self, node):
        self.harmed.add(node.pid)
        node.kill()

    def freeze(self, node):
        self.harmed.add(node.pid)
        node.send_signal(signal.SIGSTOP)
        self.frozen_until[node] = time.monotonic() + self.random.choice([0.3, 3, 6])  # around LOST_AFTER

    def graceful_restart(self, node):
        self.harmed.add(node.pid)  # its database may be down until its grace runs out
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
