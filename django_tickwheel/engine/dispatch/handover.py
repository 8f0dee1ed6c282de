"""A run on Celery or django.tasks outlives the node that sent it. One node lets go, another follows it."""

from collections.abc import Sequence

from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.clock import LONG_AGO
from django_tickwheel.engine.dispatch.calls import job_call
from django_tickwheel.engine.dispatch.claims import Report
from django_tickwheel.engine.dispatch.task_cache import TaskCache
from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import JOB, RUNNING, SENT, Outcome, Payload, Run
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import registry
from django_tickwheel.language import gettext_noop


def release(changes: Changes, calls: Sequence[Call]) -> list[Call]:
    """Leave these runs without a node. Returns the calls that this node can now forget."""
    store, ids = changes.storage.runs, [call.id for call in calls]
    rows = store.find(ids, lock="skip")
    held = store.find(set(ids) - rows.keys())
    own = {row.id for row in rows.values() if row.is_running_on(changes.node)}
    store.report_live([call for call in calls if call.id in own], "")
    return [call for call in calls if call.id not in held]


def adopt(
    changes: Changes, unfollowed: Sequence[Run], cache: TaskCache
) -> tuple[list[tuple[Run, Call]], list[Report]]:
    """Returns the runs that this node follows from now on, and a report for each that it cannot follow."""
    store = changes.storage.runs
    rows = store.find([run.id for run in unfollowed], lock="skip")
    unchanged = [row for run in unfollowed if (row := rows.pop(run.id, None)) and row.node == run.node]
    cursors = changes.storage.tasks.cursors({run.task_id for run in unchanged if run.task_id})
    tasks = cache.current(cursors.values())
    payloads = store.payloads([run.id for run in unchanged if run.origin == JOB])
    followed, given_up = [], []
    for run in (run for run in unchanged if run.state == RUNNING):
        if _is_for_another_node(changes, run):
            continue
        call = _call_to_follow(changes, run, tasks.get(run.task_id or 0), payloads.get(run.id))
        if call is None or not call.function.runs_on:
            reason = gettext_noop("The node that sent it is gone, and no other could read its outcome.")
            given_up.append(Report(run, Outcome(SENT, run.started_at, changes.now, reason=reason)))
            continue
        call.started_at, call.remote_id = run.started_at, run.remote_id
        run.node, run.group = changes.node, call.definition.group
        followed.append((run, call))
    store.report_live([call for _, call in followed], changes.node)
    return followed, given_up


def _is_for_another_node(changes: Changes, run: Run) -> bool:
    """Whether this node lacks the run's function and a live node has it, as during a rolling deploy."""
    path = run.group.function
    return not registry.find_stored(path) and any(
        path in node.functions
        for node in changes.storage.nodes.live(changes.now)
        if node.name != changes.node
    )


def _call_to_follow(
    changes: Changes, run: Run, task: LoadedTask | None, payload: Payload | None
) -> Call | None:
    if payload:
        try:
            return job_call(run, payload, LONG_AGO)
        except InvalidTask:
            return None
    if task is None or task.problem:
        return None
    # The arguments say which secrets to mask in the worker's error.
    arguments = task.arguments or changes.storage.tasks.arguments([task.id]).get(task.id, "")
    call = Call(run.id, run.key, run.scheduled_for, run.attempt, task.function, arguments, LONG_AGO)
    call.definition = task.definition
    return call
