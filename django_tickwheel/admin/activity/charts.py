"""Bar charts, laid out in percentages so that one SVG fits any width without inline styles."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.db.models import Case, Count, Max, Min, Value, When
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.activity.coming import instants_owed
from django_tickwheel.admin.activity.outcomes import OUTCOME_OF, OUTCOMES, gaps_in, micros, spread
from django_tickwheel.admin.activity.summaries import instants_by_cell, last_pruned
from django_tickwheel.admin.queries import all_runs
from django_tickwheel.conf import DAY
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import ALL_STATUSES, QUEUED, RUNNING, SUCCEEDED
from django_tickwheel.instants import Micros, in_utc, span_to_micros, to_datetime
from django_tickwheel.models import TaskRun
from django_tickwheel.models.report import is_nearly_counted
from django_tickwheel.models.time_sql import QUARTER, Quarter
from django_tickwheel.templatetags.tickwheel_admin import clock, number, span

MOST_COUNTED = 2_000_000  # past this, older bars are left out rather than keep the page waiting


class Period(NamedTuple):
    label: Any
    step: timedelta
    bars: int
    time_format: str


PERIODS = {
    "hour": Period(_("1 hour"), timedelta(minutes=3), 20, "H:i"),
    "day": Period(_("24 hours"), timedelta(hours=1), 24, "H:i"),
    "week": Period(_("7 days"), timedelta(hours=8), 21, "D H:i"),
    "quarter": Period(_("90 days"), timedelta(days=1), 90, "M j"),
}
# From the bottom of a bar up. Failures sit on the axis, to be compared.
_ENDED = {name: label for name, (label, _statuses) in OUTCOMES.items() if name not in (QUEUED, RUNNING)}


class Bar(NamedTuple):
    parts: dict[str, float]  # by colour, from the bottom up
    title: str
    label: str
    link: str


def aligned_before(now: Micros, step: Micros) -> Micros:
    """The latest time that is a whole number of steps after a midnight of the current zone."""
    offset = span_to_micros(timezone.localtime(to_datetime(now)).utcoffset() or timedelta())
    return now - (now + offset) % step


def runs_over_time(period: Period, list_url: str) -> dict[str, Any]:
    """It counts instants. A row that stands for several is spread over the time that it covers."""
    bars: list[Bar] = []
    totals: Counter[str] = Counter()
    edges, rows = _edges(period), 0
    in_gaps, gap_rows, gap_instants = _count_gaps(edges)
    # Bars of a few minutes are finer than any summary.
    is_summarized = not span_to_micros(period.step) % QUARTER and is_nearly_counted(all_runs())
    summarized = instants_by_cell(all_runs(), edges) if is_summarized else {}
    pruned = 0 if is_summarized else last_pruned(edges[0])
    for cell in reversed(range(period.bars)):
        since, until = to_datetime(edges[cell]), to_datetime(edges[cell + 1])
        if cell in summarized:
            counts, unspread = summarized[cell], gap_instants[cell]
        elif bars and (is_summarized or rows >= MOST_COUNTED or edges[cell] <= pruned):
            break
        else:
            counts, unspread = _count_rows(since, until), gap_rows[cell]
            rows += counts.total()
        counts["unserved"] = max(counts["unserved"] - unspread, 0) + in_gaps[cell]
        totals.update(counts)
        words = [f"{label}: {number(counts[name])}" for name, label in _ENDED.items() if counts[name]]
        link = (
            list_url and f"{list_url}?{urlencode({'since': since.isoformat(), 'until': until.isoformat()})}"
        )
        label = date_format(timezone.localtime(since), period.time_format)
        parts: dict[str, float] = {name: counts[name] for name in _ENDED}
        bars.insert(0, Bar(parts, "\n".join([clock(since)[:-3], *words]), label, link))
    owed = _add_owed(bars, edges[-len(bars) - 1 :])
    legend = [(name, label, totals[name]) for name, label in reversed(_ENDED.items())]
    return _lay_out(bars, period.bars, lambda value: number(int(value)), least=2) | {
        "owed": owed,
        "legend": [entry for entry in legend if entry[2]],
        "since": to_datetime(edges[period.bars - len(bars)]),
        "cut_short": len(bars) < period.bars and rows >= MOST_COUNTED,
        "pruned": len(bars) < period.bars and rows < MOST_COUNTED,
    }


def _edges(period: Period) -> list[Micros]:
    step, places = span_to_micros(period.step), range(1 - period.bars, 2)
    if step == DAY:  # These follow the clock through a change of its offset.
        now = timezone.localtime(to_datetime(current_time()))
        midnight = datetime.combine(now.date(), time(), now.tzinfo)
        return [micros(midnight + timedelta(days)) for days in places]
    last = aligned_before(current_time(), step)
    return [last + bar * step for bar in places]


def _count_rows(since: datetime, until: datetime) -> Counter[str]:
    """From the index alone. Successes are counted apart, as grouping them takes half as long again."""
    runs = all_runs().filter(scheduled_for__gte=since, scheduled_for__lt=until)
    rarer = runs.filter(status__in=sorted(ALL_STATUSES - {QUEUED, RUNNING, SUCCEEDED})).values_list("status")
    successes = runs.filter(status=SUCCEEDED).values_list(Value(SUCCEEDED))
    counts: Counter[str] = Counter()
    for status, count in rarer.annotate(runs=Count("*")).union(successes.annotate(runs=Count("*")), all=True):
        counts[OUTCOME_OF[status]] += count
    return counts


def _count_gaps(edges: Sequence[Micros]) -> tuple[Counter[int], Counter[int], Counter[int]]:
    """By bar, the instants that gaps stand for, and the rows and instants of those that begin there.

    An outage leaves a row for each task, so those of one shape are read as one.
    """
    bar = Case(*(When(scheduled_for__lt=to_datetime(edge), then=cell - 1) for cell, edge in enumerate(edges)))
    shapes = gaps_in(all_runs(), edges).values("instants", bar=bar, ending=Quarter("finished_at"))
    shapes = shapes.annotate(size=Count("*"), first=Min("scheduled_for"), end=Max("finished_at"))
    instants, rows, begun = Counter[int](), Counter[int](), Counter[int]()
    for shape in shapes:
        rows[shape["bar"]] += shape["size"]
        begun[shape["bar"]] += shape["size"] * shape["instants"]
        for cell, share in spread(micros(shape["first"]), micros(shape["end"]), shape["instants"], edges):
            instants[cell] += share * shape["size"]
    return instants, rows, begun


def _add_owed(bars: list[Bar], edges: Sequence[Micros]) -> str:
    """An outage that is still under way has left no rows yet. This returns its total, for the legend."""
    owed = instants_owed(edges)
    label, more = _("Due, not started"), "+" if owed.cut_short else ""
    for cell, count in owed.items():
        bar = bars[cell]
        title = f"{bar.title}\n{label}: {number(count)}{more}"
        bars[cell] = bar._replace(parts=bar.parts | {"owed": count}, title=title)
    return f"{number(owed.total())}{more}" if owed else ""


def durations(runs: Sequence[TaskRun], slots: int, link: Callable[[TaskRun], str]) -> dict[str, Any]:
    """Of runs that have ended, oldest first."""
    bars = [
        Bar(
            {run.status: (run.duration or timedelta()).total_seconds() or 1e-6},
            f"{clock(run.scheduled_for)}\n{run.get_status_display()}: {span(run.duration)}",
            date_format(timezone.localtime(in_utc(run.scheduled_for)), "M j H:i"),
            link(run),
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
                height = max(value / top * 100, 1.5)  # one failure among thousands still shows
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
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    steps = (1, 2, 4, 6, 8, 10) if power == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return next(step * power for step in steps if step * power >= value)


def percent(value: float) -> str:
    return f"{value:.2f}%"
