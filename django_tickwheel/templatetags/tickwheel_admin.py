"""How the admin words times, spans and states. Django loads this even in projects that have no admin."""

import json
import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import django
from django import template
from django.apps import apps
from django.utils import timezone
from django.utils.formats import date_format, number_format
from django.utils.html import format_html, format_html_join
from django.utils.translation import get_language_bidi
from django.utils.translation import gettext as _

from django_tickwheel.api import scheduler
from django_tickwheel.conf import get_config
from django_tickwheel.engine.alerts import BLOCKED_BY_RUN
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import in_utc, to_datetime, to_micros, to_timedelta
from django_tickwheel.models import Alert, Node, TaskRun
from django_tickwheel.storage.database.connections import write_alias
from django_tickwheel.stored_sentences import translated

register = template.Library()
register.filter(translated)
NOTHING = "\N{EN DASH}"
_DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?")
_STORED_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(\+00:00|Z)")


@register.filter
def number(value: int) -> str:
    return number_format(value, force_grouping=True)


@register.filter
def span(value: timedelta | None) -> str:
    """A duration for reading, rounded to two units. Forms use `format_duration`, which is exact."""
    if value is None:
        return NOTHING
    seconds = max(value.total_seconds(), 0)
    if seconds >= 59.95:
        return _whole_units(round(seconds))
    amount, unit = (seconds * 1000, _("%s ms")) if seconds < 0.9995 else (seconds, _("%s s"))
    return unit % number_format(f"{amount:.1f}".removesuffix(".0") if amount < 10 else round(amount))


@register.filter
def duration(run: TaskRun) -> str:
    return _("Unknown") if run.status == TaskRun.Status.LOST else span(run.duration)


def _whole_units(seconds: int) -> str:
    parts: list[str] = []
    for size, unit in ((86400, _("%s d")), (3600, _("%s h")), (60, _("%s min")), (1, _("%s s"))):
        amount, seconds = divmod(seconds, size)
        if amount or parts:
            parts.append(unit % amount if amount else "")
    return " ".join(parts[:2]).strip()


def left_to_right(text: str) -> str:
    """In a right-to-left sentence, the year and the day of a date would change places."""
    return f"\N{LEFT-TO-RIGHT ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}" if get_language_bidi() else text


def dates_in_order(sentence: str) -> str:
    """This is for a sentence that comes with its dates already in it."""
    return _DATE.sub(lambda found: left_to_right(found[0]), sentence)


@register.filter
def clock(moment: datetime | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return left_to_right(timezone.localtime(in_utc(moment)).strftime(pattern)) if moment else NOTHING


def clock_to_the_minute(moment: datetime) -> str:
    return clock(moment, "%Y-%m-%d %H:%M")


@register.filter
def day_in_words(day: date) -> str:
    """The weekday and the date, in the zone that the value has."""
    return f"{date_format(day, 'D')} {left_to_right(date_format(day, 'Y-m-d'))}"


@register.filter
def age(moment: datetime) -> timedelta:
    return to_timedelta(current_time() - to_micros(in_utc(moment)))


@register.filter
def relative(moment: datetime | None) -> str:
    if moment is None:
        return NOTHING
    seconds = round(age(moment).total_seconds())
    words = (_("%s ago") if seconds > 0 else _("in %s")) % _whole_units(abs(seconds)) if seconds else _("now")
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', in_utc(moment).isoformat(), clock(moment), words
    )


@register.simple_tag
def badge(kind: str, label: object) -> str:
    return format_html('<span class="tw-badge tw-{}">{}</span>', kind, label)


@register.filter
def status_badge(run: TaskRun) -> str:
    if run.status == TaskRun.Status.RUNNING and run.cancel_requested:
        return badge("skipped", _("Cancelling"))
    return badge(run.status, run.get_status_display())


@register.filter
def alert_badge(alert: Alert) -> str:
    if alert.kind != Alert.Kind.OVERDUE:
        return badge(
            "succeeded" if alert.kind == Alert.Kind.RECOVERED else "failed", alert.get_kind_display()
        )
    # A stuck run's alert is stored as overdue. It names the run, or says that the run blocks others.
    is_stuck = alert.run_id or alert.reason == BLOCKED_BY_RUN
    return badge("missed", _("Stuck") if is_stuck else alert.get_kind_display())


@register.filter
def node_badge(node: Any) -> str:
    if node.stopped_at and node.lost:
        return badge("lost", _("Lost"))
    if node.stopped_at:
        return badge("cancelled", _("Stopped"))
    if not node.is_live:
        return badge("failed", _("Silent"))
    if node.is_hung:
        return badge("failed", _("Not dispatching"))
    return badge("succeeded", _("Live"))


@register.filter
def node_load(node: Any) -> str:
    if not node.is_live:
        return NOTHING  # Its last report no longer holds.
    words = _("%(running)d running, %(workers)d workers") % {"running": node.running, "workers": node.workers}
    bar = '<progress value="{}" max="{}" aria-hidden="true"></progress> {}'
    return format_html(bar, node.running, node.workers, words)


@register.filter
def as_text(value: Any) -> str:
    """A stored JSON value. Text is shown without its quotes, and a time in the current zone."""
    if isinstance(value, list) and value and all(map(_is_moment, value)):
        return ", ".join(map(as_text, value))
    if _is_moment(value):
        with suppress(ValueError, OverflowError):
            return clock(datetime.fromisoformat(value), "%Y-%m-%d %H:%M:%S %Z")
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _is_moment(value: Any) -> bool:
    return isinstance(value, str) and bool(_STORED_MOMENT.fullmatch(value))


@register.inclusion_tag("admin/tickwheel/parts/notices.html")
def scheduler_notices() -> dict[str, Any]:
    config = get_config()
    if config.storage == "memory":
        return {"memory": True}
    nodes = Node.objects.using(write_alias()).live().only("heartbeat_at", "dispatched_at")
    return {"stopped": not nodes, "hung": all(node.is_hung for node in nodes), "holds": scheduler.holds()}


@register.simple_tag
def time_now() -> str:
    return clock(to_datetime(current_time()))


@register.filter
def queued_backfill(task_id: int) -> int:
    """How many of a task's backfilled runs wait."""
    runs = TaskRun.objects.using(write_alias()).unfinished()
    return runs.filter(task=task_id, status=TaskRun.Status.QUEUED, origin=TaskRun.Origin.BACKFILL).count()


@register.inclusion_tag("admin/tickwheel/parts/filter_menu.html")
def filter_menu(changelist: Any, spec: Any) -> dict[str, Any]:
    choices = list(spec.choices(changelist))
    chosen = next((choice["display"] for choice in choices[1:] if choice["selected"]), "")
    return {"spec": spec, "choices": choices, "chosen": chosen or getattr(spec, "range_in_words", "")}


@register.filter
def breakable(path: object) -> str:
    """A long import path wraps after its dots."""
    *heads, last = str(path).split(".")
    return format_html("{}{}", format_html_join("", "{}.<wbr>", zip(heads)), last)


@register.simple_tag
def breadcrumbs_are_a_list() -> bool:
    return django.VERSION >= (6, 1)


@register.simple_tag
def under_unfold() -> bool:
    return apps.is_installed("unfold")
