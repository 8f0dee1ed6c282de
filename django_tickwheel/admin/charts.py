"""Bar charts, laid out in percentages so that one SVG fits any width without inline styles."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.db.models import Count
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.queries import all_runs
from django_tickwheel.admin.run_list import GROUPS
from django_tickwheel.engine.clock import current_time
from django_tickwheel.engine.run import ALL_STATUSES, CANCELLED, DEFERRED, QUEUED, RUNNING, SENT, SUCCEEDED
from django_tickwheel.instants import in_utc, span_to_micros, to_datetime
from django_tickwheel.models import TaskRun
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
}
# From the bottom of a bar up, by the run list's name for each. Failures sit on the axis, to be compared.
_OUTCOMES = {
    "failures": (_("Failed"), GROUPS["failures"]),
    "unserved": (_("Skipped or missed"), GROUPS["unserved"]),
    CANCELLED: (_("Cancelled"), {CANCELLED}),
    DEFERRED: (_("Deferred"), {DEFERRED}),
    SENT: (_("Sent"), {SENT}),
    SUCCEEDED: (_("Succeeded"), {SUCCEEDED}),
}


class Bar(NamedTuple):
    parts: dict[str, float]  # by colour, from the bottom up
    title: str
    label: str
    link: str


def runs_over_time(period: Period, list_url: str) -> dict[str, Any]:
    bars: list[Bar] = []
    totals: Counter[str] = Counter()
    step, now = span_to_micros(period.step), current_time()
    offset = span_to_micros(timezone.localtime(to_datetime(now)).utcoffset() or timedelta())
    start = now - (now + offset) % step
    while len(bars) < period.bars and totals.total() < MOST_COUNTED:
        since, until = to_datetime(start), to_datetime(start + step)
        counts = _count_outcomes(since, until)
        totals.update(counts)
        words = [f"{_OUTCOMES[name][0]}: {number(count)}" for name, count in counts.items() if count]
        link = (
            list_url and f"{list_url}?{urlencode({'since': since.isoformat(), 'until': until.isoformat()})}"
        )
        label = date_format(timezone.localtime(since), period.time_format)
        bars.insert(0, Bar({**counts}, "\n".join([clock(since)[:-3], *words]), label, link))
        start -= step
    legend = [(name, label, totals[name]) for name, (label, _statuses) in reversed(_OUTCOMES.items())]
    return _lay_out(bars, period.bars, lambda value: number(int(value)), least=2) | {
        "legend": [entry for entry in legend if entry[2]],
        "since": since,
        "cut_short": len(bars) < period.bars,
    }


def _count_outcomes(since: datetime, until: datetime) -> dict[str, int]:
    runs = all_runs().filter(scheduled_for__gte=since, scheduled_for__lt=until)
    rarer = sorted(ALL_STATUSES - {QUEUED, RUNNING, SUCCEEDED})
    counts = Counter(dict(runs.filter(status__in=rarer).values_list("status").annotate(runs=Count("*"))))
    counts[SUCCEEDED] = runs.filter(
        status=SUCCEEDED
    ).count()  # apart, as grouping them takes half as long again
    return {
        name: sum(counts[status] for status in statuses) for name, (_label, statuses) in _OUTCOMES.items()
    }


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
                parts.append((colour, _percent(y), _percent(height)))
        edges = {"x": slot * width, "inset": (slot + 0.12) * width, "middle": (slot + 0.5) * width}
        label = bar.label if (slots - slot) % (slots // 4) == slots // 8 else ""
        columns.append(
            {"bar": bar, "parts": parts, "label": label} | {k: _percent(v) for k, v in edges.items()}
        )
    return {
        "columns": columns if tallest else [],
        "slot_width": _percent(width),
        "bar_width": _percent(width * 0.76),
        "ticks": [("0%", describe(top)), ("50%", describe(top / 2)), ("100%", "0")],
    }


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    steps = (1, 2, 4, 6, 8, 10) if power == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return next(step * power for step in steps if step * power >= value)


def _percent(value: float) -> str:
    return f"{value:.2f}%"
