"""The figures of some runs of one status. They can be added up, and are the same from rows and summaries."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, Count, Max, Min, Q, QuerySet, Sum, When
from django.db.models.functions import Coalesce

from django_tickwheel.engine.run import DEFERRED, FAILED, FAILURES, SUCCEEDED, TIMED_OUT
from django_tickwheel.instants import Micros
from django_tickwheel.models.histogram import in_bucket
from django_tickwheel.models.time_sql import DUE_AT, Bucket, ElapsedMicros, InMicros, on_timeline

# Only these statuses have a duration that is known: a lost run "finishes" when it is found lost.
TIMED = (SUCCEEDED, FAILED, TIMED_OUT, DEFERRED)
_MOST_IDS = 10_000
_NO_MAXIMUM, _NO_MINIMUM = -(2**62), 2**62


class Tally(NamedTuple):
    runs: int = 0
    instants: int = 0
    retried: int = 0  # These successes or failures were not their instant's last attempt.
    started: int = 0
    timed: int = 0
    total_duration: Micros = 0
    total_lateness: Micros = 0
    max_duration: Micros = _NO_MAXIMUM
    max_lateness: Micros = _NO_MAXIMUM
    last_finished: Micros = _NO_MAXIMUM
    last_scheduled: Micros = _NO_MAXIMUM
    first_scheduled: Micros = _NO_MINIMUM
    durations: str = ""  # These two are the texts of histograms.
    latenesses: str = ""


NOTHING = Tally()
# Each field of `Tally` is merged by the function at its place here.
_MERGES: Sequence[Any] = [*[sum] * 7, *[max] * 4, min, " ".join, " ".join]


def merged(parts: Sequence[Sequence[Any]]) -> Tally:
    """Each part is a `Tally`, or a row that begins with its fields."""
    if len(parts) < 2:
        return Tally._make(parts[0][: len(_MERGES)]) if parts else NOTHING
    columns = zip(*parts, strict=False)
    return Tally._make([merge(column) for merge, column in zip(_MERGES, columns, strict=False)])


def tally_rows(runs: QuerySet[Any], groups: Sequence[Any]) -> Iterator[tuple[tuple[Any, ...], Tally]]:
    """Yields the values of `groups` followed by a status, and a tally. Several tallies may have the same."""
    duration, lateness = ElapsedMicros("started_at", "finished_at"), ElapsedMicros(DUE_AT, "started_at")
    # A success has a reason only if it was taken for lost, and only then can a retry have followed.
    may_be_retried = Q(status__in=sorted(FAILURES)) | Q(status=SUCCEEDED, reason__gt="")
    own = [Case(When(may_be_retried, then="id")), Bucket(duration), Bucket(lateness)]
    keys = {f"tally_{n}": each for n, each in enumerate([*own, *groups])}
    aggregates = [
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
    figures = {f"figure_{n}": each for n, each in enumerate(aggregates)}
    grouped = runs.order_by().values("status", **keys).annotate(**figures)
    rows = list(grouped.values_list(*figures, *keys, "status"))
    ids, retried = [row[len(figures)] for row in rows if row[len(figures)]], set[int]()
    for at in range(0, len(ids), _MOST_IDS):
        retried |= _retried(runs.model._base_manager.using(runs.db), ids[at : at + _MOST_IDS])
    for row in rows:
        count, instants, started, timed, took, late, longest, latest, finished, last, first = row[:11]
        run_id, duration_bucket, lateness_bucket = row[11:14]
        if not timed or row[-1] not in TIMED:
            timed, took, longest = 0, 0, _NO_MAXIMUM
        elif took < 0:  # The clock was set back during a run, and that must not lower a counter.
            took, longest = 0, 0
        if not started:
            late, latest = 0, _NO_MAXIMUM
        counts = count, instants, int(run_id in retried), started, timed
        times = took, late, longest, latest, finished or last, last, first
        histograms = in_bucket(duration_bucket, timed), in_bucket(lateness_bucket, started)
        yield row[14:], Tally._make(counts + times + histograms)


def _retried(runs: QuerySet[Any], ids: list[int]) -> set[int]:
    """The ids of the attempts that another followed. PostgreSQL would compile a subquery for seconds."""
    # Version 1.0 stored neither a run's function nor its first attempt, so its retries go by instant.
    asked, instant = runs.filter(pk__in=ids), ("scheduled_for", "task_key", "origin")
    first_attempt = Coalesce("first_attempt_id", "id", output_field=BigIntegerField())
    rows = list(asked.values_list("id", "attempt", "function", first_attempt, *instant))
    linked = runs.filter(first_attempt_id__in={first for _, _, _, first, *_ in rows})
    last_by_id = dict(linked.values_list("first_attempt_id").annotate(Max("attempt")))
    old_times = {at for _, _, function, _, at, *_ in rows if not function}
    unlinked = runs.filter(on_timeline(scheduled_for__in=old_times, attempt__gt=1))
    last_by_instant = {row[:-1]: row[-1] for row in unlinked.values_list(*instant).annotate(Max("attempt"))}
    return {
        run_id
        for run_id, attempt, function, first, *its_instant in rows
        if attempt < last_by_id.get(first, 0)
        or (not function and attempt < last_by_instant.get(tuple(its_instant), 0))
    }
