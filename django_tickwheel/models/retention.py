"""What pruning has taken from the history, so that no report passes off a part as the whole."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.core.exceptions import FullResultSet
from django.db import connections, models, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils.translation import gettext as _

from django_tickwheel.conf import get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import ALL_STATUSES
from django_tickwheel.errors import HistoryPruned
from django_tickwheel.instants import SECOND, Micros, in_utc, to_datetime, to_micros
from django_tickwheel.models.node import Lock

_ROW = "pruned runs"


class _Gap(NamedTuple):
    """The bounds of the pruned runs of one status."""

    first_scheduled: Micros
    last_scheduled: Micros
    last_finished: Micros


def note_pruned(alias: str, status: str, runs: Sequence[tuple[Micros, Micros | None]]) -> None:
    """Call it before they are deleted, with when each was scheduled for and when it finished."""
    rows = Lock.objects.using(alias)
    with transaction.atomic(alias):
        rows.bulk_create([Lock(name=_ROW)], ignore_conflicts=True)
        gaps = _read(rows.select_for_update().get(name=_ROW).state)
        parts = [_Gap(instant, instant, finished or instant) for instant, finished in runs]
        first, last, finished = zip(*parts, *([gaps[status]] if status in gaps else []), strict=True)
        gaps[status] = _Gap(min(first), max(last), max(finished))
        rows.filter(name=_ROW).update(state=json.dumps(gaps))


def _read(state: str | None) -> dict[str, _Gap]:
    return {status: _Gap(*bounds) for status, bounds in json.loads(state or "{}").items()}


class NothingPruned(models.Expression):
    """A filter that passes every row, or raises `HistoryPruned` if runs of the period are gone.

    It looks when the query is made, so a queryset stays lazy and `using()` may follow.
    """

    output_field = models.BooleanField()

    def __init__(
        self,
        start: datetime,
        end: datetime | None = None,
        *,
        ended_as: Collection[str] = (),
        born: datetime | None = None,
        doubtful: models.QuerySet[Any] | None = None,
    ) -> None:
        """With `ended_as`, the period is of when runs with those statuses finished.

        `born` is when the one task in question was added. If there are no `doubtful` rows, the answer
        is the same whatever was pruned.
        """
        super().__init__()
        self._start, self._end = to_micros(start), to_micros(end) if end else None
        self._ended_as, self._born = ended_as, to_micros(in_utc(born)) if born else 0
        self._doubtful = doubtful

    def get_group_by_cols(self) -> list[Any]:
        return []

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        alias = connection.alias
        gaps = [gap for gap in self._gaps(alias) if self._touches(gap)]
        if gaps and (self._doubtful is None or self._doubtful.using(alias).exists()):
            whole_from = to_datetime((max(map(self._last_of, gaps)) // SECOND + 1) * SECOND)
            message = _(
                "Runs of this period have been pruned. The history is whole from %(moment)s: "
                'start there, or raise TICKWHEEL["KEEP_RUNS"] to keep more from now on.'
            )
            raise HistoryPruned(message % {"moment": whole_from.isoformat()}, whole_from)
        raise FullResultSet

    def _last_of(self, gap: _Gap) -> Micros:
        return gap.last_finished if self._ended_as else gap.last_scheduled

    def _touches(self, gap: _Gap) -> bool:
        if gap.last_finished < self._born or self._last_of(gap) < self._start:
            return False
        return self._end is None or self._end > max(self._start, gap.first_scheduled)

    def _gaps(self, alias: str) -> list[_Gap]:
        noted = _read(Lock.objects.using(alias).filter(name=_ROW).values_list("state", flat=True).first())
        gaps = [gap for status, gap in noted.items() if status in (self._ended_as or ALL_STATUSES)]
        kept = get_config().keep_runs
        if kept is not None and self._start < current_time() - kept:
            gaps += _before_the_upgrade(alias, kept)
        return gaps


def _before_the_upgrade(alias: str, kept: Micros) -> list[_Gap]:
    """The first release noted nothing, so it counts as having pruned all that it could."""
    applied = MigrationRecorder(connections[alias]).applied_migrations()
    times = [
        to_micros(in_utc(row.applied)) for (app, _name), row in sorted(applied.items()) if app == "tickwheel"
    ]
    if len(times) < 2 or times[1] - kept <= times[0]:
        return []
    return [_Gap(times[0], times[1] - kept, times[1] - kept)]
