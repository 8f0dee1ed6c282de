"""Finds the rows that a database already has of a dump's runs, audit entries, alerts and nodes.

Their ids say nothing, as the dump may come from another site. So rows are matched by what they record.
"""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Model, QuerySet

from django_tickwheel.instants import MILLISECOND, in_utc, to_micros
from django_tickwheel.models import Alert, AuditEntry, Node, TaskRun
from django_tickwheel.models.time_sql import on_timeline

# The fields that identify a row, beginning with a time. Runs are loaded before the rows that name them.
IDENTITY: dict[type[Model], tuple[str, ...]] = {
    Node: ("started_at", "name"),
    TaskRun: ("scheduled_for", "task_key", "origin", "attempt", "args", "kwargs"),
    AuditEntry: ("created_at", "task_key", "action", "source", "actor", "note", "changes"),
    Alert: ("created_at", "task_key", "kind"),
}


class StoredRows:
    def __init__(self, model: type[Model], dumped: Sequence[Model], alias: str) -> None:
        self._names = names = IDENTITY[model]
        self._ids: dict[str, deque[int]] = defaultdict(deque)
        times = [in_utc(at) for row in dumped if (at := getattr(row, names[0]))]
        if not times:
            return
        margin = timedelta(hours=1)  # With `USE_TZ = False`, a dump's time may be either of a repeated hour.
        rows: QuerySet[Any] = QuerySet(model, using=alias).filter(
            **{f"{names[0]}__range": (min(times) - margin, max(times) + margin)}
        )
        if model is TaskRun:
            rows = rows.filter(on_timeline())
        wanted = {getattr(row, names[1]) for row in dumped}
        for row_id, *values in rows.order_by("pk").values_list("pk", *names).iterator():
            if values[1] in wanted:
                self._ids[_identity(values)].append(row_id)

    def take(self, row: Model) -> int | None:
        """The id of the stored row that matches. Each is given once, as two jobs may be alike in all."""
        ids = self._ids.get(_identity([getattr(row, name) for name in self._names]))
        return ids.popleft() if ids else None


def _identity(values: Sequence[Any]) -> str:
    return json.dumps(values, sort_keys=True, default=_in_milliseconds)


def _in_milliseconds(moment: datetime) -> int:
    """A dump in JSON has only milliseconds, and no dump has a naive time's `fold`."""
    return to_micros(in_utc(moment.replace(fold=0))) // MILLISECOND
