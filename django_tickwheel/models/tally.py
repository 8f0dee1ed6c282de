"""The figures of some runs of one status. They can be added up, and are the same from rows and summaries."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, Count, Max, Min, Q, QuerySet, Sum, When
from django.db.models.functions import Coalesce

from django_tickwheel.engine.run import (
    ALL_STATUSES,
    DEFERRED,
    FAILED,
    FAILURES,
    RUNNING,
    SUCCEEDED,
    TIMED_OUT,
)
from django_tickwheel.instants import Micros
from django_tickwheel.models.histogram import in_bucket
from django_tickwheel.models.time_sql import Bucket, ElapsedMicros, InMicros

# The others did not run to an end that is known: a lost run "finishes" when it is found lost.
TIMED = (SUCCEEDED, FAILED, TIMED_OUT, DEFERRED)
_CHUNK = 10_000
_LEAST = -(2**62)  # This is the maximum of nothing.


class Tally(NamedTuple):
    runs: int = 0
    instants: int = 0
    retried: int = 0  # These successes or failures were not their instant's last attempt.
    started: int = 0
    timed: int = 0
    total_duration: Micros = 0
    total_lateness: Micros = 0
    max_duration: Micros = _LEAST
    max_lateness: Micros = _LEAST
    last_finished: Micros = _LEAST
    last_scheduled: Micros = _LEAST
    first_scheduled: Micros = -_LEAST
    durations: int = 0  # These two are histograms.
    latenesses: int = 0


NOTHING = Tally()
_MERGES: Sequence[Any] = [*[sum] * 7, *[max] * 4, min, sum, sum]


def merged(parts: Sequence[Sequence[int]]) -> Tally:
    if len(parts) < 2:
        return Tally._make(parts[0]) if parts else NOTHING
    return Tally._make([merge(column) for merge, column in zip(_MERGES, zip(*parts))])  # noqa: B905


def tally_rows(runs: QuerySet[Any], groups: Sequence[Any]) -> Iterator[tuple[tuple[Any, ...], Tally]]:
    """Each comes with the values of those expressions and then the status, which several may share."""
    duration = ElapsedMicros("started_at", "finished_at")
    lateness = ElapsedMicros(Coalesce("ready_at", "scheduled_for"), "started_at")
    # A success has a reason only if it was taken for lost, and only then can a retry have followed.
    may_be_retried = Q(status__in=sorted(FAILURES)) | Q(status=SUCCEEDED, reason__gt="")
    own = [Bucket(duration), Bucket(lateness), Case(When(may_be_retried, then="id"))]
    keys = {f"tally_{n}": each for n, each in enumerate([*own, *groups])}
    figures = [
        Count("*"),
        Sum("instants"),
        Count("started_at"),
        Count("started_at", filter=Q(finished_at__isnull=False)),
        Sum(duration),
        Sum(lateness),
        Max(duration),
        Max(lateness),
        InMicros(Max("finished_at")),
        InMicros(Max("scheduled_for")),
        InMicros(Min("scheduled_for")),
    ]
    named = {f"figure_{n}": each for n, each in enumerate(figures)}
    rows = runs.order_by().values("status", **keys).annotate(**named).values_list(*named, *keys, "status")
    found = list(rows)
    for start in range(0, len(found), _CHUNK):
        chunk = found[start : start + _CHUNK]
        ids = [row[13] for row in chunk if row[13]]
        retried = _retried(runs.model._base_manager.using(runs.db), ids) if ids else set()
        for row in chunk:
            count, instants, started, timed, took, late, longest, latest, finished, last, first = row[:11]
            if not timed or row[-1] not in TIMED:
                timed, took, longest = 0, 0, _LEAST
            if not started:
                late, latest = 0, _LEAST
            counts = count, instants, int(row[13] in retried), started, timed
            times = took, late, longest, latest, finished or last, last, first
            yield row[14:], Tally(*counts, *times, in_bucket(row[11], timed), in_bucket(row[12], started))


def _retried(runs: QuerySet[Any], ids: list[int]) -> set[int]:
    """Those that another attempt followed. As a subquery, this would have PostgreSQL compile for seconds."""
    instant = ("scheduled_for", "task_key", "origin")
    columns = (
        "id",
        "attempt",
        Coalesce("first_attempt_id", "id", output_field=BigIntegerField()),
        "function",
    )
    rows = list(runs.filter(pk__in=ids).values_list(*columns, *instant))
    linked = runs.filter(first_attempt_id__in={row[2] for row in rows}).values_list("first_attempt_id")
    last: dict[Any, int] = dict(linked.annotate(Max("attempt")))
    # Version 1.0 stored neither a run's function nor its first attempt.
    unlinked = {row[4] for row in rows if not row[3]}
    alike = runs.filter(
        status__in=sorted(ALL_STATUSES - {RUNNING}), scheduled_for__in=unlinked, attempt__gt=1
    )
    last |= {row[:3]: row[3] for row in alike.values_list(*instant).annotate(Max("attempt"))}
    return {
        row[0] for row in rows if row[1] < max(last.get(row[2], 0), 0 if row[3] else last.get(row[4:], 0))
    }
