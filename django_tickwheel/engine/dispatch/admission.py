"""Locks the tasks of a batch and starts their runs. Most need nothing more; the rest each take a `Turn`."""

from django_tickwheel.engine.dispatch.ledger import Ledger
from django_tickwheel.engine.dispatch.overlap import Overlap
from django_tickwheel.engine.dispatch.turn import GLANCE, Turn, glance_suffices
from django_tickwheel.engine.loaded_task import LoadedTask
from django_tickwheel.engine.run import RUNNING, Run
from django_tickwheel.engine.storage import Limit
from django_tickwheel.engine.task import ACTIVE
from django_tickwheel.instants import MILLISECOND, Micros


def admit(
    ledger: Ledger, batch: dict[int, LoadedTask], horizon: Micros, limit: Limit, claimed: dict[int, Run]
) -> None:
    storage = ledger.storage
    if limit.runs is not None:
        if not storage.nodes.lock_cluster(wait=False):
            ledger.deferred |= dict.fromkeys(batch, ledger.now + 2 * MILLISECOND)
            return
        ledger.global_room = limit.runs - storage.runs.count(RUNNING)
    # Locks come first: only then is what the other reads return sure to stay true.
    positions = storage.tasks.try_lock(batch, horizon)
    running = _by_task(storage.runs.running(positions))
    queued = [p.id for p in positions.values() if p.waiting and glance_suffices(batch[p.id], p)]
    heads = _by_task(storage.runs.first_waiting(queued, GLANCE))
    overlap = Overlap(ledger, claimed)
    for task_id, task in batch.items():
        position, plan = positions.get(task_id), task.plan
        if position is None:
            continue
        if position.revision != task.revision or (plan is not None and plan.first != position.next_at):
            ledger.seen[task_id] = position  # edited, or served by another node
        elif (
            plan is not None
            and plan.gap is None
            and task.lane.room > 0
            and ledger.global_room > 0
            and not (position.waiting or task_id in running)
            and position.state == ACTIVE
            and position.served_at != plan.first
        ):
            ledger.start(task, position, Run(task_id, task.key, plan.first, plan.due_at, RUNNING))
            ledger.advance(task, position, plan)
        else:
            Turn(ledger, overlap, limit, task, position, running.get(task_id, [])).take(heads.get(task_id))


def _by_task(runs: list[Run]) -> dict[int | None, list[Run]]:
    grouped: dict[int | None, list[Run]] = {}
    for run in runs:
        grouped.setdefault(run.task_id, []).append(run)
    return grouped
