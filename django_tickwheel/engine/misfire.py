"""Which of a task's instants are to run now, and which went by."""

from typing import NamedTuple

from django_tickwheel.engine.definition import Definition
from django_tickwheel.engine.run import MISSED, Run
from django_tickwheel.engine.task import MAX_CATCH_UP
from django_tickwheel.instants import SECOND, Micros
from django_tickwheel.language import gettext_noop
from django_tickwheel.triggers import BrokenTrigger, Schedule

# A delay shorter than this does not turn an instant into catch-up, which would ignore `overlap`.
_ON_TIME = 3 * SECOND


class Misfire(NamedTuple):
    """What a task's policy makes of the instants that it did not serve on time."""

    missed: int
    exact: bool
    reason: str
    to_run: list[Micros]
    catching_up: bool


class DueInstants:
    """The instants from `first` to `last`, which are usually the same one."""

    __slots__ = ("due_at", "first", "following", "last", "misfire")

    def __init__(
        self, first: Micros, last: Micros, due_at: Micros, following: Micros | None, misfire: Misfire | None
    ) -> None:
        self.first = first  # The other fields hold only while this is the task's next instant.
        self.last = last
        self.due_at = due_at  # This is `last` plus its jitter.
        self.following = following
        self.misfire = misfire


def find_due_instants(
    definition: Definition, schedule: Schedule, first: Micros | None, due_at: Micros, now: Micros
) -> DueInstants:
    if first is None or not 0 <= first <= due_at:
        raise BrokenTrigger(
            gettext_noop("The task's row is damaged: its next instant and its due time disagree.")
        )
    following = None if schedule.after_outcome else schedule.next_after(first)
    if definition.schedule.exclude and schedule.excludes(first):
        # The task was given this instant while its calendar was being edited.
        return DueInstants(first, first, due_at, following, Misfire(0, True, "", [], False))
    # Within the jitter, a later instant may fall due first; that one has not been missed.
    alone = following is None or following > now or now < first + schedule.jitter
    if following is not None and not alone and schedule.jitter:
        alone = following + schedule.delay(following) > now
    if alone and (now - due_at <= _ON_TIME and definition.misfire != "skip"):
        return DueInstants(first, first, due_at, following, None)
    count, exact, latest = 1, True, [first]
    if not alone:
        count, exact, latest, following = _elapsed(definition, schedule, first, now)
    last, late = latest[-1], now - due_at > _ON_TIME
    if last != first:
        due_at = last + schedule.delay(last)
    to_run = [] if definition.misfire == "skip" and now - due_at > definition.grace else latest
    if to_run == [first] and not late:
        return DueInstants(first, first, due_at, following, None)
    reason, catching_up = _reason(definition, to_run), late or len(to_run) > 1
    misfire = Misfire(count - len(to_run), exact, reason, to_run, catching_up)
    return DueInstants(first, last, due_at, following, misfire)


def unrun_instants(
    task_id: int,
    definition: Definition,
    first: Micros,
    count: int,
    exact: bool,
    reason: str,
    now: Micros,
    state: str = MISSED,
) -> Run:
    """One ended run that stands for `count` instants which were not run."""
    run = Run(task_id, definition.key, definition.group, first, first)
    run.instants = count
    if not exact:
        reason += " " + gettext_noop("The count of instants is a lower bound.")
    return run.close(state, reason, now)


def _elapsed(
    definition: Definition, schedule: Schedule, first: Micros, now: Micros
) -> tuple[int, bool, list[Micros], Micros | None]:
    keep = MAX_CATCH_UP if definition.misfire == "all" else 1
    count, exact, found = schedule.elapsed(first, now - schedule.jitter, keep)
    latest = list(found) or [first]
    following = schedule.next_after(latest[-1])
    while following is not None and following + schedule.delay(following) <= now and len(latest) < keep + 100:
        latest.append(following)
        count, following = count + 1, schedule.next_after(following)
    return count, exact, latest[-keep:], following


def _reason(definition: Definition, to_run: list[Micros]) -> str:
    if not to_run:
        return gettext_noop("No node could start it within the misfire grace.")
    if definition.misfire == "all":
        return gettext_noop("No node served it in time, and one catch-up is limited to 10,000 instants.")
    return gettext_noop("No node served it in time; only the latest instant was run.")
