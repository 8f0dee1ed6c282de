"""Bar charts, laid out in percentages so that one SVG fits any width without inline styles."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.db import connections
from django.db.models import Count, F, Max, Min
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from django_tickwheel.admin.activity.coming import cell_of, instants_owed
from django_tickwheel.admin.activity.outcomes import (
    LABELS,
    OUTCOME_OF,
    OUTCOMES,
    UNSERVED,
    gaps_in,
    micros,
    spread,
)
from django_tickwheel.admin.activity.summaries import instants_by_cell, last_pruned
from django_tickwheel.admin.queries import Status, all_runs
from django_tickwheel.conf import DAY
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import Micros, in_utc, span_to_micros, to_datetime
from django_tickwheel.models import TaskRun
from django_tickwheel.models.report import is_nearly_counted
from django_tickwheel.models.time_sql import QUARTER, InMicros, Quarter
from django_tickwheel.templatetags.tickwheel_admin import clock, clock_to_the_minute, number, span

MOST_COUNTED = 2_000_000  # Past so many rows, older bars are left out rather than keep the page waiting.
MOST_GAPS = 10_000  # Past so many gaps, one in `_GAP_STRIDE` is read and stands for the others.
_GAP_STRIDE = 17
_MONTH_AND_DAY = pgettext_lazy("date format", "M j")


class Period(NamedTuple):
    label: Any
    step: timedelta
    bars: int
    time_format: Any


PERIODS = {
    "hour": Period(_("1 hour"), timedelta(minutes=3), 20, "H:i"),
    "day": Period(_("24 hours"), timedelta(hours=1), 24, "H:i"),
    "week": Period(_("7 days"), timedelta(hours=8), 21, "D H:i"),
    "quarter": Period(_("90 days"), timedelta(days=1), 90, _MONTH_AND_DAY),
}
# A bar is stacked in this order, so that failures sit on the axis and can be compared.
_ENDED = {
    name: label
    for name, (label, _statuses) in OUTCOMES.items()
    if name not in (Status.QUEUED, Status.RUNNING)
}
_ENDED_STATUSES = [status for status, name in sorted(OUTCOME_OF.items()) if name in _ENDED]
_RARER = ", ".join(f"'{status}'" for status in _ENDED_STATUSES if status != Status.SUCCEEDED)
_IN_BAR = f"FROM {TaskRun._meta.db_table} WHERE scheduled_for >= %s AND scheduled_for < %s"
# Successes are counted apart, as grouping them takes half as long again.
_COUNT_ROWS = (
    f"SELECT status, COUNT(*) {_IN_BAR} AND status IN ({_RARER}) GROUP BY status "
    f"UNION ALL SELECT '{Status.SUCCEEDED}', COUNT(*) {_IN_BAR} AND status = '{Status.SUCCEEDED}'"
)


class Bar(NamedTuple):
    parts: dict[str, float]  # These are heights by colour, from the bottom up.
    title: str
    label: str
    link: str


class Percentiles(NamedTuple):
    """Exact figures of a small sample of durations or delays. An empty sample has none."""

    size: int = 0
    median: timedelta | None = None
    p95: timedelta | None = None
    longest: timedelta | None = None

    @classmethod
    def of(cls, sample: Iterable[timedelta | None]) -> "Percentiles":
        spans = sorted(each for each in sample if each is not None)
        if not spans:
            return cls()
        middle = (spans[(len(spans) - 1) // 2] + spans[len(spans) // 2]) / 2
        return cls(len(spans), middle, spans[len(spans) * 95 // 100], spans[-1])


def aligned_before(now: Micros, step: Micros) -> Micros:
    """The latest time that is a whole number of steps after a midnight of the current zone."""
    offset = span_to_micros(timezone.localtime(to_datetime(now)).utcoffset() or timedelta())
    return now - (now + offset) % step


def runs_over_time(period: Period, list_url: str) -> dict[str, Any]:
    """The overview's chart of instants. A row that stands for several is spread over its time."""
    edges = _edges(period)
    gaps = _Gaps(edges)
    # Bars of a few minutes are finer than any summary.
    has_summaries = not span_to_micros(period.step) % QUARTER and is_nearly_counted(all_runs())
    if has_summaries and (cells := instants_by_cell(all_runs(), edges)):
        in_first_bars, cut_short = gaps.begun_instants, False
    else:
        cells, in_first_bars = _rows_by_cell(edges), gaps.begun_rows
        cut_short = len(cells) < period.bars and sum(map(Counter.total, cells.values())) >= MOST_COUNTED
    bars: list[Bar] = []
    totals: Counter[str] = Counter()
    for cell, counts in sorted(cells.items()):
        # A gap has been counted in the bar where it begins. Its share of each bar takes the place of that.
        counts["unserved"] = max(counts["unserved"] - in_first_bars[cell], 0) + gaps.instants[cell]
        totals.update(counts)
        bars.append(_bar(counts, to_datetime(edges[cell]), to_datetime(edges[cell + 1]), period, list_url))
    owed = _add_owed(bars, edges[min(cells) :])
    return _lay_out(bars, period.bars, lambda value: number(int(value)), least=2) | {
        "owed": owed,
        "gaps_sampled": gaps.are_sampled,
        "legend": [(name, label, totals[name]) for name, label in reversed(_ENDED.items()) if totals[name]],
        "since": to_datetime(edges[min(cells)]),
        "cut_short": cut_short,
        "pruned": len(bars) < period.bars and not cut_short,
    }


