from collections.abc import Collection, Sequence
from typing import Any

from django_tickwheel import models
from django_tickwheel.engine.records import Alert
from django_tickwheel.engine.stores import AlertStore
from django_tickwheel.instants import in_utc, to_micros
from django_tickwheel.storage.database.dialects import to_json
from django_tickwheel.storage.database.table import Table


class DatabaseAlerts(AlertStore):
    def __init__(self, alias: str) -> None:
        self._table = Table(models.Alert, alias)

    def add(self, alerts: Sequence[Alert]) -> None:
        columns: dict[str, Sequence[Any]] = dict(zip(Alert._fields, zip(*alerts)))  # noqa: B905
        self._table.insert(columns | {"details": list(map(to_json, columns["details"]))})

    def unsent(self, limit: int) -> dict[int, Alert]:
        rows = models.Alert.objects.using(self._table.alias).filter(unsent=True).order_by("pk")
        return {
            number: Alert(to_micros(in_utc(created_at)), *rest)
            for number, created_at, *rest in rows.values_list("pk", *Alert._fields)[:limit]
        }

    def mark_sent(self, ids: Collection[int]) -> None:
        if ids:
            self._table.update({"id": list(ids), "unsent": [False]})
