"""What became of instants, counted by cell of time. See `coming.py` for cells and their edges."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Count, F, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.activity.coming import Schedules, Tally, cell_of
from django_tickwheel.admin.queries import Status, all_runs, all_tasks, history
from django_tickwheel.admin.runs.run_list import GROUPS
from django_tickwheel.instants import Micros, in_utc, to_datetime, to_micros
from django_tickwheel.models.time_sql import QUARTER, Quarter
from django_tickwheel.templatetags.tickwheel_admin import number

# The worst comes first. Each has the name that the run list's filter has for it.
OUTCOMES = {
    "failures": (_("Failed"), GROUPS["failures"]),
    "unserved": (_("Skipped or missed"), GROUPS["unserved"]),
    Status.CANCELLED: (_("Cancelled"), {Status.CANCELLED}),
    Status.DEFERRED: (_("Deferred"), {Status.DEFERRED}),
    Status.SENT: (_("Sent"), {Status.SENT}),
    Status.SUCCEEDED: (_("Succeeded"), {Status.SUCCEEDED}),
    Status.RUNNING: (_("Running"), {Status.RUNNING}),
    Status.QUEUED: (_("Queued"), {Status.QUEUED}),
}
OUTCOME_OF = {status: name for name, (_label, statuses) in OUTCOMES.items() for status in statuses}
LABELS = {name: label for name, (label, _statuses) in OUTCOMES.items()} | {
    "owed": _("Due, not started"),
    "coming": _("Coming"),
}
UNSERVED = Q(status__in=sorted(GROUPS["unserved"]))  # Every gap is among these, which an index finds.
MOST_READ = 12_000  # The tasks of one page share this many runs. Of older ones, successes are only sampled.
_MOST_RARE = 2000
_MOST_GAPS = 500
_LONGEST_WALKED_GAP = 200

Outcomes = defaultdict[str, Tally]


def micros(moment: datetime) -> Micros:
    return to_micros(in_utc(moment))


def count_in_words(name: str, count: int, at_least: bool) -> str:
    words = _("%(outcome)s: at least %(count)s") if at_least else _("%(outcome)s: %(count)s")
    return words % {"outcome": LABELS[name], "count": number(count)}


def gaps_in(runs: QuerySet[Any], edges: Sequence[Micros]) -> QuerySet[Any]:
    """The rows that stand for several instants, of which some may lie in these cells."""
    period = {"finished_at__gte": to_datetime(edges[0]), "scheduled_for__lt": to_datetime(edges[-1])}
    return runs.filter(instants__gt=1, **period)


def spread(first: Micros, end: Micros, count: int, edges: Sequence[Micros]) -> Iterator[tuple[int, int]]:
    """Each cell's share of a gap's instants, if they were evenly spaced."""

    def before(edge: Micros) -> int:
        return min(count, max(0, -((first - edge) * count // max(end - first, 1))))

    for cell in range(max(cell_of(edges, first), 0), min(bisect_right(edges, end), len(edges) - 1)):
        if share := before(edges[cell + 1]) - before(edges[cell]):
            yield cell, share


def outcomes_of(schedules: Schedules, edges: Sequence[Micros]) -> defaultdict[int, Outcomes]:
    """The outcomes of each task. All edges but the last must be on a quarter of an hour."""
    found = defaultdict[int, Outcomes](lambda: defaultdict(Tally))
    if not schedules.tasks or len(edges) < 2:
        return found
    starts, busy = _first_ids(schedules.tasks.keys(), edges[0])
    recent = all_runs().filter(Q(*(Q(task=pk, pk__gte=at) for pk, at in starts.items()), _connector=Q.OR))
    # Times are given as expressions, so that the database keeps to the index of each task's history.
    dated = recent.annotate(quarter=Quarter("scheduled_for"), at=Coalesce("scheduled_for", "ready_at"))
    dated = dated.filter(instants__lte=1, at__gte=to_datetime(edges[0]), at__lt=to_datetime(edges[-1]))
    for pk, status, quarter, count in dated.values_list("task", "status", "quarter").annotate(Count("pk")):
        found[pk][OUTCOME_OF[status]][_cell_of_quarter(edges, quarter)] += count
    if busy:
        _add_older(found, {pk: starts[pk] for pk in busy}, edges)
    unserved = _owned_by(starts).filter(UNSERVED) if busy else recent
    gaps = gaps_in(unserved, edges).order_by("-pk")[:_MOST_GAPS]
    for pk, first, end, count in gaps.values_list("task", "scheduled_for", "finished_at", "instants"):
        _add_gap(found[pk]["unserved"], schedules, pk, (micros(first), micros(end), count), edges)
    return found


def gap_shifts(schedules: Schedules, pk: int, edges: Sequence[Micros]) -> Tally:
    """What to add to each cell of a task's summary, which counts all of a gap in the cell where it begins."""
    shifts = Tally()
    gaps = gaps_in(_owned_by([pk]).filter(UNSERVED), edges).order_by("-pk")[:_MOST_GAPS]
    for first, end, count in gaps.values_list("scheduled_for", "finished_at", "instants"):
        _add_gap(shifts, schedules, pk, (micros(first), micros(end), count), edges)
        shifts[cell_of(edges, micros(first))] -= count
    return shifts


