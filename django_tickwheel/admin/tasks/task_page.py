"""What the page of one task shows."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext as _

from django_tickwheel.admin.activity import charts
from django_tickwheel.admin.activity.day_grid import day_grid
from django_tickwheel.admin.base import TickwheelAdmin
from django_tickwheel.admin.definitions import call_in_words, options_in_words
from django_tickwheel.admin.overview.incidents import incidents_of, troubles_of
from django_tickwheel.admin.queries import Status, all_audit_entries, brief, history, scrub_failures
from django_tickwheel.admin.queues import has_several_queues, why_undeclared
from django_tickwheel.admin.runs.run_admin import remarks_on
from django_tickwheel.admin.tasks.task_list import (
    TRIGGER_LABELS,
    schedule_in_words,
    state_badges,
    trigger_as_written,
)
from django_tickwheel.admin.trail import alerts_of, under_any_key
from django_tickwheel.api import scheduler
from django_tickwheel.engine.definition import STORED_OPTIONS
from django_tickwheel.engine.run import FAILURES
from django_tickwheel.functions import registry
from django_tickwheel.functions.masking import masked_call, masked_options
from django_tickwheel.models import PeriodicTask

_SAMPLE = 100
_BARS = 40
_ROWS = 10
_ALERTS = 5
_ALWAYS_SHOWN = ("timezone", "max_instances", "overlap", "misfire")
_SHOWN_ELSEWHERE = (
    "key",
    "name",
    "function",
    "args",
    "kwargs",
    "trigger",
    "trigger_config",
    "start_time",
    "end_time",
)
_SHOWN_IF_SET = [name for name in STORED_OPTIONS if name not in (*_ALWAYS_SHOWN, *_SHOWN_ELSEWHERE)]


def task_page_context(
    pages: TickwheelAdmin, task: PeriodicTask, can: dict[str, bool], weeks: str
) -> dict[str, Any]:
    runs_url = pages.run_list_url() if can["runs"] else ""
    runs = list(brief(history(task.pk))[:_SAMPLE]) if can["runs"] else []
    scrub_failures(runs[:_ROWS])
    decided = [run for run in runs if run.status == Status.SUCCEEDED or run.status in FAILURES]
    succeeded = sum(run.status == Status.SUCCEEDED for run in decided)
    timed = [run for run in runs if run.duration is not None]
    troubles = troubles_of(task)
    function = registry.find(task.function)
    audit = all_audit_entries().filter(under_any_key(task.key))
    return {
        "task": task,
        "badges": state_badges(task, "overdue" in troubles),
        "incidents": incidents_of(task, troubles, can["runs"]),
        "alerts": alerts_of(task.key)[:_ALERTS] if can["runs"] else [],
        "grid": day_grid(task, weeks, runs_url),
        "undeclared": why_undeclared(task.queue),
        "queued_runs": scheduler.get(task.key).queued,
        "schedule": schedule_in_words(task),
        "upcoming": scheduler.upcoming(task.key),
        "doc": function.doc if function else "",
        "options": list(_options_in_words(task)),
        "decided": len(decided),
        "succeeded": succeeded,
        "success_rate": 100 * succeeded // len(decided) if decided else None,
        "durations": charts.Percentiles.of(run.duration for run in runs),
        "lateness": charts.Percentiles.of(run.lateness for run in runs),
        "chart": charts.durations(timed[:_BARS][::-1], _BARS, pages.run_url),
        "runs": [(run, remarks_on(run)) for run in runs[:_ROWS]],
        "audit": audit.order_by("-pk")[:_ROWS],
    }


def _options_in_words(task: PeriodicTask) -> Iterator[tuple[Any, str]]:
    yield _("Key"), task.key
    yield _("Function"), task.function
    if task.args or task.kwargs:
        yield _("Arguments"), call_in_words(*masked_call(task.function, task.args, task.kwargs))
    yield TRIGGER_LABELS.get(task.trigger, task.trigger), trigger_as_written(task)
    always = (*_ALWAYS_SHOWN, "queue") if has_several_queues() else _ALWAYS_SHOWN
    default = PeriodicTask()
    changed = [name for name in _SHOWN_IF_SET if getattr(task, name) != getattr(default, name)]
    options = {name: getattr(task, name) for name in (*always, *changed)}
    yield from options_in_words(masked_options(task.function, options))
