"""What this process's code declares, validated, and the fingerprints by which nodes compare it."""

import json
from hashlib import blake2b
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from django_tickwheel.engine.declared_calendars import declared_calendars
from django_tickwheel.engine.definition import Definition, define
from django_tickwheel.errors import InvalidTask
from django_tickwheel.functions import declarations, registry

# A node publishes this in place of a fingerprint, under the key that a moved function had.
MOVED = "moved"
# A calendar's fingerprint is published under this and its name. No task's key can start with a tab.
CALENDAR = "\tcalendar\t"


class DeclaredTask(NamedTuple):
    definition: Definition
    source: str
    fingerprint: str
    old_keys: tuple[str, ...]


def read_declarations() -> tuple[dict[str, DeclaredTask], list[str]]:
    """The valid declarations by key, and a message for each of the others."""
    valid: dict[str, DeclaredTask] = {}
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
        valid[definition.key] = DeclaredTask(
            definition, declaration.source, fingerprint_of(definition.stored()), old_keys
        )
    return valid, problems


def published_fingerprints(declared: dict[str, DeclaredTask]) -> dict[str, str]:
    """What a node publishes for the others to see."""
    return (
        {key: MOVED for each in declared.values() for key in each.old_keys}
        | {key: each.fingerprint for key, each in declared.items()}
        | {CALENDAR + name: fingerprint_of(rules) for name, (rules, _source) in declared_calendars.items()}
    )


def fingerprint_of(value: Any) -> str:
    return blake2b(json.dumps(value, sort_keys=True, default=repr).encode(), digest_size=8).hexdigest()
