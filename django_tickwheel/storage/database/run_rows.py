"""Converts between runs and their rows. A batch is written by column: see `table`."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from django_tickwheel.engine.executor import Call
from django_tickwheel.engine.run import BLOCKED, QUEUED, READY, RUNNING, Outcome, Payload, Run, RunGroup
from django_tickwheel.storage.database.dialects import to_json

Columns = dict[str, Sequence[Any]]

# These fields have the same names in a run and in its row.
_PLAIN = ("id", "attempt", "origin", "instants", "node", "reason", "remote_id", "cancel_requested", "routine")
_TIMES = ("claimable_at", "started_at", "finished_at")
_CHAIN = ("first_attempt_id", "free_attempts")
_LEADING = ("task_id", "task_key", "scheduled_for", "ready_at")  # Every read begins with these columns.
READ = (*_LEADING, "status", *RunGroup._fields, *_PLAIN, *_TIMES, *_CHAIN)
# The other columns of a ready run are known or blank. Its payload's columns follow these.
READY_READ = (*_LEADING, "id", "claimable_at", "origin", "attempt", "reason", *_CHAIN)
_STATE = ("status", "node", "reason", "routine", *_TIMES)
CLAIM = ("id", *_STATE)
_NEW = ("task_id", "key", "scheduled_for", "ready_at", "attempt", "origin", "instants", *_STATE)
_BLANK: Columns = {"error": [""], "output": [""], "remote_id": [""], "cancel_requested": [False]}
_NO_OUTCOME = Outcome(RUNNING, None, 0)


@lru_cache(maxsize=4096)
def group(queue: str, priority: int, function: str, isolated: object) -> RunGroup:
    return RunGroup(queue, priority, function, bool(isolated))


def read(row: Sequence[Any]) -> Run:
    task_id, key, scheduled_for, ready_at, status = row[:5]
    run = Run(task_id, key, group(*row[5:9]), scheduled_for or 0, ready_at or scheduled_for or 0)
    vars(run).update(zip(READ[9:], row[9:], strict=True))
    run.cancel_requested, run.routine = bool(run.cancel_requested), bool(run.routine)
    run.state = status if status != QUEUED else BLOCKED if run.claimable_at is None else READY
    return run


def read_ready(row: Sequence[Any], group: RunGroup) -> Run:
    run = Run(row[0], row[1], group, row[2] or 0, row[3] or row[2] or 0)
    run.id, run.claimable_at, run.origin, run.attempt, run.reason, run.first_attempt_id, run.free_attempts = (
        row[4:11]
    )
    run.state, run.payload = READY, Payload(*row[11:])
    return run


def columns(runs: Sequence[Run], names: Sequence[str]) -> Columns:
    return dict(zip(names, zip(*map(attrgetter(*names), runs))))  # noqa: B905


def new(runs: Sequence[Run]) -> Columns:
    found = columns(runs, _NEW)
    found["task_key"] = found.pop("key")
    if any(payloads := [run.payload for run in runs]):
        found |= zip(Payload._fields, zip(*[each or Payload() for each in payloads]))  # noqa: B905
        found |= columns(runs, _CHAIN)
    return found | _groups(runs) | _BLANK


def changed(runs: Sequence[Run]) -> Columns:
    texts = _outcomes([run.outcome or _NO_OUTCOME for run in runs], ("result", "output", "progress", "error"))
    return columns(runs, ("id", "remote_id", *_STATE)) | _groups(runs) | texts


def successes(outcomes: Sequence[Outcome]) -> Columns:
    names = ("status", "started_at", "finished_at", "result", "output", "progress", "remote_id")
    return _outcomes(outcomes, names) | {"routine": [False]}


def live(calls: Sequence[Call]) -> Columns:
    rows = [(call.id, call.started_at, call.remote_id, _progress(call.progress)) for call in calls]
    found: Columns = dict(zip(("id", "started_at", "remote_id", "progress"), zip(*rows)))  # noqa: B905
    return found | {"output": [call.output_text for call in calls]}


def _groups(runs: Sequence[Run]) -> Columns:
    groups = [run.group for run in runs]
    if groups.count(groups[0]) == len(groups):
        del groups[1:]
    return dict(zip(RunGroup._fields, zip(*groups)))  # noqa: B905


def _outcomes(outcomes: Sequence[Outcome], names: Sequence[str]) -> Columns:
    every: Columns = dict(zip(Outcome._fields, zip(*outcomes)))  # noqa: B905
    if any(every["progress"]):
        every["progress"] = list(map(_progress, every["progress"]))
    return {name: every[name] for name in names}


def _progress(progress: object) -> str | None:
    return None if progress is None else to_json(progress)
