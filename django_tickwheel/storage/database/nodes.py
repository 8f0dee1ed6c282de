import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.db import connections
from django.db.models import F, QuerySet

from django_tickwheel.conf import Config
from django_tickwheel.engine.holds import Holds, read_holds
from django_tickwheel.engine.records import ClusterSettings, NodeInfo, NodeProgress
from django_tickwheel.engine.stores import Locking, NodeStore
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.models import Cluster, Lock, Node
from django_tickwheel.storage.database.connections import execute_soon
from django_tickwheel.storage.database.table import Table

CLUSTER_ID = 1
_DESCRIBED = ("name", "host", "pid", "workers", "functions", "triggers", "queues", "declarations")


class DatabaseNodes(NodeStore):
    def __init__(self, alias: str, config: Config) -> None:
        self._alias = alias
        self._config = config
        self._table = Table(Node, alias)
        self._cluster = Table(Cluster, alias)
        self._cluster_columns = self._cluster.reading(
            "max_concurrency", "concurrency_policy", "queue_limits", "holds", "environment"
        )
        self._locks = Table(Lock, alias)

    @property
    def _rows(self) -> "QuerySet[Any]":
        return Node.objects.using(self._alias)

    def beat(self, node: NodeInfo, now: Micros, progress: NodeProgress) -> None:
        pulse = {
            "heartbeat_at": to_datetime(now),
            "dispatched_at": to_datetime(progress.dispatched_at),
            "recorded_until": progress.recorded_until,
            "running": progress.running,
            "stuck": list(progress.stuck),
            "all_stuck": progress.all_stuck,
        }
        if not self._rows.filter(name=node.name).update(**pulse, stopped_at=None, lost=False):
            described = {name: getattr(node, name) for name in _DESCRIBED}
            self._rows.create(**described, **pulse, started_at=to_datetime(node.started_at))

    def mark_stopped(self, name: str, now: Micros, last_beat: Micros | None = None) -> None:
        unchanged = {} if last_beat is None else {"heartbeat_at": to_datetime(last_beat)}
        row = self._rows.filter(name=name, **unchanged)
        row.update(stopped_at=to_datetime(now), running=0, lost=bool(unchanged))

    def heartbeats(self) -> dict[str, Micros]:
        return dict(self._table.select(self._table.reading("name", "heartbeat_at"), "stopped_at IS NULL"))

    def recorded_until(self) -> dict[str, Micros]:
        return dict(self._table.select(self._table.reading("name", "recorded_until"), "stopped_at IS NULL"))

    def live(self, now: Micros) -> list[NodeInfo]:
        rows = Node.objects.using(self._alias).live(to_datetime(now), self._config).values(*_DESCRIBED)
        return [NodeInfo(**row, started_at=0) for row in rows]

    def add_skipped(self, name: str, count: int) -> None:
        # Each node counts on its own row, so that they do not queue for a shared one.
        self._rows.filter(name=name).update(skipped=F("skipped") + count)

    def total_skipped(self) -> int:
        of_pruned_nodes = Cluster.objects.using(self._alias).values_list("skipped", flat=True)
        # Pruning moves counts from the one table to the other, so one statement must read both.
        return int(sum(of_pruned_nodes.union(self._rows.order_by().values_list("skipped"), all=True)))

    def read_cluster(self, *, lock: bool = False) -> ClusterSettings:
        where = f"id = {CLUSTER_ID}"
        if lock:
            Cluster.objects.using(self._alias).get_or_create(pk=CLUSTER_ID)
            where += self._cluster.dialect.lock
        return self._settings(self._cluster.select(self._cluster_columns, where))

    def read_cluster_soon(self) -> Callable[[], ClusterSettings]:
        rows = self._cluster.select_soon(self._cluster_columns, f"id = {CLUSTER_ID}")
        return lambda: self._settings(rows())

    def write_global_limit(self, cluster: ClusterSettings) -> None:
        self._cluster.update(
            {"id": [CLUSTER_ID], "max_concurrency": [cluster.runs], "concurrency_policy": [cluster.policy]}
        )

    def write_queue_limits(self, limits: Mapping[str, int | None]) -> None:
        self._cluster.update({"id": [CLUSTER_ID], "queue_limits": [json.dumps(limits)]})

    def write_holds(self, holds: Holds) -> None:
        self._cluster.update({"id": [CLUSTER_ID], "holds": [json.dumps(holds)]})

    def write_environment(self, name: str) -> None:
        self._cluster.update({"id": [CLUSTER_ID], "environment": [name]})

    def lock(self, name: str, lock: Locking) -> str | None:
        where = f"name = %s{self._locks.dialect.locking(lock)}"
        if not (rows := self._locks.select(["state"], where, [name])):
            Lock.objects.using(self._alias).get_or_create(name=name)
            rows = self._locks.select(["state"], where, [name])
        return str(rows[0][0]) if rows else None

    def write_state(self, lock_name: str, state: str) -> None:
        sql = f"UPDATE {self._locks.name} SET state = %s WHERE name = %s"
        execute_soon(connections[self._alias], sql, [state, lock_name])

    def _settings(self, rows: Sequence[Any]) -> ClusterSettings:
        cluster = ClusterSettings(self._config.max_concurrency, self._config.concurrency_policy)
        for runs, policy, queues, holds, environment in rows:
            runs, policy = (runs, policy) if policy else (cluster.runs, cluster.policy)
            cluster = ClusterSettings(
                runs, policy, json.loads(queues or "{}"), read_holds(json.loads(holds or "{}")), environment
            )
        return cluster
