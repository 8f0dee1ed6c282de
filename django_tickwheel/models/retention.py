"""What pruning has taken from the history, so that no report passes off a part as the whole."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from django.core.exceptions import FullResultSet
from django.db import connections, models
from django.db.migrations.recorder import MigrationRecorder
from django.db.models.lookups import Exact, In
from django.db.models.sql.where import AND
from django.utils.translation import gettext as _

from django_tickwheel.conf import get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import ALL_STATUSES, FAILURES
from django_tickwheel.errors import HistoryPruned
from django_tickwheel.instants import SECOND, Micros, in_utc, to_datetime, to_micros
from django_tickwheel.models.node import Lock

# The names of two `Lock` rows. One holds a `Gap` for each status, and the other the `CountingProgress`.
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

    def touches(self, start: Micros, end: Micros | None, task_added: Micros = 0) -> bool:
        """Whether runs of that period may be among them. A task has no runs from before it was added."""
        if self.last_finished < task_added or self.last_scheduled < start:
            return False
        return end is None or end > max(start, self.first_scheduled)


@dataclass
class CountingProgress:
    """How the summaries stand. It is the state of a `Lock` row, which is there once counting has begun."""

    version: int = 0  # It goes up with every change of the summaries or the uncounted ranges.
    prunings: int = 0  # It goes up before each pass that deletes runs.
    gaps: list[Gap] = field(default_factory=list)  # The summaries lack these runs.
    last_finished: Micros = 0  # No counted run ended later.
    visible_id: int = 0  # No open transaction can hide a run up to this id.
    # The id that is to become `visible_id`, when it was seen, and the transaction that it waits for.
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


def parse_gaps(state: str | None) -> dict[str, Gap]:
    """The state of the `PRUNED_RUNS` row, by status."""
    return {status: Gap(*bounds) for status, bounds in json.loads(state or "{}").items()}


def pruned_runs(alias: str, since: Micros = 0, statuses: Collection[str] = ALL_STATUSES) -> list[Gap]:
    """The gaps in the runs' rows. Those that end before `since` may be left out."""
    gaps = [gap for status, gap in parse_gaps(_state(alias, PRUNED_RUNS)).items() if status in statuses]
    kept = get_config().keep_runs
    if kept is not None and since < current_time() - kept:
        gaps += _before_the_upgrade(alias, kept)
    return gaps


def pruned_error(last_gone: Micros, message: str = "") -> HistoryPruned:
    whole_from = to_datetime((last_gone // SECOND + 1) * SECOND)
    message = message or _(
        "Runs of this period have been pruned. The history is whole from %(moment)s: "
        'start there, or raise TICKWHEEL["KEEP_RUNS"] to keep more from now on.'
    )
    return HistoryPruned(message % {"moment": whole_from.isoformat()}, whole_from)


def is_of_failures(query: Any) -> bool:
    """Whether its filters let only failures through."""
    return query.where.connector == AND and any(
        set(node.rhs if node.lookup_name == "in" else [node.rhs]) <= FAILURES
        for node in query.where.children
        if isinstance(node, Exact | In)
        and getattr(node.lhs, "target", None) == query.get_meta().get_field("status")
        and node.rhs_is_direct_value()
    )


def _state(alias: str, name: str) -> str:
    return Lock.objects.using(alias).filter(name=name).values_list("state", flat=True).first() or ""


class NothingPruned(models.Expression):
    """A filter that passes every row, or raises `HistoryPruned` if runs of the period are gone.

    It checks when the query is run, so a queryset stays lazy and `using()` may follow.
    """

    output_field = models.BooleanField()

    def __init__(
        self,
        start: datetime,
        end: datetime | None = None,
        *,
        ended_as: Collection[str] = (),
        task_added: datetime | None = None,
        doubtful: models.QuerySet[Any] | None = None,
        in_days: tuple[bool, bool] = (False, False),
    ) -> None:
        """With `ended_as`, the period is of when runs with those statuses finished.

        `task_added` is for the runs of one task. If `doubtful` has no rows, pruning cannot have changed
        the answer. `in_days` says which ends of the period were given as so many days ago.
        """
        super().__init__()
        self.start, self.end = to_micros(start), to_micros(end) if end else None
        self.ended_as, self.in_days = ended_as, in_days
        self.task_added = to_micros(in_utc(task_added)) if task_added else 0
        self._doubtful = doubtful

    def get_group_by_cols(self) -> list[Any]:
        return []

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        alias = connection.alias
        statuses = self.ended_as or (FAILURES if is_of_failures(compiler.query) else ALL_STATUSES)
        gaps = pruned_runs(alias, self.start, statuses)
        if self.ended_as:
            gaps = [gap._replace(last_scheduled=gap.last_finished) for gap in gaps]
        gaps = [gap for gap in gaps if gap.touches(self.start, self.end, self.task_added)]
        if gaps and (self._doubtful is None or self._doubtful.using(alias).exists()):
            raise pruned_error(Gap.around(gaps).last_scheduled)
        raise FullResultSet


def _before_the_upgrade(alias: str, kept: Micros) -> list[Gap]:
    """Version 1.0 did not note what it pruned, so all that it could have pruned counts as gone."""
    applied = MigrationRecorder(connections[alias]).applied_migrations()
    times = [
        to_micros(in_utc(row.applied)) for (app, _name), row in sorted(applied.items()) if app == "tickwheel"
    ]
    if len(times) < 2:
        return []
    installed, pruned_until = times[0], times[1] - kept
    return [Gap(installed, pruned_until, pruned_until)] if installed < pruned_until else []