def _bar(counts: Counter[str], since: datetime, until: datetime, period: Period, list_url: str) -> Bar:
    words = [f"{label}: {number(counts[name])}" for name, label in _ENDED.items() if counts[name]]
    query = urlencode({"since": since.isoformat(), "until": until.isoformat()})
    return Bar(
        parts={name: counts[name] for name in _ENDED},
        title="\n".join([clock_to_the_minute(since), *words]),
        label=date_format(timezone.localtime(since), period.time_format),
        link=list_url and f"{list_url}?{query}",
    )


def _edges(period: Period) -> list[Micros]:
    step, places = span_to_micros(period.step), range(1 - period.bars, 2)
    if step == DAY:  # A day may be shorter or longer where the clocks change.
        now = timezone.localtime(to_datetime(current_time()))
        midnight = datetime.combine(now.date(), time(), now.tzinfo)
        return [micros(midnight + timedelta(days)) for days in places]
    last = aligned_before(current_time(), step)
    return [last + bar * step for bar in places]


def _rows_by_cell(edges: Sequence[Micros]) -> dict[int, Counter[str]]:
    """Counts ended runs by outcome, back from now, until it meets pruned history or has counted too many."""
    cells: dict[int, Counter[str]] = {}
    pruned, first, total = last_pruned(edges[0]), _first_ended_instant(), 0
    for cell in reversed(range(len(edges) - 1)):
        if cells and (total >= MOST_COUNTED or edges[cell] <= pruned):
            break
        is_empty = first is None or edges[cell + 1] <= first
        cells[cell] = Counter() if is_empty else _count_rows(edges[cell], edges[cell + 1])
        total += cells[cell].total()
    return cells


def _first_ended_instant() -> Micros | None:
    """The index begins with the status, so each status is asked for by itself."""
    runs = all_runs().order_by("scheduled_for").values_list("scheduled_for", flat=True)
    return min(
        (micros(at) for status in _ENDED_STATUSES for at in runs.filter(status=status)[:1]), default=None
    )


def _count_rows(since: Micros, until: Micros) -> Counter[str]:
    """The ORM would take longer to build this query for each bar than the index takes to answer it."""
    connection, field = connections[all_runs().db], TaskRun._meta.get_field("scheduled_for")
    bounds = [field.get_db_prep_value(to_datetime(at), connection) for at in (since, until)]
    counts: Counter[str] = Counter()
    with connection.cursor() as cursor:
        cursor.execute(_COUNT_ROWS, bounds * 2)
        for status, count in cursor.fetchall():
            counts[OUTCOME_OF[status]] += count
    return counts


