"""Which tasks `KEEP_FINISHED` lets go."""

from collections.abc import Iterable

from django_tickwheel.engine.stores import RunStore
from django_tickwheel.engine.task import FINISHED, Task
from django_tickwheel.instants import Micros


def prunable(tasks: Iterable[Task], runs: RunStore, cutoff: Micros) -> list[Task]:
    """The locked tasks that are finished, not declared, and have done nothing since `cutoff`."""
    old = {
        task.cursor.id: task
        for task in tasks
        if task.cursor.state == FINISHED
        and not task.declared_in
        and (task.cursor.served_at or task.anchor) < cutoff
    }
    their_runs = [*runs.unfinished(old, 1), *runs.latest(old).values()]
    recent = {run.task_id for run in their_runs if (run.finished_at or cutoff) >= cutoff}
    return [task for task_id, task in old.items() if task_id not in recent]
