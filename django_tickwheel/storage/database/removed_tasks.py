"""Takes a removed task's id off its history. For a long history a node does that afterwards, in batches."""

from collections.abc import Collection, Iterator

from django_tickwheel.engine.run import QUEUED, RUNNING
from django_tickwheel.models import Lock, PeriodicTask, RunSummary, TaskRun
from django_tickwheel.storage.database.table import Table

# A `Lock` row named by this and an id says that runs still refer to that removed task.
REMOVED_TASK = "removed task "
_BATCH = 2000


def detach_history(alias: str, ids: Collection[int]) -> None:
    runs = TaskRun.objects.using(alias)
    # Most often all the tasks together have few runs, and one query shows that.
    suspects = ids if runs.filter(task__in=ids).values("task")[_BATCH:].exists() else ()
    long = [i for i in suspects if runs.filter(task=i).values("task")[_BATCH:].exists()]
    runs.filter(task__in=set(ids).difference(long)).update(task=None)
    RunSummary.objects.using(alias).filter(task__in=ids).update(task=None)
    if long:
        for status in (QUEUED, RUNNING):
            runs.filter(status=status, task__in=long).update(task=None)
        Lock.objects.using(alias).bulk_create(
            [Lock(name=f"{REMOVED_TASK}{i}") for i in long], ignore_conflicts=True
        )


def finish_detaching(alias: str) -> Iterator[int]:
    """Yields the size of each batch of runs. The newest go first, as people look at those."""
    notes, table = Lock.objects.using(alias), Table(TaskRun, alias)
    for name in list(notes.filter(name__startswith=REMOVED_TASK).values_list("name", flat=True)):
        task_id = int(name.removeprefix(REMOVED_TASK))
        if not PeriodicTask._base_manager.using(alias).filter(pk=task_id).exists():
            # A range and this order keep PostgreSQL from walking the primary key.
            where = f"task_id > {task_id - 1:d} AND task_id <= {task_id:d} ORDER BY task_id DESC, id DESC"
            while ids := [run_id for (run_id,) in table.select(["id"], f"{where} LIMIT {_BATCH:d}")]:
                yield table.update({"id": ids, "task_id": [None]})
            RunSummary.objects.using(alias).filter(task=task_id).update(task=None)
        notes.filter(name=name).delete()