class _Gaps:
    """The rows that stand for several instants, counted by bar."""

    def __init__(self, edges: Sequence[Micros]) -> None:
        self.instants: Counter[int] = Counter()  # These lie in the bar, wherever their gaps began.
        self.begun_rows: Counter[int] = Counter()
        self.begun_instants: Counter[int] = Counter()
        gaps = gaps_in(all_runs().filter(UNSERVED), edges)
        self.are_sampled = gaps.filter(status=Status.MISSED)[MOST_GAPS:].exists()
        if self.are_sampled:
            # The sample is chosen from the index alone, so that only its own rows are read.
            sample = all_runs().filter(UNSERVED, scheduled_for__lt=to_datetime(edges[-1]))
            gaps = gaps.filter(pk__in=sample.alias(turn=F("pk") % _GAP_STRIDE).filter(turn=0).values("pk"))
        # An outage leaves a row for each task, so rows that begin and end together are read as one.
        began = InMicros("scheduled_for")
        beginning = began - began % min(edges[-1] - edges[-2], QUARTER)
        shapes = gaps.values("instants", beginning=beginning, ending=Quarter("finished_at"))
        for shape in shapes.annotate(size=Count("*"), first=Min("scheduled_for"), end=Max("finished_at")):
            size = shape["size"] * (_GAP_STRIDE if self.are_sampled else 1)
            self._add(size, micros(shape["first"]), micros(shape["end"]), shape["instants"], edges)

    def _add(self, size: int, first: Micros, end: Micros, instants: int, edges: Sequence[Micros]) -> None:
        self.begun_rows[cell_of(edges, first)] += size
        self.begun_instants[cell_of(edges, first)] += size * instants
        for cell, share in spread(first, end, instants, edges):
            self.instants[cell] += share * size


def _add_owed(bars: list[Bar], edges: Sequence[Micros]) -> str:
    """An outage that is still under way has left no rows yet. This returns its total, for the legend."""
    owed = instants_owed(edges)
    label, more = LABELS["owed"], "+" if owed.cut_short else ""
    for cell, count in owed.items():
        bar = bars[cell]
        title = f"{bar.title}\n{label}: {number(count)}{more}"
        bars[cell] = bar._replace(parts=bar.parts | {"owed": count}, title=title)
    return f"{number(owed.total())}{more}" if owed else ""


def durations(runs: Sequence[TaskRun], slots: int, link: Callable[[int], str]) -> dict[str, Any]:
    """A bar for each run, as tall as the run took. Give it ended runs, the oldest first."""
    bars = [
        Bar(
            {run.status: (run.duration or timedelta()).total_seconds() or 1e-6},
            f"{clock(run.scheduled_for)}\n{run.get_status_display()}: {span(run.duration)}",
            date_format(timezone.localtime(in_utc(run.scheduled_for)), f"{_MONTH_AND_DAY} H:i"),
            link(run.pk),
        )
        for run in runs
    ]
    return _lay_out(bars, slots, lambda seconds: span(timedelta(seconds=seconds)), least=0.001)


def _lay_out(
    bars: Sequence[Bar], slots: int, describe: Callable[[float], str], least: float
) -> dict[str, Any]:
    tallest = max((sum(bar.parts.values()) for bar in bars), default=0)
    top, width = _round_up(max(tallest, least)), 100 / slots
    columns = []
    for slot, bar in enumerate(bars, slots - len(bars)):
        y, parts = 100.0, []
        for colour, value in bar.parts.items():
            if value:
                height = max(value / top * 100, 1.5)  # One failure among thousands still shows.
                y -= height
                parts.append((colour, percent(y), percent(height)))
        edges = {"x": slot * width, "inset": (slot + 0.12) * width, "middle": (slot + 0.5) * width}
        label = bar.label if (slots - slot) % (slots // 4) == slots // 8 else ""
        columns.append(
            {"bar": bar, "parts": parts, "label": label} | {k: percent(v) for k, v in edges.items()}
        )
    return {
        "columns": columns if tallest else [],
        "slot_width": percent(width),
        "bar_width": percent(width * 0.76),
        "ticks": [("0%", describe(top)), ("50%", describe(top / 2)), ("100%", "0")],
    }


def _round_up(value: float) -> float:
    """Rounds up to a number whose half is round too, for the middle tick."""
    power = 10.0 ** math.floor(math.log10(value))
    steps = (1, 2, 4, 6, 8, 10) if power == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return next(step * power for step in steps if step * power >= value)


def percent(value: float) -> str:
    return f"{value:.2f}%"
