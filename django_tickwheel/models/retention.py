"""What pruning has taken from the history, so that no report passes off a part as the whole."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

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

PRUNED_RUNS = "pruned runs"
SUMMARIES = "summaries"


class Gap(NamedTuple):
    """The bounds of some runs that are gone."""

    first_scheduled: Micros
    last_scheduled: Micros
    last_finished: Micros

    @classmethod
    def around(cls, parts: Iterable[Sequence[Micros]]) -> Self:
        first, last, finished = zip(*parts, strict=True)
        return cls(min(first), max(last), max(finished))

    def touches(self, start: Micros, end: Micros | None, born: Micros = 0) -> bool:
        if self.last_finished < born or self.last_scheduled < start:
            return False
        return end is None or end > max(start, self.first_scheduled)


@dataclass
class CountingProgress:
    """How the summaries stand. It is the state of a `Lock` row, which is there once counting has begun."""

    turn: int = 0  # It goes up with every batch that is counted.
    prunings: int = 0  # It goes up before each pass that deletes runs.
    gaps: list[Gap] = field(default_factory=list)  # The summaries lack these runs.
    last_finished: Micros = 0  # No counted run ended later.
    visible_id: int = 0  # See `storage.database.unseen_runs` for these two.
    next_visible: list[int] = field(default_factory=list)

    @classmethod
    def parse(cls, state: str) -> Self:
        progress = cls(**json.loads(state))
        progress.gaps = [Gap(*bounds) for bounds in progress.gaps]
        return progress

    @classmethod
    def read(cls, alias: str) -> Self | None:
        state = _state(alias, SUMMARIES)
        return cls.parse(state) if state else None

    def text(self) -> str:
        return json.dumps(asdict(self))


def note_pruned(alias: str, status: str, runs: Sequence[tuple[Micros, Micros | None]]) -> None:
    """Call it before they are deleted, with when each was scheduled for and when it finished."""
    rows = Lock.objects.using(alias)
    with transaction.atomic(alias):
        rows.bulk_create([Lock(name=PRUNED_RUNS)], ignore_conflicts=True)
        gaps = _parse(rows.select_for_update().get(name=PRUNED_RUNS).state)
        parts = [Gap(instant, instant, finished or instant) for instant, finished in runs]
        gaps[status] = Gap.around([*parts, *([gaps[status]] if status in gaps else [])])
        rows.filter(name=PRUNED_RUNS).update(state=json.dumps(gaps))


def pruned_runs(alias: str, since: Micros = 0, statuses: Collection[str] = ALL_STATUSES) -> list[Gap]:
    """It may leave out what lies before `since`."""
    gaps = [gap for status, gap in _parse(_state(alias, PRUNED_RUNS)).items() if status in statuses]
    kept = get_config().keep_runs
    if kept is not None and since < current_time() - kept:
        gaps += _before_the_upgrade(alias, kept)
    return gaps


def refusal(last_gone: Micros, message: str = "") -> HistoryPruned:
    whole_from = to_datetime((last_gone // SECOND + 1) * SECOND)
    message = message or _(
        "Runs of this period have been pruned. The history is whole from %(moment)s: "
        'start there, or raise TICKWHEEL["KEEP_RUNS"] to keep more from now on.'
    )
    return HistoryPruned(message % {"moment": whole_from.isoformat()}, whole_from)


def _state(alias: str, name: str) -> str:
    return Lock.objects.using(alias).filter(name=name).values_list("state", flat=True).first() or ""


def _parse(state: str) -> dict[str, Gap]:
    return {status: Gap(*bounds) for status, bounds in json.loads(state or "{}").items()}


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
        in_days: tuple[bool, bool] = (False, False),
    ) -> None:
        """With `ended_as`, the period is of when runs with those statuses finished.

        `born` is when the one task in question was added. If there are no `doubtful` rows, the answer
        is the same whatever was pruned. `in_days` says which ends were given as so many days ago.
        """
        super().__init__()
        self.start, self.end = to_micros(start), to_micros(end) if end else None
        self.ended_as, self.born = ended_as, to_micros(in_utc(born)) if born else 0
        self.in_days = in_days
        self._doubtful = doubtful

    def get_group_by_cols(self) -> list[Any]:
        return []

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        alias = connection.alias
        gaps = pruned_runs(alias, self.start, self.ended_as or ALL_STATUSES)
        if self.ended_as:
            gaps = [gap._replace(last_scheduled=gap.last_finished) for gap in gaps]
        gaps = [gap for gap in gaps if gap.touches(self.start, self.end, self.born)]
        if gaps and (self._doubtful is None or self._doubtful.using(alias).exists()):
            raise refusal(Gap.around(gaps).last_scheduled)
        raise FullResultSet


def _before_the_upgrade(alias: str, kept: Micros) -> list[Gap]:
    """The first release noted nothing, so it counts as having pruned all that it could."""
    applied = MigrationRecorder(connections[alias]).applied_migrations()
    times = [
        to_micros(in_utc(row.applied)) for (app, _name), row in sorted(applied.items()) if app == "tickwheel"
    ]
    if len(times) < 2 or times[1] - kept <= times[0]:
        return []
    return [Gap(times[0], times[1] - kept, times[1] - kept)]
