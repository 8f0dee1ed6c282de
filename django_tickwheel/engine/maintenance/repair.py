"""Sets going the tasks that wait for a run which is not there.

That happens when runs are deleted, and when they come from a dump or from an older version's tables.
"""

from django_tickwheel.engine.changes import Changes
from django_tickwheel.engine.loaded_task import load_tasks, restart_delay
from django_tickwheel.engine.run import CANCELLED, TASK_REMOVED
from django_tickwheel.engine.storage import Storage
from django_tickwheel.engine.task_runs import read_task_runs

_BATCH = 200


def repair_stranded_tasks(storage: Storage, node: str) -> None:
    ids = storage.tasks.stranded()
    for start in range(0, len(ids), _BATCH):
        with storage.dispatching():
            changes = Changes(storage, node)
            cursors = storage.tasks.try_lock(ids[start : start + _BATCH])
            tasks = [(cursors[task.id], task) for _, task in load_tasks(storage, cursors)]
            busy = read_task_runs(
                storage.runs, [(c, task.definition) for c, task in tasks], "skip", whole=True
            )
            for cursor, task in tasks:
                if runs := busy.get(cursor.id):
                    runs.line_up(changes.runs, changes.now)
                elif cursor.id not in busy and cursor.next_at is None:
                    restart_delay(task, cursor, changes.now)
                    changes.save_cursor(cursor)
            changes.complete()


def cancel_orphans(storage: Storage, node: str) -> None:
    """Cancel the blocked runs of removed tasks. A removal that reads from a snapshot misses the newest."""
    with storage.dispatching():
        changes = Changes(storage, node)
        for run in storage.runs.lock_orphans():
            changes.save_ended(run.close(CANCELLED, TASK_REMOVED, changes.now))
        changes.complete()
