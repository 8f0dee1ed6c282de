"""What the page of one run shows."""

import json
from typing import Any

from django_tickwheel.admin.definitions import call_in_words, options_in_words
from django_tickwheel.admin.overview.incidents import stuck_runs
from django_tickwheel.admin.queries import (
    Origin,
    State,
    Status,
    all_nodes,
    all_runs,
    all_tasks,
    brief,
    history,
)
from django_tickwheel.admin.queues import has_several_queues, why_waiting
from django_tickwheel.admin.runs.gaps import gap_of
from django_tickwheel.admin.trail import cancelled_by, started_by
from django_tickwheel.engine.run import DEFAULT_QUEUE
from django_tickwheel.functions.masking import masked_run
from django_tickwheel.functions.secrets import masked
from django_tickwheel.models import TaskRun

_NEIGHBOURS = 500  # So many of its task's runs, before and after it, are searched for the same instant.
_NEAR_ATTEMPTS = 10  # So many attempts are listed before it and after it. A run may defer without end.


def run_page_context(run: TaskRun, can: dict[str, bool]) -> dict[str, Any]:
    task = all_tasks().defer(None).filter(pk=run.task_id).first()
    is_job, attempts = run.origin == Origin.JOB, _attempts_around(run)
    first_id = run.first_attempt_id or run.pk
    later = [each for each in attempts if each.first_attempt_id == first_id and each.attempt > run.attempt]
    shown = masked_run(vars(run), task)
    run.output, run.error, run.reason = shown["output"], shown["error"], shown["reason"]
    return {
        "run": run,
        "task": task,
        "is_job": is_job,
        "unfinished": run.status in (Status.QUEUED, Status.RUNNING),
        # A deferred run goes on in its next attempt, so running it again would do its work twice.
        "repeatable": run.status != Status.DEFERRED and (is_job or (task and task.state != State.RETIRED)),
        "gap": gap_of(run),
        "started_by": started_by(run) if can["audit"] else None,
        "cancelled_by": cancelled_by(run) if can["audit"] else None,
        "unwatched": run.status == Status.RUNNING and not _has_live_node(run),
        "waits": why_waiting(run, task) if run.status == Status.QUEUED else [],
        "show_queue": has_several_queues() or run.queue != DEFAULT_QUEUE,
        "attempts": attempts,
        "next_attempt": later[0] if later else None,
        "arguments": call_in_words(shown["args"], shown["kwargs"], ",\n") if is_job else "",
        "options": list(options_in_words(shown["options"])) if isinstance(run.options, dict) else [],
        "stuck": run.status == Status.RUNNING and stuck_runs().filter(pk=run.pk).exists(),
        "result": _indented(shown["result"]),
        "checkpoint": _indented(shown["checkpoint"]),
        "captured": _indented(masked(task.meta if task else run.meta) or None),
    }


def _has_live_node(run: TaskRun) -> bool:
    return bool(all_nodes().live().filter(name=run.node).exists())


def _indented(value: Any) -> str:
    return "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)


def _attempts_around(run: TaskRun) -> list[TaskRun]:
    """The first attempt and those near this one. For a task they include other runs at the same instant."""
    first_id, ids = run.first_attempt_id or run.pk, all_runs().values_list("pk", flat=True)
    numbers = run.attempt - _NEAR_ATTEMPTS, run.attempt + _NEAR_ATTEMPTS
    found = {run.pk, *ids.filter(first_attempt_id=first_id, attempt__range=numbers)}
    if run.task_id:
        own = history(run.task_id, ids)
        near = [*own.filter(pk__lte=run.pk)[:_NEIGHBOURS], *own.filter(pk__gt=run.pk).reverse()[:_NEIGHBOURS]]
        found.update(ids.filter(pk__in=near, scheduled_for=run.scheduled_for))
    ordered = sorted(found)
    place = ordered.index(run.pk)
    shown = [first_id, *ordered[max(0, place - _NEAR_ATTEMPTS) : place + _NEAR_ATTEMPTS + 1]]
    return list(brief(all_runs()).filter(pk__in=shown).order_by("pk"))
