"""Brings stored tasks and calendars into line with what the live nodes' code declares.

Nothing says which of two deploys is the newer, but order of arrival does: each stored definition lists the
fingerprints that it replaced. A node that brings one of those back yields for as long as a node with the
current one lives.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.editing import calendar_edits, task_edits
from django_tickwheel.engine.editing.declarations import CALENDAR, MOVED, DeclaredTask, fingerprint_of
from django_tickwheel.engine.editing.edit import Edit
from django_tickwheel.engine.records import NodeInfo, StoredCalendar
from django_tickwheel.engine.task import RETIRED, Task

_REMEMBERED = 20


def reconcile(edit: Edit, declared: dict[str, DeclaredTask], me: NodeInfo) -> bool:
    """Apply the declarations. Returns False if another transaction holds a task that needs changing."""
    storage = edit.storage
    storage.nodes.lock("declarations", "wait")
    live: dict[str, set[str]] = defaultdict(set)
    for node in (me, *storage.nodes.live(edit.now)):
        for key, fingerprint in node.declarations.items():
            live[key].add(fingerprint)
    _reconcile_calendars(edit, live)
    keys = {*storage.tasks.declared_keys(), *me.declarations}
    tasks = {task.key: task for task in storage.tasks.find(keys, lock="skip")}
    held = {task.key: task for task in storage.tasks.find(keys - tasks.keys())}
    tasks |= held
    complete = True
    moved_to = {mark: key for key, task in tasks.items() if key not in declared for mark in task.fingerprints}
    new = []
    for key, each in declared.items():
        # A task whose function has moved is still under its old key, or after a rollback under its new one.
        keys_to_try = (key, *each.old_keys, moved_to.get(each.fingerprint))
        task = next((tasks.pop(known) for known in keys_to_try if known in tasks), None)
        if MOVED in live[key]:
            continue
        if task is None:
            task = task_edits.new_task(edit, each.definition, declared=True)
            task.declared_in, task.fingerprints = each.source, [each.fingerprint]
            new.append(task)
        elif task.key not in held:
            _update(edit, task, each, live[task.key] - {MOVED})
        elif task.fingerprints[:1] != [each.fingerprint] or task.cursor.state == RETIRED:
            complete = False
    for task in tasks.values():
        if task.declared_in and task.cursor.state != RETIRED and not live[task.key] - {MOVED}:
            if task.key in held:
                complete = False
            else:
                task_edits.retire(edit, task)
    edit.flush()
    task_edits.add(edit, new)
    return complete


def _update(edit: Edit, task: Task, declared: DeclaredTask, live: set[str]) -> None:
    fingerprints = _adopt(declared.fingerprint, task.fingerprints, live)
    if fingerprints is None:
        return
    if (task.declared_in, task.fingerprints) != (declared.source, fingerprints):
        task.declared_in, task.fingerprints = declared.source, fingerprints
        edit.save(task)
    task_edits.redefine(edit, task, declared.definition, deploying=True)
    if task.cursor.state == RETIRED:
        task_edits.reinstate(edit, task)


def _reconcile_calendars(edit: Edit, live: dict[str, set[str]]) -> None:
    stored = {calendar.rules.name: calendar for calendar in edit.storage.calendars.stored()}
    for name, (rules, source) in declared_calendars.items():
        old = stored.pop(name, None)
        fingerprints = _adopt(fingerprint_of(rules), old.fingerprints if old else [], live[CALENDAR + name])
        if fingerprints is not None and (calendar := StoredCalendar(rules, source, fingerprints)) != old:
            calendar_edits.put(edit, calendar, deploying=True)
    for name, calendar in stored.items():
        if calendar.declared_in and not live[CALENDAR + name]:  # Tasks may need it, so staff take over.
            edit.storage.calendars.update(calendar._replace(declared_in=""))


def _adopt(mine: str, stored: Sequence[str], live: Iterable[str]) -> list[str] | None:
    """The fingerprints to store with this node's definition, or `None` if it has to yield."""
    if mine in stored[1:] and stored[0] in live:
        return None
    return [mine, *(other for other in stored if other != mine)][:_REMEMBERED]
