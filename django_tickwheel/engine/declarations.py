"""Brings stored tasks and calendars into line with what the live nodes' code declares.

Nothing says which of two deploys is the newer, but order of arrival does: each stored definition lists the
fingerprints that it replaced. A node that brings one of those back yields for as long as a node with the
current one lives.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from django_tickwheel.engine import calendar_edits, task_edits
from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.definition import Definition, define
from django_tickwheel.engine.edit import Edit
from django_tickwheel.engine.storage import NodeInfo, StoredCalendar
from django_tickwheel.engine.task import RETIRED, Task
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import declarations, registry

_REMEMBERED = 20
_MOVED = "moved"  # in place of a fingerprint, under the key that a moved function had
_CALENDAR = "\tcalendar\t"  # no key can start like this


class Declared(NamedTuple):
    definition: Definition
    source: str
    fingerprint: str
    old_keys: tuple[str, ...]


def read_declarations() -> tuple[dict[str, Declared], list[str]]:
    """The valid declarations by key, and a message for each of the others."""
    valid: dict[str, Declared] = {}
    problems = []
    for declaration in declarations():
        try:
            definition = define(
                {**declaration.options, "key": declaration.key, "function": declaration.function}
            )
            if other := valid.get(definition.key):
                raise InvalidTask({"key": _("It is also declared at %(source)s.") % {"source": other.source}})
        except InvalidTask as error:
            faults = " ".join(f"{name}: {' '.join(texts)}" for name, texts in error.message_dict.items())
            problems.append(f"@periodic at {declaration.source} ({declaration.key}): {faults}")
            continue
        keyed_by_path = definition.key == definition.function
        old_keys = registry.resolve(definition.function).aliases if keyed_by_path else ()
        valid[definition.key] = Declared(definition, declaration.source, _hash(definition.stored()), old_keys)
    return valid, problems


def fingerprints_of(declared: dict[str, Declared]) -> dict[str, str]:
    """What a node publishes for the others to see."""
    return (
        {key: _MOVED for each in declared.values() for key in each.old_keys}
        | {key: each.fingerprint for key, each in declared.items()}
        | {_CALENDAR + name: _hash(rules) for name, (rules, _source) in declared_calendars.items()}
    )


def reconcile(edit: Edit, declared: dict[str, Declared], me: NodeInfo) -> None:
    storage = edit.storage
    storage.nodes.lock_cluster(wait=True)
    live: dict[str, set[str]] = defaultdict(set)
    for node in (me, *storage.nodes.live(edit.now)):
        for key, fingerprint in node.declarations.items():
            live[key].add(fingerprint)
    _reconcile_calendars(edit, live)
    keys = {*storage.tasks.declared_keys(), *me.declarations}
    tasks = {task.key: task for task in storage.tasks.find(keys, lock=True)}
    moved_to = {mark: key for key, task in tasks.items() if key not in declared for mark in task.fingerprints}
    new = []
    for key, each in declared.items():
        # Under its key; else under the one it had before a move; else, after a rollback, where it moved to.
        keys_to_try = (key, *each.old_keys, moved_to.get(each.fingerprint))
        task = next((tasks.pop(known) for known in keys_to_try if known in tasks), None)
        if _MOVED in live[key]:
            continue
        if task is None:
            task = task_edits.new_task(edit, each.definition)
            task.declared_in, task.fingerprints = each.source, [each.fingerprint]
            new.append(task)
        else:
            _update(edit, task, each, live[task.key] - {_MOVED})
    for task in tasks.values():
        if task.declared_in and task.position.state != RETIRED and not live[task.key] - {_MOVED}:
            task_edits.retire(edit, task)
    edit.flush()
    task_edits.add(edit, new)


def _update(edit: Edit, task: Task, declared: Declared, live: set[str]) -> None:
    fingerprints = _adopt(declared.fingerprint, task.fingerprints, live)
    if fingerprints is None:
        return
    if (task.declared_in, task.fingerprints) != (declared.source, fingerprints):
        task.declared_in, task.fingerprints = declared.source, fingerprints
        edit.save(task)
    task_edits.redefine(edit, task, declared.definition, deploying=True)
    if task.position.state == RETIRED:
        task_edits.reinstate(edit, task)


def _reconcile_calendars(edit: Edit, live: dict[str, set[str]]) -> None:
    stored = {calendar.rules.name: calendar for calendar in edit.storage.calendars.stored()}
    for name, (rules, source) in declared_calendars.items():
        old = stored.pop(name, None)
        fingerprints = _adopt(_hash(rules), old.fingerprints if old else [], live[_CALENDAR + name])
        if fingerprints is not None and (calendar := StoredCalendar(rules, source, fingerprints)) != old:
            calendar_edits.put(edit, calendar, deploying=True)
    for name, calendar in stored.items():
        if calendar.declared_in and not live[_CALENDAR + name]:  # tasks may still need it: staff take over
            edit.storage.calendars.put(calendar._replace(declared_in=""))


def _adopt(mine: str, stored: Sequence[str], live: Iterable[str]) -> list[str] | None:
    """The fingerprints to store with this node's definition, or `None` if it has to yield."""
    if mine in stored[1:] and stored[0] in live:
        return None
    return [mine, *(other for other in stored if other != mine)][:_REMEMBERED]


def _hash(value: Any) -> str:
    return blake2b(json.dumps(value, sort_keys=True, default=repr).encode(), digest_size=8).hexdigest()
