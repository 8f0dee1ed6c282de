"""A task's weeks, day by day in its own zone: what ran, what will, and what its calendars leave out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from django.utils.formats import get_format
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_tickwheel.admin.activity.coming import Schedules, Tally
from django_tickwheel.admin.activity.outcomes import LABELS, OUTCOMES, Outcomes, count_in_words, outcomes_of
from django_tickwheel.admin.activity.summaries import add_summarized_days
from django_tickwheel.admin.queries import State, owes_instants
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import Micros, to_datetime, to_micros
from django_tickwheel.models import PeriodicTask
from django_tickwheel.templatetags.tickwheel_admin import day_in_words
from django_tickwheel.triggers import BrokenTrigger, Excluded, excluded_days, parse_zone

WEEKS = 7
_PAGES = {str(page): page for page in range(-15, 16)}  # They reach two years either way.
_WEEKS_BEFORE = 3
_MOST_PER_DAY = 100


@dataclass
class Day:
    date: date
    is_today: bool
    counts: list[tuple[str, int, bool]] = field(default_factory=list)  # The flag says "at least".
    excluded: Excluded | None = None
    link: str = ""

    @property
    def tone(self) -> str:
        """A day has the colour of its worst outcome, which is counted first."""
        return self.counts[0][0] if self.counts else "excluded" if self.excluded else "blank"

    @property
    def remark(self) -> str:
        if self.excluded is None:
            return ""
        words = {"calendars": ", ".join(self.excluded.calendars)}
        if moved_to := self.excluded.moved_to:
            words["time"] = f"{day_in_words(moved_to)} {moved_to:%H:%M}"
            return _("Moved to %(time)s by %(calendars)s") % words
        return (
            _("Partly left out by %(calendars)s") if self.counts else _("Left out by %(calendars)s")
        ) % words

    @property
    def title(self) -> str:
        lines = [day_in_words(self.date), *(count_in_words(*each) for each in self.counts)]
        return "\n".join(filter(None, [*lines, self.remark]))


def day_grid(task: PeriodicTask, asked: str, runs_url: str) -> dict[str, Any]:
    """`asked` names a page, and page 0 has today. With no `runs_url` the history is left out."""
    page = _PAGES.get(asked, 0)
    zone, now = _zone_of(task), current_time()
    today = to_datetime(now, zone).date()
    into_week = (today.isoweekday() - get_format("FIRST_DAY_OF_WEEK")) % 7
    first = today + timedelta(days=-into_week, weeks=page * WEEKS - _WEEKS_BEFORE)
    dates = [first + timedelta(days) for days in range(7 * WEEKS + 1)]
    edges = [to_micros(datetime.combine(each, time(), zone)) for each in dates]
    days = [Day(each, each == today) for each in dates[:-1]]
    schedules = Schedules([task.pk])

    past, future = [at for at in edges if at <= now], [at for at in edges if at > now]
    if past and future:
        past, future = [*past, now], [now, *future]
    coming = Tally() if task.problem or not future else schedules.due(task.pk, future, _MOST_PER_DAY)
    outcomes = outcomes_of(schedules, past)[task.pk] if runs_url else Outcomes(Tally)
    if runs_url and past:
        add_summarized_days(outcomes, schedules, task.pk, edges[: len(past)])
    layers = {name: (outcomes[name], 0) for name in OUTCOMES if name in outcomes}
    if past and owes_instants(task, now):
        layers["owed"] = schedules.due(task.pk, past, _MOST_PER_DAY), 0
    layers["coming"] = coming, len(edges) - len(future)
    for name in LABELS:
        tally, offset = layers.get(name, (Tally(), 0))
        for cell, count in tally.items():
            place = cell + offset
            days[place].counts.append((name, count, cell in tally.at_least))
            if name in OUTCOMES:
                since, until = (to_datetime(at, zone).isoformat() for at in edges[place : place + 2])
                query = urlencode({"task": str(task.pk), "since": since, "until": until})
                days[place].link = f"{runs_url}?{query}"
    for each in _excluded(schedules, task.pk, edges, now):
        days[(each.instant.date() - first).days].excluded = each

    used = {name for day in days for name, _count, _at_least in day.counts}
    return {
        "weeks": [days[start : start + 7] for start in range(0, len(days), 7)],
        "zone": str(zone),
        "first": first,
        "last": dates[-2],
        "legend": [(name, label) for name, label in LABELS.items() if name in used],
        "has_excluded": any(day.tone == "excluded" for day in days),
        "exceptions": [day for day in days if day.date >= today and day.tone == "excluded"],
        "cut_short": coming.cut_short,
        "page": page,
        "earlier": str(page - 1) if page - 1 in _PAGES.values() else "",
        "later": str(page + 1) if page + 1 in _PAGES.values() else "",
    }


def _zone_of(task: PeriodicTask) -> tzinfo:
    try:
        return parse_zone(task.timezone)
    except ValueError:  # The row is damaged, and the page says so.
        return UTC


def _excluded(schedules: Schedules, pk: int, edges: Sequence[Micros], now: Micros) -> Iterator[Excluded]:
    if not schedules.is_known(pk) or not (spec := schedules.tasks[pk].definition.schedule).exclude:
        return
    task, calendars = schedules.tasks[pk], [schedules.calendars[name] for name in spec.exclude]
    end = edges[-1] - 1 if task.cursor.state == State.ACTIVE else min(edges[-1] - 1, now)
    with suppress(BrokenTrigger):
        yield from excluded_days(spec, task.anchor, calendars, max(edges[0], task.anchor), end)