def _add_gap(
    tally: Tally, schedules: Schedules, pk: int, gap: tuple[Micros, Micros, int], edges: Sequence[Micros]
) -> None:
    first, end, count = gap
    instants = schedules.following(pk, first, count) if count <= _LONGEST_WALKED_GAP else None
    if instants and instants[-1] <= end:
        tally.update(cell_of(edges, at) for at in instants if edges[0] <= at < edges[-1])
    else:
        tally.update(dict(spread(first, end, count, edges)))


def _first_ids(tasks: Collection[int], since: Micros) -> tuple[dict[int, int], set[int]]:
    """From which id each task's runs are read, and the tasks for which that leaves some of the period out."""
    share = MOST_READ // len(tasks)
    oldest = Subquery(history(OuterRef("pk")).values("pk")[share - 1 : share])
    starts = {pk: start or 0 for pk, start in all_tasks().filter(pk__in=tasks).values_list("pk", oldest)}
    # Ids follow `ready_at`, which for a backfilled run is much later than its instant.
    firsts = all_runs().filter(pk__in=starts.values()).values_list("task", "ready_at", "scheduled_for")
    busy = {pk for pk, ready_at, instant in firsts if micros(ready_at or instant) >= since}
    return dict.fromkeys(tasks, 0) | starts, busy


def _add_older(found: defaultdict[int, Outcomes], starts: dict[int, int], edges: Sequence[Micros]) -> None:
    """Adds busy tasks' runs from before `starts`. What went wrong is read, and the rest is sampled."""
    older = _owned_by(starts).filter(
        Q(*(Q(owner=pk, place__lt=at) for pk, at in starts.items()), _connector=Q.OR)
    )
    older = older.filter(scheduled_for__gte=to_datetime(edges[0]), scheduled_for__lt=to_datetime(edges[-1]))
    unsure: set[str] = {Status.SUCCEEDED, Status.SENT, Status.DEFERRED}
    for name in ("failures", "unserved", Status.CANCELLED):
        runs = older.filter(status__in=sorted(OUTCOMES[name][1]), instants__lte=1)
        rows = list(runs.values_list("task", Quarter("scheduled_for"))[:_MOST_RARE])
        for pk, quarter in rows:
            found[pk][name][_cell_of_quarter(edges, quarter)] += 1
        if len(rows) == _MOST_RARE:
            unsure.add(name)
    reached = dict(
        all_runs().filter(pk__in=starts.values()).values_list("task", Coalesce("ready_at", "scheduled_for"))
    )
    for pk, status, instant in _samples(starts, edges):
        if OUTCOME_OF[status] in unsure and edges[0] <= micros(instant) < edges[-1]:
            tally, cell = found[pk][OUTCOME_OF[status]], cell_of(edges, micros(instant))
            tally[cell] = tally[cell] or 1
    for pk, moment in reached.items():
        for name in unsure:
            found[pk][name].at_least.update(range(bisect_right(edges, micros(moment))))


def _samples(starts: dict[int, int], edges: Sequence[Micros]) -> QuerySet[Any]:
    """Each task's first run in each cell. Ids grow with time, so any run of the cell leads to it."""
    marks = []
    for status in (Status.SUCCEEDED, Status.SENT, Status.FAILED):
        runs = all_runs().filter(status=status).order_by("scheduled_for").values("pk")
        if runs.filter(scheduled_for__range=(to_datetime(edges[0]), to_datetime(edges[-1]))).exists():
            firsts = [Subquery(runs.filter(scheduled_for__gte=to_datetime(at))[:1]) for at in edges[:-1]]
            marks = list(all_tasks().filter(pk=min(starts)).values_list(*firsts).first() or ())
            break
    own = [
        Subquery(history(pk).filter(pk__gte=OuterRef("pk"), pk__lt=start).reverse().values("pk")[:1])
        for pk, start in starts.items()
    ]
    ids = {pk for row in all_runs().filter(pk__in=set(marks) - {None}).values_list(*own) for pk in row if pk}
    return all_runs().filter(pk__in=ids).values_list("task", "status", "scheduled_for")


def _owned_by(tasks: Collection[int]) -> QuerySet[Any]:
    """Adding 0 keeps the database off a task's own index, as one task may have most of the history."""
    runs: QuerySet[Any] = all_runs().alias(owner=F("task") + 0, place=F("pk") + 0)
    return runs.filter(owner__in=list(tasks))


def _cell_of_quarter(edges: Sequence[Micros], quarter: int) -> int:
    return cell_of(edges, quarter * QUARTER)
