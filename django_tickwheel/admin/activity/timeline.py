"""The last and the next hours or days, with a row for each task."""

from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_tickwheel.admin.activity.charts import aligned_before, percent
from django_tickwheel.admin.activity.coming import Schedules, Tally, tasks_due
from django_tickwheel.admin.activity.outcomes import LABELS, OUTCOMES, count_in_words, outcomes_of
from django_tickwheel.admin.queries import State, all_tasks, in_order, owes_instants
from django_tickwheel.admin.tasks.task_list import schedule_in_words
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import MINUTE, Micros, in_utc, to_datetime, to_micros
from django_tickwheel.templatetags.tickwheel_admin import number

ROWS = 20
_MOST_PER_CELL = 6
_HOUR = 60 * MINUTE


class Reach(NamedTuple):
    label: Any
    step: Micros
    cells: int  # It has this many on either side of now.
    tick_hours: tuple[int, ...]
    time_format: str


REACHES = {
    "day": Reach(_("24 hours"), _HOUR // 2, 48, (0, 6, 12, 18), "D H:i"),
    "week": Reach(_("7 days"), 3 * _HOUR, 56, (0,), "D j H:i"),
}
# Outcomes differ in height as well as in colour. Lower marks lie on top, so that none hides another.
_HEIGHTS = {"failures": 24, "succeeded": 14, "sent": 14, "coming": 14, "running": 10, "owed": 10}
_LOW = 6
_MARK = '<rect class="tw-{}" x="{}" width="{}" y="{}" height="{}"><title>{}\n{}</title></rect>'


class Axis:
    """The cells before and after now. The present cuts one in two."""

    def __init__(self, reach: Reach) -> None:
        self.now = now = current_time()
        start = aligned_before(now, reach.step)
        self.past = [start - cell * reach.step for cell in range(reach.cells, -1, -1)] + [now]
        self.future = [now] + [start + cell * reach.step for cell in range(1, reach.cells + 2)]
        self._reach, local = reach, {at: _local(at) for at in (*self.past, *self.future)}
        self._words = {at: date_format(moment, reach.time_format) for at, moment in local.items()}
        self._links = {at: urlencode({"": moment.isoformat()}) for at, moment in local.items()}

    def x(self, instant: Micros) -> str:
        return self._share(instant - self.past[0])

    def place(self, start: Micros, end: Micros) -> tuple[str, str]:
        """A mark's left edge and width. The present may have cut its cell too thin to be seen."""
        width = max(end - start, self._reach.step // 2)
        return self.x(end - width if end == self.now else start), self._share(width)

    def _share(self, span: Micros) -> str:
        return percent(100 * span / (self.future[-1] - self.past[0]))

    def period(self, start: Micros, end: Micros) -> str:
        return f"{self._words[start]} \N{EN DASH} {self._words[end]}"

    def run_filter(self, start: Micros, end: Micros) -> str:
        return f"since{self._links[start]}&until{self._links[end]}"

    def ticks(self) -> Iterator[dict[str, Any]]:
        first, last = _local(self.past[0]), _local(self.future[-1])
        for days in range((last.date() - first.date()).days + 1):
            for hour in self._reach.tick_hours:
                moment = datetime.combine(first.date() + timedelta(days), time(hour), first.tzinfo)
                if self.past[0] <= (at := to_micros(in_utc(moment))) < self.future[-1]:
                    label = date_format(moment, "H:i" if hour else "D j")
                    yield {"x": self.x(at), "label": label, "is_day": not hour}


def timeline_context(tasks: QuerySet[Any], reach: Reach, page: Any, runs_url: str) -> dict[str, Any]:
    """`runs_url` is empty for a user who may not see runs, and the history is then left out."""
    axis = Axis(reach)
    over = {"state__in": [State.FINISHED, State.RETIRED]}
    shown = tasks.exclude(**over, served_at__lt=axis.past[0]).exclude(**over, served_at=None)
    page = Paginator(shown.order_by("key").values_list("pk", flat=True), ROWS).get_page(page)
    ids = list(page)
    schedules = Schedules(ids)
    coming = {pk: schedules.due(pk, axis.future, _MOST_PER_CELL) for pk in ids}
    past = outcomes_of(schedules, axis.past) if runs_url else {}
    rows, was_due, will_be_due, used = [], Tally(), Tally(), set()
    for task in in_order(all_tasks(), ids):
        before, due = dict(past.get(task.pk, {})), Tally() if task.problem else coming[task.pk]
        if owes_instants(task, axis.now):
            before["owed"] = schedules.due(task.pk, axis.past, 1)
        layers = [(name, tally, axis.past) for name, tally in before.items()] + [("coming", due, axis.future)]
        layers.sort(key=lambda layer: -_HEIGHTS.get(layer[0], _LOW))
        link = runs_url and f"{runs_url}?task={task.pk}"
        marks = [mark for layer in layers for mark in _marks(axis, *layer, link)]
        rows.append((task, schedule_in_words(task), format_html_join("", "{}", zip(marks)), due.cut_short))
        used |= {name for name, tally, _edges in layers if tally}
        was_due.update({cell for tally in before.values() for cell in tally})
        will_be_due.update(due.keys())
        will_be_due.cut_short |= due.cut_short
    total = tasks_due(tasks, axis.future) if page.has_other_pages() else will_be_due
    return {
        "page": page,
        "rows": rows,
        "ticks": list(axis.ticks()),
        "now_x": axis.x(axis.now),
        "page_bars": _bars(axis, (was_due, axis.past), (will_be_due, axis.future)),
        "all_bars": _bars(axis, (total, axis.future)) if page.has_other_pages() else None,
        "busiest": _busiest(axis, total),
        "total_cut_short": total.cut_short,
        "legend": [(name, label) for name, label in LABELS.items() if name in used],
    }


def _marks(axis: Axis, name: str, tally: Tally, edges: Sequence[Micros], link: str) -> Iterator[str]:
    """Neighbouring cells make one mark. A template would take several times as long over these."""
    height = _HEIGHTS.get(name, _LOW)
    for _offset, pairs in groupby(enumerate(sorted(tally)), lambda pair: pair[1] - pair[0]):
        cells = [cell for _place, cell in pairs]
        start, end = edges[cells[0]], edges[cells[-1] + 1]
        words = count_in_words(name, sum(tally[cell] for cell in cells), not tally.at_least.isdisjoint(cells))
        mark = format_html(
            _MARK,
            *(name, *axis.place(start, end), 18 - height // 2, height),
            *(axis.period(start, end), words),
        )
        if link and name in OUTCOMES:
            runs = f"{link}&status={name}&{axis.run_filter(start, end)}"
            mark = format_html('<a href="{}" tabindex="-1">{}</a>', runs, mark)
        yield mark


def _bars(axis: Axis, *sides: tuple[Tally, Sequence[Micros]]) -> dict[str, Any]:
    most = max(max(tally.values(), default=0) for tally, _edges in sides)
    bars = []
    for tally, edges in sides:
        for cell, count in sorted(tally.items()):
            start, end, height = edges[cell], edges[cell + 1], max(90 * count / most, 4)
            words = ngettext("%s task", "%s tasks", count) % number(count)
            place = *axis.place(start, end), percent(100 - height), percent(height)
            bars.append(
                ("coming" if edges is axis.future else "gone", *place, axis.period(start, end), words)
            )
    return {"most": most, "marks": format_html_join("", _MARK, bars)}


def _busiest(axis: Axis, total: Tally) -> dict[str, Any] | None:
    cell = max(sorted(total), key=total.__getitem__, default=None)
    if cell is None or total[cell] < 2:
        return None
    return {"period": axis.period(axis.future[cell], axis.future[cell + 1]), "count": total[cell]}


def _local(instant: Micros) -> datetime:
    return to_datetime(instant, timezone.get_current_timezone())
