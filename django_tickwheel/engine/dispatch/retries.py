"""Whether an attempt that has ended is followed by another at the same instant, and when."""

from zlib import crc32

from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.run import DEFERRED, FAILURES, Retry, Run
from django_tickwheel.instants import MINUTE, Micros

_LONGEST_BACK_OFF: Micros = 60 * MINUTE


def next_attempt(run: Run, definition: Definition) -> Run | None:
    outcome, spent = run.outcome, run.attempt - 1 - run.free_attempts
    if outcome is None or outcome.retry == Retry.NEVER:
        return None
    if run.state == DEFERRED or (outcome.retry == Retry.FREE and definition.retries):
        return _following(run, outcome.finished_at + outcome.delay, free=True)
    if run.state in FAILURES and spent < definition.retries:
        return _following(
            run, outcome.finished_at + _back_off(run, definition.retry_delay, spent), free=False
        )
    return None


def _back_off(run: Run, delay: Micros, spent: int) -> Micros:
    """The wait before a retry. Up to a tenth is added, so that runs which failed together spread out."""
    back_off = min(delay << min(spent, 32), max(delay, _LONGEST_BACK_OFF))
    return back_off + (back_off * crc32(b"%d" % run.id) >> 32) // 10


def _following(run: Run, at: Micros, *, free: bool) -> Run:
    following = Run(run.task_id, run.key, run.group, run.scheduled_for, at)
    following.attempt, following.free_attempts = run.attempt + 1, run.free_attempts + free
    following.origin, following.follows = run.origin, run.id
    following.first_attempt_id = run.first_attempt_id or run.id
    return following
